"""Code blocks: their text without the highlighter's markup, and their language."""

import re
from itertools import islice

from turbohtml import Element, Node, Text

from skitter.content.grid import cells_of, sections_of
from skitter.content.markdown.raw import raw
from skitter.content.text import text_with_breaks

_LANGUAGE = re.compile(
    r"(?:^|\s)(?:(?:language|lang|highlight-source|highlight-text|highlight)-|brush:\s*)([^\s`]+)"
    r"|(?:^|\s)(?:sourceCode|hljs) (?!\S*[-_])(\w+)"
)
_NO_LANGUAGE = frozenset({"default", "none", "null", "undefined", "auto", "wrap", "container"})
_LANGUAGE_NAME = re.compile(r"[\w+#.-]{1,30}")
_GUTTER = re.compile(r"line-?(?:no|num)|gutter|(?:^|[\s-])(?:ln|lnt|num)(?:\s|$)", re.IGNORECASE)
_CODE_CELL = re.compile(r"(?:^|[\s_-])code(?:$|[\s_-])", re.IGNORECASE)
_BREAKS = ("br", "div", "p", "li", "tr", "button", "table")
_TICKS = re.compile(r"`+")


def fix_code_block(pre: Element) -> None:
    language = _language(pre)
    text = pre.text
    if text.lstrip()[:1].isdigit():
        for part in pre.select("[class]"):
            if _GUTTER.search(part.attr("class") or "") and _is_numbering(part.text):
                part.extract()
        text = pre.text
    if next(pre.iter_elements(_BREAKS), None) is not None:
        text = text_with_breaks(pre.remove("button"))
    elif "\n" not in text.strip() and len(lines := pre.select(".line, [data-line]")) > 1:
        text = "\n".join(line.text for line in lines if line.parent == lines[0].parent)
    pre.set_text(text.replace("\xa0", " "))
    pre.attrs["class"] = f"language-{language}" if language else ""


def unfold_listing(table: Element) -> bool:
    """If the table sets line numbers beside code, leave only the code."""
    first = table.select_one("td")
    if first is None or not _is_numbering(first.text[:100] or first.attr("data-line-number") or ""):
        return False
    rows = [cells_of(row) for rows in sections_of(table) for row in rows]
    if not all(len(row) == 2 and _is_numbering(row[0].text or "0") for row in rows):
        return False
    code = rows[0][1]
    if len(rows) == 1 and code.select_one("pre"):
        content = list(code.children)
    elif _CODE_CELL.search(code.attr("class") or "") and _GUTTER.search(first.attr("class") or ""):
        lines = [text_with_breaks(row[1]).removesuffix("\n") for row in rows]
        content = [Element("pre", None, [Text("\n".join(lines))])]
    else:
        return False
    table.clear()
    table.tag = "div"
    table.extend(content)
    return True


def code_lines(pre: Element) -> list[Node]:
    """A code block as code spans, for a table cell."""
    nodes: list[Node] = []
    for line in pre.text.splitlines():
        if line := line.rstrip():
            fence = "`" * (max(map(len, _TICKS.findall(line)), default=0) + 1)
            pad = " " if "`" in line else ""
            nodes += [raw(f"{fence}{pad}{line}{pad}{fence}", line), Element("br")]
    return nodes or [Text("")]


def _is_numbering(text: str) -> bool:
    return "".join(text.split()).rstrip(".:").isdigit()


def _language(pre: Element) -> str | None:
    for element in (pre.select_one("code"), pre, *islice(pre.ancestors, 3)):
        if type(element) is not Element:
            continue
        name = element.attr("data-language") or element.attr("data-lang")
        if element.tag == "pre":
            name = name or element.attr("lang")
        if not (name and _LANGUAGE_NAME.fullmatch(name)):
            found = _LANGUAGE.search(element.attr("class") or "")
            name = (found and (found[1] or found[2]).removesuffix(";")) or (found and found[1])
        if name and name not in _NO_LANGUAGE:
            return name
    return None
