"""The grid that a table's cells make, and whether it holds data or lays out a page."""

import re
from bisect import bisect_left
from dataclasses import dataclass

from turbohtml import Element

from skitter.content.text import HEADINGS, has_text

MAX_REPEATED = 500  # characters. A longer merged cell is written once.
_SLOTS_PER_CELL = 32  # spans and padding may multiply a table by this much
_SECTIONS = {"thead": 0, "tbody": 1, "tfoot": 2}
_PAGE_PARTS = (*HEADINGS, "table", "pre", "blockquote", "form", "nav", "ul", "ol")
_LONG_CELL = 1000
_NUMBER = re.compile(r"\s*\+?(\d{1,9})")

Row = list[Element | None]


@dataclass(slots=True)
class Grid:
    """Rows of equal length. A cell is in each slot that it covers, and None fills the gaps."""

    head: list[Row]
    body: list[Row]
    #: A header cell as wide as the table, above all the rest: a title, not a column's name.
    banner: Element | None = None

    def columns(self) -> list[list[Element]]:
        """The header cells above each column, from the top."""
        return [
            [cell for cell in dict.fromkeys(column) if cell is not None]
            for column in zip(*self.head, strict=True)
        ]


def sections_of(table: Element) -> list[list[Element]]:
    """The table's own rows by section, in the order that a browser shows them."""
    parts = [part for part in table if type(part) is Element and part.tag in _SECTIONS]
    parts.sort(key=lambda part: _SECTIONS[part.tag])
    return [[row for row in part if type(row) is Element and row.tag == "tr"] for part in parts]


def cells_of(row: Element) -> list[Element]:
    return [cell for cell in row if type(cell) is Element and cell.tag in ("td", "th")]


def grid_of(table: Element) -> Grid | None:
    """None if the table lays out a page, is empty, or has spans far beyond its size."""
    if table.attr("role") in ("presentation", "none"):
        return None
    sections = [[cells_of(row) for row in rows] for rows in sections_of(table)]
    written = [row for rows in sections for row in rows if row]
    if not written:
        return None
    width = max(map(len, written))
    budget = _SLOTS_PER_CELL * sum(map(len, written))
    rows: list[Row] | None
    if table.select_one("[colspan], [rowspan]"):
        rows = _place(sections, budget)
    elif width * len(written) <= budget:
        rows = [[*row, *[None] * (width - len(row))] for row in written]
    else:
        rows = None
    if rows is None:
        return None
    banner = None
    if len(rows) > 1 and len(set(rows[0])) == 1 < len(rows[0]) and _is_header(written[0]):
        banner = written.pop(0)[0]
        del rows[0]
    height = _header_height(written, rows)
    grid = Grid(rows[:height], rows[height:], banner)
    return None if _is_layout(table, grid, written) else grid


def _span(cell: Element, name: str) -> int:
    number = _NUMBER.match(cell.attr(name) or "")
    return int(number[1]) if number else 1


def _place(sections: list[list[list[Element]]], budget: int) -> list[Row] | None:
    """Follow HTML's table model, leaving out the columns in which no cell starts."""
    placed: list[list[tuple[int, int, int, Element]]] = []  # start, end, last row, cell
    work = 0
    for rows in sections:
        line: list[tuple[int, int, int, Element]] = []
        for number, cells in enumerate(rows):
            above = [slot for slot in reversed(line) if slot[2] >= number]
            work += len(above) + len(cells)
            if work > budget:
                return None
            line, column = [], 0
            for cell in cells:
                while above and above[-1][0] <= column:
                    line.append(above.pop())
                    column = max(column, line[-1][1])
                end = column + min(_span(cell, "colspan") or 1, 1000)
                line.append((column, end, number + (_span(cell, "rowspan") or len(rows)) - 1, cell))
                column = end
            line += reversed(above)
            if cells:
                placed.append(line)
    starts = sorted({slot[0] for line in placed for slot in line})
    if len(starts) * len(placed) > budget:
        return None
    grid = []
    for line in placed:
        row: Row = []
        for start, end, _, cell in line:
            row += [None] * (bisect_left(starts, start) - len(row))
            row += [cell] * (bisect_left(starts, end) - len(row))
        grid.append(row + [None] * (len(starts) - len(row)))
    return grid


def _header_height(written: list[list[Element]], rows: list[Row]) -> int:
    height = 0
    while height < len(written) and _is_header(written[height]):
        above = rows[height - 1]
        # A further row of <th> belongs to the header only if it divides merged cells.
        if height and len(set(above)) == len(above) and not _in_head(written[height][0]):
            break
        height += 1
    if height == 0 and len(written) > 1 and _is_bold(written[0]) and not _is_bold(written[1]):
        return 1
    return 1 if height == len(written) else height


def _in_head(cell: Element) -> bool:
    section = cell.parent and cell.parent.parent
    return isinstance(section, Element) and section.tag == "thead"


def _is_header(cells: list[Element]) -> bool:
    if _in_head(cells[0]):
        return True
    corner = len(cells) > 1 and not has_text(cells[0])
    return all(cell.tag == "th" for cell in cells[corner:])


def _is_bold(cells: list[Element]) -> bool:
    filled = [cell for cell in cells if has_text(cell)]
    return len(filled) > 1 and all(
        (bold := cell.select_one("b, strong")) and bold.text.strip() == cell.text.strip()
        for cell in filled
    )


def _is_layout(table: Element, grid: Grid, written: list[list[Element]]) -> bool:
    columns = len((grid.head or grid.body)[0])
    if grid.head and columns > 1 and grid.body:
        return False
    if not grid.head and (columns == 1 or len(written) == 1):
        return True
    if columns == 1 and any(len(row[0].select("p, div")) > 1 for row in written):
        return True
    if all(row[0].tag == "th" for row in written) and len(written) > 1 and columns > 1:
        return False
    for part in table.iter_elements(_PAGE_PARTS):
        if part.tag not in ("ul", "ol") or part.select_one("a") or columns == 1:
            return True
    return any(len(cell.text.strip()) > _LONG_CELL for row in written for cell in row)
