"""What all callers share: one budget, browser pool, cache, guard and state of each host."""

import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Unpack

from skitter import urls
from skitter.concurrency import ConcurrencySystem
from skitter.crawler import Crawler
from skitter.crawler.options import CrawlerOptions
from skitter.crawler.tasks import shielded
from skitter.engine.dispatch import TICK_SECONDS
from skitter.engine.settle import as_request_error
from skitter.errors import RequestError
from skitter.fetching.cache import Cache
from skitter.fetching.guard import EgressGuard, Resolver
from skitter.fetching.sessions import Sessions
from skitter.politeness import Politeness
from skitter.routing.context import Context
from skitter.routing.router import Router
from skitter.service.refusals import INTERNAL, fit_to_tell, logger
from skitter.service.settings import Settings
from skitter.service.tabs import PartySessions, ServiceFetcher
from skitter.storage.sql.backend import SqlStorage

_RECENT_ERRORS = 50
#: Reading a page takes up to 30 times its size, and more threads would only share one processor.
_READERS = 2


class Commons:
    """Every crawler of the service is made here, so none can lack the guard."""

    def __init__(self, settings: Settings, storage: SqlStorage, resolver: Resolver | None) -> None:
        self.storage = storage
        self.fetcher = ServiceFetcher(settings)
        self.guard = EgressGuard(settings.allow_networks, resolver)
        self.politeness = Politeness(settings.max_per_host)
        self.budget = ConcurrencySystem.for_http(logging_interval=None)
        if settings.max_concurrency is not None:
            self.budget.max_concurrency = settings.max_concurrency
        self._cache = Cache(shared=True, max_bytes=settings.cache_bytes)
        self.readers = ThreadPoolExecutor(_READERS, "skitter-reader")
        #: The crawlers whose work the monitor shows.
        self.watched: set[Crawler] = set()
        #: This process's pages, as "done", "failed" and "cancelled".
        self.pages: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.recent_errors: deque[dict[str, Any]] = deque(maxlen=_RECENT_ERRORS)

    def options(self, **own: Unpack[CrawlerOptions]) -> CrawlerOptions:
        shared: CrawlerOptions = {
            "storage": self.storage,
            "concurrency_system": self.budget,
            "cache": self._cache,
            "fetcher": self.fetcher,
            "politeness": self.politeness,
        }
        return shared | own | {"guard": self.guard}

    def crawler(self, router: Router | None = None, **own: Unpack[CrawlerOptions]) -> Crawler:
        return Crawler(router, **self.options(**own))

    @asynccontextmanager
    async def sessions(self, party: str) -> AsyncIterator[Sessions]:
        """Cookies and browser storage for one call or job, and for nothing after it."""
        sessions = PartySessions(party)
        try:
            yield sessions
        finally:
            session = sessions.get(time.monotonic())
            session.retire()  # Also reaches a browser that is still starting.
            if self.fetcher.stats()["browsers"]:
                await shielded(self.fetcher.close_session(session.id))

    @contextmanager
    def watching(
        self,
        crawler: Crawler,
        on_failure: Callable[[Context[Any], RequestError], None] | None = None,
    ) -> Iterator[None]:
        async def failed(ctx: Context[Any], raised: Exception) -> None:
            error = as_request_error(raised)
            self.note_failure(ctx.request.url, error)
            if on_failure is not None:
                on_failure(ctx, error)

        crawler.failed_request_handler(failed)
        self.watched.add(crawler)
        try:
            yield
        finally:
            self.watched.remove(crawler)

    def note_failure(self, url: str, error: RequestError) -> None:
        cause, message = fit_to_tell(error.cause, str(error))
        if cause == INTERNAL:
            logger.error("a page could not be fetched or read", exc_info=error.__cause__)
        self.pages["failed"] += 1
        self.causes[cause] += 1
        self.recent_errors.appendleft(
            {"time": time.time(), "url": urls.redact(url)[:300], "error": message[:300]}
        )


class Allowance:
    """A job's own ceiling and delay, within the shared budget."""

    def __init__(self, budget: ConcurrencySystem, most: int | None, delay: float) -> None:
        self._budget = budget
        self._most = most or budget.max_concurrency
        self._delay = delay
        self._next_start = 0.0
        self.current_concurrency = 0

    @property
    def desired_concurrency(self) -> int:
        return min(self._most, self._budget.desired_concurrency)

    @property
    def is_running(self) -> bool:
        return self._budget.is_running

    def is_due(self) -> bool:
        """Whether a start is worth asking for, which the engine would do 100 times a second."""
        is_near = time.monotonic() + TICK_SECONDS >= self._next_start
        return is_near and self.current_concurrency < self._most

    def has_capacity_for_task(self, consumer: Hashable) -> bool:
        if self.current_concurrency >= self._most or time.monotonic() < self._next_start:
            self._budget.withdraw(consumer)
            return False
        return self._budget.has_capacity_for_task(consumer)

    def try_register_task_start(self, consumer: Hashable) -> bool:
        if not (
            self.has_capacity_for_task(consumer) and self._budget.try_register_task_start(consumer)
        ):
            return False
        self.current_concurrency += 1
        self._next_start = time.monotonic() + self._delay
        return True

    def register_task_end(self, consumer: Hashable) -> None:
        self.current_concurrency -= 1
        self._budget.register_task_end(consumer)
