"""Parquet. A first pass finds the one type that holds all of a column's values without loss."""

from collections import defaultdict
from typing import Any, BinaryIO

import msgspec

from skitter.extras import needs_extra
from skitter.storage.export.records import Selection, check_width, decode_item

with needs_extra("formats", "Parquet output"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 16 << 20
_CELL_BYTES = 8
# The first of these whose kinds cover a column is its type. Any other column is text.
_TYPES = [
    ({"str"}, pa.string()),
    ({"bool"}, pa.bool_()),
    ({"int", "long"}, pa.int64()),
    ({"int", "float"}, pa.float64()),
    ({"strings"}, pa.list_(pa.string())),
]


async def write_parquet(selection: Selection, file: BinaryIO) -> int:
    schema = await _find_schema(selection)
    count = size = 0
    group = []
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        async for batch in selection.kept():
            items = list(map(decode_item, batch))
            group.append(pa.record_batch([_column(items, field) for field in schema], schema))
            count += len(batch)
            size += sum(map(len, batch)) + len(batch) * len(schema) * _CELL_BYTES
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return count


async def _find_schema(selection: Selection) -> Any:
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    async for batch in selection.kept():
        for item in batch:
            for name, value in decode_item(selection.narrow(item)).items():
                kinds[name].add(_kind(value))
        check_width(len(kinds))
    # Most readers refuse a file without columns.
    names = selection.fields or list(kinds) or ["url"]
    return pa.schema([(name, _type_for(kinds[name] - {"NoneType"})) for name in names])


def _kind(value: Any) -> str:
    kind = type(value)
    if kind is int and abs(value) > 2**53:  # A double would round it.
        return "long" if -(2**63) <= value < 2**63 else "huge"
    if kind is list and all(type(element) is str for element in value):
        return "strings"
    return kind.__name__


def _type_for(kinds: set[str]) -> Any:
    return next((type_ for held, type_ in _TYPES if kinds <= held), pa.string())


def _column(items: list[dict[str, Any]], field: Any) -> Any:
    name = field.name
    values = [item.get(name) for item in items]
    if field.type == pa.string():
        values = [
            value if value is None or type(value) is str else msgspec.json.encode(value).decode()
            for value in values
        ]
    return pa.array(values, field.type)
