"""Paragraphs, headings, lists and code, from lines of text and where they stand."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from typing import NamedTuple

_HEADING_SIZE = 1.15  # times the size of the body text
_CODE_WIDTH = 0.6  # of a monospaced character, by its size
_MAX_INDENT = 40
_BULLET = re.compile(r"[•◦▪‣●■\uf0b7]\s*")
_NUMBERED = re.compile(r"\d{1,3}[.)] ")


class Line(NamedTuple):
    text: str
    size: float
    monospaced: bool
    left: float
    top: float  # the baselines of its first and last characters
    bottom: float


def to_html(lines: list[Line]) -> str:
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text)
    usual = max(sizes, key=sizes.__getitem__, default=0)
    larger = sorted((size for size in sizes if size > usual * _HEADING_SIZE), reverse=True)
    levels = {size: min(level, 6) for level, size in enumerate(larger, 1)}
    parts = []
    for block in _blocks(lines):
        text, size = _join(block), block[0].size
        if block[0].monospaced:
            parts.append(f"<pre>{escape(_code(block))}</pre>")
        elif size in levels and len(block) <= 3:
            parts.append(f"<h{levels[size]}>{escape(text)}</h{levels[size]}>")
        elif bullet := _BULLET.match(text):
            parts.append(f"<li>{escape(text[bullet.end() :])}</li>")
        else:
            parts.append("<p>" + escape(text).replace("\n", "<br>") + "</p>")
    return "".join(parts)


def _blocks(lines: list[Line]) -> Iterator[list[Line]]:
    gaps: defaultdict[float, Counter[int]] = defaultdict(Counter)
    for upper, lower in pairwise(lines):
        if 0.8 * lower.size <= (gap := upper.bottom - lower.top) <= 2.4 * lower.size:
            gaps[lower.size][round(gap)] += 1
    leading = {size: counts.most_common(1)[0][0] for size, counts in gaps.items()}
    block: list[Line] = []
    for line in lines:
        if block and not _continues(block[-1], line, leading.get(line.size, 1.2 * line.size)):
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _continues(last: Line, line: Line, leading: float) -> bool:
    gap = last.bottom - line.top
    if line.monospaced != last.monospaced or abs(line.size - last.size) > 0.1 * line.size:
        return False
    if line.monospaced:
        return -line.size < gap <= 3.2 * leading
    if _BULLET.match(line.text) or _NUMBERED.match(line.text):
        return False
    if gap <= -line.size:  # the next column or page
        return line.text[0].islower() and last.text[-1] not in ".!?"
    return gap <= 1.15 * leading


def _join(lines: list[Line]) -> str:
    """Join lines that were wrapped, and keep the break after one that stops short."""
    full = max(40, max(len(line.text) for line in lines) * 0.6)
    return "".join(line.text + (" " if len(line.text) >= full else "\n") for line in lines)[:-1]


def _code(lines: list[Line]) -> str:
    """A PDF holds indentation and blank lines as distances."""
    margin = min(line.left for line in lines)
    size = lines[0].size or 1
    text = []
    for above, line in pairwise([lines[0], *lines]):
        if above.bottom - line.top > 2 * size:
            text.append("")
        indent = min((line.left - margin) / (_CODE_WIDTH * size), _MAX_INDENT)
        text.append(" " * round(indent) + line.text)
    return "\n".join(text)
