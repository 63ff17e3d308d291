"""Turn the blocks' chances into a choice of blocks that reads as a whole."""

from itertools import accumulate

from skitter.content.main.lexicon import Labels, names_in
from skitter.content.main.outline import Outline

RULES = set("title,small,gaps,index,headings".split(","))


def choose(outline: Outline, labels: Labels, chances: list[float], title: int) -> list[bool]:
    sizes = [len(block.text) for block in outline.blocks]
    bar = _bar(chances, sizes)
    return [chance >= bar for chance in chances]


def _bar(chances: list[float], sizes: list[int]) -> float:
    """The chance from which keeping a block raises the expected F1, which is about half of it."""
    expected = sum(chance * size for chance, size in zip(chances, sizes, strict=True))
    best = right = kept = 0.0
    for chance, size in sorted(zip(chances, sizes, strict=True), reverse=True):
        right += chance * size
        kept += size
        f1 = 2 * right / (kept + expected)
        if f1 < best:
            break
        best = f1
    return min(0.55 * best, max(chances))
