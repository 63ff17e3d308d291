"""What goes into an export, and what comes out of it."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing
from typing import Any

import msgspec

from skitter.errors import OutputError

#: Starts a pass over the items, in batches. An item is a compact JSON object in UTF-8.
Records = Callable[[], AsyncIterator[list[bytes]]]

MAX_COLUMNS = 16_384

decode_shallow = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
decode_item = msgspec.json.Decoder(dict[str, Any]).decode


class ExportResult(msgspec.Struct, frozen=True):
    """How many records were exported. The other figures count a folder's Markdown files."""

    count: int
    written: int = 0
    unchanged: int = 0
    removed: int = 0
    #: Files that were found edited, and are left alone from now on.
    edited: int = 0


class PageRecord(msgspec.Struct):
    """What the Markdown outputs read of a record."""

    url: str
    markdown: str | None
    title: str | None = None
    requested_url: str | None = None
    metadata: Any = None
    #: Empty unless the record has a field of this name, which a folder's list replaces.
    file: msgspec.Raw = msgspec.Raw()

    def fact(self, name: str) -> str | None:
        """An entry of the metadata, if it is text."""
        value = self.metadata.get(name) if isinstance(self.metadata, dict) else None
        return value if isinstance(value, str) else None


decode_page = msgspec.json.Decoder(PageRecord).decode


class Selection(msgspec.Struct, frozen=True):
    """The records, with the user's choice of rows and fields."""

    records: Records
    fields: Sequence[str] | None
    keep: Callable[[bytes], bool] | None

    async def everything(self) -> AsyncIterator[list[bytes]]:
        async for batch in self.records():
            yield batch
            # A source in memory never waits, and would hold up the event loop for the whole export.
            await asyncio.sleep(0)

    async def kept(self) -> AsyncIterator[list[bytes]]:
        """The chosen rows, in batches that are not empty."""
        async for batch in self.everything():
            if chosen := batch if self.keep is None else list(filter(self.keep, batch)):
                yield chosen

    def narrow(self, item: bytes) -> bytes:
        """The item with only the chosen fields."""
        if self.fields is None:
            return item
        values = decode_shallow(item)
        return msgspec.json.encode({name: values[name] for name in self.fields if name in values})


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise OutputError(
            f"the items have more than {MAX_COLUMNS:,} different fields, too many for a table: "
            "choose fields, or export JSON Lines"
        )


def scratch_database() -> "closing[sqlite3.Connection]":
    """Tables that spill from memory to a nameless file, so that a large export stays flat."""
    database = sqlite3.connect("")
    database.execute("PRAGMA journal_mode = OFF")
    database.execute("PRAGMA cache_size = -16000")
    return closing(database)
