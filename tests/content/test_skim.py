"""A skim must never disagree with the whole tree."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skitter import Page, urls
from skitter.content import links, parsing, skim
from skitter.content.metadata import title_of

URL = "http://example.com/a/b"
HEADS = [
    "<title>T</title>",
    "<meta charset=utf-8><title>é &amp; T</title>",
    "<meta charset=shift_jis><title>T</title>",
    "<title>é</title><meta charset=koi8-r>",
    "<title> </title><meta property=og:title content=O>",
    "<!-- <title>no</title> --><title>T</title>",
    "<script>'<title>no</title>'</script><title>T</title>",
    "<template><title>no</title></template><title>T</title>",
    "<svg><title>no</title></svg><title>T</title>",
    "<table><td><title>late</title></td><title>T</title>",
    "<title>T</TITLE><!-- </title>",
]
PIECES = [
    *("<a", "<A", "<area", "<iframe", "</iframe>", "<frameset>", "<frame", "<base", "<meta", "<b"),
    *(" href=", " HREF=", " href = ", "\nhref=", "/href=", " src=", " data-href=", " class="),
    *(' http-equiv="refresh"', " http-equiv=REFRESH", ' http-equiv="&#114;efresh"'),
    *(' content="0;url=r"', ' http-equiv="Content-Type"', ' title=">"', " id", " ", "\x0b", "\0"),
    *('"x"', '"y#z"', '"u #"', "'v'", "w", '"?a&amp;b"', '"&#47;c"', '"é"', '"?é"', '"?&eacute;"'),
    *('"', "'", "=", ">", "/>", "<", "<!--", "-->", "<script>", "</script>", "<svg>", "\x1b$B"),
    "<meta charset=gbk>",
    *('<a href="p">', '<a class="k" href="q#r">', "<a href=s>", '<a href="'),
]


def check(body, charset):
    tree = parsing.parse(body, charset)
    if (head := skim.read_head(body, charset)) is None:
        return None
    assert head.title == title_of(tree)
    assert head.encoding in (None, tree.encoding)
    if (hrefs := skim.possible_hrefs(body, head)) is not None:
        assert links.base_url(tree, URL) == URL
        real = urls.resolve_all(URL, links.all_hrefs(tree), tree.encoding)
        assert set(real) <= set(urls.resolve_all(URL, hrefs))
    return hrefs


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    st.sampled_from(HEADS),
    st.lists(st.sampled_from(PIECES), max_size=12),
    st.sampled_from([None, "utf-8", "windows-1251", "utf-16", "iso-2022-jp"]),
)
def test_a_skim_has_the_title_and_every_link(head, pieces, charset):
    check(f"{head}{''.join(pieces)}>".encode(), charset)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<a href="x"><a class="k" href="y#z"><a id="top"><meta name="a">', ["x", "y#"]),
        ("<A HREF=x><a title='>' href='y?a&amp;b'><area href=z>", ["x", "y?a&b", "z"]),
        ("<iframe src=x></iframe><a href=é>", ["é", "x"]),
        ('<!-- <a href="old"> --><a href="x">', ["old", "x"]),
        ('<a title="<b>" href="x">', None),
        ('<base href="/c/"><a href="x">', None),
        ('<meta http-equiv="refresh" content="0;url=x">', None),
    ],
)
def test_what_a_skim_finds(markup, expected):
    assert check(f"<title>T</title>{markup}".encode(), "utf-8") == expected


def test_a_title_needs_no_more_than_the_head(monkeypatch):
    page = Page.from_html(b"<title>One\n two</title>" + b"<p>text" * 1000)
    monkeypatch.setattr(Page, "_parse", pytest.fail)
    assert page.title == "One two"
