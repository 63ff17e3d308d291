"""CSV, in which no cell is a formula."""

import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgspec

from skitter.storage.export.records import Selection, check_width, decode_item, decode_shallow

# Spreadsheets skip leading blanks, and some read the full-width signs as the plain ones.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff\u200b]*+[=+\-@＝＋－＠]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")


async def write_csv(selection: Selection, file: BinaryIO) -> int:
    columns = selection.fields or await _all_columns(selection)
    if columns:
        file.write(_csv_rows([columns]))
    count = 0
    async for batch in selection.kept():
        file.write(_csv_rows(map(decode_item(item).get, columns) for item in batch))
        count += len(batch)
    return count


async def _all_columns(selection: Selection) -> list[str]:
    """Every item's fields, in order of first appearance."""
    columns: dict[str, object] = {}
    async for batch in selection.kept():
        for item in batch:
            columns.update(dict.fromkeys(decode_shallow(item)))
        check_width(len(columns))
    return list(columns)


def _csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """As `csv.writer` writes them, which takes several times as long over a page's Markdown."""
    # A reader would skip an empty line.
    return b"".join([(",".join(map(_cell, row)) or '""').encode() + b"\r\n" for row in rows])


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        value = "" if value is None else msgspec.json.encode(value).decode()
    elif _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        value = f"'{value}"
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else str(value)
