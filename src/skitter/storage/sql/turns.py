"""A lock by name that spans transactions and machines, and that a dead holder loses."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from skitter.errors import StorageError
from skitter.storage.sql.database import Database, Transaction, lock_fact
from skitter.storage.sql.workers import Presence

_LONGEST_PAUSE = 0.25


@asynccontextmanager
async def turn(database: Database, presence: Presence, name: str) -> AsyncIterator[None]:
    """Whoever has the turn has a row among the workers, at a place that no queue can have."""
    place = -1 - zlib.crc32(name.encode())

    def take(tx: Transaction) -> int | None:
        lock_fact(tx, "turns")
        return None if presence.reap(tx, place) else presence.register(tx, place, "holder")

    pause = 0.005
    while (holder := await database.write(take)) is None:
        await asyncio.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
    presence.keep(holder)
    try:
        yield
    finally:
        presence.forget(holder)
        with suppress(StorageError):  # Then it expires.
            await database.write(lambda tx: tx.send("DELETE FROM workers WHERE id = ?", holder))
