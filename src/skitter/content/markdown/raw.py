"""Markdown that is written into the tree ready-made."""

import re

from turbohtml import Element, Text

#: No page can hold such an element, since a tag in HTML starts with a letter.
RAW = "_raw"
#: Stands for a space that a table cell must not collapse. Unicode reserves it for such uses.
HARD_SPACE = "\ufdd0"
_TAG = re.compile("\ufdd1(/?(?:sup|sub|strong|em|del))\ufdd2")


def raw(markdown: str, text: str | None = None) -> Element:
    """An element that renders as `markdown`, and as `text` in plain text."""
    return Element(RAW, {"markdown": markdown}, [Text(text or markdown)])


def write_raw(element: Element, _: str) -> str:
    return element.attr("markdown") or ""


def tagged(tag: str, markdown: str) -> str:
    """Markdown inside an HTML tag, whose brackets `finish` puts in.

    For each real tag that a converter returns, turbohtml reads the whole line again.
    """
    return f"\ufdd1{tag}\ufdd2{markdown}\ufdd1/{tag}\ufdd2"


def finish(markdown: str) -> str:
    markdown = markdown.replace(HARD_SPACE, " ")
    return _TAG.sub(r"<\1>", markdown) if "\ufdd1" in markdown else markdown
