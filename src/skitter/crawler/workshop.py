"""A crawler's collaborators: built from its options, started for its calls, closed after them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from skitter.concurrency import ConcurrencySystem, Governor
from skitter.crawler.options import CrawlerOptions, check_type
from skitter.crawler.runs import as_storage
from skitter.crawler.sharing import shared_storage
from skitter.crawler.tasks import shielded
from skitter.engine.boundary import Boundary
from skitter.engine.plan import Parts
from skitter.engine.settle import Retry
from skitter.engine.shares import HostShares
from skitter.fetching.cache import Cache
from skitter.fetching.fetcher import Fetcher
from skitter.fetching.guard import EgressGuard
from skitter.fetching.http import Http
from skitter.fetching.sessions import Sessions
from skitter.politeness import Politeness
from skitter.storage.sql.backend import MemoryStorage, SqlStorage

_SHORTCUTS = {
    "min_concurrency": "min_concurrency",
    "max_concurrency": "max_concurrency",
    "max_requests_per_minute": "max_tasks_per_minute",
}
_KINDS = {"politeness": Politeness, "retry": Retry, "sessions": Sessions, "guard": EgressGuard}


class Workshop:
    def __init__(self, options: CrawlerOptions) -> None:
        for name, kind in _KINDS.items():
            check_type(name, options.get(name), kind)
        self._tuning: Any = {
            to: v for name, to in _SHORTCUTS.items() if (v := options.get(name)) is not None
        }
        self._given_governor = options.get("concurrency_system")
        if self._given_governor is not None:
            if self._tuning:
                raise ValueError(
                    f"{', '.join(_SHORTCUTS)} tune the default system, "
                    "so they cannot be combined with concurrency_system"
                )
            if not hasattr(self._given_governor, "try_register_task_start"):
                raise TypeError(f"concurrency_system cannot be {self._given_governor!r}")
        self._own: list[Any] = []
        self.fetcher: Fetcher = options.get("fetcher") or self._owned(Http())
        if not callable(getattr(self.fetcher, "fetch", None)) or isinstance(self.fetcher, type):
            raise TypeError(f"fetcher must be an object with a fetch method, not {self.fetcher!r}")
        self.storage = as_storage(options.get("storage"))
        if self.storage is not options.get("storage"):
            self._owned(self.storage)
        self.politeness = options.get("politeness") or Politeness()
        self.sessions = options.get("sessions") or Sessions()
        self._retry = options.get("retry") or Retry()
        cache = options.get("cache")
        self._cache = cache if isinstance(cache, Cache) else Cache(cache or "bypass")
        self._cache_store = (
            self.storage if isinstance(self.storage, SqlStorage) else MemoryStorage()
        ).cache
        guard = options.get("guard")
        self._egress_for: Any = (
            (lambda root: guard)
            if guard
            else partial(Boundary, self._owned(EgressGuard(proxy_dns=True)))
        )
        self._robots_waiters: Any = {}
        #: The system of the latest call.
        self.governor: Governor | None = None
        self._default: ConcurrencySystem | None = None
        self._calls = self._holders = 0
        self._turn = asyncio.Lock()
        self._build_default()  # Only to raise now for a bad shortcut.

    def _owned(self, collaborator: Any) -> Any:
        self._own.append(collaborator)
        return collaborator

    def _build_default(self) -> ConcurrencySystem:
        if (tabs := getattr(self.fetcher, "max_tabs", None)) is None:
            return ConcurrencySystem.for_http(**self._tuning)
        ceiling = max(2 * tabs, self._tuning.get("min_concurrency", 1))
        return ConcurrencySystem(
            **{"desired_concurrency": tabs, "max_concurrency": ceiling, **self._tuning}
        )

    def most_parts(self, workers: int) -> int:
        """How many of these workers the ceiling on requests at once leaves room for."""
        return int(min(workers, self._tuning.get("max_concurrency", workers)))

    def take_part(self, number: int, workers: int) -> None:
        """Keep to this worker's part of the limits that were given for all."""
        for name, whole in self._tuning.items():
            is_rate = name == "max_tasks_per_minute"
            self._tuning[name] = whole / workers if is_rate else max(1, (whole + number) // workers)

    def hold(self) -> None:
        """Keep connections open between calls."""
        self._holders += 1

    async def let_go(self) -> None:
        self._holders -= 1
        await shielded(self._tidy())

    @asynccontextmanager
    async def parts(
        self, sessions: Sessions | None, *, is_worker: bool = False
    ) -> AsyncIterator[Parts]:
        """Calls that overlap share one default system. Each call after a lull gets a fresh one."""
        governor = self._given_governor
        if governor is not None and not governor.is_running:
            raise RuntimeError("the concurrency system has not been started: use `async with`")
        self._calls += 1
        try:
            async with self._turn:
                if governor is None:
                    governor = self._default = self._default or self._build_default()
                    await self._default.start()
            self.governor = governor
            async with AsyncExitStack() as stack:
                if isinstance(governor, ConcurrencySystem):
                    governor.watch_storage(self.storage)
                    stack.callback(governor.unwatch_storage, self.storage)
                shares = None
                if (shared := shared_storage(self.storage, is_worker=is_worker)) is not None:
                    shares = await stack.enter_async_context(HostShares.of(self.politeness, shared))
                yield Parts(
                    shares=shares,
                    fetcher=self.fetcher,
                    governor=governor,
                    politeness=self.politeness,
                    retry=self._retry,
                    sessions=sessions or self.sessions,
                    egress_for=self._egress_for,
                    cache=self._cache,
                    cache_store=self._cache_store,
                    robots_waiters=self._robots_waiters,
                )
        finally:
            self._calls -= 1
            if not self._calls and (self._default or not self._holders):
                await shielded(self._tidy())

    async def _tidy(self) -> None:
        async with self._turn, AsyncExitStack() as closing:
            if self._calls:
                return
            if not self._holders:
                for collaborator in self._own:
                    closing.push_async_callback(collaborator.close)
            default, self._default = self._default, None
            if default is not None:
                closing.push_async_callback(default.stop)
