"""Reading the lists of URLs that people have: plain lines, or a table with a column of URLs."""

import csv
import re
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from skitter import urls
from skitter.errors import InvalidUrlError

MAX_LINE_CHARS = 1_000_000
_SAMPLE_LINES = 200
#: Past this many lines, or cells that have line breaks, a quote was a stray one.
_LINES_OF_A_ROW, _LONG_CELLS = 500_000, 30
_DELIMITERS = "\t;,|"

_COMMENT = re.compile(r"\s*(?:#(?!\d*[,;\t|])|//\s)")  # "#" alone can head a column.
_TRAILING_COMMENT = re.compile(r"\s#.*", re.DOTALL)
_BULLET = re.compile(r"\A(?:[-*•]|\d+[.)])\s+")
_INSIDE_QUOTES = re.compile(r'(?:[^"]++|"")*+(?=")')
_BLANKS = " \t\r\n\xa0\u200b\ufeff"
_WRAPPERS = ('""', "''", "<>", "“”")
_WEB_SCHEME = re.compile(r"https?://|//", re.IGNORECASE)
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_BARE_HOST = re.compile(r"(?P<host>[\w.-]+|\[[\da-fA-F:]+\])(?P<port>:\d+)?(?P<rest>[/?#]|\Z)")
_LOCAL_HOST = re.compile(
    r"\d+(?:\.\d+){3}|\[.*|localhost|.*\.(?:localhost|local|internal|test|example)"
)
_UNREADABLE = re.compile("[\x00-\x1f\udc80-\udcff]")
_DATA_OF_A_URL = re.compile(r"[?@=&]|[,;|][^/,;|]*+/")
# From the surest name of a column of URLs to the least sure.
_COLUMN_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\A(?:urls?|uris?)\Z",
        r"\A(?:(?:page|start)[ _-]?urls?|links?|address|web ?sites?|loc|href)\Z",
        r"(?<![a-z])(?:urls?|uri|links?|(?:web)?sites?|pages?|homepage|domains?|hosts?)(?![a-z])",
    )
]


@dataclass(frozen=True, slots=True)
class BadLine:
    """A line that should have given a URL. Lines count from 1."""

    number: int
    text: str
    reason: str

    def __str__(self) -> str:
        return f"line {self.number}: {self.reason}: {self.text!r}"


class _Line(NamedTuple):
    number: int
    text: str


class _Row(NamedTuple):
    number: int
    cells: list[str]


class _Table(NamedTuple):
    delimiter: str
    column: int
    #: The line on which the header starts, or 0.
    header_line: int
    width: int


def read_urls(source: str | Path) -> Iterator[str | BadLine]:
    """The normalised URLs of a UTF-8 file, or of standard input for "-", as they are read.

    Raises ValueError if the file cannot be read, or could be read in two ways.
    """
    name = "standard input" if source == "-" else repr(str(source))
    try:
        if source == "-" and sys.stdin is None:
            raise ValueError("it is closed")
        with open(
            sys.stdin.fileno() if source == "-" else source,
            encoding="utf-8-sig",
            errors="surrogateescape",
            closefd=source != "-",
        ) as file:
            yield from _read(_lines(file))
    except OSError as error:
        raise ValueError(f"cannot read URLs from {name}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"cannot read URLs from {name}: {error}") from error


def _lines(file: TextIO) -> Iterator[_Line]:
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
        if number == 1 and ("\x00" in text or text.startswith("\udcff\udcfe")):
            raise ValueError("it is UTF-16, a workbook or other binary data: save it as CSV UTF-8")
        if len(text) > MAX_LINE_CHARS:
            raise ValueError(f"line {number} is longer than {MAX_LINE_CHARS:,} characters")
        if text.strip(_BLANKS):
            yield _Line(number, text)


def _read(lines: Iterator[_Line]) -> Iterator[str | BadLine]:
    sample = _take_sample(lines)
    if len(sample) == 1 and _is_plain(sample[0].text):
        yield from _read_list(sample)
        # That URL may have been the title of a table.
        sample = _take_sample(lines)
        table = _find_table(sample, needs_header=True)
    else:
        table = _find_table(sample, needs_header=False)
    if table:
        yield from _read_table(chain(sample, lines), table)
    else:
        yield from _read_list(chain(sample[_list_start(sample) :], lines))


def _take_sample(lines: Iterator[_Line]) -> list[_Line]:
    sample: list[_Line] = []
    for line in lines:
        if not sample and (_COMMENT.match(line.text) or line.text.startswith("sep=")):
            continue
        sample.append(line)
        # A plain list shows itself at once, and a slow pipe should not wait for a full sample.
        if len(sample) == _SAMPLE_LINES or (len(sample) == 1 and _is_plain(line.text)):
            break
    return sample


def _is_plain(line: str) -> bool:
    return bool(_WEB_SCHEME.match(line)) and not any(mark in line for mark in _DELIMITERS)


def _list_start(sample: list[_Line]) -> int:
    """Where the URLs begin, if a heading such as "URL" comes before them."""
    start = 0
    for index, line in enumerate(sample):
        text = _entry(line.text)
        if _is_url(text) or (_SCHEME.match(text) and not _COMMENT.match(line.text)):
            break
        if _name_rank(text) < 2:
            start = index + 1
    return start


def _read_list(lines: Iterable[_Line]) -> Iterator[str | BadLine]:
    for number, text in lines:
        if not _COMMENT.match(text) and (entry := _entry(text)).strip(_DELIMITERS):
            if " " in entry and _WEB_SCHEME.match(entry):
                yield _bad(number, entry, "more than a URL (write a space in a URL as %20)")
            else:
                yield _url(number, entry)


def _entry(line: str) -> str:
    return _unwrapped(_BULLET.sub("", _TRAILING_COMMENT.sub("", line).lstrip(_BLANKS)))


def _read_table(lines: Iterable[_Line], table: _Table) -> Iterator[str | BadLine]:
    header = None
    for number, cells in _rows(lines, table.delimiter):
        if number == table.header_line:
            header = cells
        if number <= table.header_line or cells == header:
            continue
        whole = table.delimiter.join(cells)
        if table.header_line and any(cells[table.width :]):
            # The spare cells may be the rest of a URL that was not quoted.
            rest = table.delimiter.join(cells[table.column :])
            is_last = table.column == table.width - 1 and " " not in rest
            yield _url(number, rest) if is_last else _bad(number, whole, "more cells than columns")
        elif len(cells) == 1 and _is_url(cells[0]):
            yield _url(number, cells[0])
        elif table.column < len(cells) and cells[table.column]:
            yield _url(number, cells[table.column])
        else:
            yield _bad(number, whole, f"no URL in column {table.column + 1}")


def _rows(lines: Iterable[_Line], delimiter: str) -> Iterator[_Row]:
    """The rows that have content. A stray quote spoils only its own line."""
    source = iter(lines)
    again: deque[_Line] = deque()
    taken: list[_Line] = []

    def next_line() -> _Line | None:
        return again.popleft() if again else next(source, None)

    def texts_of_row(first: _Line) -> Iterator[str]:
        """The reader asks for more only inside a cell. Its middle is no URL, and may be huge."""
        yield first.text
        closed = 0
        while len(taken) < _LINES_OF_A_ROW and closed < _LONG_CELLS and (line := next_line()):
            taken.append(line)
            if '"' in line.text and (inside := _INSIDE_QUOTES.match(line.text)):
                closed += 1
                yield line.text[inside.end() :]

    while first := next_line():
        if _COMMENT.match(first.text):
            continue
        taken[:] = [first]
        reader = csv.reader(
            texts_of_row(first), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            cells = first.text.split(delimiter)
            again.extendleft(reversed(taken[1:]))
        if any(cells := list(map(_unwrapped, cells))):
            yield _Row(first.number, cells)


def _find_table(sample: list[_Line], *, needs_header: bool) -> _Table | None:
    """None for a plain list."""
    if table := _table_by_name(sample):
        return table
    best, most = None, (False, 0)
    for delimiter in _DELIMITERS:
        rows = list(_rows(sample, delimiter))
        with_urls = [row for row in rows if any(map(_is_url, row.cells))]
        data = [row for row in with_urls if len(row.cells) > 1]
        header = _find_header(rows, data)
        # Cells count too, since a comma within one cell also splits every row of another table.
        evidence = (header is not None, sum(len(row.cells) for row in data))
        if data and (header or 2 * len(data) > len(with_urls)) and evidence > most:
            best, most = (delimiter, header, data), evidence
    if best is None:
        return None
    delimiter, header, data = best
    if header is not None:
        data = [row for row in data if row.number > header.number]
        return _Table(delimiter, _url_column(header.cells, data), header.number, len(header.cells))
    if needs_header or _list_start(sample) or not _has_columns(sample, data, delimiter):
        return None
    return _Table(delimiter, _url_column([], data), 0, 0)


def _table_by_name(sample: list[_Line]) -> _Table | None:
    """A first line that names `url` settles it. The lines below may all be one cell's text."""
    for delimiter in _DELIMITERS:
        for number, cells in _rows(sample[:1], delimiter):
            names = [cell.lower() for cell in cells]
            if len(names) > 1 and names.count("url") == 1 and not any(map(_is_url, cells)):
                return _Table(delimiter, names.index("url"), number, len(names))
    return None


def _find_header(rows: list[_Row], data: list[_Row]) -> _Row | None:
    """The row that names the columns. Titles may stand above it, even with a URL in them."""
    best, best_rank = None, len(_COLUMN_NAMES) + 1
    for row in rows:
        if sum(map(bool, row.cells)) < 2 and not any(_name_rank(c) < 2 for c in row.cells):
            continue
        if len(row.cells) < 2 or any(_is_url(cell) or "://" in cell for cell in row.cells):
            continue
        below = [other for other in data if other.number > row.number]
        if not below or 2 * len(below) < len(data):
            break
        names = [row.cells[i] for i in _url_counts(below[:20]) if i < len(row.cells)]
        rank = min(map(_name_rank, names), default=len(_COLUMN_NAMES))
        fits = len(below) == len(data) and len(row.cells) == len(below[0].cells)
        # Of equally good rows, the last one above the data is the header.
        is_better = rank < best_rank or (rank == best_rank and len(below) == len(data))
        if is_better and (rank < len(_COLUMN_NAMES) or fits):
            best, best_rank = row, rank
    return best


def _has_columns(sample: list[_Line], data: list[_Row], delimiter: str) -> bool:
    """Without a header: whether the delimiter parts cells, or is a character of the URLs."""
    texts = dict(sample)
    entries = [_entry(texts[row.number]) for row in data]
    if not all(map(_is_url, entries)) or all(not row.cells[-1] for row in data):
        return True
    plain = sum(_is_url(_entry(line.text)) for line in sample) - len(data)
    is_regular = not plain and len(data) > 1 and len({len(row.cells) for row in data}) == 1
    if is_regular and not all(map(_DATA_OF_A_URL.search, entries)):
        raise ValueError(
            f"in line {data[0].number}, {delimiter!r} may end the URL or be part of it: "
            f"add a first line, 'url' for whole lines or 'url{delimiter}other' for columns"
        )
    return False


def _url_counts(rows: list[_Row]) -> Counter[int]:
    return Counter(i for row in rows for i, cell in enumerate(row.cells) if _is_url(cell))


def _url_column(names: list[str], data: list[_Row]) -> int:
    counts = _url_counts(data)
    with_scheme = {i for row in data for i, cell in enumerate(row.cells) if _WEB_SCHEME.match(cell)}

    def rank(column: int) -> tuple[int, bool, bool]:
        name = names[column] if column < len(names) else ""
        return (
            _name_rank(name),
            2 * counts[column] < max(counts.values()),
            column not in with_scheme,
        )

    first, *others = sorted(counts, key=rank)
    if others and rank(others[0]) == rank(first):
        one, other = sorted([first + 1, others[0] + 1])
        raise ValueError(
            f"columns {one} and {other} both hold URLs: in a header, name just one of them 'url'"
        )
    return first


def _name_rank(name: str) -> int:
    """Low for a heading that surely stands over URLs."""
    ranks = (rank for rank, pattern in enumerate(_COLUMN_NAMES) if pattern.search(name))
    return next(ranks, len(_COLUMN_NAMES))


def _unwrapped(text: str) -> str:
    text = text.strip(_BLANKS)
    is_wrapped = len(text) > 1 and text[0] + text[-1] in _WRAPPERS and text[-1] not in text[1:-1]
    return text[1:-1].strip(_BLANKS) if is_wrapped else text


def _is_url(text: str) -> bool:
    return " " not in text and isinstance(_url(0, text), str)


def _url(number: int, text: str) -> str | BadLine:
    if _UNREADABLE.search(text):
        return _bad(number, text, "a control character, or text that is not UTF-8")
    if not _WEB_SCHEME.match(text):
        if _SCHEME.match(text):
            return _bad(number, text, "not an http or https URL")
        if not _starts_with_host(text):
            return _bad(number, text, "not a URL (if it is a host, put https:// before it)")
    if " http://" in text or " https://" in text:
        return _bad(number, text, "more than one URL")
    try:
        url = urls.from_user(text)
    except InvalidUrlError:
        return _bad(number, text, "not a valid URL")
    # The URL standard lets a host hold these, but no real one does.
    if any(mark in urls.hostname(urls.split_credentials(url)[0]) for mark in ',;"'):
        return _bad(number, text, "not a valid URL")
    return url


def _starts_with_host(text: str) -> bool:
    """True for example.com, but not for a word, a name like j.smith, or a number like 1.5."""
    match = _BARE_HOST.match(text)
    if match is None:
        return False
    host = match["host"].lower().rstrip(".")
    if _LOCAL_HOST.fullmatch(host):
        return True
    if not host.rpartition(".")[2][:1].isalpha():
        return False
    return bool(match["port"]) or ("." in host and bool(_known_suffixes().publicsuffix(host)))


@cache
def _known_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False, only_icann=True)


def _bad(number: int, text: str, reason: str) -> BadLine:
    printable = urls.redact(text)[:200].encode(errors="replace").decode()
    return BadLine(number, printable, reason)
