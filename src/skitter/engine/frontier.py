"""The engine's window on its queue: a few leased requests for each host, and results to commit.

One call to the ledger commits what has piled up and leases more for the hosts that run low.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from skitter.engine.job import Job
from skitter.request import Request
from skitter.routing.links import REMEMBERED
from skitter.storage.ledger import (
    Batch,
    Lease,
    Ledger,
    Receipt,
    Settlement,
    State,
    Tally,
    Writes,
    page_change,
)
from skitter.urls import host_and_port

#: A commit is due at this many settlements, at this many bytes of items, or after this long.
_FULL_COUNT, _FULL_BYTES, _FULL_SECONDS = 512, 4 << 20, 0.2
#: No request starts while this many commits' worth is waiting for slow storage.
_BACKLOG_COMMITS = 8
_IDLE_COMMIT_SECONDS = 5.0
#: Commits that only fetch work sooner may take about a tenth of the processor.
_REST_PER_COST = 9.0
_IDLE_SECONDS = 0.001
_FIRST_LEASE, _LARGEST_LEASE = 8, 256
_MOST_PER_HOST = 2048
#: Above this many leases in all, each host gets only a couple.
_CROWDED = 20_000


class Supply:
    """One host's leases."""

    __slots__ = ("has_more", "held", "host", "leased_at", "lowest_priority", "size", "unstarted")

    def __init__(self, host: str) -> None:
        self.host = host
        self.held = self.unstarted = 0
        self.has_more = False
        self.size = _FIRST_LEASE
        self.leased_at = -math.inf
        self.lowest_priority = math.inf


class Frontier:
    def __init__(
        self,
        ledger: Ledger,
        low_water: int,
        start_job: Callable[[Lease], Job],
        recall: Callable[[str], list[Job]],
    ) -> None:
        """`recall` takes a host's unstarted jobs back out of its lane."""
        self.ledger = ledger
        self.tally: Tally = {}
        self.pending = 0
        #: Counters that have risen since the last commit.
        self.counts: Tally = defaultdict(int)
        #: The depth at which each unique key is known to be in the queue.
        self.seen: dict[str, int] = {}
        self.jobs: dict[int, Job] = {}
        #: Pages towards the limit, and pages that a re-crawl has yet to check, as of now.
        self.pages = self.revisits = 0
        #: How far `pages` may rise before this worker has used its part of a shared page limit.
        self.ceiling = math.inf
        #: The longest time without a commit.
        self.quiet_seconds = _IDLE_COMMIT_SECONDS
        self.receipt = Receipt({}, 0)
        #: Hosts whose leased requests have been overtaken by new ones. Nothing starts meanwhile.
        self.overtaken: set[str] = set()
        self.blocked_hosts: set[str] = set()
        self.batch = Batch()
        #: True from the start of a commit until it succeeds. None may follow one that failed.
        self.has_failed = False
        self._low_water = low_water if ledger.any_host is None else max(low_water, 32)
        self._start_job = start_job
        self._recall = recall
        self._supplies: dict[str, Supply] = {}
        #: Hosts that have waiting requests and few or no leases, longest waiting first.
        self._hungry: dict[str, None] = {}
        self._by_key: dict[str, Job] = {}
        self._bytes = 0
        self._committed_at = self._rested_at = self._idled_at = -math.inf

    @property
    def is_hungry(self) -> bool:
        return bool(self._hungry)

    @property
    def has_writes(self) -> bool:
        writes = self.batch.writes
        return bool(self.batch.settlements or writes.links or writes.forefront)

    @property
    def must_wait(self) -> bool:
        return (
            bool(self.overtaken)
            or len(self.batch.settlements) > _BACKLOG_COMMITS * _FULL_COUNT
            or self._bytes > _BACKLOG_COMMITS * _FULL_BYTES
        )

    def due_at(self, *, wants_leases: bool, is_idle: bool) -> float:
        """When the next commit should happen."""
        if (
            self.overtaken
            or len(self.batch.settlements) >= _FULL_COUNT
            or self._bytes >= _FULL_BYTES
        ):
            return -math.inf
        if wants_leases and self._hungry:
            if is_idle:
                return -math.inf
            # Nor is there a reason to wait once the processor has had time to spare.
            return min(self._rested_at, self._idled_at + time.process_time())
        if self.has_writes:
            return (
                -math.inf if is_idle else max(self._committed_at + _FULL_SECONDS, self._rested_at)
            )
        return self._committed_at + self.quiet_seconds

    def add(self, requests: Iterable[Request], *, forefront: bool = False) -> None:
        """Queue requests that no page led to."""
        writes = self.batch.writes
        (writes.forefront if forefront else writes.links).extend(self._new(requests, forefront))

    def note_hosts(self, hosts: Iterable[str]) -> None:
        for host in hosts:
            if (supply := self._supplies.get(host)) is None:
                if host not in self.blocked_hosts:
                    self._hungry[host] = None
            else:
                supply.has_more = True
                self._check_hunger(supply)

    def started(self, job: Job) -> None:
        job.is_started = True
        if (supply := job.supply) is not None and not job.is_abandoned:
            supply.unstarted -= 1
            if supply.has_more and supply.unstarted <= self._low_water:
                self._check_hunger(supply)

    def settle(self, job: Job, settlement: Settlement) -> None:
        if self.jobs.get(settlement.lease.id) is not job:
            return  # Its lease was lost.
        if (writes := settlement.writes) is not None:
            self._take_writes(writes)
        settlement.final_key = job.final_key
        self.batch.settlements.append(settlement)
        if settlement.state is State.LEASED:
            return
        if not job.is_started:
            self.started(job)
        supply = job.supply
        assert supply is not None
        del self.jobs[settlement.lease.id]
        self._by_key.pop(job.request.unique_key, None)
        self._count_page(job.consumer.is_page, settlement)
        supply.held -= 1
        if supply.has_more:
            self._check_hunger(supply)
        elif not supply.held:
            del self._supplies[supply.host]

    def _count_page(self, is_page: bool, settlement: Settlement) -> None:
        if is_page and settlement.state >= State.DONE:
            self.pages += page_change(settlement)
            self.revisits -= bool(settlement.lease.memo)

    def _take_writes(self, writes: Writes) -> None:
        if writes.links:
            writes.links = self._new(writes.links, False)
        if writes.forefront:
            writes.forefront = self._new(writes.forefront, True)
        for item in writes.items:
            self._bytes += len(item)
        for _, item in writes.further:
            self._bytes += len(item)
        for value in writes.values.values():
            if value is not None:
                self._bytes += len(value[0]) if isinstance(value[0], bytes) else _FULL_BYTES // 16

    def _new(self, requests: Iterable[Request], forefront: bool) -> list[Request]:
        """Drop known duplicates, and note which hosts get work."""
        seen, any_host = self.seen, self.ledger.any_host
        if len(seen) > REMEMBERED:
            seen.clear()
        new = []
        priorities: dict[str, float] = {}
        for request in requests:
            key, depth = request.unique_key, request.depth
            if self.ledger.drops_duplicates:
                if seen.get(key, depth + 1) <= depth:
                    continue
                seen[key] = depth
                if (job := self._by_key.get(key)) is not None and depth < job.request.depth:
                    job.request.depth = depth
            new.append(request)
            host = any_host or host_and_port(request.url)
            priority = math.inf if forefront else request.priority
            if priority > priorities.get(host, -math.inf):
                priorities[host] = priority
        self.note_hosts(priorities)
        for host, priority in priorities.items():
            supply = self._supplies.get(host)
            if supply is not None and supply.unstarted and priority > supply.lowest_priority:
                self.overtaken.add(host)
        return new

    def _check_hunger(self, supply: Supply) -> None:
        if (
            supply.unstarted <= self._low_water
            and supply.held < _MOST_PER_HOST
            and supply.host not in self.blocked_hosts
        ):
            self._hungry[supply.host] = None

    def block(self, host: str) -> None:
        self.blocked_hosts.add(host)
        self._hungry.pop(host, None)

    async def commit(self, most_hosts: int) -> list[Job]:
        """Commit, and lease for up to `most_hosts` hosts. Returns the jobs whose lease was lost."""
        began = time.thread_time()
        overtaken = set(self.overtaken)
        for host in overtaken:
            self._give_back(host)
        batch, self.batch, self._bytes = self.batch, Batch(), 0
        batch.counts = dict(self.counts)
        self.counts.clear()
        now = time.monotonic()
        for host in list(islice(self._hungry, most_hosts)):
            del self._hungry[host]
            batch.wanted[host] = self._lease_size(host, now)
        batch.held = len(self.jobs)
        if self.ceiling < math.inf:
            batch.allowance = max(0, min(int(self.ceiling) - self.pages, batch.held))
            self.ceiling = self.pages + batch.allowance
        self.has_failed = True
        receipt = self.receipt = await self.ledger.commit(batch)
        self.has_failed = False
        lost = list(self.jobs.values()) if receipt.lost else []
        self.overtaken -= overtaken
        if receipt.lost:
            self._start_over()
        self._receive(batch, receipt)
        self._committed_at = time.monotonic()
        cost = time.thread_time() - began
        self._rested_at = self._committed_at + min(_REST_PER_COST * cost, _FULL_SECONDS)
        self._idled_at = self._committed_at + _IDLE_SECONDS - time.process_time()
        return lost

    def _give_back(self, host: str) -> None:
        """Return a host's unstarted leases, so that the queue can order them with the new."""
        for job in self._recall(host):
            assert job.lease is not None
            assert job.supply is not None
            job.supply.has_more, job.supply.size = True, _FIRST_LEASE // 2
            job.supply.lowest_priority = math.inf
            self.settle(job, Settlement(job.lease, State.WAITING))

    def _lease_size(self, host: str, now: float) -> int:
        """A host that uses up its leases quickly gets more at a time."""
        if (supply := self._supplies.get(host)) is None:
            supply = self._supplies[host] = Supply(host)
        elif now - supply.leased_at < 1.0:
            supply.size = min(2 * supply.size, _LARGEST_LEASE)
        else:
            supply.size = max(supply.size // 2, _FIRST_LEASE)
        supply.leased_at = now
        supply.has_more = False
        supply.held += 1  # Keeps the supply alive until the receipt.
        return 2 if len(self.jobs) > _CROWDED else supply.size

    def _receive(self, batch: Batch, receipt: Receipt) -> None:
        self.tally, self.pending = receipt.tally, receipt.pending
        self.pages = int(self.tally.get("pages", 0))
        self.revisits = int(self.tally.get("revisits", 0))
        if receipt.allowance is not None:
            self.ceiling = self.pages + receipt.allowance
        for settlement in self.batch.settlements:
            self._count_page(settlement.lease.request.is_page, settlement)
        for host, wanted in batch.wanted.items():
            if receipt.lost:
                self._supplies[host] = Supply(host)
            else:
                self._supplies[host].held -= 1
            supply, leases = self._supplies[host], receipt.leases[host]
            supply.has_more |= len(leases) >= wanted
            supply.held += len(leases)
            supply.unstarted += len(leases)
            for lease in leases:
                request = lease.request
                job = self.jobs[lease.id] = self._by_key[request.unique_key] = self._start_job(
                    lease
                )
                job.supply = supply
                self.seen[request.unique_key] = request.depth
                supply.lowest_priority = min(supply.lowest_priority, request.priority)
            self._hungry.pop(host, None)
            if supply.has_more:
                self._check_hunger(supply)
            elif not supply.held:
                del self._supplies[host]
        if len(self.seen) > 2 * REMEMBERED:
            self.seen.clear()
        self.note_hosts(receipt.hosts)

    def _start_over(self) -> None:
        """Other workers have taken over our leases, so what we did with them counts for nothing."""
        for memory in (self.jobs, self._by_key, self._supplies, self.seen, self.batch.settlements):
            memory.clear()
