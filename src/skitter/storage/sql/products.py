"""Datasets and key-value stores in SQL."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

import msgspec

from skitter.encoding import to_json
from skitter.errors import StorageError
from skitter.storage.contract import (
    PAGE_SIZE,
    DatasetBackend,
    DatasetPage,
    KeyPage,
    KeyValueStoreBackend,
    Product,
    StorageMetadata,
    StoredValue,
)
from skitter.storage.ledger import Tally
from skitter.storage.sql import tables
from skitter.storage.sql.database import Database, Row, Transaction
from skitter.storage.sql.workers import Presence

_READ_BYTES = 2 << 20
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class SqlProduct(Product):
    kind: ClassVar[str]
    #: Where its rows are: tables, each with the start of a condition on the storage's id.
    contents: ClassVar[tuple[str, ...]]

    def __init__(self, database: Database, presence: Presence, storage_id: int) -> None:
        self.database = database
        self.presence = presence
        self.id = storage_id

    async def get_metadata(self) -> StorageMetadata:
        sql = "SELECT name, is_alias, created, modified, tally FROM storages WHERE id = ?"
        if not (rows := await self.database.read(lambda tx: tx.rows(sql, self.id))):
            raise StorageError(f"{self.kind} {self.id} has been dropped")
        name, is_alias, created, modified, encoded = rows[0]
        tally = tables.decode_tally(encoded)
        return StorageMetadata(
            id=str(self.id),
            name=None if is_alias else name,
            created_at=datetime.fromtimestamp(created, UTC),
            modified_at=datetime.fromtimestamp(modified, UTC),
            item_count=int(tally.get("items", 0)),
            total_request_count=int(tally.get("total", 0)),
            handled_request_count=int(tally.get("handled", 0)),
        )

    async def get_tally(self) -> Tally:
        return await self.database.read(lambda tx: tables.read_tally(tx, self.id, lock=False))

    async def drop(self) -> None:
        def work(tx: Transaction) -> None:
            tx.execute("DELETE FROM storages WHERE id = ?", self.id)
            tx.execute("DELETE FROM workers WHERE storage = ?", self.id)
            self._delete_contents(tx)

        await self.database.write(work)

    async def purge(self) -> None:
        await self.database.write(self.empty)

    def empty(self, tx: Transaction) -> None:
        tables.write_tally(tx, self.id, {})
        self._delete_contents(tx)

    def _delete_contents(self, tx: Transaction) -> None:
        for rows in self.contents:
            tx.send(f"DELETE FROM {rows} = ?", self.id)


class SqlDataset(SqlProduct, DatasetBackend):
    kind = "dataset"
    contents = ("items WHERE storage",)
    _read_count = 16

    async def push_data(self, items: Sequence[dict[str, Any]]) -> None:
        rows = [(None, to_json(item, "item")) for item in items]

        def work(tx: Transaction) -> None:
            tally = tables.read_tally(tx, self.id)
            tables.append_items(tx, self.id, tally, rows)
            tables.write_tally(tx, self.id, tally)

        await self.database.write(work)

    async def get_data(
        self, offset: int = 0, limit: int = PAGE_SIZE, desc: bool = False
    ) -> DatasetPage:
        def work(tx: Transaction) -> DatasetPage:
            tally = tables.read_tally(tx, self.id, lock=False)
            total, last = int(tally.get("items", 0)), int(tally.get("last_position", 0))
            # Without gaps, a position finds the page directly instead of counting up to it.
            sought, counted = (offset, 0) if total == last else (0, offset)
            rows = tx.rows(
                "SELECT position, data FROM items WHERE storage = ? AND position BETWEEN ? AND ?"
                f" ORDER BY position {'DESC' if desc else 'ASC'} LIMIT ? OFFSET ?",
                self.id,
                *((1, last - sought) if desc else (sought + 1, last)),
                limit,
                counted,
            )
            return DatasetPage(
                [msgspec.json.decode(data) for _, data in _current(rows, tally)], total
            )

        return await self.database.read(work)

    async def read_after(self, position: int) -> list[tuple[int, bytes]]:
        sql = (
            "SELECT position, data FROM items WHERE storage = ? AND position > ?"
            " ORDER BY position LIMIT ?"
        )
        rows, tally = await self.database.read(
            lambda tx: (
                tx.rows(sql, self.id, position, self._read_count),
                tables.read_tally(tx, self.id, lock=False),
            )
        )
        if rows:
            # Items run from bytes to megabytes, so the next read is sized by this one.
            fitting = _READ_BYTES * len(rows) // sum(len(data) for _, data in rows)
            self._read_count = max(1, min(fitting, 2 * self._read_count, PAGE_SIZE))
        return _current(rows, tally)


def _current(rows: list[Row], tally: Tally) -> list[tuple[int, bytes]]:
    """An item that a re-crawl has not replaced reads as unchanged, which saves rewriting it."""
    through = tally.get("unchanged_through", 0)
    return [(at, _as_unchanged(data) if at <= through else data) for at, data in rows]


def _as_unchanged(item: bytes) -> bytes:
    fields = _decode_fields(item)
    if bytes(fields.get("change", b"")) not in (b'"new"', b'"changed"'):
        return item
    return msgspec.json.encode(fields | {"change": "same"})


class SqlStore(SqlProduct, KeyValueStoreBackend):
    kind = "store"
    contents = ("entries WHERE storage",)

    async def get_value(self, key: str) -> StoredValue | None:
        sql = "SELECT content_type, data FROM entries WHERE storage = ? AND key = ? ORDER BY part"
        rows = await self.database.read(lambda tx: tx.rows(sql, self.id, key.encode()))
        return StoredValue(b"".join(data for _, data in rows), rows[0][0]) if rows else None

    async def read_value(self, key: str) -> AsyncIterator[bytes]:
        row = "FROM entries WHERE storage = ? AND key = ? AND part = ?"
        sql = f"SELECT data, content_type, (SELECT content_type {row}) {row}"

        async def read(part: int) -> list[Row]:
            """The part with its stamp, and the stamp of the next."""
            values = (self.id, key.encode(), part + 1, self.id, key.encode(), part)
            return await self.database.read(lambda tx: tx.rows(sql, *values))

        part, rows = 0, await read(0)
        while rows:
            [(data, _, expected)] = rows
            yield data
            if expected is None:
                return
            rows = await read(part := part + 1)
            if not rows or rows[0][1] != expected:
                raise StorageError(f"the value of {key!r} changed while it was being read")

    async def set_value(self, key: str, value: bytes, content_type: str) -> None:
        values = {key: (value, content_type)}
        await self.database.write(lambda tx: tables.write_values(tx, self.id, values))

    async def delete_value(self, key: str) -> None:
        await self.database.write(lambda tx: tables.write_values(tx, self.id, {key: None}))

    async def get_public_url(self, key: str) -> None:
        return None

    async def list_keys(
        self, prefix: str = "", exclusive_start_key: str | None = None, limit: int = PAGE_SIZE
    ) -> KeyPage:
        first = prefix.encode()
        past_last = first + b"\xff"  # UTF-8 never uses this byte.
        if exclusive_start_key is not None:
            first = max(first, exclusive_start_key.encode() + b"\0")
        sql = (
            "SELECT key FROM entries WHERE storage = ? AND key >= ? AND key < ? AND part = 0"
            " ORDER BY key LIMIT ?"
        )
        rows = await self.database.read(
            lambda tx: tx.rows(sql, self.id, first, past_last, limit + 1)
        )
        keys = [key.decode() for (key,) in rows[:limit]]
        return KeyPage(keys, True, keys[-1]) if len(rows) > limit else KeyPage(keys)
