"""Remove the blocks that were not chosen."""

from itertools import accumulate

from turbohtml import Element

from skitter.content.main.outline import Outline

# These render wrongly without the element around them, or it carries their meaning.
_PARTS = "table, ul, ol, dl, pre, blockquote, a, h1, h2, h3"


def prune(outline: Outline, kept: list[bool]) -> Element:
    """Return the smallest element around the kept blocks, with the others gone from it."""
    boxes = outline.boxes
    before = [0, *accumulate(kept)]
    root = boxes[0]
    alive = [before[box.end] - before[box.start] for box in boxes]
    for box, count in zip(boxes, alive, strict=True):
        if count == before[-1]:
            root = box
        elif not count and alive[box.parent]:
            box.element.extract()
    for block, keep in zip(outline.blocks, kept, strict=True):
        if not keep and alive[block.box]:
            for node in block.nodes:
                node.extract()
    return root.element
