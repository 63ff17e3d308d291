"""Markdown that is written into the tree ready-made."""

from turbohtml import Element, Text

#: No page can hold such an element, since a tag in HTML starts with a letter.
RAW = "_raw"
#: Stands for a space that a table cell must not collapse. Unicode reserves it for such uses.
HARD_SPACE = "\ufdd0"


def raw(markdown: str, text: str | None = None) -> Element:
    """An element that renders as `markdown`, and as `text` in plain text."""
    return Element(RAW, {"markdown": markdown}, [Text(text or markdown)])


def write_raw(element: Element, _: str) -> str:
    return element.attr("markdown") or ""
