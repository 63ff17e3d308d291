"""The service without its protocols: its parts, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

from skitter.fetching.guard import Resolver
from skitter.service.artifacts import Artifacts
from skitter.service.books import Books
from skitter.service.callers import Callers, Turnstile
from skitter.service.calls import Calls
from skitter.service.commons import Commons
from skitter.service.jobs import Jobs
from skitter.service.refusals import logger
from skitter.service.results import Results
from skitter.service.scraper import Scraper
from skitter.service.settings import Settings
from skitter.service.webhooks import Webhooks
from skitter.storage.sql.backend import SqlStorage

_UPKEEP_SECONDS = 0.5
_LAST_WRITE_SECONDS = 2


class Service:
    """It closes the storage when it stops."""

    def __init__(
        self, settings: Settings, storage: SqlStorage, resolver: Resolver | None = None
    ) -> None:
        self.settings = settings
        self.limits = limits = settings.limits
        self.callers = Callers(settings)
        # Two, so that a caller whose work is being refused can still read and cancel its jobs.
        self.work, self.reads = Turnstile(limits), Turnstile(limits)
        self.commons = commons = Commons(settings, storage, resolver)
        self.books = books = Books(storage.database, limits)
        self.artifacts = Artifacts(storage, limits)
        self.scraper = Scraper(commons)
        self.calls = Calls(commons, self.scraper, self.artifacts, limits)
        self.results = Results(storage, books, limits)
        hooks = Webhooks(commons, books, self.callers)
        self.jobs = Jobs(commons, books, self.artifacts, hooks, limits)
        self._drained_by: float | None = None

    @property
    def is_draining(self) -> bool:
        return self._drained_by is not None

    def drain(self) -> None:
        """Take no more work, and let what is in flight finish."""
        if self._drained_by is None:
            self._drained_by = asyncio.get_running_loop().time() + self.limits.drain_timeout
        self.jobs.drain()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        commons = self.commons
        async with AsyncExitStack() as stack:
            stack.push_async_callback(commons.storage.close)
            stack.callback(commons.readers.shutdown, wait=False, cancel_futures=True)
            await self.books.prepare()
            await self.books.settle_credits(self.callers.by_name.values())
            for part in (commons.guard, commons.fetcher, commons.budget, self.scraper.running()):
                await stack.enter_async_context(part)
            upkeep = asyncio.create_task(self._keep_up())
            try:
                yield self
            finally:
                self.drain()
                upkeep.cancel()
                await asyncio.wait([upkeep])
                assert self._drained_by is not None
                await self.jobs.close(max(0, self._drained_by - asyncio.get_running_loop().time()))
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LAST_WRITE_SECONDS):
                        await self.books.settle_credits(self.callers.by_name.values())

    async def _keep_up(self) -> None:
        is_failing = False
        while not self.is_draining:
            try:
                await self.books.settle_credits(self.callers.by_name.values())
                await self.jobs.tend()
                await self.artifacts.remove_expired()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    logger.error("jobs cannot be tended; trying again", exc_info=error)
                is_failing = True
            await asyncio.sleep(_UPKEEP_SECONDS)
