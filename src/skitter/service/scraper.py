"""Fetching single pages for callers who are waiting.

An engine costs a quarter of a page's time to start and stop, so a caller's scrapes share one for as
long as they keep coming.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from skitter import urls
from skitter.crawler.tasks import shielded
from skitter.crawler.workshop import Workshop
from skitter.engine.errands import Send
from skitter.engine.job import Job
from skitter.engine.list_ledger import ListLedger
from skitter.engine.loop import Engine
from skitter.engine.monitor import Snapshot, take_snapshot
from skitter.engine.plan import FetchOptions, Parts, Plan
from skitter.engine.settle import Retry
from skitter.errors import RequestError
from skitter.fetching.sessions import Session, Sessions
from skitter.request import Request, as_request
from skitter.response import Response
from skitter.service.commons import Commons

#: Someone is waiting, so a dead site is reported within a second or so.
QUICK_RETRY = Retry(max_retries=2, backoff=0.25)
_WATCH_SECONDS = 0.5
_UNREACHABLE_SECONDS = 1.0


class _Scrape(Send):
    is_page = obeys_robots = True

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.deadline = time.monotonic() + seconds

    def prepare(self, job: Job, outgoing: Request) -> None:
        """Unlike an API call, a page may need the browser."""

    def end(self, error: BaseException) -> None:
        if not self.reply.done():
            self.reply.set_exception(error)


class _Shift:
    """An engine and its scrapes. It stops soon after the last of them."""

    def __init__(self, parts: Parts) -> None:
        self.engine = Engine(parts, Plan(keep_alive=True), ListLedger())
        self.engine.robots.failure_seconds = _UNREACHABLE_SECONDS
        self.scrapes: dict[Job, _Scrape] = {}
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        watch = asyncio.create_task(self._watch())
        try:
            await self.engine.run()
        except Exception as error:
            for scrape in self.scrapes.values():
                scrape.end(error)
        finally:
            watch.cancel()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if not self.scrapes:
                self.stop()
            for job, scrape in self.scrapes.items():
                self._check_pause(job, scrape)

    def _check_pause(self, job: Job, scrape: _Scrape) -> None:
        """A host that has asked for a pause past the deadline is not worth waiting for."""
        now, host = time.monotonic(), urls.host_and_port(job.hop.url)
        until = self.engine.parts.politeness.host(host, now).paused_until
        if job.task is None and until > scrape.deadline:
            message = f"the site has asked for a pause of {until - now:.0f} s"
            scrape.end(RequestError(message, cause="host paused", retry_after=until - now))

    def stop(self) -> None:
        self.engine.stop(at_once=True)

    async def fetch(
        self, request: Request, options: FetchOptions, session: Session, seconds: float
    ) -> tuple[Response, bool]:
        engine, scrape = self.engine, _Scrape(seconds)
        job = Job(request, scrape, engine.dispatcher.lanes)
        job.options, job.session, job.queued_at = options, session, time.monotonic()
        job.asks_cache = engine.visitor.uses_cache(job)
        self.scrapes[job] = scrape
        engine.errands.add(job)
        engine.dispatcher.push(job)
        try:
            async with asyncio.timeout(seconds):
                return await scrape.reply, job.cache_state == "hit"
        except TimeoutError:
            raise RequestError(f"no page within {seconds:g} s", cause="timeout") from None
        finally:
            del self.scrapes[job]
            if job in engine.errands:
                self._drop(job)
            if job.task is not None and not job.task.done():
                await shielded(asyncio.wait([job.task]))

    def _drop(self, job: Job) -> None:
        self.engine.errands.remove(job)
        self.engine.dispatcher.abandon(job)
        # Neither a host's long pause nor a cycle through the cache's entry may keep it in memory.
        job.lanes.remove(
            urls.host_and_port(job.hop.url), lambda each: each is job, time.monotonic()
        )
        job.cached = None


class Scraper:
    def __init__(self, commons: Commons) -> None:
        self._commons = commons
        self._latest: dict[str, _Shift] = {}
        self._shifts: set[_Shift] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # Each scrape brings a session. This one only fetches robots.txt.
        options = self._commons.options(retry=QUICK_RETRY, sessions=Sessions(cookies=False))
        async with Workshop(options).parts(None) as self._parts:
            try:
                yield
            finally:
                for shift in self._shifts:
                    shift.stop()
                await asyncio.gather(*[shift.task for shift in self._shifts])

    async def fetch(
        self, party: str, url: str, options: FetchOptions, seconds: float
    ) -> tuple[Response, bool]:
        """The page, and whether it is straight from the cache. Raises RequestError."""
        request = as_request(url)
        # To probe a host an engine repeats an earlier request, which must hold no credentials.
        is_private = request.headers or options.headers
        shift = None if is_private else self._latest.get(party)
        if shift is None or shift.engine.is_stopping:
            shift = self._start_shift()
            if not is_private:
                self._latest[party] = shift
        try:
            async with self._commons.sessions(party) as sessions:
                return await shift.fetch(request, options, sessions.get(time.monotonic()), seconds)
        finally:
            if is_private:
                shift.stop()

    def _start_shift(self) -> _Shift:
        self._shifts.add(shift := _Shift(self._parts))
        shift.task.add_done_callback(lambda _: self._shifts.remove(shift))
        return shift

    def snapshot(self) -> Snapshot:
        tasks = [job.task for shift in self._shifts for job in shift.scrapes]
        queued = tasks.count(None)
        seen = take_snapshot([shift.engine for shift in self._shifts])
        return replace(seen, queued=queued, running=len(tasks) - queued)
