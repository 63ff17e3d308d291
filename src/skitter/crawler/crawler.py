"""The crawler: every way of using the engine from Python."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from copy import deepcopy
from typing import Self, Unpack

from skitter.checks import check_number
from skitter.concurrency import Governor
from skitter.content import Page
from skitter.crawler.options import (
    CallOptions,
    CrawlerOptions,
    check_names,
    check_type,
    depth_group,
    make_plan,
)
from skitter.crawler.running import LiveRun, RunOptions
from skitter.crawler.runs import Run, RunRecord
from skitter.crawler.streams import (
    Order,
    Result,
    Results,
    StreamOptions,
    cancelled_results,
    order_of,
)
from skitter.crawler.tasks import drive, load, shielded
from skitter.crawler.workshop import Workshop
from skitter.engine.errands import Send
from skitter.engine.handlers import ErrorHandler, UserCode
from skitter.engine.list_ledger import ListLedger
from skitter.engine.loop import Engine
from skitter.engine.monitor import Snapshot, take_snapshot
from skitter.engine.plan import Plan, TaskLoopOptions
from skitter.request import Request, as_request
from skitter.response import Response
from skitter.routing.loaders import RequestList, SitemapLoader, Source
from skitter.routing.router import Router, check_handler
from skitter.storage.contract import StorageBackend
from skitter.storage.ledger import Ledger, Tally, Terms, add_counts
from skitter.storage.queue import RequestQueue
from skitter.storage.sql.backend import MemoryStorage

Urls = str | Request | Source | RequestList
_MOST_RESUMABLE = 1000


class Crawler:
    """Fetches pages politely and hands them to a router's handlers, or back to the caller.

    Inside `async with`, connections stay open from one call to the next.
    """

    def __init__(self, router: Router | None = None, **options: Unpack[CrawlerOptions]) -> None:
        check_names(options, CrawlerOptions, "Crawler")
        check_type("router", router, Router)
        self._code = UserCode(router=router or Router())
        if (handler := options.get("error_handler")) is not None:
            self.error_handler(handler)
        if (handler := options.get("failed_request_handler")) is not None:
            self.failed_request_handler(handler)
        self._task_loop = options.get("task_loop_options") or {}
        check_names(self._task_loop, TaskLoopOptions, "task_loop_options")
        self._workshop = Workshop(options)
        self._engines: list[Engine] = []
        self._runs: list[LiveRun] = []
        #: The tasks' own engines may not exist yet, so an order to end is kept for them.
        self._starting: dict[object, bool | None] = {}
        self._early: list[tuple[list[str | Request], bool]] = []
        self._earlier: Tally = {}
        #: By crawl, the part of those totals that its latest run gave.
        self._resumable: dict[str, Tally] = {}
        self._is_paused = False

    async def __aenter__(self) -> Self:
        self._workshop.hold()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._workshop.let_go()

    @property
    def router(self) -> Router:
        return self._code.router

    @property
    def storage(self) -> StorageBackend:
        return self._workshop.storage

    @property
    def concurrency_system(self) -> Governor | None:
        """The system of the current or latest call. None before the first."""
        return self._workshop.governor

    def error_handler(self, handler: ErrorHandler) -> ErrorHandler:
        """Register `async handler(ctx, error)` to run before each retry."""
        check_handler(handler)
        self._code.error_handler = handler
        return handler

    def failed_request_handler(self, handler: ErrorHandler) -> ErrorHandler:
        """Register `async handler(ctx, error)` to run once for a request that has failed."""
        check_handler(handler)
        self._code.failed_request_handler = handler
        return handler

    async def run(self, requests: Urls | RequestQueue = (), **call: Unpack[RunOptions]) -> Run:
        """Crawl from these requests, or resume the unfinished run of the same crawl."""
        return await self._run(requests, call, LiveRun)

    async def _run(
        self, requests: Urls | RequestQueue, call: RunOptions, kind: Callable[..., LiveRun]
    ) -> Run:
        check_names(call, RunOptions, "run")
        if not self.router.routes:
            raise ValueError("run needs a router with a handler; fetch_many and stream need none")
        source = requests if isinstance(requests, RequestQueue) else _as_list(requests)
        live = kind(self._code, source, make_plan(call, self._task_loop), call)
        self._runs.append(live)
        try:
            with self._registered() as register:

                def attach(engine: Engine) -> None:
                    register(engine)
                    while self._early:
                        early, forefront = self._early.pop(0)
                        engine.frontier.add(list(map(live.prepare, early)), forefront=forefront)
                    # A resumed run's totals include what its earlier calls did.
                    if (counted := self._resumable.pop(live.name, None)) and live.is_resumed:
                        add_counts(self._earlier, {name: -n for name, n in counted.items()})

                is_worker = call.get("worker", False)
                async with self._workshop.parts(call.get("sessions"), is_worker=is_worker) as parts:
                    return await live.execute(self.storage, parts, attach)
        finally:
            self._runs.remove(live)
            if live.engine is not None:
                self._resumable[live.name] = live.engine.frontier.tally
                if len(self._resumable) > _MOST_RESUMABLE:
                    del self._resumable[next(iter(self._resumable))]

    async def add_requests(
        self, requests: str | Request | Iterable[str | Request], *, forefront: bool = False
    ) -> None:
        """Add start requests to the live run, and return once they are stored.

        Without a live run they are kept in memory for the next one.
        """
        given = [requests] if isinstance(requests, str | Request) else list(requests)
        live = [run for run in self._runs if run.engine is None or not run.engine.is_over]
        if len(live) > 1:
            raise RuntimeError("several runs are live: add to the queue of the one that you mean")
        if live and (engine := live[0].engine) is not None:
            engine.frontier.add(list(map(live[0].prepare, given)), forefront=forefront)
            await engine.committed()
        else:
            for each in given:
                self.router.check(as_request(each))
            self._early.append((deepcopy(given), forefront))

    async def fetch(self, url: str | Request, **call: Unpack[CallOptions]) -> Page:
        """One page. Raises RequestError if it cannot be had."""
        return (await self.fetch_many([url], **call))[0].page

    async def fetch_many(self, urls: Urls, **call: Unpack[CallOptions]) -> list[Result]:
        """One result for each input, in input order."""
        check_names(call, CallOptions, "fetch_many")
        source = _as_list(urls)
        async with self.stream(source, **call) as results:
            collected = [result async for result in results]
        if isinstance(source.requests, Collection) and len(collected) < len(source.requests):
            collected += cancelled_results(source.requests, collected)
        return sorted(collected, key=lambda result: result.index or 0)

    def stream(
        self, urls: Urls, **call: Unpack[StreamOptions]
    ) -> AbstractAsyncContextManager[AsyncIterator[Result]]:
        """Results as they finish. Leaving the `async with` cancels the rest."""
        check_names(call, StreamOptions, "stream")
        if isinstance(urls, SitemapLoader):
            raise TypeError("a SitemapLoader needs run; a stream takes follow=True, sitemaps=True")
        return self._stream(_as_list(urls), make_plan(call, self._task_loop), order_of(call), call)

    @asynccontextmanager
    async def _stream(
        self, source: RequestList, plan: Plan, order: Order | None, call: StreamOptions
    ) -> AsyncIterator[AsyncIterator[Result]]:
        with self._registered(is_stream=True) as register:
            async with self._workshop.parts(call.get("sessions")) as parts:
                ledger = await _following_ledger(plan, order) if order else ListLedger()
                engine = Engine(parts, plan, ledger)
                engine.pages = results = Results(engine, order, call.get("scorer"))
                register(engine)
                task = asyncio.create_task(
                    drive(engine, lambda: load(engine, source, results.admit, results.is_full))
                )
                results.watch(task)
                try:
                    yield results
                finally:
                    if not task.done():
                        engine.stop(at_once=True)
                        await shielded(asyncio.wait([task]))
                    if not task.cancelled():
                        task.exception()  # The reader has been told, or no longer cares.

    async def send(self, request: str | Request) -> Response:
        """Call an API: paced and retried, without robots.txt or the cache. Raises RequestError."""
        checked, responses = as_request(request), []
        with self._registered() as register:
            async with self._workshop.parts(None) as parts:
                engine = Engine(parts, Plan(), ListLedger())
                register(engine)

                async def send() -> None:
                    responses.append(await engine.send(checked, Send(), trusted=True))

                await drive(engine, send)
        if not responses:
            raise RuntimeError("the crawler was stopped")
        return responses[0]

    @contextmanager
    def _registered(self, *, is_stream: bool = False) -> Iterator[Callable[[Engine], None]]:
        """Make a call's engine answer to `pause`, `stop` and `snapshot`."""
        own: list[Engine] = []

        def register(engine: Engine) -> None:
            own.append(engine)
            self._engines.append(engine)
            engine.is_paused = self._is_paused
            if (at_once := self._starting.pop(register)) is not None:
                engine.stop(at_once=at_once)

        self._starting[register] = None
        try:
            yield register
        finally:
            self._starting.pop(register, None)
            for engine in own:
                self._engines.remove(engine)
                add_counts(self._earlier, engine.frontier.tally)
                add_counts(self._earlier, {"cancelled": engine.frontier.pending * is_stream})

    async def pause(self, timeout: float | None = None) -> None:
        """Start nothing more until `resume`. Returns once the requests in flight are settled.

        Raises TimeoutError if that takes more than `timeout` seconds; the crawler stays paused.
        """
        check_number("timeout", timeout, zero=True)
        self._set_paused(True)
        async with asyncio.timeout(timeout):
            for engine in list(self._engines):
                await engine.settled()

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        for engine in self._engines:
            engine.is_paused = is_paused
            engine.attend()

    def stop(self) -> None:
        """End the live calls once their requests in flight have finished. Runs can be resumed."""
        self._end(at_once=False)

    async def teardown(self) -> None:
        """End the live calls now. What was in flight stays queued."""
        self._end(at_once=True)
        for engine in list(self._engines):
            await engine.ended.wait()

    def _end(self, *, at_once: bool) -> None:
        self._starting = dict.fromkeys(self._starting, at_once)
        for engine in self._engines:
            engine.stop(at_once=at_once)

    def snapshot(self) -> Snapshot:
        """The live calls, added to the totals of this crawler's earlier ones."""
        return take_snapshot(self._engines, self._earlier)


def _as_list(urls: Urls) -> RequestList:
    return urls if isinstance(urls, RequestList) else RequestList(urls)


async def _following_ledger(plan: Plan, order: Order) -> Ledger:
    run = await Run.open(MemoryStorage(), RunRecord(name="stream", number=1))
    ledger = run.ledger(Terms(depth_group=depth_group(plan) if order == "breadth-first" else None))
    await ledger.join()
    return ledger
