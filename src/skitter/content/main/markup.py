"""What a page's markup says outright about its content, before anything is scored."""

import re
from collections.abc import Iterable
from itertools import accumulate, islice

from turbohtml import Document, Element

from skitter.content.main.outline import ancestors_of
from skitter.content.text import HEADINGS, has_text, squeeze

_NEVER_TEXT = ("script", "style", "svg", "iframe", "object", "select")
_CHROME_TAGS = ("nav", "footer", "dialog", "button", "textarea", "video", "audio", "canvas")
_CHROME_ROLES = ("navigation", "contentinfo", "dialog", "alertdialog")
_BELIEVABLE = 200  # words
_MAIN = "main, [role=main]"
_BEFORE_SITE_NAME = re.compile(" [|·–—-] ")
_STYLED_TITLE = ":is(div, p)[class*=title i]:not([class*=site i], :has(a[href], div, p))"
_TITLE_CANDIDATES = 10

# Where documentation generators put the text of a page, and nothing else.
_MANUAL = ", ".join(
    [
        "div.body[role=main], .rst-content > [role=main]",  # Sphinx
        ".bd-article, #furo-main-content",  # its PyData and Furo themes
        ".md-content__inner",  # Material for MkDocs
        ".theme-doc-markdown",  # Docusaurus
        "main > .vp-doc",  # VitePress
        "#mdbook-content > main, .page > #content.content > main",  # mdBook
    ]
)
_MKDOCS_CHROME = ".md-content__button, .md-source-file, .md-feedback"
_ASCIIDOC = "body:has(> #header > h1):has(> #content > :is(.sect1, #preamble))"
_DOCBOOK_PART = (
    "div:is(.appendix, .article, .book, .chapter, .glossary, .part, .preface, .refentry, .sect1, "
    ".section, .set):has(> .titlepage, > .refnamediv)"
)


def manual_text(document: Document, body: Element) -> Element | None:
    """The pruned text of a page from a documentation generator, or None for any other page."""
    text = _between_docbook_bars(body) or _marked_by_generator(document) or _asciidoc(body)
    if text is None:
        return None
    _without(text, ("script", "style", "svg", "button"))
    if text.has_class("md-content__inner"):
        text.remove(_MKDOCS_CHROME)
    return text if has_text(text) else None


def _without(root: Element, tags: tuple[str, ...]) -> Element:
    for element in list(root.iter_elements(tags)):
        element.extract()
    return root


def _marked_by_generator(document: Document) -> Element | None:
    # Looking up from a title is much cheaper than matching every element of the page.
    for title in document.select("h1")[:2]:
        if marked := title.closest(_MANUAL) or _docbook_part(title):
            return marked
    subtitle = document.find("h2")
    return subtitle and _docbook_part(subtitle)


def _between_docbook_bars(body: Element) -> Element | None:
    """DocBook writes a navigation bar, one element with the text, and another bar."""
    parts = list(islice((node for node in body if type(node) is Element), 3))
    if len(parts) == 3 and parts[0].has_class("navheader") and parts[2].has_class("navfooter"):
        return parts[1]
    return None


def _docbook_part(title: Element) -> Element | None:
    """The outermost chapter or section, whatever a custom style sheet has put around it."""
    part = title.closest(".titlepage, .refnamediv") and title.closest(_DOCBOOK_PART)
    while part and part.parent and (outer := part.parent.closest(_DOCBOOK_PART)):
        part = outer
    if part and part.parent and len(part.parent.select(f":scope > {_DOCBOOK_PART}")) == 1:
        return part
    return None


def _asciidoc(body: Element) -> Element | None:
    if not body.matches(_ASCIIDOC):
        return None
    for part in body.select(":scope > :not(#header, #content, #footnotes:has(div))"):
        part.extract()
    return body


def without_chrome(body: Element) -> Element:
    """The part of the page worth scoring, without what HTML itself calls navigation or a control.

    A page that has nothing else keeps them.
    """
    root = _titled_main(body) or _without(body, _NEVER_TEXT)
    # Chrome around the title or the main element is a missing end tag, or misuse.
    named = list(root.iter_elements(("h1", "main", *_CHROME_TAGS)))
    spared = ancestors_of(element for element in named if element.tag not in _CHROME_TAGS)
    chrome = [element for element in named if element.tag in _CHROME_TAGS]
    chrome += [e for e in root.select("[role]") if e.attr("role") in _CHROME_ROLES]
    dropped = []
    in_main = []
    for element in chrome:
        if element in spared or _is_content(element):
            continue
        if element.matches("footer[class*=footnote]"):
            element.tag = "div"
            continue
        if element.tag == "nav" and (main := element.closest(_MAIN)):
            in_main.append((main, element))
        dropped.append(element.extract())
    _restore_index(in_main)
    if not has_text(root) and not root.select_one(f":is({_MAIN}) img"):
        root.extend([element for element in dropped if element.parent is None])
    return root


def headline_of(document: Document, root: Element) -> Element | None:
    """The heading that repeats the document's title, unless the first `h1` does.

    A line that only a style sheet makes a heading becomes an `h1`.
    """
    element = document.find("title")
    title = squeeze(element.text[:500]).lower() if element else ""
    first = root.find("h1")
    if not title or (first and has_text(first) and _line(first) in title):
        return None
    names = {title, _BEFORE_SITE_NAME.split(title)[0]}

    def find(lines: Iterable[Element]) -> Element | None:
        named = (line for line in islice(lines, _TITLE_CANDIDATES) if _line(line) in names)
        return next((line for line in named if not line.closest("a[href]")), None)

    if heading := find(root.iter_elements(HEADINGS[:4])):
        return heading
    if styled := find(root.select(_STYLED_TITLE)):
        styled.tag = "h1"
    return styled


def _line(element: Element) -> str:
    return squeeze(element.text[:1000]).lower()


def _titled_main(body: Element) -> Element | None:
    """The main element, if it holds the first title and enough text to be believed."""
    title = body.find("h1")
    main = title and title.closest(_MAIN)
    return main if main and _is_believable(_without(main, _NEVER_TEXT)) else None


def _is_believable(main: Element) -> bool:
    words = accumulate(len(text.split(None, _BELIEVABLE)) for text in main.stripped_strings)
    return any(count > _BELIEVABLE for count in words)


def _is_content(element: Element) -> bool:
    tag = element.tag
    if tag == "button":  # the question that opens an answer
        return "?" in element.text or element.closest("h2, h3, h4, h5, dt") is not None
    return tag == "footer" and element.closest("blockquote") is not None  # who is quoted


def _restore_index(navs: list[tuple[Element, Element]]) -> None:
    """Put back a `nav` that is most of the main element: the page is a table of contents."""
    if navs:
        main, nav = max(navs, key=lambda pair: _size(pair[1]))
        if not _is_believable(main) and _size(nav) > _size(main):
            nav.tag = "div"  # so that nothing later takes it for a menu
            nav.attrs.clear()
            main.append(nav)


def _size(element: Element) -> int:
    return sum(map(len, element.stripped_strings))
