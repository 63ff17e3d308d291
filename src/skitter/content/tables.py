"""A page's data tables as rows of text."""

import msgspec
from turbohtml import Element, Node

from skitter.content.grid import MAX_REPEATED, Grid, grid_of
from skitter.content.text import one_line

_MAX_NESTING = 4  # a cell's text holds that of every table inside it


class Table(msgspec.Struct, frozen=True):
    """A table whose merged cells are repeated in every row and column that they cover."""

    caption: str | None
    #: One name for each column, or none if the table has no header.
    headers: list[str]
    rows: list[list[str]]

    def records(self) -> list[dict[str, str]]:
        """Each row by column name. A missing or repeated name gets its column's number."""
        names: dict[str, None] = {}
        for number in range(len(self.rows[0]) if self.rows else 0):
            name = self.headers[number] if self.headers else ""
            while not name or name in names:
                name = f"{name} {number + 1}".lstrip()
            names[name] = None
        return [dict(zip(names, row, strict=True)) for row in self.rows]


def tables_of(root: Node) -> list[Table]:
    tables = []
    depths: dict[Node | None, int] = {}
    for element in root.select("table"):
        depth = depths.get(element.parent and element.parent.closest("table"), 0)
        if depth < _MAX_NESTING and (grid := grid_of(element)):
            tables.append(_read(element, grid))
            depth += 1
        depths[element] = depth
    return tables


def _read(table: Element, grid: Grid) -> Table:
    texts: dict[Element, str] = {}

    def text(cell: Element | None) -> str:
        if cell is None:
            return ""
        if cell in texts:
            return texts[cell]
        words = one_line(cell)
        texts[cell] = words if len(words) <= MAX_REPEATED else ""
        return words

    caption = table.select_one(":scope > caption")
    return Table(
        caption=text(caption or grid.banner) or None,
        headers=[" ".join(filter(None, map(text, column))) for column in grid.columns()],
        rows=[[text(cell) for cell in row] for row in grid.body],
    )
