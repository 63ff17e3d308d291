"""Labelled pages as training examples: which of a page's blocks are in its labelled text."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
import turbohtml

from skitter.content.main.features import title_of
from skitter.content.main.labels import Labels, labels_of
from skitter.content.main.markup import without_chrome
from skitter.content.main.outline import Block, Outline, outline_of

FOLDS = 5
WORD = re.compile(r"\w+")
# How sure a run of so many words, found in the labelled text, makes us of each of them.
RUNS = {3: 0.6, 5: 1.0, 12: 1.0}


@dataclass
class Example:
    host: str
    page_type: str
    outline: Outline
    labels: Labels
    title: int
    targets: np.ndarray
    weights: np.ndarray


def host_of(page: dict) -> str:
    return (urlsplit(page["url"]).hostname or page["id"]).removeprefix("www.")


def fold_of(host: str, salt: str = "") -> int:
    """All pages of a host are in one fold, so that no score rests on knowing its templates."""
    return zlib.crc32((salt + host).encode()) % FOLDS


def examples_of(pages: list[dict]) -> list[Example]:
    pages_of_host = Counter(map(host_of, pages))
    examples = []
    for page in pages:
        document = turbohtml.parse(page["html"])
        body = document.find("body")
        if body is None or not page["text"].strip():
            continue
        outline = outline_of(without_chrome(body))
        if not outline.blocks:
            continue
        words = [words_in(block) for block in outline.blocks]
        host = host_of(page)
        examples.append(
            Example(
                host,
                page["page_type"],
                outline,
                labels_of(outline),
                title_of(outline, document),
                targets(words, page["text"].lower()),
                weights(words, page["text"]) / pages_of_host[host] ** 0.5,
            )
        )
    return examples


def words_in(block: Block) -> tuple[str, ...]:
    return tuple(WORD.findall(" ".join(node.to_text() for node in block.nodes).lower()))


def targets(blocks: list[tuple[str, ...]], text: str) -> np.ndarray:
    """The share of each block that is in `text`. Copies of a passage share its credit."""
    labelled = WORD.findall(text)
    words = [word for block in blocks for word in block]
    found = np.zeros(len(words))
    for length, trust in RUNS.items():
        runs = runs_of(words, length)
        wanted, present = Counter(runs_of(labelled, length)), Counter(runs)
        credit = np.array([trust * min(1, wanted[run] / present[run]) for run in runs])
        for offset in range(length if runs else 0):
            part = found[offset : offset + len(runs)]
            np.maximum(part, credit, out=part)
    lines = Counter(tuple(WORD.findall(line)) for line in text.splitlines())
    copies = Counter(blocks)
    shares = np.split(found, np.cumsum([len(block) for block in blocks])[:-1])
    return np.array(
        [
            max(share.mean(), min(1, lines[block] / copies[block])) if block else 0
            for block, share in zip(blocks, shares, strict=True)
        ]
    )


def runs_of(words: list[str], length: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(length)), strict=False))


def weights(blocks: list[tuple[str, ...]], text: str) -> np.ndarray:
    """Roughly what a mistake on each block costs the page's F1, evened out a little."""
    sizes = np.array([len(block) + 1 for block in blocks])
    cost = sizes / (len(WORD.findall(text)) + 0.15 * sizes.sum() + 50)
    evened = cost**0.75
    return 120 * evened * cost.sum() / evened.sum()
