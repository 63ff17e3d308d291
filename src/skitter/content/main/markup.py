"""What a page's markup says outright about its content, before anything is scored."""

from turbohtml import Element

_NEVER_TEXT = 'script:not([type^="math/tex"]), style, template, svg, iframe, object, select'
_CHROME_TAGS = ("nav", "footer", "dialog", "button", "textarea", "video", "audio", "canvas")
_CHROME_ROLES = "[role=navigation], [role=contentinfo], [role=dialog], [role=alertdialog]"
_MAIN = "main, [role=main]"

# Where documentation generators put the text of a page, and nothing else.
_MANUAL = ", ".join(
    [
        "div.body[role=main], div.document[role=main], article.bd-article",  # Sphinx
        "article#furo-main-content",
        "article.md-content__inner",  # Material for MkDocs
        "div.theme-doc-markdown",  # Docusaurus
        "main > div.vp-doc",  # VitePress
        "div#mdbook-content > main, div.page > div#content > main",  # mdBook
        "body > div.navheader",  # DocBook, which marks only what surrounds the text
    ]
)
_MANUAL_CHROME = (
    "script:not([type^='math/tex']), style, template, svg, button, nav.md-tags,"
    "a.md-content__button, aside.md-source-file, form.md-feedback"
)


def manual_text(body: Element) -> Element | None:
    """The pruned text of a page from a documentation generator, or None for any other page."""
    marked = body.select_one(_MANUAL)
    if marked is None:
        return None
    if marked.has_class("navheader"):
        footer = body.select_one("body > div.navfooter")
        parts = [node for node in marked.next_siblings if type(node) is Element]
        # More than the text and the footer means that a site has put its own frame around them.
        if footer is None or parts[1:2] != [footer]:
            return None
        marked = parts[0]
    marked.remove(_MANUAL_CHROME)
    return marked if has_text(marked) else None


def has_text(element: Element) -> bool:
    return next(element.stripped_strings, None) is not None


def drop_chrome(body: Element) -> None:
    """Remove what HTML itself calls navigation or a control, unless the page has nothing else."""
    body.remove(_NEVER_TEXT)
    dropped = []
    in_main = []
    for element in [*body.iter_elements(_CHROME_TAGS), *body.select(_CHROME_ROLES)]:
        if element.closest("body") is None or _is_content(element):
            continue
        if element.tag == "nav" and (main := element.closest(_MAIN)):
            in_main.append((main, element))
        dropped.append(element.extract())
    _restore_index(in_main)
    if not has_text(body):
        body.extend([element for element in dropped if element.parent is None])


def _is_content(element: Element) -> bool:
    if element.tag == "button":  # the question that opens an answer
        return element.closest("h2, h3, h4, h5, dt") is not None or "?" in element.text
    if element.tag == "footer" and element.closest("blockquote"):  # who is quoted
        return True
    # A missing end tag leaves the rest of the page inside.
    return element.select_one("main, h1") is not None


def _restore_index(navs: list[tuple[Element, Element]]) -> None:
    """Put back a `nav` that is most of the main element: the page is a table of contents."""
    if navs:
        main, nav = max(navs, key=lambda pair: _size(pair[1]))
        if len(main.text) < 20_000 and _size(nav) > _size(main) and has_text(main):
            nav.tag = "div"
            nav.attrs.clear()
            main.append(nav)


def _size(element: Element) -> int:
    return sum(map(len, element.stripped_strings))
