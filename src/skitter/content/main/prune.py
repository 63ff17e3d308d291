"""Remove the blocks that were not chosen."""

from itertools import accumulate

from turbohtml import Element

from skitter.content.main.outline import Outline


def prune(outline: Outline, kept: list[bool]) -> Element:
    """Return the smallest element around the kept blocks, with the others gone from it."""
    boxes, blocks = outline.boxes, outline.blocks
    before = [0, *accumulate(kept)]
    if before[-1] == len(blocks):
        return boxes[0].element
    alive = [before[box.end] - before[box.start] for box in boxes]
    root = boxes[0]
    for box, count in zip(boxes, alive, strict=True):
        if count == before[-1]:
            root = box
        elif not count and alive[box.parent]:
            box.element.extract()
    for block, keep in zip(blocks, kept, strict=True):
        if not keep and alive[block.box]:
            for node in block.nodes:
                node.extract()
    for element, index, following in outline.blanks:
        if alive[index] and not _illustrates(outline, kept, index, following):
            element.extract()
    return root.element


def _illustrates(outline: Outline, kept: list[bool], box: int, following: int) -> bool:
    """Whether a picture before the block `following` belongs with the text that is kept."""
    sides = [at for at in (following - 1, following) if 0 <= at < len(kept) and kept[at]]
    return len(sides) == 2 or any(
        outline.blocks[at].box == box or (at < following and outline.blocks[at].tag == "h1")
        for at in sides
    )
