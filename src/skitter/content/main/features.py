"""Describe each block by where it stands among the text that the first guess believes in.

A block's mass is its length times the first guess at its chance of being content.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from math import exp
from operator import mul

from turbohtml import Document

from skitter.content.main.labels import BEFORE_ID, Labels
from skitter.content.main.lexicon import Guess
from skitter.content.main.outline import Outline

Row = tuple[float, ...]

# Below this share of the page's typical chance, a block is not worth a second look.
_HOPELESS = 0.25
_NEARBY = 5
_TAG_ORDER = {
    "p": 0, "": 1, "ul": 2, "ol": 2, "dl": 3, "table": 3, "pre": 4, "blockquote": 4,
    "h1": 5, "h2": 6, "h3": 7, "h4": 8, "h5": 8, "h6": 8, "div": 9, "span": 10, "a": 11,
}  # fmt: skip


@dataclass(slots=True)
class Features:
    """A block's full row is the page's, then its box's, then its own."""

    page: Row
    boxes: dict[int, Row]
    blocks: dict[int, Row]


@dataclass(slots=True)
class _Totals:
    """Running totals over the blocks, so that the sum for any box is one subtraction."""

    size: list[int]
    mass: list[float]
    direct: list[float]  # the mass of each box's own blocks
    title: int


def title_of(outline: Outline, document: Document) -> int:
    """The index of the block that heads the page, or -1."""
    element = document.find("title")
    title = "" if element is None else element.text[:500].lower()
    best, best_rank = -1, 0
    for index, block in enumerate(outline.blocks):
        if block.tag == "h1" or block.tag == "h2":
            in_title = len(block.text) > 8 and block.text[:40].lower() in title
            rank = 2 * (block.tag == "h1") + in_title
            if rank > best_rank:
                best, best_rank = index, rank
    return best


def features_of(outline: Outline, labels: Labels, guess: Guess, title: int) -> Features:
    blocks = outline.blocks
    texts = [block.text for block in blocks]
    sizes = [block.size for block in blocks]
    chances = [1 / (1 + exp(-odds)) if odds > -20 else 1e-9 for odds in guess.odds]
    masses = list(map(mul, sizes, chances))
    size_before = [0, *accumulate(sizes)]
    mass_before = [0.0, *accumulate(masses)]
    mass = mass_before[-1]
    typical = sum(map(mul, masses, chances)) / mass

    # Blocks that are styled alike, such as the posts of a thread, tend to share their fate.
    families: dict[tuple[str, str], list[float]] = {}
    family_of = []
    direct = [0.0] * len(outline.boxes)
    for block, label, size, weight in zip(blocks, labels.blocks, sizes, masses, strict=True):
        direct[block.box] += weight
        family = families.setdefault((label, labels.boxes[block.box]), [0, 0, 0])
        family[0] += 1
        family[1] += size
        family[2] += weight
        family_of.append(family)

    copies = Counter(texts)
    first_copy = dict(zip(reversed(texts), range(len(texts) - 1, -1, -1), strict=True))
    count = len(blocks)
    title_mass, title_size = mass_before[max(title, 0)], size_before[max(title, 0)]
    rows: dict[int, Row] = {}
    for at, chance in enumerate(chances):
        if chance < _HOPELESS * typical:
            continue
        block = blocks[at]
        members, family_size, family_mass = family_of[at]
        end = at + _NEARBY + 1 if at + _NEARBY < count else count
        mass_here, size_here = mass_before[at], size_before[at]
        rows[at] = (
            chance / typical,
            chance,
            sizes[at],
            block.linked / sizes[at],
            _TAG_ORDER.get(block.tag, 12),
            copies[block.text] * (1 if first_copy[block.text] == at else -1),
            members,
            family_mass / mass,
            family_mass / family_size,
            (mass_before[end] - mass_before[at + 1]) / (size_before[end] - size_before[at + 1] + 1),
            mass_here / mass,
            mass_here - title_mass,
            size_here - title_size - (mass_here - title_mass),
        )
    totals = _Totals(size_before, mass_before, direct, title)
    page = (
        mass,
        mass / size_before[-1],
        typical,
        count,
        max(direct) / mass,
        max(sizes) / size_before[-1],
        sum([block.linked for block in blocks]) / size_before[-1],
        outline.boxes[0].tag == "body",
        title < 0,
    )
    boxes = _box_rows(outline, labels, totals, {blocks[at].box for at in rows})
    return Features((*page, *guess.page_types), boxes, rows)


def _box_rows(
    outline: Outline, labels: Labels, totals: _Totals, wanted: set[int]
) -> dict[int, Row]:
    """Describe each box by its trunk, the nearest box with most of the mass, and by its branch,
    the child of the trunk that it is in.
    """
    boxes, size, mass = outline.boxes, totals.size, totals.mass
    total = mass[-1]
    core = boxes[totals.direct.index(max(totals.direct))]
    twins = Counter(zip([box.parent for box in boxes], labels.boxes, strict=True))
    root = boxes[0]
    inherited = [(root, root, 0, 0, root.tag != "body", False)]
    for box, label in zip(boxes[1:], labels.boxes[1:], strict=True):
        trunk, branch, depth, repeats, in_main, aside = inherited[box.parent]
        if twins[box.parent, label] > repeats:
            repeats = twins[box.parent, label]
        if mass[box.end] - mass[box.start] > total / 2:
            trunk = branch = box
        else:
            depth += 1
            if depth == 1:
                branch = box
        in_main = in_main or box.tag == "main" or f" main{BEFORE_ID}" in label
        aside = aside or box.tag in ("aside", "header", "form")
        inherited.append((trunk, branch, depth, repeats, in_main, aside))

    rows: dict[int, Row] = {}
    for index in wanted:
        box = boxes[index]
        trunk, branch, depth, repeats, in_main, aside = inherited[index]
        branch_mass = mass[branch.end] - mass[branch.start]
        branch_size = size[branch.end] - size[branch.start]
        trunk_mass = mass[trunk.end] - mass[trunk.start]
        rows[index] = (
            totals.direct[index] / total,
            depth,
            repeats,
            in_main,
            aside,
            max(box.start - core.end + 1, 0) or min(box.end - core.start - 1, 0),
            branch_mass / branch_size,
            branch.end - branch.start,
            branch_size / (branch.end - branch.start),
            mass[branch.start] / total,
            trunk_mass / total,
            trunk_mass / (size[trunk.end] - size[trunk.start]),
        )
    return rows
