"""Code: its text without the highlighter's markup, and its language."""

import re
from copy import deepcopy
from functools import lru_cache
from itertools import islice

from turbohtml import Element, Node, Text

from skitter.content.grid import cells_of, sections_of
from skitter.content.markdown.inline import spell_script
from skitter.content.markdown.raw import HARD_SPACE, SHIELD, raw, shielded
from skitter.content.text import text_with_breaks

_MAX_CLASSES = 300  # characters searched: one wrapper may hold any number of blocks
_LANGUAGE = re.compile(
    r"(?<!\S)(?:(?:language|lang|highlight-source|highlight-text|highlight)-([^\s`]{1,30}+)"
    r"|brush: ?([\w+#]+)|(?:sourceCode|hljs) ([a-z+#]+)(?!\S))"
)
_NO_LANGUAGE = frozenset({"default", "none", "null", "undefined", "auto", "wrap", "container"})
_LANGUAGE_NAME = re.compile(r"[\w+#.-]{1,30}")
_GUTTER = re.compile(
    r"line-?(?:no|num)|gutter|(?:^|[\s-])(?:ln|lnt|blob-num)(?:\s|$)", re.IGNORECASE
)
_CODE_CELL = re.compile(r"(?:^|[\s_-])code(?:$|[\s_-])", re.IGNORECASE)
_BEYOND_TEXT = ("br", "div", "p", "li", "tr", "button", "table", "sup", "sub")
_BLOCK_LIKE = "code:only-child:is([class*=language-], .hljs, :has(> br))"
_SOURCE_WRAP = re.compile(r"(?<![ \t])[ \t]*+\n[ \t\n]*+")
_TICKS = re.compile(r"`+")


def fix_code_blocks(blocks: list[Element], breaks: list[Element]) -> None:
    for pre in blocks:
        _fix_block(pre)
    for holder in dict.fromkeys([line_break.parent for line_break in breaks]):
        if type(holder) is Element and (code := holder.closest("code")):
            _make_block(code)


def _make_block(code: Element) -> bool:
    """Some sites give code its lines by a style sheet or <br>, without <pre>."""
    parent = code.parent
    if parent is None or not code.matches(_BLOCK_LIKE) or parent.text.strip() != code.text.strip():
        return False
    if "\n" not in text_with_breaks(code).strip():
        return False
    pre = deepcopy(code)  # other fixes may still be due for what is in the original
    pre.tag = "pre"
    code.replace_with(pre)
    _fix_block(pre)
    return True


def fix_code_span(code: Element) -> None:
    """Markdown cannot set two code spans side by side, or a link inside one."""
    text = code.text
    if "\n" in text or "\\" in text or "&" in text:
        if "\n" in text and _make_block(code):
            return
        for node in code.descendants:
            if type(node) is Text:  # where the source was wrapped, its indent is not the code's
                node.data = shielded(_SOURCE_WRAP.sub(" ", node.data))
    before = code.previous_sibling
    if type(before) is Element and before.tag == "code":
        before.extend(code.children)
        code.extract()
    elif len(code) == 1 and type(link := code[0]) is Element and link.tag == "a":
        link.wrap_children(Element("code"))
        code.tag = "span"


def _fix_block(pre: Element) -> None:
    if span := pre.closest("code"):
        span.tag = "div"
    language = _language(pre)
    text = pre.text
    if text.lstrip()[:1].isdigit():
        for part in pre.select("[class]"):
            if _GUTTER.search(part.attr("class") or "") and _is_numbering(part.text):
                part.extract()
        text = pre.text
    if next(pre.iter_elements(_BEYOND_TEXT), None):
        for script in list(pre.iter_elements(("sup", "sub"))):
            spell_script(script)
        text = text_with_breaks(pre.remove("button"))
    elif "\n" not in text.strip() and len(lines := pre.select(".line, [data-line]")) > 1:
        text = "\n".join(line.text for line in lines if line.parent == lines[0].parent)
    if "\xa0" in text:
        text = text.replace("\xa0", " ")
    pre.set_text(shielded(text).replace("\n\n", f"\n{SHIELD}\n"))
    pre.attrs["class"] = f"language-{language}" if language else ""


def unfold_listing(table: Element) -> Element | None:
    """If the table sets line numbers beside code, leave only the code.

    Returns the code block, if it had to be made.
    """
    first = table.select_one("td")
    if first is None or not _is_numbering(first.text[:100] or first.attr("data-line-number") or ""):
        return None
    rows = [cells_of(row) for rows in sections_of(table) for row in rows]
    if not all(len(row) == 2 and _is_numbering(row[0].text or "0") for row in rows):
        return None
    code, made = rows[0][1], None
    if len(rows) == 1 and code.select_one("pre"):
        content = list(code.children)
    elif _CODE_CELL.search(code.attr("class") or "") and _GUTTER.search(first.attr("class") or ""):
        lines = [text_with_breaks(row[1]).removesuffix("\n") for row in rows]
        made = Element("pre", None, [Text("\n".join(lines))])
        content = [made]
    else:
        return None
    table.clear()
    table.tag = "div"
    table.extend(content)
    return made


def code_lines(pre: Element) -> list[Node]:
    """A code block as code spans, for a table cell."""
    nodes: list[Node] = []
    for line in pre.text.replace(SHIELD, "").splitlines():
        if line := line.rstrip():
            fence = "`" * (max(map(len, _TICKS.findall(line)), default=0) + 1)
            spaced = line.expandtabs(4).replace(" ", HARD_SPACE)
            pad = " " if "`" in line else ""
            nodes += [raw(f"{fence}{pad}{spaced}{pad}{fence}", line.strip()), Element("br")]
    return nodes or [Text("")]


def _is_numbering(text: str) -> bool:
    return "".join(text.split()).rstrip(".:").isdigit()


def _language(pre: Element) -> str | None:
    for element in (pre.select_one("code"), pre, *islice(pre.ancestors, 3)):
        if type(element) is not Element:
            continue
        name = element.attr("data-language") or element.attr("data-lang")
        if element is pre:
            name = name or element.attr("lang")
        if not (name and _LANGUAGE_NAME.fullmatch(name)):
            classes = element.attr("class")
            name = classes and _language_in(classes[:_MAX_CLASSES])
        if name and name not in _NO_LANGUAGE:
            return name
    return None


@lru_cache(256)
def _language_in(classes: str) -> str | None:
    found = _LANGUAGE.search(classes)
    return found[found.lastindex or 0] if found else None
