"""Emphasis, code spans, superscripts and line breaks."""

from itertools import takewhile

from turbohtml import Element, Node, Text

from skitter.content.markdown.raw import tagged
from skitter.content.text import BLOCKS, has_blocks, is_blank

#: Emphasis that `write_emphasis` writes.
OWN_EMPHASIS = "_emphasis"
KINDS = {
    "b": "strong", "strong": "strong", "i": "em", "em": "em",
    "s": "del", "strike": "del", "del": "del",
}  # fmt: skip
_MARKS = {"strong": "**", "em": "*", "del": "~~"}
_EMPHASIS = ", ".join(KINDS)
_ONE_LINE = "a[href], code, h1, h2, h3, h4, h5, h6"
_APART = BLOCKS | {"body", "br"}
_VISIBLE_WHEN_EMPTY = _APART | {"img", "input"}
# turbohtml takes a converter's content for the start of a line: it escapes "-", and looks ahead
# without limit for the end of a list number. This stands first, and is taken off again.
_LEAD = "%"
_FURTHEST = 16  # nodes searched for a neighbouring character


def fix_emphasis(element: Element) -> None:
    """Join a run of the same emphasis, and keep turbohtml writing asterisks.

    It writes all of a page's emphasis as HTML once it finds non-ASCII text directly in any, or
    delicate text in emphasis within emphasis. Here only what needs HTML gets it.
    """
    kind = KINDS[element.tag]
    text = element.text
    if not text.isascii() or "&" in text or "\\" in text or "|" in text:
        outer = element.parent and element.parent.closest(_EMPHASIS)
        _move_spaces_out(element)
        own = bool(outer) or not _marks_pair_up(element)
        repeated = outer and KINDS[outer.tag] == kind
        if repeated or is_blank(element) or (own and has_blocks(element)):
            element.tag = "span"
            return
        if own:
            element.tag = OWN_EMPHASIS
            element.attrs["kind"] = kind
            part_from_block(element)
            return
        element.wrap_children(Element("span"))
    before = element.previous_sibling
    if type(before) is Element and KINDS.get(before.tag) == kind:
        before.extend(element.children)
        element.extract()
    elif type(outer := element.parent) is Element and KINDS.get(outer.tag) == kind:
        element.tag = "span"


def _marks_pair_up(element: Element) -> bool:
    """CommonMark sees no mark between punctuation inside and a letter outside."""
    text = element.text
    return all(
        inside.isalnum() or not _beside(element, forwards=forwards).isalnum()
        for inside, forwards in ((text[:1], False), (text[-1:], True))
    )


def _beside(node: Node, *, forwards: bool) -> str:
    """The character that stands next to a node. A space at the edge of a block."""
    for _ in range(_FURTHEST):
        sibling = node.next_sibling if forwards else node.previous_sibling
        nearest = sibling or node.parent
        if nearest is None or (type(nearest) is Element and nearest.tag in _APART):
            return " "
        if sibling is not None and (text := sibling.text):
            return text[0 if forwards else -1]
        node = nearest
    return "x"


def _move_spaces_out(element: Element) -> None:
    """No-break spaces beside a mark would keep it from being read as one."""
    texts = [node for node in element.descendants if type(node) is Text]
    for text in texts:
        if spaces := text.data.removesuffix(text.data.lstrip()):
            element.insert_before(Text(spaces))
            text.data = text.data.lstrip()
        if text.data:
            break
    for text in reversed(texts):
        if spaces := text.data.removeprefix(text.data.rstrip()):
            element.insert_after(Text(spaces))
            text.data = text.data.rstrip()
        if text.data:
            break


def write_emphasis(element: Element, markdown: str) -> str:
    """Marks where they are certain to pair up, else HTML."""
    kind = element.attr("kind") or "em"
    if not markdown:
        return ""
    before, after = _beside(element, forwards=False), _beside(element, forwards=True)
    if before.isspace() and (after.isspace() or after in ".,:;!?"):
        return f"{_MARKS[kind]}{markdown}{_MARKS[kind]}"
    return tagged(kind, markdown)


def part_from_block(element: Element) -> None:
    """turbohtml would put what we write for an element on the last line of a block before it."""
    node: Node = element
    while True:
        before = node.previous_sibling
        while before is not None and not _shows(before):
            before = before.previous_sibling
        if before is not None or (parent := _inline_parent(node)) is None:
            break
        node = parent
    if type(before) is Element and _ends_block(before):
        rest = list(takewhile(lambda sibling: not _ends_block(sibling), node.next_siblings))
        node.wrap(Element("div")).extend(rest)


def _ends_block(node: Node) -> bool:
    return type(node) is Element and (node.tag in BLOCKS or has_blocks(node))


def _shows(node: Node) -> bool:
    if type(node) is Element:
        return node.tag in _VISIBLE_WHEN_EMPTY or not is_blank(node)
    return type(node) is Text and bool(node.data.strip())


def fix_script(element: Element) -> None:
    if has_blocks(element) or is_blank(element):
        element.tag = "span"
    elif element.closest("code"):
        spell_script(element)
    else:
        _move_spaces_out(element)
        element.insert(0, Text(_LEAD))
        part_from_block(element)


def spell_script(element: Element) -> None:
    """For code and plain text, which hold no tags."""
    element.insert(0, Text("^" if element.tag == "sup" else "_"))
    element.tag = "span"


def plain_scripts(root: Element) -> None:
    """Undo `fix_script`, marking only the powers that would run into their base."""
    for element in list(root.iter_elements(("sup", "sub"))):
        element[0].extract()
        before = element.previous_sibling
        after_digit = type(before) is Text and before.data[-1:].isdigit()
        if after_digit and element.text.lstrip("-−+")[:1].isdigit():
            spell_script(element)


def write_script(element: Element, markdown: str) -> str:
    """Markdown has no superscript or subscript, and without them 10² would read 102."""
    return tagged(element.tag, markdown.removeprefix(_LEAD))


def fix_breaks(root: Element) -> None:
    """A break at the start of a block shows nothing, and two in a row part paragraphs."""
    breaks = list(root.iter_elements("br"))
    for line_break in reversed(breaks):
        while (parent := _inline_parent(line_break)) and not _neighbour(line_break, forwards=True):
            parent.insert_after(line_break)
    for line_break in breaks:
        while (parent := _inline_parent(line_break)) and not _neighbour(line_break, forwards=False):
            parent.insert_before(line_break)
        before = _neighbour(line_break, forwards=False)
        if before is None or (type(before) is Element and before.tag in BLOCKS):
            line_break.extract()
        elif type(before) is Element and before.tag == "br" and not before.closest(_ONE_LINE):
            before.extract()
            line_break.tag = "p"


def _inline_parent(node: Node) -> Element | None:
    parent = node.parent
    return parent if type(parent) is Element and parent.tag not in _APART else None


def _neighbour(node: Node, *, forwards: bool) -> Node | None:
    """The nearest sibling that shows something. Blank text on the way is dropped."""
    while (sibling := node.next_sibling if forwards else node.previous_sibling) is not None:
        if _shows(sibling):
            return sibling
        sibling.extract()
    return None
