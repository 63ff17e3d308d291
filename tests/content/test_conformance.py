"""Public test suites for Markdown, encodings and URLs, and generated cases of the same kinds."""

import html
import json
import re

import turbohtml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from skitter import urls
from skitter.content import ContentOptions, Page

URL = "https://example.com/a/b"
READER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
STYLES = {"em": "i", "i": "i", "strong": "b", "b": "b", "code": "code", "del": "s", "s": "s"}
CONTAINERS = re.compile(r"h[1-6r]|li|[uo]l|blockquote|table|t[rdh]")
EDGE = "|"

# The examples that come back different on purpose.
CHANGED = {
    "empty headings and lists, and items left empty, are dropped": {79, 177, 282, 286},
    "a table of one cell is layout": {148, 149, 160, 192, 193},
    "a form field is not content": {173},
    "a title that repeats its link's text is dropped": {219},
}


def to_markdown(markup):
    return Page.from_html(markup, URL, ContentOptions(full_page=True)).markdown


def marks(node, styles):
    for child in node:
        if isinstance(child, turbohtml.Text):
            yield from (" " if char in " \n\t" else (char, styles) for char in child.data)
        elif not isinstance(child, turbohtml.Element) or child.tag in ("script", "style"):
            continue
        elif child.tag == "pre":
            language = (child.select_one("code") or child).attr("class")
            yield from (EDGE, (child.text.rstrip("\n"), language), EDGE)
        elif child.tag == "img":
            source = urls.join(URL, child.attr("src", ""))
            yield source, child.attr("alt", ""), child.attr("title"), styles
        elif child.tag == "input":  # the reader leaves a task's box as text
            yield from marks([turbohtml.Text("[x]" if "checked" in child.attrs else "[ ]")], styles)
        elif child.tag == "br":
            yield "br"
        elif CONTAINERS.fullmatch(child.tag):
            align = child.attr("align") or child.attr("style", "").removeprefix("text-align:")
            opening = (child.tag, child.attr("start"), align)
            yield from (EDGE, opening, EDGE, *marks(child, styles), EDGE, "end", EDGE)
        elif child.tag in ("p", "div"):
            yield from (EDGE, *marks(child, styles), EDGE)
        elif child.tag == "a" and child.attr("href") is not None:
            link = (urls.join(URL, child.attr("href")), child.attr("title"))
            yield from marks(child, styles | {link})
        else:
            yield from marks(child, styles | {STYLES.get(child.tag)} - {None})


def as_shown(markup):
    """The blocks, and each character with its styles and link, with whitespace collapsed."""
    shown = [EDGE]
    for mark in [*marks(turbohtml.parse(markup).find("body"), frozenset()), EDGE]:
        if mark in (EDGE, "br") and shown[-1] == " ":
            shown.pop()
        if not (mark == " " and shown[-1] in (" ", EDGE, "br")) and not mark == shown[-1] == EDGE:
            shown.append(mark)
    return shown


def survives(markup):
    return as_shown(READER.render(to_markdown(markup))) == as_shown(markup)


def test_the_specifications_examples_survive_a_round_trip(shared):
    def misses(name):
        examples = json.loads((shared / "conformance/markdown" / name).read_bytes())
        assert examples
        return {example["example"] for example in examples if not survives(example["html"])}

    assert misses("commonmark.json") == set().union(*CHANGED.values())
    assert misses("gfm.json") == set()


WORDS = st.lists(
    st.sampled_from([*"*_#|&\\`<>[]()-+=~!.: ", "a", "1", "é", "：", "“", "&amp;", "<b>"]),
    min_size=1,
).map(lambda pieces: html.escape("".join(pieces)))


@given(WORDS, st.sampled_from(["p", "h2", "blockquote", "ul><li"]))
def test_literal_text_stays_literal(text, tag):
    assert survives(f"<{tag}>{text}x")
    assert survives(f"<table><tr><th>a<th>b<tr><td>{text}<td>c")


@given(WORDS, WORDS, WORDS, st.sampled_from(["b", "i", "del"]))
def test_emphasis_holds_whatever_is_beside_it(before, inside, after, tag):
    assert survives(f"<p>{before}<{tag}>{inside}</{tag}>{after}")


def test_encodings(shared):
    cases = [
        case
        for path in sorted((shared / "conformance/encoding").glob("*.dat"))
        for case in re.findall(rb"(?s)#data\n(.*?)\n#encoding\n(\S+)", path.read_bytes())
    ]
    assert len(cases) == 82
    wrong = [
        body
        for body, label in cases
        if Page.from_html(body).encoding != turbohtml.parse(b"", encoding=label.decode()).encoding
    ]
    assert wrong == []


def test_urls(shared):
    data = json.loads((shared / "conformance/url/urltestdata.json").read_bytes())
    cases = [case for case in data if isinstance(case, dict)]
    assert len(cases) == 891
    wrong = []
    for case in cases:
        base, href = case["base"] or "none:opaque", case.get("href")
        if case["base"] is None and case["input"].startswith("#"):
            continue  # there is no base against which a bare fragment fails
        requested = None
        if href and case["protocol"] in ("http:", "https:"):
            tail = href.partition("#")[0].partition("?")
            requested = f"{case['protocol']}//{case['host']}{case['pathname']}{tail[1]}{tail[2]}"
        if (urls.join(base, case["input"]), urls.resolve(base, case["input"])) != (href, requested):
            wrong.append(case)
    assert wrong == []


@given(st.lists(st.sampled_from(["a", "b.html", ".", "..", "/", "-", "_", "?", ":"])).map("".join))
def test_markdown_links_resolve_like_any_other(href):
    base = "https://example.com/a/b/c?d"
    page = Page.from_html(f"<a href='{href}'>text</a>", base, ContentOptions(full_page=True))
    link = turbohtml.parse(READER.render(page.markdown)).find("a")
    assert (link and link.attr("href")) == urls.join(base, href)
