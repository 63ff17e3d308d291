"""Reshape tables into what GFM can hold: a header and rows of one-line cells."""

from collections import Counter
from copy import deepcopy
from itertools import chain, pairwise

from turbohtml import Element, Node, Text

from skitter.content.grid import MAX_REPEATED, Grid, Row, cells_of, grid_of, sections_of
from skitter.content.markdown.code import code_lines
from skitter.content.markdown.structure import NOTICE_BOX
from skitter.content.text import BLOCKS, first_text, has_text

#: Wraps a table that `write_table` finishes.
OWN_TABLE = "_table"

_RULES = {"left": ":---", "center": ":---:", "right": "---:"}
_LINES = BLOCKS | {"br"}
_BREAKING = tuple(_LINES - {"caption", "tbody", "td", "tfoot", "th", "thead", "tr"})
# DocBook lays out a note as an icon beside a label and the text.
_NOTICE = f":is({NOTICE_BOX}) > table:has(> * > tr > td[rowspan]:first-child > img)"
_BULLETS = ("• ", "◦ ")


def fix_table(table: Element) -> None:
    if table.matches(_NOTICE):
        table.remove("td[rowspan] > img")
        for label in table.select("th"):
            label.wrap_children(Element("strong"))
        _unfold(table)
        return
    grid = grid_of(table)
    if grid is None:
        entries = _entries(table)
        _unfold(table)
        for row in entries:
            row.tag = "li"
            if type(section := row.parent) is Element:
                section.tag = "ul"
        return
    if not has_text(table) and not table.select_one("img"):
        table.extract()
        return
    _flatten_cells(table, grid)
    if captions := table.select(":scope > caption"):
        for caption in captions:
            caption.tag = "p"
        table.insert_before(*captions)
    if grid.banner is not None:
        table.insert_before(Element("p", None, grid.banner.children))
    columns = grid.columns()
    rules = [_rule(column[-1]) if column else "---" for column in columns]
    gap = table.closest("li") and any(type(node) is Element for node in table.previous_siblings)
    if gap or set(rules) - {"---"}:
        settings = {"rules": " | ".join(rules), "gap": "\n" if gap else ""}
        table.wrap(Element(OWN_TABLE, settings)).wrap(Element("div"))
    if not _is_plain(table, grid):
        _rebuild(table, grid, columns)


def write_table(wrapper: Element, table: str) -> str:
    """Add the columns' alignment, and the blank line that a table needs even in a tight list."""
    lines = table.strip().split("\n", 2)
    return "\n".join(
        [f"{wrapper.attr('gap')}{lines[0]}", f"| {wrapper.attr('rules')} |", *lines[2:]]
    )


def _rule(cell: Element) -> str:
    style = (cell.attr("style") or "").partition("text-align:")[2].partition(";")[0]
    return _RULES.get((style or cell.attr("align") or "").strip().lower(), "---")


def _entries(table: Element) -> list[Element]:
    """The rows below the header of a single column, which a list keeps apart and prose does not."""
    if not table.select_one(":scope > thead") or table.closest("li"):
        return []
    rows = table.select(":scope > tbody > tr")
    return rows if len(rows) > 1 and all(len(cells_of(row)) == 1 for row in rows) else []


def _unfold(table: Element) -> None:
    """Write a layout table as its cells' blocks. A row of short cells stays one line."""
    for rows in sections_of(table):
        for row in rows:
            inline = next(row.iter_elements(_BREAKING), None) is None
            for cell in cells_of(row):
                cell.tag = "span" if inline else "div"
                cell.append(Text(" "))
            row.tag = "div"
    for part in table:
        if type(part) is Element:
            part.tag = "div"
    table.tag = "div"


def _is_plain(table: Element, grid: Grid) -> bool:
    return (
        len(grid.head) == 1
        and not table.select_one("[colspan], [rowspan], tfoot, tbody ~ thead, tr:not(:has(> *))")
        and not any(None in row for row in (*grid.head, *grid.body))
    )


def _rebuild(table: Element, grid: Grid, columns: list[list[Element]]) -> None:
    """Give every row the same number of cells. A short merged cell is repeated downwards."""
    uses = Counter(chain(*grid.head, *grid.body))
    moved: dict[Element, list[Node]] = {}

    def content(cell: Element | None) -> list[Node]:
        if cell is None:
            return []
        if cell not in moved:
            moved[cell] = nodes = list(cell)
            if uses[cell] > 1 and len(cell.inner_html) > MAX_REPEATED:
                moved[cell] = []
            return nodes
        return [deepcopy(node) for node in moved[cell]]

    if len(grid.head) == 1:
        columns = [[cell] if cell else [] for cell in _starts(grid.head[0])]
    header = [
        Element("th", None, [node for cell in column for node in (*content(cell), Text(" "))])
        for column in columns or [[] for _ in grid.body[0]]
    ]
    rows = [Element("tr", None, header)]
    for row in grid.body:
        cells = [Element("td", None, content(cell)) for cell in _starts(row)]
        rows.append(Element("tr", None, cells))
    table.clear()
    table.append(Element("tbody", None, rows))


def _starts(row: Row) -> Row:
    """The row with each cell in its first column only."""
    return [None if cell == left else cell for left, cell in pairwise([None, *row])]


def _flatten_cells(table: Element, grid: Grid) -> None:
    if next(table.iter_elements(_BREAKING), None) is None:
        return
    for cell in dict.fromkeys(cell for row in (*grid.head, *grid.body) for cell in row):
        if cell is None or not cell.select_one("*"):
            continue
        blocks = list(cell.iter_elements(_LINES))
        if blocks and not (len(blocks) == len(cell) == 1 and blocks[0].tag == "p"):
            _flatten(cell, blocks)


def _flatten(cell: Element, blocks: list[Element]) -> None:
    """Write the blocks of a cell as lines."""
    for block in blocks:
        if block.tag in ("ul", "ol"):
            _mark_items(block)
    for block in blocks:
        if block.tag in ("td", "th"):
            if block.previous_sibling is not None:
                block.insert_before(Text(" "))
        elif block.tag != "br":
            block.insert_before(Element("br"))
            block.insert_after(Element("br"))
        if block.tag == "pre":
            block.replace_with(*code_lines(block))
        elif block.tag != "br":
            block.tag = "span"
    _drop_spare_breaks(cell)


def _mark_items(items: Element) -> None:
    nested = (items.parent is not None and items.parent.closest("ul, ol, td, th")) or items
    bullet = _BULLETS[nested.tag in ("ul", "ol")]
    for number, item in enumerate(items.select(":scope > li"), 1):
        if first := first_text(item):
            first.insert_before(Text(f"{number}. " if items.tag == "ol" else bullet))


def _drop_spare_breaks(cell: Element) -> None:
    """Keep one break between two lines, and none at either end."""
    started = False
    pending: list[Element] = []
    spare: list[Element] = []
    for node in cell.descendants:
        if type(node) is Element and node.tag == "br":
            pending.append(node)
        elif (
            node.data.strip() if type(node) is Text else type(node) is Element and node.tag == "img"
        ):
            spare += pending[started:]
            pending, started = [], True
    for node in spare + pending:
        node.extract()
