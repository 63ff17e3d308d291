"""The engine's ledger on any backend that meets the contract.

Results are written before the done mark, so after a crash each is there at least once.
"""

import itertools
from collections.abc import Callable

import msgspec

from skitter.request import Request
from skitter.storage.basic_claims import MARKER, Claims
from skitter.storage.contract import LOCK_SECONDS
from skitter.storage.frontends import Dataset, KeyValueStore
from skitter.storage.ledger import (
    Batch,
    Failure,
    Lease,
    Receipt,
    Settlement,
    State,
    Survey,
    Tally,
    Terms,
    Writes,
    add_counts,
    count_settlement,
    for_new_attempt,
)
from skitter.storage.queue import RequestQueue

TALLY_KEY = "skitter:tally"


class BasicLedger:
    any_host: str | None = "*"
    drops_duplicates = True
    has_company = False

    def __init__(
        self,
        queue: RequestQueue,
        dataset: Dataset,
        store: KeyValueStore,
        failures: Dataset,
        terms: Terms,
    ) -> None:
        self._queue, self._dataset, self._store, self._failures = queue, dataset, store, failures
        self._terms = terms
        self._claims = Claims(queue, store)
        self._ids = itertools.count(1)
        self._leased: dict[str, Request] = {}
        self._tally: Tally = {}

    async def join(self) -> None:
        seconds = max(LOCK_SECONDS, self._terms.lock_seconds)
        await self._queue.backend.set_expected_request_processing_time(seconds)
        self._tally = await self._store.get_value(TALLY_KEY, {})
        await self._claims.load()

    async def leave(self) -> None:
        while self._leased:
            await self._queue.backend.reclaim_request(self._leased.popitem()[1], True)

    async def commit(self, batch: Batch) -> Receipt:
        await self._write(batch.writes)
        hosts = []
        for settlement in batch.settlements:
            if settlement.writes is not None:
                await self._write(settlement.writes)
            if settlement.state >= State.DONE:
                if await self._claims.release(settlement):
                    hosts = ["*"]
                await self._settle(settlement)
        for settlement in reversed(batch.settlements):
            if settlement.state is State.WAITING:
                await self._queue.backend.reclaim_request(
                    self._leased.pop(settlement.lease.request.unique_key), True
                )
        if batch.settlements or batch.counts:
            add_counts(self._tally, batch.counts)
            await self._store.set_value(TALLY_KEY, self._tally)
        leases = {host: await self._lease(count) for host, count in batch.wanted.items()}
        pending = (await self._queue.get_metadata()).pending_request_count
        return Receipt(dict(self._tally), pending, leases, hosts)

    async def _settle(self, settlement: Settlement) -> None:
        request = settlement.lease.request
        if settlement.failure is not None:
            await self._failures.push_data(settlement.failure)
        await self._queue.backend.mark_request_as_handled(request)
        del self._leased[request.unique_key]
        if request.is_page:
            count_settlement(self._tally, settlement)

    async def _write(self, writes: Writes) -> None:
        items = [*((self._dataset, item) for item in writes.items), *writes.further]
        for dataset, pairs in itertools.groupby(items, key=lambda pair: pair[0]):
            await dataset.backend.push_data([msgspec.json.decode(item) for _, item in pairs])
        for key, value in writes.values.items():
            if value is None:
                await self._store.backend.delete_value(key)
                continue
            content, content_type = value
            if not isinstance(content, bytes):
                content.seek(0)
                content = content.read()
            await self._store.backend.set_value(key, content, content_type)
        await self._queue.add_checked(writes.links)
        await self._queue.add_checked(writes.forefront, forefront=True)

    async def _lease(self, count: int) -> list[Lease]:
        leases: list[Lease] = []
        while len(leases) < count:
            if (request := await self._queue.backend.fetch_next_request()) is None:
                break
            if request.label == MARKER:
                await self._queue.backend.mark_request_as_handled(request)
            elif request.unique_key not in self._leased:  # Else its lock ran out while we had it.
                # A backend may hand out the object that it stores, and the engine changes its own.
                leases.append(Lease(next(self._ids), msgspec.structs.replace(request)))
                self._leased[request.unique_key] = leases[-1].request
        return leases

    async def extend(self, request: Request, seconds: float) -> None:
        await self._queue.backend.extend_request_processing_time(request.unique_key, seconds)

    async def survey(self) -> Survey:
        if await self._queue.is_finished():
            return Survey([], False, any_waiting=False, any_leased=False)
        waiting = not await self._queue.is_empty()
        return Survey(["*"] if waiting else [], False, any_waiting=waiting, any_leased=not waiting)

    async def claim(self, lease: Lease, final: Request) -> bool:
        return await self._claims.take(lease.request, final)

    async def requeue_failures(self, chosen: Callable[[Failure], bool]) -> None:
        failures = msgspec.convert(await self._failures.values(), list[Failure])
        if not (again := [failure for failure in failures if chosen(failure)]):
            return
        renewed = [for_new_attempt(failure.request).always_enqueued() for failure in again]
        await self._queue.add_checked(renewed)
        for failure, request in zip(again, renewed, strict=True):
            await self._claims.pass_on(failure.request, request)
        await self._failures.purge()
        await self._failures.push_data([failure for failure in failures if not chosen(failure)])
        for failure in again:
            if failure.request.is_page:
                add_counts(self._tally, {"failed": -1, f"error:{failure.cause}": -1})
        await self._store.set_value(TALLY_KEY, self._tally)
