"""Runs in storage: finding them, opening them and removing them."""

import os
from datetime import UTC, datetime
from typing import Any, Literal, Self

import msgspec

from skitter.engine.handlers import STATE_KEY
from skitter.engine.monitor import Statistics
from skitter.errors import CrawlInUseError, StorageError
from skitter.storage.basic_ledger import TALLY_KEY, BasicLedger
from skitter.storage.contract import StorageBackend
from skitter.storage.frontends import Dataset, KeyValueStore, Listing
from skitter.storage.ledger import Failure, Tally, Terms
from skitter.storage.queue import RequestQueue
from skitter.storage.sql.backend import SqlStorage, open_storage
from skitter.storage.sql.ledger import SqlLedger
from skitter.storage.sql.products import SqlDataset, SqlStore
from skitter.storage.sql.queue import SqlQueue

_REGISTRY = "skitter:runs"
_FORMAT = 1

#: A "stopped", "stalled" or dead "running" run resumes; a "limited" one if its limit is raised.
RunStatus = Literal["running", "stopped", "stalled", "limited", "finished"]


class RunRecord(msgspec.Struct, kw_only=True):
    format: int = _FORMAT
    name: str
    number: int
    status: RunStatus = "running"
    started_at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    #: The first few.
    start_urls: list[str] = []
    max_pages: int | None = None
    #: The router's `version`.
    version: Any = None
    #: A digest of the options that a call must share with this run to take it up.
    shape: str = ""
    recrawls: int = 0
    is_seeded: bool = False
    #: True while it is what `fresh` asked for. Other workers that ask for that then join it.
    is_fresh: bool = False

    @property
    def id(self) -> str:
        return f"{self.name}.{self.number}"


class Run:
    """One run of a crawl, and what it has stored."""

    def __init__(
        self,
        storage: StorageBackend,
        record: RunRecord,
        products: tuple[KeyValueStore, Dataset, KeyValueStore, RequestQueue, Dataset],
    ) -> None:
        self.record = record
        self._storage = storage
        self._further = f"skitter:alias:{record.id}/"
        self._registry, self.dataset, self.store, self.queue, self._failures = products
        self.store.is_of_run = True
        self._own_queue = self.queue  # A supplied queue replaces `queue`, and outlives the run.
        self.statistics = Statistics()
        #: Requests that are still queued.
        self.pending = 0
        #: True if this call took up a run that an earlier one had left unfinished.
        self.is_resumed = False
        #: Things to know that are no failures, such as a start URL that left its scope.
        self.notices: list[str] = []
        self.tally: Tally = {}

    @classmethod
    async def open(cls, storage: StorageBackend, record: RunRecord) -> Self:
        name = f"skitter:run:{record.id}"
        products = (
            await KeyValueStore.open(_REGISTRY, storage=storage),
            await Dataset.open(name, storage=storage),
            await KeyValueStore.open(name, storage=storage),
            await RequestQueue.open(name, storage=storage),
            await Dataset.open(f"skitter:failures:{record.id}", storage=storage),
        )
        run = cls(storage, record, products)
        await run.refresh()
        return run

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def status(self) -> RunStatus:
        return self.record.status

    def failures(self) -> Listing[Failure]:
        """The requests that failed, each with its cause."""
        items = self._failures.values()
        return Listing(lambda: (msgspec.convert(item, Failure) async for item in items))

    async def refresh(self) -> None:
        """Read the statistics again."""
        if isinstance(self.dataset.backend, SqlDataset):
            self.tally = await self.dataset.backend.get_tally()
        self.tally = await self.store.get_value(TALLY_KEY, self.tally)
        self.statistics = Statistics.of(self.tally)
        self.pending = (await self.queue.get_metadata()).pending_request_count

    async def is_live(self) -> bool:
        """Whether a process is working on it now. Only the built-in backends can tell."""
        return isinstance(self.queue.backend, SqlQueue) and await self.queue.backend.is_in_use()

    async def open_dataset(self, alias: str) -> Dataset:
        """A further dataset that is kept and removed with this run."""
        if await self.store.get_value(key := f"skitter:dataset:{alias}") is None:
            await self.store.set_value(key, alias)
        return await Dataset.open(self._further + alias, storage=self._storage)

    async def remove(self) -> None:
        """Delete all that the run stored. Exported files stay."""
        if await self.is_live():
            raise CrawlInUseError(f"{self.id} is running")
        # First, so that a removal which is cut short leaves nothing that would be resumed.
        await self._registry.delete_value(_key(self.record))
        for alias in await self.store.values(prefix="skitter:dataset:"):
            await (await self.open_dataset(alias)).drop()
        for product in (self._own_queue, self.dataset, self._failures, self.store):
            await product.drop()

    async def states(self) -> list[dict[str, Any]]:
        """What `ctx.use_state()` held at the last commit, for each worker that has used it."""
        return await self.store.values(prefix=STATE_KEY)

    async def save(self, record: RunRecord | None = None) -> None:
        await self._registry.set_value(_key(self.record), record or self.record)

    def ledger(self, terms: Terms) -> SqlLedger | BasicLedger:
        queue, dataset = self.queue.backend, self.dataset.backend
        store, failures = self.store.backend, self._failures.backend
        if (
            isinstance(queue, SqlQueue)
            and isinstance(dataset, SqlDataset)
            and isinstance(store, SqlStore)
            and isinstance(failures, SqlDataset)
            and queue.database.is_same(dataset.database)
        ):
            return SqlLedger(queue, dataset, store, failures, terms, self._further)
        return BasicLedger(self.queue, self.dataset, self.store, self._failures, terms)

    def __repr__(self) -> str:
        counts = f"{self.statistics.done} done, {self.statistics.failed} failed"
        return f"<Run {self.id}: {self.status}, {counts}>"


def _key(record: RunRecord) -> str:
    return f"{record.name}/{record.number:010}"


async def read_records(storage: StorageBackend, name: str | None = None) -> list[RunRecord]:
    """Oldest first."""
    if isinstance(storage, SqlStorage) and not storage.database.exists():
        return []
    registry = await KeyValueStore.open(_REGISTRY, storage=storage)
    records = []
    async for value in registry.values(prefix="" if name is None else f"{name}/"):
        if value is None:
            continue  # Removed while we were listing.
        if value["format"] > _FORMAT:
            raise StorageError("these runs were stored by a newer skitter: upgrade skitter")
        records.append(msgspec.convert(value, RunRecord))
    return records if name else sorted(records, key=lambda record: record.started_at)


def as_storage(storage: StorageBackend | str | os.PathLike[str] | None) -> StorageBackend:
    if isinstance(storage, StorageBackend):
        return storage
    if not isinstance(storage, str | os.PathLike | None):
        raise TypeError(f"storage must be a StorageBackend, a path or a URL, not {storage!r}")
    return open_storage(storage)


async def list_runs(storage: StorageBackend | str | os.PathLike[str] | None = None) -> list[Run]:
    """All stored runs, oldest first."""
    backend = as_storage(storage)
    return [await Run.open(backend, record) for record in await read_records(backend)]


async def open_run(
    run: str | None = None, storage: StorageBackend | str | os.PathLike[str] | None = None
) -> Run:
    """A run by its id, a crawl's latest run by the crawl's name, or else the latest of all."""
    backend = as_storage(storage)
    records = await read_records(backend)
    matches = [r for r in records if r.id == run] or [r for r in records if run in (None, r.name)]
    if not matches:
        raise StorageError("no runs are stored" if run is None else f"there is no run {run!r}")
    return await Run.open(backend, matches[-1])
