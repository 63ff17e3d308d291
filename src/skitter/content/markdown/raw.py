"""Markdown that is written into the tree ready-made, and the last touches to what comes out."""

import re

from turbohtml import Element, Text

#: No page can hold such an element, since a tag in HTML starts with a letter.
RAW = "_raw"
#: Stands for a space that a table cell must not collapse. Unicode reserves it for such uses.
HARD_SPACE = "\ufdd0"
#: Breaks up, in code, what `finish` would take for the writer's own escapes and blank lines.
SHIELD = "\ufdd3"
_INNER_UNDERSCORES = re.compile(r"\\_(?<=[^\W_]\\_)(?=[^\W_])")
_WIDE_SPACE = re.compile(r"&#(?<!\\&#)(160|819[2-9]|820[0-2]|8239|8287|12288);")
_BLANK_PARAGRAPH = re.compile(r"\n\n[^\S\0-\x7f][^\S\n]*+(?=\n\n|\Z)")
_GAP = re.compile(r"\n\n\n\n*")  # left by empty elements
_TAG = re.compile("\ufdd1(/?(?:sup|sub|strong|em|del))\ufdd2")


def raw(markdown: str, text: str | None = None) -> Element:
    """An element that renders as `markdown`, and as `text` in plain text."""
    return Element(RAW, {"markdown": markdown}, [Text(text or markdown)])


def write_raw(element: Element, _: str) -> str:
    return shielded(element.attr("markdown") or "")


def shielded(code: str) -> str:
    # One character is found many times faster than two.
    if "\\" in code:
        code = code.replace("\\_", f"\\{SHIELD}_")
    return code.replace("&#", f"&{SHIELD}#") if "&" in code else code


def tagged(tag: str, markdown: str) -> str:
    """Markdown inside an HTML tag, whose brackets `finish` puts in.

    For each real tag that a converter returns, turbohtml reads the whole line again.
    """
    return f"\ufdd1{tag}\ufdd2{markdown}\ufdd1/{tag}\ufdd2"


def finish(markdown: str) -> str:
    # Inside a word an underscore is never emphasis. Escaped, snake_case cannot be searched for.
    if "\\" in markdown:
        markdown = _INNER_UNDERSCORES.sub("_", markdown)
    if "&" in markdown:
        markdown, spaces = _WIDE_SPACE.subn(lambda space: chr(int(space[1])), markdown)
        if spaces:
            markdown = _BLANK_PARAGRAPH.sub("", f"\n\n{markdown}").lstrip("\n")
    markdown = _GAP.sub("\n\n", markdown)
    for mark, meaning in ((SHIELD, ""), (HARD_SPACE, " ")):
        if mark in markdown:  # ten times faster than a replacement that finds nothing
            markdown = markdown.replace(mark, meaning)
    return _TAG.sub(r"<\1>", markdown) if "\ufdd1" in markdown else markdown
