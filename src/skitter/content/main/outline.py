"""Cut a tree into blocks of text and the boxes that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from turbohtml import Element, Node, Text

# Rows, cells and list items are absent, so that a plain table or list is one block.
_BLOCK_TAGS = (
    "address", "article", "aside", "blockquote", "center", "details", "dialog", "div", "dl",
    "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6",
    "header", "main", "nav", "noscript", "ol", "p", "pre", "section", "table", "ul",
)  # fmt: skip
_NO_LINKS = (0, 0)


@dataclass(slots=True, eq=False)
class Box:
    """An element with blocks inside it: those from `start` up to, but without, `end`."""

    element: Element
    tag: str
    parent: int  # an index into the boxes; the root is its own parent
    start: int
    end: int = 0


@dataclass(slots=True, eq=False)
class Block:
    """An element without blocks inside it, or a run of loose text between two such elements."""

    nodes: Sequence[Node]
    element: Element | None
    tag: str  # empty for loose text
    box: int
    text: str
    links: int
    linked: int  # the characters inside those links


@dataclass(slots=True)
class Outline:
    """Boxes and blocks, both in document order."""

    boxes: list[Box] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)


def squeeze(text: str) -> str:
    """Drop the whitespace that indents the source, which would pass for length."""
    text = text.strip()
    return " ".join(text.split()) if "\n" in text else text


def outline_of(root: Element) -> Outline:
    """Walk `root` once, without entering the blocks. Elements without text are left out."""
    is_box = _block_level(root)
    links = _links(root, is_box)
    outline = Outline([Box(root, root.tag, 0, 0)])
    boxes, blocks = outline.boxes, outline.blocks
    at = 0
    loose: list[Node] = []
    children = iter(root)
    stack: list[Iterator[Node]] = []
    while True:
        for node in children:
            if type(node) is not Element:
                if type(node) is Text and (loose or not node.data.isspace()):
                    loose.append(node)
                continue
            opens = is_box.get(node)
            if opens is None:
                loose.append(node)
                continue
            if loose:
                _add_loose(blocks, loose, at, links)
                loose = []
            if opens:
                boxes.append(Box(node, node.tag, at, len(blocks)))
                at = len(boxes) - 1
                stack.append(children)
                children = iter(node)
                break
            if text := squeeze(node.text):
                count, linked = links.get(node, _NO_LINKS)
                blocks.append(Block((node,), node, node.tag, at, text, count, linked))
        else:
            if loose:
                _add_loose(blocks, loose, at, links)
                loose = []
            box = boxes[at]
            box.end = len(blocks)
            if not stack:
                return outline
            if box.start == box.end:
                boxes.pop()
            at = box.parent
            children = stack.pop()


def _block_level(root: Element) -> dict[Node, bool]:
    """Every block-level element and its ancestors, with whether it has another inside it."""
    is_box: dict[Node, bool] = {root: True}
    for element in root.iter_elements(_BLOCK_TAGS):
        is_box[element] = False
        parent = element.parent
        while parent is not None and not is_box.get(parent):
            is_box[parent] = True
            parent = parent.parent
    return is_box


def _links(root: Element, is_box: dict[Node, bool]) -> dict[Node, tuple[int, int]]:
    """Count the links, and their characters, in each child of a box."""
    totals: dict[Node, tuple[int, int]] = {}
    for link in root.iter_elements("a"):
        if link in is_box or link.attr("href") is None:
            continue
        owner: Node = link
        while (parent := owner.parent) is not None and not is_box.get(parent):
            owner = parent
        count, linked = totals.get(owner, _NO_LINKS)
        totals[owner] = (count + 1, linked + len(squeeze(link.text)))
    return totals


def _add_loose(
    blocks: list[Block], nodes: list[Node], box: int, links: dict[Node, tuple[int, int]]
) -> None:
    text = first_text = nodes[0].text
    count, linked = links.get(nodes[0], _NO_LINKS)
    if len(nodes) > 1:
        text = "".join([node.text for node in nodes])
        for node in nodes[1:]:
            if found := links.get(node):
                count += found[0]
                linked += found[1]
    if squeezed := squeeze(text):
        first = nodes[0]
        if type(first) is Element and len(text.rstrip()) <= len(first_text):
            blocks.append(Block(nodes, first, first.tag, box, squeezed, count, linked))
        else:
            blocks.append(Block(nodes, None, "", box, squeezed, count, linked))
