"""JSON Lines and JSON."""

from typing import BinaryIO

from skitter.storage.export.records import Selection


async def write_json_lines(selection: Selection, file: BinaryIO) -> int:
    count = 0
    async for batch in selection.kept():
        file.write(b"\n".join(map(selection.narrow, batch)))
        file.write(b"\n")
        count += len(batch)
    return count


async def write_json(selection: Selection, file: BinaryIO) -> int:
    count = 0
    file.write(b"[")
    async for batch in selection.kept():
        file.write(b",\n" if count else b"\n")
        file.write(b",\n".join(map(selection.narrow, batch)))
        count += len(batch)
    file.write(b"\n]\n" if count else b"]\n")
    return count
