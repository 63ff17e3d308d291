"""A request on its way through the engine, and the code that receives its outcome."""

import asyncio
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from skitter.content import ContentOptions
from skitter.engine.plan import FetchOptions
from skitter.errors import RequestError
from skitter.fetching.cache import CacheEntry
from skitter.fetching.sessions import Session
from skitter.politeness import HostPace
from skitter.request import Request
from skitter.response import Response
from skitter.storage.ledger import Lease, Receipt, Settlement, State, Writes

if TYPE_CHECKING:
    from skitter.engine.frontier import Supply
    from skitter.engine.lanes import Lanes

DEFAULT_OPTIONS = FetchOptions()
_SENT = ("url", "method", "payload", "headers")


class Job:
    """Most attributes keep their class's default, which makes a job cheap to create."""

    #: Set for requests from the queue. The engine's own errands have none.
    lease: Lease | None = None
    supply: "Supply | None" = None
    options = DEFAULT_OPTIONS
    session: Session | None = None
    #: Whatever its consumer wants to remember.
    note: Any = None
    earlier_digest: bytes | None = None
    is_trusted = False

    redirects = 0
    #: The URLs on its way that answered with a temporary redirect.
    detours: tuple[str, ...] = ()
    refusals = 0
    #: The unique key at which its redirects ended, if that is not its own.
    final_key: str | None = None
    #: Known before fetching: why it must not be fetched.
    objection: Exception | None = None
    #: True until the cache has been asked about the present hop.
    asks_cache = False
    cached: CacheEntry | None = None
    cache_state: str | None = None
    #: Set from booking the host until its answer, together with `booked_at`.
    pace: HostPace | None = None
    booked_at = 0.0
    #: True if the latest answer was the host's way of slowing us down.
    is_throttled = False
    #: True if it should go to the back of its lane, so that another request probes the host.
    steps_aside = False
    response: Response | None = None

    queued_at = 0.0
    is_started = is_handled = False
    #: True once nobody wants its outcome.
    is_abandoned = False
    #: Set by an attempt that leaves the job waiting: the time from which it may start again.
    resume_at: float | None = None
    #: Fetches that its handler is waiting for.
    errands = 0
    task: asyncio.Task[None] | None = None
    deadline = math.inf
    is_overdue = False
    lock_extension = 0.0

    def __init__(self, request: Request, consumer: "Consumer", lanes: "Lanes") -> None:
        self.request = request
        #: What to fetch next: the request itself, or where its redirects have led.
        self.hop = request
        self.root = request.root or request.url
        self.consumer = consumer
        self.lanes = lanes

    @property
    def content(self) -> ContentOptions | None:
        return self.options.content

    def settlement(self, state: State) -> Settlement:
        """An errand's settlement is never committed."""
        return Settlement(self.lease or Lease(0, self.request), state)

    def take_edits(self, before: Request, check: Callable[[Request], Request]) -> None:
        """Go on with the request as a handler has changed it. A bad change raises and is undone."""
        request, hop, edited = self.request, self.hop, before
        try:
            edited = replace(check(request.checked(before.url)), unique_key=before.unique_key)
        finally:
            for name in request.__struct_fields__:
                setattr(request, name, getattr(edited, name))
        if any(getattr(request, name) != getattr(before, name) for name in _SENT):
            self.hop, self.redirects, self.detours, self.cached = request, 0, (), None
            self.final_key = None
        elif hop is not request:  # A form that has led on is not sent again.
            self.hop = replace(request, **{name: getattr(hop, name) for name in _SENT})

    def extend(self, seconds: float) -> None:
        self.deadline += seconds
        self.lock_extension += seconds


class Consumer:
    """Receives the outcome of one kind of job, and may add to its settlement."""

    #: Pages obey the page limit and the scope, use the cache and appear in the statistics.
    is_page = False
    obeys_robots = True
    most_redirects = 20
    #: Whether a job that a stalled host holds up stays queued for a later run.
    is_resumable = False

    def prepare(self, job: Job, outgoing: Request) -> None:
        """Adjust what is about to be fetched."""

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        """Raising counts as a failed attempt."""

    async def links_of(self, job: Job, response: Response) -> Writes | None:
        """The requests that a page leads to, without its results."""
        return None

    async def retry(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        """Called before each retry."""

    async def fail(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        """Called once, when the job has failed for good."""

    def skip(self, job: Job, reason: str, settlement: Settlement) -> None:
        """Called for a job that ends unhandled."""

    def before_commit(self) -> None:
        """The last chance to add to the commit that is about to be made."""

    async def after_commit(self, receipt: Receipt) -> None:
        """Called before any request that the commit has leased can start."""

    def must_answer(self, job: Job) -> bool:
        """Whether being skipped is a failure for this job."""
        return True
