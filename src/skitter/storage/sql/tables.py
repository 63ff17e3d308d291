"""Reading and writing the rows of datasets and stores, inside a transaction."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

import msgspec

from skitter.errors import StorageError
from skitter.storage.ledger import Tally, Value
from skitter.storage.sql.database import Transaction, blob

_PART_BYTES = 1 << 20
decode_tally = msgspec.json.Decoder(dict[str, int | float]).decode


def read_tally(tx: Transaction, storage: int, *, lock: bool = True) -> Tally:
    """A storage's counters. Every writer starts here, so the lock orders them."""
    sql = f"SELECT tally FROM storages WHERE id = ?{tx.for_update if lock else ''}"
    if not (rows := tx.rows(sql, storage)):
        raise StorageError(f"storage {storage} has been dropped")
    return decode_tally(rows[0][0])


def lock(tx: Transaction, storage: int) -> None:
    """Take the lock of `read_tally` without waiting for an answer."""
    if tx.for_update:
        tx.send(f"SELECT 1 FROM storages WHERE id = ?{tx.for_update}", storage)


def write_tally(tx: Transaction, storage: int, tally: Tally) -> None:
    tx.send(
        "UPDATE storages SET tally = ?, modified = ? WHERE id = ?",
        msgspec.json.encode(tally),
        tx.now(),
        storage,
    )


def append_items(
    tx: Transaction, dataset: int, tally: Tally, items: Sequence[tuple[int | None, bytes]]
) -> None:
    """Each item comes with the id of the request that may later replace it, if any."""
    last = int(tally.get("last_position", 0))
    tx.send_many(
        f"INSERT INTO items (storage, position, request, data) VALUES ({dataset:d}, ?, ?, ?)",
        [(at, request, blob(data)) for at, (request, data) in enumerate(items, last + 1)],
    )
    tally["last_position"] = last + len(items)
    tally["items"] = tally.get("items", 0) + len(items)


def forget_items(tx: Transaction, dataset: int, tally: Tally, requests: Sequence[int]) -> None:
    # The "+ 0" keeps the planner from scanning the whole dataset by its primary key.
    tally["items"] = tally.get("items", 0) - tx.execute_many(
        "DELETE FROM items WHERE request = ? AND storage + 0 = ?",
        [(request, dataset) for request in requests],
    )


def write_values(tx: Transaction, store: int, values: Mapping[str, Value]) -> None:
    tally = read_tally(tx, store)
    keys = [(store, name.encode()) for name in values]
    replaced = tx.execute_many(
        "DELETE FROM entries WHERE storage = ? AND key = ? AND part = 0", keys
    )
    if replaced:
        tx.send_many("DELETE FROM entries WHERE storage = ? AND key = ?", keys)
    kept = {name: value for name, value in values.items() if value is not None}
    # Later parts have this in place of the type, so that a reader can tell two values apart.
    stamp = os.urandom(8).hex()
    tx.send_many(
        "INSERT INTO entries VALUES (?, ?, ?, ?, ?)",
        (
            (store, name.encode(), number, stamp if number else content_type, part)
            for name, (content, content_type) in kept.items()
            for number, part in enumerate(_parts(content))
        ),
    )
    tally["items"] = tally.get("items", 0) - replaced + len(kept)
    write_tally(tx, store, tally)


def _parts(content: bytes | IO[bytes]) -> Iterator[bytes]:
    if isinstance(content, bytes):
        for start in range(0, len(content) or 1, _PART_BYTES):
            yield content[start : start + _PART_BYTES]
        return
    content.seek(0)
    yield content.read(_PART_BYTES)
    while part := content.read(_PART_BYTES):
        yield part
