"""Markdown cut into pieces that follow its headings."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from skitter.content.bm25 import Query
from skitter.content.converters import markdown_to_text

_SECTION_CHARS = 1500  # a longer section is judged in parts
_CUTOFF = 0.4  # of the best score
_MAX_HEADING = 300
_FENCE = re.compile(r"(?:[ \t>]|[-+*] |\d{1,9}[.)] )*+(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r"(#{1,6})(?:[ \t]|$)")
_UNDERLINE = re.compile(r"(=+|-{2,})\s*$")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ \t>|:-]+\s*$")
_ADDRESS = re.compile(r"\]\([^\s)]*+")
# Where a long run of prose may be cut, from best to worst. Never inside a link, if it fits.
_CUTS = (
    re.compile(r"\n(?=\S)"),
    re.compile(r"\n"),
    re.compile(r"(?<=[.!?]) (?![^\[\]]{0,200}\]\()|(?<=[。！？])"),
    re.compile(r" (?![^\[\]]{0,200}\]\()"),
    re.compile(r" "),
)


class Chunk(msgspec.Struct, frozen=True):
    """A piece of a page's Markdown."""

    text: str
    #: The headings that it stands under, from the outermost.
    headings: tuple[str, ...]
    #: Its BM25 score, if a query chose it.
    score: float | None = None


class _Block(NamedTuple):
    kind: Literal["heading", "whole", "prose"]
    start: int
    end: int


class _Piece(NamedTuple):
    start: int
    end: int
    headings: tuple[_Block, ...]


def without_addresses(markdown: str) -> str:
    return _ADDRESS.sub("] ", markdown)


def chunks_of(markdown: str, max_chars: int, *, plain: bool = False) -> list[Chunk]:
    """With `plain`, the text is not Markdown and has only paragraphs."""
    return _as_chunks(markdown, _pieces(markdown, max_chars, plain))


def relevant_chunks(markdown: str, query: str, *, plain: bool = False) -> list[Chunk]:
    """The best first."""
    chunks = chunks_of(markdown, _SECTION_CHARS, plain=plain)
    chosen = sorted(_choose(chunks, query).items(), key=lambda entry: -entry[1])
    return [msgspec.structs.replace(chunks[index], score=score) for index, score in chosen]


def relevant_markdown(markdown: str, query: str, *, plain: bool = False) -> str:
    """The relevant parts in their order, each below its headings."""
    pieces = _pieces(markdown, _SECTION_CHARS, plain)
    parts = []
    written = 0
    for index in _choose(_as_chunks(markdown, pieces), query):
        piece = pieces[index]
        missing = [block for block in piece.headings if written <= block.start < piece.start]
        parts += [markdown[block.start : block.end] for block in missing]
        parts.append(markdown[piece.start : piece.end])
        written = piece.end
    return "\n\n".join(parts)


def _choose(chunks: list[Chunk], query: str) -> dict[int, float]:
    texts = [" ".join([*chunk.headings[-1:], without_addresses(chunk.text)]) for chunk in chunks]
    scores = Query(query).rank(texts)
    least = max(scores, default=0) * _CUTOFF
    return {index: score for index, score in enumerate(scores) if score > least}


def _as_chunks(markdown: str, pieces: list[_Piece]) -> list[Chunk]:
    titles = {
        block: markdown_to_text(markdown[block.start : min(block.end, block.start + 2000)])
        for block in {block for piece in pieces for block in piece.headings}
    }
    return [
        Chunk(markdown[start:end], tuple(titles[block][:_MAX_HEADING] for block in headings))
        for start, end, headings in pieces
    ]


def _pieces(markdown: str, limit: int, plain: bool) -> list[_Piece]:
    pieces: list[_Piece] = []
    path: dict[int, _Block] = {}
    only_headings = False  # in the last piece, which then waits for what they announce
    for block in _paragraphs(markdown) if plain else _blocks(markdown):
        spans = [(block.start, block.end)]
        if block.kind == "heading":
            level = _level(markdown[block.start : block.end])
            deeper = level > max(path, default=0)
            only_headings = only_headings and deeper and block.end - pieces[-1].start <= limit // 2
            path = {above: path[above] for above in path if above < level} | {level: block}
        elif block.kind == "prose":
            taken = block.start - pieces[-1].start if only_headings else 0
            spans = list(_cut(markdown, block.start, block.end, max(limit - taken, limit // 2, 1)))
        for start, end in spans:
            fits = bool(pieces) and end - pieces[-1].start <= limit
            joins = only_headings and (fits or block.kind != "prose")
            if joins or (fits and block.kind != "heading"):
                start = pieces.pop().start
            pieces.append(_Piece(start, end, tuple(path.values())))
            only_headings = block.kind == "heading"
    return pieces


def _level(heading: str) -> int:
    marks = _HEADING.match(heading)
    return len(marks[1]) if marks else 1 if heading.endswith("=") else 2


def _cut(text: str, start: int, end: int, limit: int) -> Iterator[tuple[int, int]]:
    while end - start > limit:
        stop = resume = start + limit
        for pattern in _CUTS:
            if cuts := list(pattern.finditer(text, start + limit // 4 + 1, stop + 201)):
                cuts = [cut for cut in cuts if cut.start() <= stop]
            if cuts:
                stop, resume = cuts[-1].span()
                break
        if text[start:stop].strip():
            yield start, stop
        start = resume
    if text[start:end].strip():
        yield start, end


def _paragraphs(text: str) -> Iterator[_Block]:
    for paragraph in re.finditer(r"(?m)^(?:[^\S\n]*+\S.*+\n?)++", text):
        yield _Block("prose", paragraph.start(), paragraph.start() + len(paragraph[0].rstrip()))


def _blocks(markdown: str) -> Iterator[_Block]:
    """Headings, code blocks and tables, and the runs of other lines between blank ones."""
    lines = markdown.split("\n")
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line) + 1)
    first = 0
    while first < len(lines):
        if not lines[first].strip():
            first += 1
            continue
        block, last = _special_block(lines, first) or ("prose", first)
        while block == "prose" and last + 1 < len(lines) and lines[last + 1].strip():
            if _special_block(lines, last + 1, in_prose=True):
                break
            last += 1
        yield _Block(block, starts[first], starts[last] + len(lines[last].rstrip()))
        first = last + 1


def _special_block(
    lines: list[str], first: int, *, in_prose: bool = False
) -> tuple[Literal["heading", "whole", "prose"], int] | None:
    """The kind and last line of the heading, code block or table that starts here."""
    line = lines[first]
    last = first + 1
    if fence := _FENCE.match(line):
        while last < len(lines) and not _closes(lines[last], fence):
            last += 1
        return "whole", min(last, len(lines) - 1)
    if _HEADING.match(line):
        return "heading", first
    following = lines[last] if last < len(lines) else ""
    if "|" in line and _TABLE_RULE.match(following):
        while last + 1 < len(lines) and "|" in lines[last + 1]:
            last += 1
        return "whole", last
    return ("heading", last) if not in_prose and _UNDERLINE.match(following) else None


def _closes(line: str, fence: re.Match[str]) -> bool:
    marks = line.lstrip(" \t>")
    indent = len(line) - len(marks)
    return (
        marks.startswith(fence[1])
        and not marks.rstrip().strip(fence[1][0])
        and indent <= fence.start(1) + 3
        and line.count(">") == fence[0].count(">")
    )
