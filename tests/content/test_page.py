import copy
import json
import pickle
import weakref

import pytest
import turbohtml
from hypothesis import given
from hypothesis import strategies as st

from skitter.content import ContentOptions, Page, Shelf, Table
from skitter.errors import InvalidUrlError
from skitter.response import Response

URL = "https://example.com/a/b"
PROSE = "The wheel turns quickly when the water is high, and the grain is done by noon. " * 4
HTML = f"""<html lang=en_GB><title> The
  mill </title><nav><a href=/home>Home</a></nav>
<main><h1>Mill<a href=#mill>¶</a></h1><p class="one two" hidden=until-found>{PROSE}
<a href=c#x>Next</a> 10<sup>2</sup>
<table><tr><th>A<th>B<tr><td rowspan=2>x<td>1<tr><td>2</table><p class=ad>{PROSE}</main>
<footer><span class=price>5</span><span class=price>6</span></footer>"""

READERS = {
    **{name: lambda page, name=name: getattr(page, name) for name in
       ("title", "markdown", "text", "html", "metadata", "tables", "links", "base_url")},
    "hrefs": lambda page: page.hrefs(),
    "selected hrefs": lambda page: page.hrefs("nav"),
    "anchors": lambda page: page.anchors(),
    "chunks": lambda page: page.chunks(),
    "css": lambda page: [node.html for node in page.css("body")],
    "extract": lambda page: page.extract({"fields": {"m": {"css": "main", "type": "markdown"}}}),
}  # fmt: skip


def respond(body, content_type="text/html", **options):
    return Page.from_response(Response(URL, 200, {"content-type": content_type}, body, **options))


@given(st.permutations(list(READERS)))
def test_the_order_of_reading_changes_nothing(order):
    page = Page.from_html(HTML, URL)
    for name in order:
        assert READERS[name](page) == READERS[name](Page.from_html(HTML, URL))


def test_nodes_outlive_the_markdown():
    page = Page.from_html(HTML, URL)
    body = page.css("body")[0]
    before = body.html
    assert "Home" not in page.markdown
    assert body.html == before


def test_a_record_takes_one_parse_and_making_a_page_none(monkeypatch):
    parses = []
    parse = turbohtml.parse
    monkeypatch.setattr(turbohtml, "parse", lambda *a, **k: parses.append(1) or parse(*a, **k))
    page = respond(HTML.encode())
    assert parses == []
    assert all([page.markdown, page.text, page.title, page.metadata, page.links, page.html])
    assert parses == [1]


def test_pages_on_a_shelf_give_up_their_trees_in_turn(monkeypatch):
    parses = []
    parse = turbohtml.parse
    monkeypatch.setattr(turbohtml, "parse", lambda *a, **k: parses.append(1) or parse(*a, **k))
    shelf = Shelf()
    pages = [Page(HTML, URL, "text/html", shelf=shelf) for _ in range(300)]
    assert all(page.title and page.css("nav") for page in pages)
    assert len(parses) == 300
    assert pages[-1].css("p")
    assert pages[0].title
    assert len(parses) == 300
    assert pages[0].css("p")
    assert len(parses) == 301
    assert pickle.loads(pickle.dumps(pages[1])).text == Page.from_html(HTML, URL).text
    last = weakref.ref(pages.pop())
    assert last() is None


def test_copies():
    page = Page.from_html(HTML, URL)
    markdown = page.markdown
    for twin in (copy.deepcopy(page), pickle.loads(pickle.dumps(page))):
        assert (twin.markdown, twin.text, len(twin.css("nav"))) == (markdown, page.text, 1)


def test_queries():
    page = Page.from_html(HTML, URL)
    paragraph = page.css("main")[0].css("p")[0]
    assert paragraph.attrs == {"class": "one two", "hidden": "until-found"}
    assert [node.text for node in paragraph.xpath("./a/@href")] == ["c#x"]
    assert page.xpath("//tr")[1].text == "x 1"
    assert [page.xpath(e)[0].text for e in ("count(//a)", "1 div 2", "1=1")] == ["3", "0.5", "true"]
    with pytest.raises(ValueError, match="invalid CSS selector"):
        page.css("a[")


def test_node_text_is_what_a_reader_sees():
    page = Page.from_html("<div> a<b>b</b><p>c<br>d<script>e </script></div><pre> f\n g</pre>")
    assert [node.text for node in page.css("div, script, pre")] == ["ab c d", "e ", " f\n g"]


def test_links():
    page = Page.from_html(
        "<!-- <base href=/no/> --><meta http-equiv=Refresh content='0; url=moved'>"
        "<a href=x#1>X</a><a href=x#2><img alt=Pic></a><a href=mailto:a@b>m</a><a>n</a>"
        "<a href='http://['>bad</a><template><a href={{url}}>t</a></template>"
        "<p class=more><a href=y>Y</a></p><map><area href=z alt=Z></map><iframe src=f></iframe>"
        "<base target=_top><base href=/v2/><base href=/v3/><link rel=next href=n>",
        URL,
    )
    assert page.base_url == "https://example.com/v2/"
    assert page.links == [page.base_url + name for name in ("x", "y", "z", "f", "moved")]
    assert [text for _, text in page.anchors()] == ["X", "Pic", "Y", "Z", "", ""]
    assert page.hrefs(".more, .more a, link") == ["y", "n"]


@pytest.mark.parametrize("href", ["javascript:x", "http://[", "/" + "a" * 3000])
def test_an_unusable_base_is_ignored(href):
    assert Page.from_html(f"<base href='{href}'>", URL).base_url == URL


@pytest.mark.parametrize(
    ("body", "content_type", "title"),
    [
        ("\ufeff<title>мост".encode(), "text/html; charset=windows-1251", "мост"),
        ("<meta charset=utf-8><title>мост".encode("koi8-r"), 'TEXT/HTML;Charset="KOI8-R"', "мост"),
        ("<meta charset=Shift_JIS><title>手順①".encode("cp932"), "text/html", "手順①"),
        (b"<title>4 \x80", "text/html; charset=iso-8859-1", "4 €"),
        ("<title>é".encode(), "text/html; charset=nonsense", "é"),
        ("<title>é".encode("utf-16"), "", "é"),
    ],
)
def test_decoding(body, content_type, title):
    page = respond(body, content_type)
    assert page.title == title
    assert page.html.startswith("<")
    assert page.html.endswith(title)


def test_a_query_is_written_in_the_encoding_of_the_page():
    page = respond(b"<p>See <a href='/\xfc?q=\xe8'>this</a>", "text/html; charset=latin1")
    assert page.links == ["https://example.com/%C3%BC?q=%E8"]
    assert page.links[0] in page.markdown


def test_a_rendered_page_is_utf8_and_ran_its_scripts():
    body = "<meta charset=koi8-r><p>é</p><noscript>Enable scripts</noscript>".encode()
    assert respond(body, "text/html; charset=koi8-r", rendered=True).markdown == "é"


@pytest.mark.parametrize(
    ("html", "title"),
    [
        (HTML, "The mill"),
        ("<svg><title>icon</title></svg><h1>A</h1>", "A"),
        ("<title></title><meta property=og:title content=B><h1>A</h1>", "B"),
        ("text", None),
    ],
)
def test_title(html, title):
    assert Page.from_html(html).title == title


def test_metadata():
    graph = [
        {"@type": "WebSite", "description": "The site"},
        {"@type": "Article", "author": [{"@id": "#a"}, "Bo"], "datePublished": "March 5th, 2024"},
        {"@type": "Person", "@id": "#a", "name": "Al"},
    ]
    page = Page.from_html(
        f"""{HTML}<meta name=Description content=' About  it'><link rel=canonical href=/mill>
        <meta property=og:image content=i.png><meta property=og:image content=j.png>
        <meta property=article:modified_time content=2024-04-01T10:00:00Z>
        <script type=application/ld+json>{json.dumps({"@graph": graph})}</script>
        <script type=application/ld+json>/*<![CDATA[*/ [{{"a": "b\nc"}}] /*]]>*/</script>
        <script type=application/ld+json>{{"price": NaN}}</script>
        <script type=application/ld+json>{"[" * 500}{"]" * 500}</script>""",
        URL,
    )
    assert page.metadata == {
        "title": "The mill",
        "description": "About it",
        "language": "en-GB",
        "author": "Al, Bo",
        "published": "2024-03-05",
        "modified": "2024-04-01T10:00:00+00:00",
        "canonical_url": "https://example.com/mill",
        "json_ld": [{"@graph": graph}, {"a": "b c"}],
        "open_graph": {"image": "https://example.com/a/i.png"},
    }
    assert not any(Page.from_html("<meta name=date content=5/6/2024>").metadata.values())


def test_tables():
    page = Page.from_html(f"<table><tr><td>{HTML}</table>")
    assert page.tables == [Table(None, ["A", "B"], [["x", "1"], ["x", "2"]])]
    assert Table(None, ["A", "A", ""], [["x", "y", "z"]]).records() == [
        {"A": "x", "A 2": "y", "3": "z"}
    ]
    assert Page.from_html(HTML, options=ContentOptions(drop="main")).tables == []


def test_options():
    def markdown(**options):
        return Page.from_html(HTML, URL, ContentOptions(**options)).markdown

    assert "Home" in markdown(full_page=True)
    assert markdown(keep=".price") == "5\n\n6"
    assert markdown(keep="main", drop="p, table") == "# Mill"
    assert markdown(keep="tr").startswith("| A | B |")
    assert markdown(keep=".absent") == markdown()
    assert markdown(drop="html") == ""
    assert Page.from_html(HTML, URL, ContentOptions(drop="nav")).hrefs()[0] == "/home"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"keep": "a["}, ValueError),
        ({"drop": ""}, ValueError),
        ({"drop": ["a"]}, TypeError),
        ({"query": " ?"}, ValueError),
        ({"full_page": "yes"}, TypeError),
        ({"fullpage": True}, TypeError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        ContentOptions(**options)


def test_bad_arguments():
    with pytest.raises(InvalidUrlError):
        Page.from_html("", "example.com")
    with pytest.raises(TypeError, match="html"):
        Page.from_html(None)


@pytest.mark.parametrize(
    "opening", ["<div>", "<b>é", "<ul><li>", "<table><tr><td>", "<math><mrow>", "<blockquote>"]
)
def test_a_hundred_thousand_nested_elements(opening):
    html = opening * (100_000 // opening.count("<")) + "core"
    page = Page.from_html(html, URL)
    assert "core" in page.markdown
    assert "core" in page.text
    assert len(page.markdown) < len(html)


@pytest.mark.parametrize(
    "rows",
    [
        "<tr>" + "<td rowspan=0>a" * 2000 + "<tr><td>b" * 2000,
        "<tr>" + "<th>a" * 2000 + "<tr><td>b" * 2000,
        "<tr><td colspan=1000 rowspan=65534>a<td>b" * 2000,
        "<tr><th>a<th>b<tr><td rowspan=0>" + "a " * 9000 + "<tr><td>b" * 2000,
    ],
    ids=["tall", "ragged", "staircase", "long cell"],
)
def test_a_table_does_not_multiply(rows):
    page = Page.from_html(f"<table>{rows}", URL, ContentOptions(full_page=True))
    assert page.markdown.count("b") >= 2000
    assert max(len(page.markdown), len(page.text), len(repr(page.tables))) < 3 * len(rows)


TAGS = (
    "a href=#x,b,i,p,pre,code,table,tr,td colspan=2,th rowspan=2,ul,ol reversed,li,dt,dt class=sig,"
)
TAGS += "h1,br,sup,math,mfrac,svg,img alt=a,button,video,template shadowrootmode=open,slot,p hidden"
PIECES = [f"<{tag}>" for tag in TAGS.split(",")] + [f"</{t.split()[0]}>" for t in TAGS.split(",")]


@given(st.lists(st.sampled_from([*PIECES, "1", "é.", " ", "\0", "<", "$"]), max_size=60))
def test_tag_soup_is_read_to_its_end(pieces):
    page = Page.from_html(
        f"<p>first</p><div>{''.join(pieces)}", URL, ContentOptions(full_page=True)
    )
    for read in READERS.values():
        read(page)
    assert page.markdown.startswith("first")
    assert page.text.startswith("first")


@pytest.mark.parametrize(("depth", "kept"), [(64, 1), (65, 0)])
def test_the_limit_on_the_depth_of_json_ld(depth, kept):
    data = '{"a":' * depth + "1" + "}" * depth
    page = Page.from_html(f"<script type=application/ld+json>{data}</script>")
    assert len(page.metadata["json_ld"]) == kept
