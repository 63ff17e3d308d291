"""Find a page's main content and prune away the rest."""

from turbohtml import Document, Element

__all__ = ["keep_main_content"]


def keep_main_content(document: Document) -> Element:
    """Prune `document` in place and return the element that holds its main content."""
    body = document.select_one("body") or document.root
    assert body is not None
    main = body.select_one("main, [role=main]")
    root = main if main is not None and main.text.strip() else body
    for element in root.select("nav, aside, footer"):
        if len(element.text.strip()) < len(root.text.strip()):
            element.extract()
    return root
