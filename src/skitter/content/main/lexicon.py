"""A first, linear guess at each block, from the names around it and the words it starts with."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat

from turbohtml import Element

from skitter.content.main.outline import Block, Outline

DECAY = 0.9  # how much of a box's score is passed on to the boxes inside it
_WORD_OF_NAME = re.compile(r"h[1-6]\b|[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])|^\w")
_HIDDEN = '[hidden], [aria-hidden=true], [style*="display:none"], [style*="display: none"]'


@dataclass(slots=True)
class Labels:
    """How each box and block is named: tag, classes, id and role, in one string."""

    boxes: list[str]
    blocks: list[str]


@dataclass(slots=True)
class Guess:
    """Each block's log-odds of being content, two of its terms, and the kind of page."""

    odds: list[float]
    by_name: list[float]
    by_words: list[float]
    page_types: list[float]


def labels_of(outline: Outline) -> Labels:
    root = outline.boxes[0].element
    notes = {
        element: f" {element.attr('role', '')} {element.attr('itemprop', '')}"
        for element in root.select("[role], [itemprop]")
    }
    for element in root.select(_HIDDEN):
        notes[element] = notes.get(element, "") + " unseen"

    def label(tag: str, element: Element) -> str:
        return f"{tag} {element.attr('class', '')}\t{element.attr('id', '')}{notes.get(element, '')}"

    return Labels(
        [label(box.tag, box.element) for box in outline.boxes],
        [label(b.tag, b.element) if b.element is not None else "loose\t" for b in outline.blocks],
    )


def names_in(label: str) -> set[str]:
    """The words of a label: `div postBody x-2` has div, post and body."""
    return set(" ".join(_WORD_OF_NAME.findall(label, 0, 200)).lower().split())


def words_of(block: Block) -> list[str]:
    return block.text[:60].lower().split()


def shape_of(block: Block) -> int:
    """A number for the block's rough length, and for how much of it is links."""
    size = len(block.text)
    return min(size.bit_length(), 13) * 4 + min(3, block.linked * 4 // size)


SHAPES = 14 * 4


def _score(weights: Mapping[str, float], terms: list[str] | set[str]) -> float:
    return sum(map(weights.get, terms, repeat(0.0))) / (len(terms) or 1) ** 0.5  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class Lexicon:
    box_names: dict[str, float]
    block_names: dict[str, float]
    words: dict[str, float]
    shapes: list[float]
    page_names: dict[str, list[float]]

    def guess(self, outline: Outline, labels: Labels) -> Guess:
        names = {label: names_in(label) for label in {*labels.boxes, *labels.blocks}}
        of_box = {label: _score(self.box_names, names[label]) for label in set(labels.boxes)}
        of_block = {label: _score(self.block_names, names[label]) for label in set(labels.blocks)}
        # The root's names describe the whole page, so they do not count here.
        around = [0.0]
        for box, label in zip(outline.boxes[1:], labels.boxes[1:], strict=True):
            around.append(around[box.parent] * DECAY + of_box[label])
        by_name = [of_block[label] for label in labels.blocks]
        by_words = [_score(self.words, words_of(block)) for block in outline.blocks]
        odds = [
            around[block.box] + name + words + self.shapes[shape_of(block)]
            for block, name, words in zip(outline.blocks, by_name, by_words, strict=True)
        ]
        return Guess(odds, by_name, by_words, self._page_types(names.values()))

    def _page_types(self, names: Iterable[set[str]]) -> list[float]:
        known = [self.page_names[name] for name in self.page_names.keys() & set().union(*names)]
        scale = len(known) ** 0.5
        return [sum(column) / scale for column in zip(*known, strict=True)] or [0.0] * PAGE_TYPES


PAGE_TYPES = 6
