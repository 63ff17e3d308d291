"""A ledger for a plain list of URLs, where each input gives a result and nothing is stored."""

import itertools
from collections import deque

from skitter.request import Request
from skitter.storage.ledger import (
    Batch,
    Lease,
    Receipt,
    State,
    Survey,
    Tally,
    add_counts,
    count_settlement,
)
from skitter.urls import host_and_port


class ListLedger:
    any_host: str | None = None
    drops_duplicates = False

    def __init__(self) -> None:
        self._waiting: dict[str, deque[Lease]] = {}
        self._ids = itertools.count(1)
        self._tally: Tally = {}
        self._pending = 0

    async def commit(self, batch: Batch) -> Receipt:
        add_counts(self._tally, batch.counts)
        for settlement in reversed(batch.settlements):
            if settlement.state is State.WAITING:
                self._lane(settlement.lease.request).appendleft(settlement.lease)
            elif settlement.state >= State.DONE:
                count_settlement(self._tally, settlement)
                self._pending -= 1
        for request in sorted(batch.writes.links, key=lambda request: -request.priority):
            self._lane(request).append(Lease(next(self._ids), request))
        self._pending += len(batch.writes.links)
        receipt = Receipt(dict(self._tally), self._pending)
        for host, count in batch.wanted.items():
            lane = self._waiting.pop(host, deque())
            receipt.leases[host] = [lane.popleft() for _ in range(min(count, len(lane)))]
            if lane:
                self._waiting[host] = lane
        return receipt

    def _lane(self, request: Request) -> deque[Lease]:
        return self._waiting.setdefault(host_and_port(request.url), deque())

    async def survey(self) -> Survey:
        return Survey(list(self._waiting), False, bool(self._waiting), any_leased=False)

    async def claim(self, lease: Lease, final: Request) -> bool:
        return True

    async def leave(self) -> None: ...

    async def extend(self, request: Request, seconds: float) -> None: ...
