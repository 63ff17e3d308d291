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

    holder = 0

    def take(tx: Transaction) -> bool:
        nonlocal holder  # Set here, so that it is given back also if the wait is cancelled.
        lock_fact(tx, "turns")
        holder = 0 if presence.reap(tx, place) else presence.register(tx, place, "holder")
        return holder != 0

    async def give_back() -> None:
        with suppress(StorageError):  # Then it expires.
            await database.write(lambda tx: tx.send("DELETE FROM workers WHERE id = ?", holder))

    pause = 0.005
    try:
        while not await database.write(take):
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
    except asyncio.CancelledError:
        await give_back()
        raise
    presence.keep(holder)
    try:
        yield
    finally:
        presence.forget(holder)
        await give_back()
