"""Remove the blocks that were not chosen."""

from itertools import accumulate

from turbohtml import Element, Node

from skitter.content.main.outline import BLOCK_TAGS, Outline


def prune(outline: Outline, kept: list[bool]) -> Element:
    """Return the smallest element around the kept blocks, with the others gone from it."""
    boxes, blocks = outline.boxes, outline.blocks
    before = [0, *accumulate(kept)]
    if before[-1] == len(blocks):
        return boxes[0].element
    alive = [before[box.end] - before[box.start] for box in boxes]
    root = boxes[0]
    flowing = {
        b.box for b, keep in zip(blocks, kept, strict=True) if keep and b.tag not in BLOCK_TAGS
    }

    def remove(node: Node, box: int) -> None:
        if box in flowing and type(node) is Element and node.tag in BLOCK_TAGS:
            node.replace_with(Element("div"))  # or the text on its two sides would run together
        else:
            node.extract()

    for box, count in zip(boxes, alive, strict=True):
        if count == before[-1]:
            root = box
        elif not count and alive[box.parent]:
            remove(box.element, box.parent)
    for block, keep in zip(blocks, kept, strict=True):
        if not keep and alive[block.box]:
            for node in block.nodes:
                remove(node, block.box)
    for element, index, following in outline.blanks:
        if alive[index] and not _illustrates(outline, kept, index, following):
            remove(element, index)
    return root.element


def _illustrates(outline: Outline, kept: list[bool], box: int, following: int) -> bool:
    """Whether a picture before the block `following` belongs with the text that is kept."""
    sides = [at for at in (following - 1, following) if 0 <= at < len(kept) and kept[at]]
    return len(sides) == 2 or any(
        outline.blocks[at].box == box or (at < following and outline.blocks[at].tag == "h1")
        for at in sides
    )
