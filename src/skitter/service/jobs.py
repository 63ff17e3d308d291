"""Crawls and batches that outlive their request, and the process too.

A job is a record in the books and a named run. Every replica works on each job that the books
say is running, and stops when they no longer do. The books alone decide how a job ended.
"""

import asyncio
import hashlib
import time
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from skitter import urls
from skitter.crawler import Crawler, Run
from skitter.crawler.options import CrawlerOptions
from skitter.crawler.running import RunOptions
from skitter.crawler.runs import read_records
from skitter.errors import (
    CrawlInUseError,
    MemoryPressureError,
    NonRetryableError,
    StorageError,
)
from skitter.routing.context import Context
from skitter.routing.router import Router
from skitter.service import wire
from skitter.service.artifacts import Artifacts
from skitter.service.books import RESULTS_FULL, Books, JobRecord, Kind, new_id
from skitter.service.callers import Caller
from skitter.service.commons import Allowance, Commons
from skitter.service.documents import document_of
from skitter.service.orders import JobBody, JobOrder
from skitter.service.refusals import ROBOTS, Refusal, fit_to_tell, logger, not_found
from skitter.service.replies import Status
from skitter.service.results import BLOCKED_KEY, run_of
from skitter.service.settings import Limits
from skitter.service.webhooks import Webhooks

_MOST_BLOCKED = 10_000
_BYTES_PER_LINK = 200


class _Over(Exception):
    """The job ended while this replica was about to join it."""


class _Notes:
    """What this replica has learnt of a job, and not yet stored."""

    def __init__(self, job: JobRecord) -> None:
        self.job = job
        self.run: Run | None = None
        self.size = 0
        self.blocked: list[str] = []
        self._blocked_count = 0

    def skipped(self, url: str, reason: str) -> None:
        if reason == ROBOTS and self._blocked_count < _MOST_BLOCKED:
            self._blocked_count += 1
            self.blocked.append(url)


class Jobs:
    def __init__(
        self, commons: Commons, books: Books, artifacts: Artifacts, hooks: Webhooks, limits: Limits
    ) -> None:
        self._commons = commons
        self._books = books
        self._artifacts = artifacts
        self._hooks = hooks
        self._limits = limits
        self._working: dict[str, asyncio.Task[None]] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        #: The crawlers at work here, by job.
        self.crawlers: dict[str, Crawler] = {}
        self._notes: set[_Notes] = set()
        self._is_draining = False

    async def start(
        self, caller: Caller, body: JobBody, base_url: str, idempotency_key: str | None
    ) -> JobRecord:
        order = JobOrder(body, self._limits)
        kind: Kind = "crawl" if order.bounds else "batch_scrape"
        shown = urls.split_credentials(urls.from_user(order.urls[0]))[0]
        job = JobRecord(new_id(), caller.name, kind, shown, base_url, order.pages)
        job.hook_position = None if body.webhook is None else 0
        text = body.model_dump_json(by_alias=True, exclude_unset=True)
        hook = None if body.webhook is None else body.webhook.model_dump_json()
        if idempotency_key:
            identity = f"{caller.name} {kind} {idempotency_key} {text}"
            job.idempotency = hashlib.sha256(identity.encode()).hexdigest()
        await self._books.settle_credits([caller])
        job = await self._books.add(job, text, hook)
        self._take_up(job)
        await self._books.settle_credits([caller])
        return job

    async def find(self, caller: Caller, job_id: str) -> JobRecord:
        job = await self._books.get(job_id)
        if job is None or job.owner != caller.name:
            raise not_found("job")
        return job

    async def cancel(self, job: JobRecord) -> None:
        """Work here has stopped on return. Other replicas stop when they next read the books."""
        if not await self._end(job, "cancelled", job.note):
            now = await self._books.get(job.id)
            if now is not None and now.status != "cancelled":
                raise Refusal(409, "JOB_ENDED", f"the job has already {now.status}")
        for notes in [each for each in self._notes if each.job.id == job.id]:
            await self._save(notes)
        if task := self._working.get(job.id):
            task.cancel()
            await asyncio.wait([task])

    async def tend(self) -> None:
        """Bring this replica's work in line with the books."""
        for notes in list(self._notes):
            if not await self._save(notes):
                await self._end(notes.job, "failed", RESULTS_FULL)
        working = dict(self._working)  # First: a job that starts meanwhile is not one that ended.
        for job in await self._books.open_jobs():
            if job.ended is None and time.time() > job.created + self._limits.job_timeout:
                await self._end(job, "failed", f"not done within {self._limits.job_timeout:g} s")
                continue
            if job.ended is None:
                working.pop(job.id, None)
            self._take_up(job)
        for task in working.values():
            task.cancel()
        for job in await self._books.expired():
            await self._remove(job)

    def drain(self) -> None:
        """Start nothing more. The jobs stay in the books, for a restart or another replica."""
        self._is_draining = True
        for crawler in self.crawlers.values():
            crawler.stop()
        self._hooks.is_draining = True

    async def close(self, patience: float) -> None:
        self.drain()
        if tasks := [*self._working.values(), *self._sending.values()]:
            _, late = await asyncio.wait(tasks, timeout=patience)
            for task in late:
                task.cancel()
            await asyncio.wait(tasks)

    def _take_up(self, job: JobRecord) -> None:
        if self._is_draining:
            return
        if job.ended is None and job.id not in self._working:
            _spawn(self._working, job.id, self._work(job))
        if job.hook_position is not None and job.id not in self._sending:
            _spawn(self._sending, job.id, self._hooks.send_due(job))

    async def _work(self, job: JobRecord) -> None:
        try:
            if (text := await self._books.order_of(job, "body")) is not None:
                schema = wire.Crawl if job.kind == "crawl" else wire.Batch
                await self._run(job, JobOrder(schema.model_validate_json(text), self._limits))
        except (_Over, CrawlInUseError):
            pass
        except (StorageError, MemoryPressureError) as error:
            logger.warning("job %s is interrupted and will resume", job.id, exc_info=error)
        except Refusal as refusal:  # The ceilings have been lowered since it started.
            await self._end(job, "failed", str(refusal))
        except Exception as error:
            logger.error("job %s failed", job.id, exc_info=error)
            await self._end(job, "failed", "the service failed")

    async def _run(self, job: JobRecord, order: JobOrder) -> None:
        commons, router = self._commons, Router(validate=False)
        keep = partial(self._artifacts.keep, job.owner, job.base_url, job.id)
        bounds, options = order.bounds, order.page.options
        notes = _Notes(job)

        @router.default
        async def handle(ctx: Context[None]) -> None:
            request, response = ctx.request, ctx.response
            source = order.source_of(request)
            try:
                document = await document_of(
                    ctx.page, response, source, order.page, keep, commons.readers
                )
            except Refusal as refusal:
                raise NonRetryableError(str(refusal), cause="artifact quota") from None
            if bounds is not None:
                if warning := bounds.departure(ctx):
                    document["warning"] = warning
                await bounds.follow(ctx)
            await ctx.push_data(document)
            notes.size += len(ctx.writes.items[0])
            commons.pages["done"] += 1

        def admits(url: str) -> bool:
            """Queued links take room too, and a site can list them without end."""
            is_admitted = bounds is not None and bounds.admits(url)
            notes.size += is_admitted * (2 * len(url) + _BYTES_PER_LINK)
            return is_admitted

        async def join(run: Run) -> None:
            now = await self._books.get(job.id)
            if now is None or now.ended is not None:
                raise _Over
            notes.run = run

        async def conclude(run: Run) -> None:
            await self._save(notes)
            if run.status != "stopped":
                await self._end(job, *await _outcome(job, run))

        own: CrawlerOptions = {}
        if order.delay or order.max_concurrency:
            allowance = Allowance(commons.budget, order.max_concurrency, order.delay)
            own = {
                "concurrency_system": allowance,
                "task_loop_options": {"is_task_ready": allowance.is_due},
            }
        if order.delay:  # A look into the cache is a start of its own, and would be delayed too.
            options = replace(options, cache="bypass")
        call: RunOptions = {}
        if bounds is not None:
            call |= bounds.call | {"max_pages": job.pages, "include": admits}
        call |= {"name": job.run_name, "options": options, "on_skip": notes.skipped}
        call |= {"on_start": join, "on_end": conclude}
        if self._is_draining:
            return
        crawler = self.crawlers[job.id] = commons.crawler(router, **own)
        self._notes.add(notes)
        try:
            with commons.watching(crawler):
                async with commons.sessions(f"{job.owner} jobs") as sessions:
                    await crawler.run(order.starts(), **call | {"sessions": sessions})
        finally:
            del self.crawlers[job.id]
            self._notes.remove(notes)

    async def _save(self, notes: _Notes) -> bool:
        """False if the owner has no room for more."""
        size, blocked = notes.size, notes.blocked
        notes.size, notes.blocked = 0, []
        if blocked and notes.run is not None:
            await notes.run.store.set_value(f"{BLOCKED_KEY}{new_id()}", blocked)
        return not size or await self._books.add_size(notes.job, size)

    async def _end(self, job: JobRecord, status: Status, note: str | None) -> bool:
        run = await run_of(self._commons.storage, job)
        used = min(run.statistics.done + run.statistics.failed, job.pages)
        has_ended = await self._books.end(job, status, note, used)
        if has_ended and status == "cancelled":
            self._commons.pages["cancelled"] += run.pending
        return has_ended

    async def _remove(self, job: JobRecord) -> None:
        storage = self._commons.storage
        # A replica that joined as the job ended may have begun a second, empty run.
        later = [
            record for record in await read_records(storage, job.run_name) if record.number > 1
        ]
        try:
            for record in later:
                await (await Run.open(storage, record)).remove()
            await (await run_of(storage, job)).remove()
        except CrawlInUseError:
            return
        await self._artifacts.remove_of(job.id)
        await self._books.remove(job)


async def _outcome(job: JobRecord, run: Run) -> tuple[Status, str | None]:
    if run.status == "stalled":
        return "failed", f"a site kept refusing requests, and {run.pending} pages were left"
    if job.kind == "crawl" and not run.statistics.done:
        async for failure in run.failures():
            return "failed", fit_to_tell(failure.cause, failure.message)[1]
    return "completed", job.note if run.status == "limited" else None


def _spawn(tasks: dict[str, asyncio.Task[None]], key: str, work: Coroutine[Any, Any, None]) -> None:
    def ended(task: asyncio.Task[None]) -> None:
        del tasks[key]
        if not task.cancelled() and (error := task.exception()) is not None:
            logger.warning("work on job %s will be taken up again", key, exc_info=error)

    tasks[key] = asyncio.create_task(work)
    tasks[key].add_done_callback(ended)
