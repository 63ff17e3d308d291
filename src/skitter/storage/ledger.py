"""What the engine needs of storage: settle many requests and lease the next ones in one step."""

from collections.abc import Callable
from enum import IntEnum
from typing import IO, TYPE_CHECKING, Protocol

import msgspec

from skitter.request import Request

if TYPE_CHECKING:
    from skitter.storage.frontends import Dataset

#: Seconds of waiting that equal one level of priority, so that no request starves.
SECONDS_PER_PRIORITY = 60.0

#: A run's counters by name. Workers add to them, so each holds a sum.
Tally = dict[str, float]
#: A value's content, in memory or in a temporary file, and its type. None deletes the key.
Value = tuple[bytes | IO[bytes], str] | None


class State(IntEnum):
    """Stored as numbers."""

    WAITING = 0
    LEASED = 1
    #: Kept back until shallower requests are settled, so that its depth is the shortest.
    HELD = 2
    DONE = 3
    SKIPPED = 4
    FAILED = 5
    #: The URL at which another request's redirects ended.
    CLAIMED = 6


class Failure(msgspec.Struct, kw_only=True):
    """A request that ended without a result."""

    request: Request
    #: A short label shared by failures of one kind, such as "timeout" or "HTTP 404".
    cause: str
    message: str
    status: int | None = None
    #: True if it was given up after retries, so that a later try may succeed.
    temporary: bool = False
    #: True if an earlier crawl had this page and the site now says that it is gone.
    gone: bool = False

    @property
    def url(self) -> str:
        return self.request.url


class Lease(msgspec.Struct, gc=False):
    """A request that this worker alone may settle.

    `memo` is what a re-crawl knows of the page: None at first, and empty once the page is gone.
    """

    id: int
    request: Request
    memo: bytes | None = None


class Writes(msgspec.Struct):
    """What handling one request produced. All of it is committed or none."""

    items: list[bytes] = []
    #: Items for the run's other datasets.
    further: "list[tuple[Dataset, bytes]]" = []
    links: list[Request] = []
    forefront: list[Request] = []
    values: dict[str, Value] = {}


class Settlement(msgspec.Struct):
    """A lease's new state. LEASED only saves the request, and WAITING gives the lease back."""

    lease: Lease
    state: State
    writes: Writes | None = None
    failure: Failure | None = None
    #: Replaces the lease's memo, and ties the items to the request for the next re-crawl.
    memo: bytes | None = None
    #: Removes the items that an earlier crawl stored for this request.
    forget_items: bool = False
    #: The unique key at which its redirects ended.
    final_key: str | None = None
    #: Counters that rise only if this settlement is committed.
    counts: tuple[str, ...] = ()

    @property
    def ends_claims(self) -> bool:
        """Whether it has no more need of pages that it has claimed, other than its final one."""
        keeps_record = self.lease.memo and not self.forget_items
        return self.state is State.DONE or (self.state > State.DONE and not keeps_record)


class Batch(msgspec.Struct):
    settlements: list[Settlement] = []
    #: Writes that belong to no request.
    writes: Writes = msgspec.field(default_factory=Writes)
    counts: Tally = {}
    #: How many requests to lease, by host.
    wanted: dict[str, int] = {}
    #: Leases that the worker goes on holding, and how much of its allowance it may yet use.
    held: int = 0
    allowance: int = 0
    #: Values by key for the other workers to learn of.
    notes: dict[bytes, bytes] = {}


class Receipt(msgspec.Struct):
    tally: Tally
    #: Requests in the queue that are not settled, leased ones included.
    pending: int
    leases: dict[str, list[Lease]] = {}
    #: Hosts that may have waiting requests which the batch does not show.
    hosts: list[str] = []
    #: True if this worker was taken for dead: nothing was committed and it holds no leases.
    lost: bool = False
    #: The pages under the limit that are set aside for this worker. None if it need not ask.
    allowance: int | None = None
    #: What other workers have noted since the last receipt.
    notes: dict[bytes, bytes] = {}


class Survey(msgspec.Struct):
    """`hosts` have waiting requests; `more_hosts` says that the next survey goes on from there."""

    hosts: list[str]
    more_hosts: bool
    any_waiting: bool
    any_leased: bool


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """How a run uses its ledger."""

    max_pages: int | None = None
    #: Names the group within which a request's depth must be exact. None lets depth be loose.
    depth_group: Callable[[Request], str] | None = None
    #: Whether other workers may take part.
    shared: bool = False
    lock_seconds: float = 0


class Ledger(Protocol):
    """One worker's hold on a run's queue, dataset, store and list of failures."""

    #: The host under which all requests are leased, for backends that cannot lease by host.
    any_host: str | None
    drops_duplicates: bool

    async def commit(self, batch: Batch) -> Receipt: ...

    async def survey(self) -> Survey: ...

    async def extend(self, request: Request, seconds: float) -> None:
        """Prolong the lock on a leased request."""

    async def claim(self, lease: Lease, final: Request) -> bool:
        """Reserve the page at which a redirect ended. False if another request has it.

        If the request is settled with another final key, that page is queued as one of its own.
        """

    async def leave(self) -> None:
        """Give back all leases."""


_STATE_COUNTERS = {State.DONE: "done", State.SKIPPED: "skipped", State.FAILED: "failed"}


def add_counts(tally: Tally, counts: Tally) -> None:
    for name, amount in counts.items():
        tally[name] = tally.get(name, 0) + amount


def page_change(settlement: Settlement) -> int:
    """How the settlement changes the number of pages that count towards the limit."""
    had_page = bool(settlement.lease.memo)
    if settlement.state is State.DONE:
        return not had_page
    return -(had_page and settlement.forget_items)


def count_settlement(tally: Tally, settlement: Settlement) -> None:
    """Count a request that has ended and is not a sitemap."""
    for name in (_STATE_COUNTERS[settlement.state], *settlement.counts):
        tally[name] = tally.get(name, 0) + 1
    tally["pages"] = tally.get("pages", 0) + page_change(settlement)
    if settlement.lease.memo:
        tally["revisits"] -= 1
    if settlement.failure is not None:
        add_counts(tally, {f"error:{settlement.failure.cause}": 1})


def for_new_attempt(request: Request) -> Request:
    return msgspec.structs.replace(request, retry_count=0, errors=())
