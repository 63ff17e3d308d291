"""What a page's markup says outright about its content, before anything is scored."""

from itertools import islice

from turbohtml import Document, Element

from skitter.content.main.outline import ancestors_of
from skitter.content.text import has_text

_NEVER_TEXT = ("script", "style", "svg", "iframe", "object", "select")
_CHROME_TAGS = ("nav", "footer", "dialog", "button", "textarea", "video", "audio", "canvas")
_CHROME_ROLES = ("navigation", "contentinfo", "dialog", "alertdialog")
_BELIEVABLE = 200  # words
_MAIN = "main, [role=main]"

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
_MANUAL_CHROME = ".md-content__button, .md-source-file, .md-feedback"


def manual_text(document: Document, body: Element) -> Element | None:
    """The pruned text of a page from a documentation generator, or None for any other page."""
    text = _between_docbook_bars(body) or _marked_by_generator(document)
    if text is None:
        return None
    _without(text, ("script", "style", "svg", "button"))
    if text.has_class("md-content__inner"):
        text.remove(_MANUAL_CHROME)
    return text if has_text(text) else None


def _without(root: Element, tags: tuple[str, ...]) -> Element:
    for element in list(root.iter_elements(tags)):
        element.extract()
    return root


def _marked_by_generator(document: Document) -> Element | None:
    # Looking up from a title is much cheaper than matching every element of the page.
    for title in document.select("h1")[:2]:
        if marked := title.closest(_MANUAL):
            return marked
    return None


def _between_docbook_bars(body: Element) -> Element | None:
    """DocBook writes a navigation bar, one element with the text, and another bar."""
    parts = list(islice((node for node in body if type(node) is Element), 3))
    if len(parts) == 3 and parts[0].has_class("navheader") and parts[2].has_class("navfooter"):
        return parts[1]
    return None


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
        if element.tag == "nav" and (main := element.closest(_MAIN)):
            in_main.append((main, element))
        dropped.append(element.extract())
    _restore_index(in_main)
    if not has_text(root) and not root.select_one(f":is({_MAIN}) img"):
        root.extend([element for element in dropped if element.parent is None])
    return root


def _titled_main(body: Element) -> Element | None:
    """The main element, if it holds the first title and enough text to be believed."""
    title = body.find("h1")
    main = title and title.closest(_MAIN)
    if main and len(_without(main, _NEVER_TEXT).text.split(None, _BELIEVABLE)) > _BELIEVABLE:
        return main
    return None


def _is_content(element: Element) -> bool:
    tag = element.tag
    if tag == "button":  # the question that opens an answer
        return "?" in element.text or element.closest("h2, h3, h4, h5, dt") is not None
    return tag == "footer" and element.closest("blockquote") is not None  # who is quoted


def _restore_index(navs: list[tuple[Element, Element]]) -> None:
    """Put back a `nav` that is most of the main element: the page is a table of contents."""
    if navs:
        main, nav = max(navs, key=lambda pair: _size(pair[1]))
        if len(main.text.split(None, _BELIEVABLE)) <= _BELIEVABLE and _size(nav) > _size(main):
            nav.tag = "div"  # so that nothing later takes it for a menu
            nav.attrs.clear()
            main.append(nav)


def _size(element: Element) -> int:
    return sum(map(len, element.stripped_strings))
