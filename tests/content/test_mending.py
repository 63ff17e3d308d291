import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter import urls
from skitter.content import ContentOptions, Page
from skitter.content.markdown.links import Addresses

URL = "https://example.com/guide/page.html?x=1"
PIECES = ["a", "B.html", "/", "//", ".", "../", "?", "=", "%2e", "%", ":", "~", "https://", "80"]


def markdown(html):
    return Page.from_html(html, URL, ContentOptions(full_page=True)).markdown


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=7).map("".join), max_size=20))
def test_addresses_are_those_of_the_url_parser(hrefs):
    addresses = Addresses(URL, "UTF-8")
    for href in hrefs:
        assert addresses.absolute(href) == (urls.resolve(URL, href) or urls.join(URL, href))


CASES = {
    "a wrapped code span": ("<p><code>READ\n      ONLY</code>", "`READ ONLY`"),
    "a wrapped code span in a cell": (
        "<table><tr><th>A<th>B<tr><td><code>x\n    <i>y</i></code><td>1",
        "| A | B |\n| --- | --- |\n| `x y` | 1 |",
    ),
    "a term in italics": (
        "<dl><dt><em><code>name</code></em><dd>Its name.",
        "**`name`**\n\nIts name.",
    ),
    "contents as terms": (
        "<div class=toc><dl><dt>One<dd><dl><dt>Inner</dl><dt>Two</dl></div>",
        "- One\n  - Inner\n- Two",
    ),
    "a note laid out as a table": (
        "<div class=tip><table><tr><td rowspan=2><img src=tip.png><th>Tip<tr><td><p>Oil it.",
        "**Tip**\n\nOil it.",
    ),
    "blank lines stay only in code": (
        "<p>a<p>&nbsp;<pre>x\n\n\n\ny</pre><p>&nbsp;<p>b<pre>z\n\n\nz</pre>",
        "a\n\n```\nx\n\n\n\ny\n```\n\nb\n\n```\nz\n\n\nz\n```",
    ),
}


@pytest.mark.parametrize(("html", "expected"), CASES.values(), ids=CASES)
def test_mended(html, expected):
    assert markdown(html) == expected


def test_a_very_deep_list_is_still_markdown():
    text = markdown("".join(f"<ul><li>level{n}" for n in range(12)))
    assert text.startswith("- level0\n")
    assert "level11" in text
    assert "<" not in text


def test_what_code_holds_changes_nothing_outside_it():
    text = markdown(r"<p>max_pages <kbd>a\_b</kbd><kbd>&amp;#160;</kbd><p>&nbsp;<pre>c\_d</pre>")
    assert text == "max_pages `a\\_b` `&#160;`\n\n```\nc\\_d\n```"


def test_a_reference_that_is_written_out_stays_text():
    assert markdown("<p>&amp;#160;<p>&nbsp;<p>b") == "\\&#160;\n\nb"
