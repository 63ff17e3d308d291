"""Cut a tree into blocks of text and the boxes that hold them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct
from turbohtml import Element, Node, Text

# Rows, cells and list items are absent, so that a plain table or list is one block.
_STRUCTURE = (
    "div, p, ul, section, h2, h3, h1, h4, h5, h6, ol, dl, pre, table, figure, article, aside, "
    "blockquote, center, details, form, header, main, noscript"
)
BLOCK_TAGS = frozenset(
    [*_STRUCTURE.split(", "), "li", "dt", "dd", "tr", "td", "th", "figcaption", "summary"]
)
# Lists and tables are split only by what suggests that they lay out the page.
_LAYOUT = "div, section, article, form, h1, h2, h3, h4"
_SPLIT_BY = {
    **dict.fromkeys(["p", "h1", "h2", "h3", "h4", "h5", "h6", "pre"], ""),
    **dict.fromkeys(["ul", "ol", "dl"], _LAYOUT),
}
_PROSE_TAGS = frozenset(["p", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "dl", "pre", "table"])
_SMALL_WORDS = 32
_SAMPLED = 5
_PARAGRAPH = 100  # characters from which a `p` is surely prose


class Box(Struct, eq=False, gc=False):
    """An element with blocks inside it: those from `start` up to, but without, `end`."""

    element: Element
    tag: str
    parent: int  # an index into the boxes; the root is its own parent
    start: int
    end: int


class Block(Struct, eq=False, gc=False):
    """What is kept or dropped as one.

    That is an element with little text or no structure inside it, loose text between two such
    elements, or a stretch of prose: paragraphs with the headings, lists and code between them.
    """

    nodes: list[Node]
    element: Element | None  # the one that names it; None for loose text
    tag: str
    box: int
    text: str  # of a stretch of prose, the first paragraph only
    size: int  # in characters
    linked: int  # how many of them are in links


@dataclass(slots=True)
class Outline:
    """Boxes and blocks, both in document order."""

    boxes: list[Box]
    blocks: list[Block]
    # Pictures and other elements without text, each with its box and the block after it.
    blanks: list[tuple[Element, int, int]]


def _squeeze(text: str) -> str:
    """Drop the whitespace that indents the source, which would pass for length."""
    text = text.strip()
    return " ".join(text.split()) if "  " in text or "\t" in text else text


def outline_of(root: Element) -> Outline:
    """Walk `root` once, without entering the blocks."""
    large = _surely_large(root)
    boxes = [Box(root, root.tag, 0, 0, 0)]
    blocks: list[Block] = []
    outline = Outline(boxes, blocks, [])
    at = 0
    prose = -1  # the block where the current stretch of prose began
    loose: list[Node] = []
    children = iter(root)
    stack: list[Iterator[Node]] = []
    while True:
        for node in children:
            if type(node) is not Element:
                if type(node) is Text and (loose or not node.data.isspace()):
                    loose.append(node)
                continue
            tag = node.tag
            inner = _SPLIT_BY.get(tag, _STRUCTURE)
            if tag == "table" and node.select_one("th") and not node.select_one("table"):
                inner = _LAYOUT
            opens = inner and node.select_one(inner)
            if not opens and tag not in BLOCK_TAGS:
                loose.append(node)
                continue
            if loose:
                _add_loose(outline, loose, at)
                loose = []
            if not opens:
                text: str | None = _squeeze(node.text)
            elif node in large or (at and node.next_sibling is node.previous_sibling):
                text = None  # an only child is as large as its parent
            else:
                text = _text_if_small(node)
            if text is None:
                boxes.append(Box(node, tag, at, len(blocks), 0))
                at, prose = len(boxes) - 1, -1
                stack.append(children)
                children = iter(node)
                break
            if text:
                if tag == "p" and len(text) >= _PARAGRAPH:
                    # The latest paragraph stays apart, since the last is often a plea or a credit.
                    if prose < 0:
                        prose = len(blocks)
                    else:
                        _join(outline, prose)
                elif tag not in _PROSE_TAGS:
                    prose = -1
                blocks.append(Block([node], node, tag, at, text, len(text), 0))
            else:
                outline.blanks.append((node, at, len(blocks)))
        else:
            if loose:
                _add_loose(outline, loose, at)
                loose = []
            box = boxes[at]
            box.end = len(blocks)
            if not stack:
                _count_links(root, blocks)
                return outline
            at, prose = box.parent, -1
            children = stack.pop()


def _surely_large(root: Element) -> set[Node]:
    """Boxes that are never judged whole: those around a title, or around a long paragraph.

    A few paragraphs tell of most of them, whose text then need not be gathered at every level.
    """
    marks = [
        mark
        for number, mark in enumerate(root.iter_elements(("h1", "p")))
        if (mark.tag == "h1" and mark.text.strip())
        or (number % _SAMPLED == 0 and len(mark.text.split(None, _SMALL_WORDS)) > _SMALL_WORDS)
    ]
    return ancestors_of(marks)


def _text_if_small(box: Element) -> str | None:
    """A card, a byline or a menu is judged whole, which halves the work for a page."""
    text = box.text
    if len(text) > 100 * _SMALL_WORDS:
        return None
    words = text.split(None, _SMALL_WORDS)
    if len(words) > _SMALL_WORDS or len(text := " ".join(words)) > 8 * _SMALL_WORDS:
        return None
    return text


def ancestors_of(elements: Iterable[Element]) -> set[Node]:
    found: set[Node] = set()
    for element in elements:
        parent = element.parent
        while parent is not None and parent not in found:
            found.add(parent)
            parent = parent.parent
    return found


def _count_links(root: Element, blocks: list[Block]) -> None:
    owners = {node: block for block in blocks for node in block.nodes}
    for link in root.iter_elements("a"):
        if (size := len(link.text.strip())) and link.attr("href") is not None:
            node: Node | None = link
            while node is not None and node not in owners:
                node = node.parent
            if node is not None:
                owners[node].linked += size


def _add_loose(outline: Outline, nodes: list[Node], box: int) -> None:
    blocks = outline.blocks
    source, parts, last = "", 0, None
    for node in nodes:
        part = node.text
        source += part
        if part and not part.isspace():
            parts += 1
            last = node
    if parts:
        text = _squeeze(source)
        if parts == 1 and type(last) is Element:
            blocks.append(Block(nodes, last, last.tag, box, text, len(text), 0))
        else:
            blocks.append(Block(nodes, None, "", box, text, len(text), 0))
    else:
        outline.blanks += [(node, box, len(blocks)) for node in nodes if type(node) is Element]


def _join(outline: Outline, first: int) -> None:
    """Make one block of those from `first` on."""
    blocks, blanks = outline.blocks, outline.blanks
    stretch = blocks[first]
    while blanks and blanks[-1][2] > first:
        stretch.nodes.append(blanks.pop()[0])
    for block in blocks[first + 1 :]:
        stretch.nodes += block.nodes
        stretch.size += block.size
    del blocks[first + 1 :]
