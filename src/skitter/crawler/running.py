"""`Crawler.run`: choosing between a new run, a resume and a re-crawl, and seeing it through."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

from skitter import urls
from skitter.crawler.options import CrawlOptions, depth_group, start_request
from skitter.crawler.runs import Run, RunRecord, read_records
from skitter.crawler.sharing import records_turn, save_shared, shared_storage
from skitter.crawler.tasks import drive, load, shielded
from skitter.encoding import to_json
from skitter.engine.handlers import Handlers, UserCode
from skitter.engine.loop import Ending, Engine
from skitter.engine.plan import Parts, Plan
from skitter.engine.shared_handlers import SharedHandlers
from skitter.errors import StorageError
from skitter.request import Request
from skitter.routing.loaders import RequestList, SitemapLoader
from skitter.routing.patterns import describe
from skitter.storage.basic_ledger import BasicLedger
from skitter.storage.contract import StorageBackend
from skitter.storage.ledger import Terms
from skitter.storage.queue import RequestQueue
from skitter.storage.sql.backend import SqlStorage
from skitter.storage.sql.ledger import SqlLedger

logger = logging.getLogger("skitter")

#: A lazy source is read only while fewer requests than this are queued.
_BACKLOG = 10_000
_SHOWN_URLS = 3
_NAME = re.compile(r"[^/\x00-\x1f]{1,200}")


class RunOptions(CrawlOptions, total=False):
    #: Identifies the crawl. By default it is derived from all that shapes the results.
    name: str | None
    #: Start a new run even if the last one is unfinished.
    fresh: bool
    #: Update a finished run in place, handling only the pages that have changed.
    recrawl: bool
    #: Reopen the last run and queue its failed requests again.
    retry_failed: bool
    #: Wait for more requests instead of ending when there are none.
    keep_alive: bool
    #: Share the crawl with other processes. On PostgreSQL that is always so.
    worker: bool
    #: Awaited before the first request, and after the last. The run counts as ended only once
    #: `on_end` has returned, so if writing its results there fails, the next call resumes it.
    on_start: Callable[[Run], Awaitable[object]] | None
    on_end: Callable[[Run], Awaitable[object]] | None


@asynccontextmanager
async def _leaving_on_error(ledger: SqlLedger | BasicLedger) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await shielded(ledger.leave())
        raise


class LiveRun:
    """One call of `Crawler.run`. Making it checks the call, before anything is stored."""

    def __init__(
        self, code: UserCode, source: RequestList | RequestQueue, plan: Plan, call: RunOptions
    ) -> None:
        self.engine: Engine | None = None
        self.is_resumed = False
        self.plan = plan
        self._code = code
        self._source = source
        self._call = call
        self._start_urls: list[str] = []
        plan.keep_alive = call.get("keep_alive", False)
        if isinstance(source, SitemapLoader):
            plan.sitemap_filters = source.filters
            code.router.check(source.page)
            for url in source.urls:
                start_request(plan, url)  # For its credentials.
        derived = self._derive_name()
        given = call.get("name")
        self.name = derived if given is None else given
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ValueError(f"name must be 1 to 200 characters without '/', not {self.name!r}")

    def prepare(self, given: str | Request) -> Request:
        return self._code.router.check(start_request(self.plan, given))

    def _derive_name(self) -> str:
        source, plan, router = self._source, self.plan, self._code.router
        digest = hashlib.sha256()
        if isinstance(source, RequestQueue):
            digest.update(f"queue {source.name} {source.id}".encode())
        elif source.is_lazy or not isinstance(source.requests, Iterable):
            digest.update(os.urandom(16))
        else:
            starts = 0  # A sum, because the order of the start URLs shapes nothing.
            for request in map(self.prepare, source.requests):
                identity = to_json((request.unique_key, request.label, request.user_data))
                starts += int.from_bytes(hashlib.sha256(identity).digest())
                if len(self._start_urls) < _SHOWN_URLS:
                    self._start_urls.append(request.url)
            digest.update(str(starts).encode())
        filters = (plan.scope.filters, plan.sitemap_filters)
        shape = (
            (plan.scope.name, plan.max_depth, plan.sitemaps, self._call.get("recrawl", False)),
            [sorted(map(describe, each)) for f in filters for each in (f.include, f.exclude)],
            [(o.match and describe(o.match), o.content, o.render) for o in plan.options],
            (sorted(label or "" for label in router.routes), router.version),
        )
        digest.update(encoded := to_json(shape, "router's version"))
        # Under a given name, this much must be equal for stored results to stay of use.
        essence = encoded if self._call.get("recrawl") else to_json(router.version)
        self._shape = hashlib.sha256(essence).hexdigest()
        if isinstance(source, RequestList) and source.name is not None:
            return source.name
        hosts = {urls.hostname(url) for url in self._start_urls}
        title = re.sub(r"[^\w.-]", "", hosts.pop())[:60] if len(hosts) == 1 else "crawl"
        return f"{title}-{digest.hexdigest()[:10]}"

    async def execute(
        self, storage: StorageBackend, parts: Parts, attach: Callable[[Engine], None]
    ) -> Run:
        self._shared = shared_storage(storage, is_worker=self._call.get("worker", False))
        run, ledger = await self._begin_in_turn(storage)
        async with _leaving_on_error(ledger):
            engine = Engine(parts, self.plan, ledger)
            tracks_changes = self._call.get("recrawl", False)
            kind = SharedHandlers if self._shared and isinstance(ledger, SqlLedger) else Handlers
            engine.pages = handlers = kind(
                engine, self._code, run.store, run.open_dataset, tracks_changes=tracks_changes
            )
            await handlers.restore()
            run.notices = engine.notices
            if (on_start := self._call.get("on_start")) is not None:
                await on_start(run)
        self.engine, self.is_resumed = engine, run.is_resumed
        engine.frontier.tally = dict(run.tally)
        attach(engine)
        run.queue.prepare = self._code.router.check
        try:
            ending = await self._drive(engine, run)
            await run.refresh()
            run.record.status = ending
            if isinstance(self._source, RequestList):
                self._source.is_stalled = ending == "stalled"
            if (on_end := self._call.get("on_end")) is not None:
                await on_end(run)
        except (asyncio.CancelledError, KeyboardInterrupt):
            run.record.status = "stopped"
            logger.warning("%s is saved; the same call continues it", run.id)
            raise
        finally:
            vars(run.queue).pop("prepare", None)  # Another run may have had the same queue.
        await shielded(self._save(run))
        return run

    async def _drive(self, engine: Engine, run: Run) -> Ending:
        return await drive(engine, lambda: self._feed(engine, run))

    async def _save(self, run: Run) -> None:
        await (run.save() if self._shared is None else save_shared(self._shared, run))

    async def _feed(self, engine: Engine, run: Run) -> None:
        source, frontier = self._source, engine.frontier
        if isinstance(source, RequestQueue):
            return
        source.queue, source.is_loaded = run.queue, run.record.is_seeded
        if run.record.is_seeded:
            return

        def is_full() -> bool:
            return frontier.pending + len(frontier.batch.writes.links) >= _BACKLOG

        await load(engine, source, self.prepare, is_full)
        # Other start requests can come under a given name, so those are always added.
        if source.is_loaded and not (source.is_lazy or source.name or self._call.get("name")):
            run.record.is_seeded = True
            await shielded(self._save(run))

    async def _begin_in_turn(self, storage: StorageBackend) -> tuple[Run, SqlLedger | BasicLedger]:
        if self._shared is None:
            return await self._begin(storage)
        async with AsyncExitStack() as outermost, records_turn(self._shared, self.name):
            run, ledger = await self._begin(storage)
            await outermost.enter_async_context(_leaving_on_error(ledger))
        return run, ledger

    async def _begin(self, storage: StorageBackend) -> tuple[Run, SqlLedger | BasicLedger]:
        if self._call.get("recrawl") and not isinstance(storage, SqlStorage):
            raise StorageError("recrawl needs one of the built-in storage backends")
        records = await read_records(storage, self.name)
        if records:
            run, ledger = await self._join(storage, records[-1])
            async with _leaving_on_error(ledger):
                if await self._take_up(run, ledger):
                    return run, ledger
            await shielded(ledger.leave())
        number = records[-1].number + 1 if records else 1
        record = RunRecord(name=self.name, number=number, start_urls=self._start_urls)
        record.version, record.max_pages = self._code.router.version, self.plan.max_pages
        record.shape, record.is_fresh = self._shape, self._call.get("fresh", False)
        run, ledger = await self._join(storage, record)
        async with _leaving_on_error(ledger):
            await run.save()
        return run, ledger

    async def _join(
        self, storage: StorageBackend, record: RunRecord
    ) -> tuple[Run, SqlLedger | BasicLedger]:
        run = await Run.open(storage, record)
        is_shared = self._call.get("worker") or self._shared
        if isinstance(self._source, RequestQueue):
            run.queue = self._source
        terms = Terms(
            max_pages=self.plan.max_pages,
            depth_group=depth_group(self.plan),
            shared=bool(is_shared),
            lock_seconds=2 * max((r.timeout for r in self._code.router.routes.values()), default=0),
        )
        self.plan.is_queue_shared = (
            terms.shared or run.queue is self._source or self.plan.keep_alive
        )
        ledger = run.ledger(terms)
        await ledger.join()
        return run, ledger

    async def _take_up(self, run: Run, ledger: SqlLedger | BasicLedger) -> bool:
        """Resume or re-crawl the crawl's last run, if that is what the call means."""
        call, record, limit = self._call, run.record, self.plan.max_pages
        record.is_fresh &= ledger.has_company and record.status == "running"
        if (call.get("fresh") and not record.is_fresh) or record.shape != self._shape:
            return False
        pages = run.tally.get("pages", 0)
        # A re-crawl under a lower limit has left pages unchecked, which only another one reaches.
        was_reached = pages == record.max_pages or not record.recrawls
        is_raised = was_reached and (limit is None or limit > pages)
        is_over = record.status == "finished" or (record.status == "limited" and not is_raised)
        if not is_over or call.get("retry_failed"):
            run.is_resumed = True
            logger.info("resuming %s with %d pages done", run.id, run.statistics.done)
            everything = call.get("retry_failed", False)
            if everything or not ledger.has_company:
                await ledger.requeue_failures(lambda failure: everything or failure.temporary)
        elif call.get("recrawl") and isinstance(ledger, SqlLedger):
            record.recrawls += 1
            record.started_at = datetime.now(UTC)
            await ledger.begin_recrawl(record.recrawls)
        else:
            return False
        record.status, record.max_pages = "running", limit
        await run.save()
        await run.refresh()
        return True
