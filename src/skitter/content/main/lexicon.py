"""A first, linear guess at each block, from the names around it and the words it starts with."""

from dataclasses import dataclass
from itertools import repeat
from math import sqrt

from skitter.content.main.labels import Labels
from skitter.content.main.outline import Block, Outline

DECAY = 0.9  # how much of a box's score is passed on to the boxes inside it
PAGE_TYPES = ("article", "collection", "forum", "listing", "product", "service")
SHAPES = 12 * 4
_ZEROS = repeat(0.0)


@dataclass(slots=True)
class Guess:
    """Each block's log-odds of being content, and the page's of being of each type."""

    odds: list[float]
    page_types: list[float]


def words_of(block: Block) -> list[str]:
    """The first few words, and the last character, which tells a sentence from a label."""
    return f"{block.text[:40]} ..{block.text[-1]}".lower().split()


def shape_of(block: Block) -> int:
    """A number for the block's rough length, and for how much of it is links."""
    size, linked = block.size, block.linked
    length = size.bit_length() if size < 2048 else 11
    return 4 * length + (4 * linked // size if linked < size else 3)


def _score(weights: dict[str, float], terms: list[str]) -> float:
    total = sum(map(weights.get, terms, _ZEROS))
    return total and total / sqrt(len(terms))


@dataclass(frozen=True, slots=True)
class Lexicon:
    names: dict[str, float]
    words: dict[str, float]
    shapes: list[float]
    page_names: dict[str, list[float]]

    def guess(self, outline: Outline, labels: Labels) -> Guess:
        names = {label: label.split() for label in {*labels.boxes, *labels.blocks}}
        named = {label: _score(self.names, terms) for label, terms in names.items()}
        # The root's names describe the whole page, so they count for its type only.
        around = [0.0]
        for box, label in zip(outline.boxes[1:], labels.boxes[1:], strict=True):
            around.append(around[box.parent] * DECAY + named[label])
        words, shapes = self.words, self.shapes
        odds = [
            around[block.box]
            + named[label]
            + _score(words, words_of(block))
            + shapes[shape_of(block)]
            for block, label in zip(outline.blocks, labels.blocks, strict=True)
        ]
        return Guess(odds, self._page_types(set().union(*names.values())))

    def _page_types(self, names: set[str]) -> list[float]:
        known = [self.page_names[name] for name in sorted(self.page_names.keys() & names)]
        if not known:
            return [0.0] * len(PAGE_TYPES)
        return [sum(column) / sqrt(len(known)) for column in zip(*known, strict=True)]
