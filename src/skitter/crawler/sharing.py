"""A run's record when several workers write it."""

from contextlib import AbstractAsyncContextManager

from skitter.crawler.runs import Run, read_records
from skitter.storage.contract import StorageBackend
from skitter.storage.sql.backend import SqlStorage
from skitter.storage.sql.turns import turn


def shared_storage(storage: StorageBackend, *, is_worker: bool) -> SqlStorage | None:
    """The storage, if a call has to coordinate with others through it."""
    if isinstance(storage, SqlStorage) and (is_worker or storage.database.is_shared):
        return storage
    return None


def records_turn(storage: SqlStorage, name: str) -> AbstractAsyncContextManager[None]:
    """One worker at a time decides what a crawl's records say."""
    return turn(storage.database, storage.presence, name)


async def save_shared(storage: SqlStorage, run: Run) -> None:
    """Add what this worker knows to the stored record, unless the crawl has moved on."""
    own = run.record
    async with records_turn(storage, own.name):
        stored = next((r for r in await read_records(storage, own.name) if r.id == own.id), None)
        if stored is None or (stored.recrawls, stored.max_pages) != (own.recrawls, own.max_pages):
            return
        stored.is_seeded |= own.is_seeded
        is_over = own.status in ("finished", "limited")
        # One that only leaves speaks for the run if it is the last, and nobody has seen the end.
        if is_over or (stored.status == "running" and not await run.is_live()):
            stored.status = own.status
        await run.save(stored)
