"""The loop of a run: commit what has ended, lease more, and stop when nothing is left.

The dispatcher starts jobs by itself as hosts and slots come free. This is the only place that
waits for storage.
"""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Awaitable
from typing import Literal

from skitter.engine.alarm import Alarm
from skitter.engine.dispatch import TICK_SECONDS, Dispatcher
from skitter.engine.errands import Send
from skitter.engine.frontier import Frontier
from skitter.engine.job import Consumer, Job
from skitter.engine.monitor import Monitor
from skitter.engine.plan import Parts, Plan
from skitter.engine.robots import RobotsDesk
from skitter.engine.settle import Skip
from skitter.engine.sitemaps import Sitemaps
from skitter.engine.visit import Visitor
from skitter.errors import StorageError
from skitter.request import Request
from skitter.response import Response
from skitter.routing.links import LinkFinder
from skitter.storage.ledger import Lease, Ledger, Settlement, State
from skitter.urls import host_and_port

logger = logging.getLogger("skitter")

#: "limited": the page limit was reached. "stalled": what is left is on hosts that only refuse.
Ending = Literal["finished", "limited", "stopped", "stalled"]

_SURVEY_SECONDS = 0.5
#: Leasing for further hosts stops while this many could start at once.
_READY_HOSTS = 1024
_MOST_NOTICES = 100


class Engine:
    def __init__(self, parts: Parts, plan: Plan, ledger: Ledger) -> None:
        self.parts, self.plan = parts, plan
        self.frontier = Frontier(ledger, parts.politeness.max_per_host, self._new_job, self._recall)
        self.links = LinkFinder(
            *(plan.scope, plan.max_depth, self.frontier.seen, self.skip, self.notify),
            reports_skips=plan.on_skip is not None,
        )
        self.dispatcher = Dispatcher(self)
        self.visitor = Visitor(self)
        self.robots = RobotsDesk(self)
        self.sitemaps = Sitemaps(self)
        self.monitor = Monitor(self)
        #: Receives the pages. Set it before `run`.
        self.pages = Consumer()
        self.notices: list[str] = []
        self.stalled_hosts: list[str] = []
        self.is_paused = self.is_stopping = self.is_over = False
        #: Sources that may still add requests, and those of them that nothing may start before.
        self.feeders = self.seeders = 0
        self.errands: set[Job] = set()
        self._commit_waiters: list[asyncio.Future[bool]] = []
        self._shelved = 0
        self.is_torn_down = False
        if plan.is_queue_shared:
            self.frontier.quiet_seconds = _SURVEY_SECONDS
        self._is_task_ready = True
        self._error: BaseException | None = None
        self.ended = asyncio.Event()
        self._attention = asyncio.Event()
        self._progress = asyncio.Event()
        self._alarm = Alarm(self._attention.set)
        self._survey_at = 0.0
        if (ready := plan.task_loop.get("is_task_ready")) is not None:
            is_async = inspect.iscoroutinefunction(ready)
            self.dispatcher.conditions.append((lambda: self._is_task_ready) if is_async else ready)

    async def run(self) -> Ending:
        """Work until the end. However that comes, what has ended is committed, the rest freed."""
        self.dispatcher.open()
        try:
            while (ending := await self._step()) is None:
                pass
            return ending
        finally:
            await self._wind_down()

    async def _step(self) -> Ending | None:
        self._attention.clear()
        if self._error is not None:
            raise self._error
        running, now = self.dispatcher.running, time.monotonic()
        if self.is_torn_down or (self.is_stopping and not running):
            return "stopped"
        if self._commit_waiters or self._commit_due_at() <= now:
            await self._commit()
            await asyncio.sleep(0)  # Storage may not have yielded.
            return None
        if self._is_at_limit() and not running and not self.seeders:
            if self.frontier.jobs or self.feeders:
                return "limited"
            await self._commit()
            survey = await self.frontier.ledger.survey()
            return "limited" if survey.any_waiting or survey.any_leased else "finished"
        is_idle = self._is_idle()
        if (is_idle or self._survey_at <= now) and (ending := await self._survey(is_idle)):
            return ending
        ready = self.plan.task_loop.get("is_task_ready")
        if inspect.iscoroutinefunction(ready):
            self._is_task_ready = await ready()
        self._alarm.set(min(now + TICK_SECONDS, self._survey_at))
        self.dispatcher.wake()
        await self._attention.wait()
        return None

    def _is_idle(self) -> bool:
        frontier = self.frontier
        set_aside = self._shelved + self.dispatcher.parked_count
        has_jobs = self.errands or len(frontier.jobs) > set_aside or self.dispatcher.running
        return not (has_jobs or frontier.is_hungry or frontier.has_writes or self.seeders)

    def _is_at_limit(self) -> bool:
        return self.dispatcher.pages_left <= 0 and self.frontier.revisits <= 0

    async def _survey(self, is_idle: bool) -> Ending | None:
        """Ask the queue which hosts have work. That also tells whether the run is over."""
        was_fed = not self.feeders
        survey = await self.frontier.ledger.survey()
        self.frontier.note_hosts(survey.hosts)
        if not self.plan.is_queue_shared:
            self._survey_at = 0.0 if survey.more_hosts else math.inf
        elif self._survey_at or not survey.more_hosts:
            self._survey_at = time.monotonic() + _SURVEY_SECONDS
        if survey.more_hosts or self.is_paused or not (is_idle and was_fed and self._is_idle()):
            return None
        if self._shelved:
            return "stalled"
        if survey.any_waiting or survey.any_leased or self.plan.keep_alive:
            if self.plan.is_queue_shared and (self.frontier.pending or survey.any_leased):
                await self._commit()  # Brings news of the other workers' progress.
            return None
        if (is_finished := self.plan.task_loop.get("is_finished")) is not None:
            answer = is_finished()
            if not (await answer if isinstance(answer, Awaitable) else answer):
                return None
        return "finished" if self._is_idle() and not self.feeders else None

    def _commit_due_at(self) -> float:
        is_idle = not self.dispatcher.running and not self.dispatcher.lanes.ready_count
        return self.frontier.due_at(wants_leases=self._hosts_wanted() > 0, is_idle=is_idle)

    def _hosts_wanted(self) -> int:
        if self.is_paused or self.is_stopping or self.seeders or self._is_at_limit():
            return 0
        return max(0, _READY_HOSTS - self.dispatcher.lanes.ready_count)

    def consider_commit(self, now: float) -> None:
        if (due := self._commit_due_at()) <= now:
            self._attention.set()
        else:
            self._alarm.set(due)

    async def _commit(self) -> None:
        frontier, waiters = self.frontier, len(self._commit_waiters)
        self.monitor.count_time()
        self.pages.before_commit()
        for lost in await frontier.commit(self._hosts_wanted()):
            self.dispatcher.abandon(lost)
            self._shelved = 0
        await self.pages.after_commit(frontier.receipt)
        for job in [job for job in self.dispatcher.running if job.lock_extension]:
            seconds, job.lock_extension = job.lock_extension, 0
            await frontier.ledger.extend(job.request, seconds)
        self._release_waiters(waiters, is_stored=True)
        self._progress.set()
        self.dispatcher.wake()

    async def committed(self) -> bool:
        """Wait until everything so far is stored. False if the run has ended without that."""
        if self.is_over:
            return False
        waiter: asyncio.Future[bool] = asyncio.Future()
        self._commit_waiters.append(waiter)
        self._attention.set()
        return await waiter

    async def progress(self) -> None:
        """Wait for the next commit, without asking for one."""
        self._progress.clear()
        await self._progress.wait()

    async def settled(self) -> None:
        """Wait until the jobs in flight, other than the caller's own, have ended and are stored."""
        own = asyncio.current_task()
        while tasks := [j.task for j in self.dispatcher.running if j.task and j.task is not own]:
            if not self.is_paused:
                break
            await asyncio.wait(tasks)
        await self.committed()

    def _release_waiters(self, count: int, *, is_stored: bool) -> None:
        for waiter in self._commit_waiters[:count]:
            if not waiter.done():
                waiter.set_result(is_stored)
        del self._commit_waiters[:count]

    async def _wind_down(self) -> None:
        self.is_stopping = self.is_over = True
        self._alarm.cancel()
        try:
            await self.dispatcher.close()
            frontier = self.frontier
            has_news = self.pages.is_resumable or frontier.has_writes or frontier.counts
            if has_news and not frontier.has_failed:
                await self._commit()
        finally:
            self._release_waiters(len(self._commit_waiters), is_stored=False)
            self.monitor.report()
            try:
                await self.frontier.ledger.leave()
            except StorageError as error:
                logger.debug("leases not given back, so they will expire: %s", error)
            finally:
                self.ended.set()

    def attend(self) -> None:
        """Make the loop look at the state of things."""
        self._attention.set()

    def stop(self, *, at_once: bool = False) -> None:
        self.is_stopping = True
        self.is_torn_down |= at_once
        self._attention.set()

    def abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self.stop()

    def _new_job(self, lease: Lease) -> Job:
        request = lease.request
        job = Job(request, self.pages if request.is_page else self.sitemaps, self.dispatcher.lanes)
        job.lease, job.queued_at = lease, time.monotonic()
        if (options := self.plan.options_for(request.url)) is not None:
            job.options = options
        elif request.is_page:
            job.objection = Skip("no options match", "none of the options match this URL")
        job.asks_cache = job.objection is None and self.visitor.uses_cache(job)
        job.lanes.push(job, job.queued_at)
        return job

    def _recall(self, host: str) -> list[Job]:
        def is_untouched(job: Job) -> bool:
            return job.lease is not None and not job.is_started

        lanes = self.dispatcher.lanes
        hosts = list(lanes.by_host) if host == self.frontier.ledger.any_host else [host]
        return [job for each in hosts for job in lanes.remove(each, is_untouched, time.monotonic())]

    def add_errand(self, job: Job, parent: Job | None = None) -> None:
        """Fetch something for the engine or a handler, ahead of the host's other jobs."""
        if parent is not None and not job.is_trusted:
            job.options = parent.options
        self.errands.add(job)
        self.dispatcher.push(job, front=True)

    async def send(
        self, request: Request, consumer: Send, parent: Job | None = None, *, trusted: bool = False
    ) -> Response:
        """Fetch for a running job, in its slot and session, or else in a slot of its own."""
        dispatcher = self.dispatcher
        job = Job(request, consumer, dispatcher.side_lanes if parent else dispatcher.lanes)
        job.is_trusted = trusted
        if parent is not None:
            job.session = None if request.session_id or trusted else parent.session
            parent.errands += 1
        self.add_errand(job, parent)
        try:
            return await consumer.reply
        finally:
            if parent is not None:
                parent.errands -= 1
            if job in self.errands and consumer.reply.cancelled():
                self.errands.remove(job)
                dispatcher.abandon(job)

    def settle(self, job: Job, settlement: Settlement) -> None:
        if settlement.state is not State.LEASED:
            job.cached = None  # It leads back to the job, and such a cycle would keep the page.
        if job.lease is not None:
            self.frontier.settle(job, settlement)
        elif settlement.state is not State.LEASED:
            self.errands.discard(job)

    def shelve(self, job: Job) -> None:
        """Keep a stalled host's request for a later run."""
        if (host := host_and_port(job.hop.url)) not in self.stalled_hosts:
            self.stalled_hosts.append(host)
            self.frontier.block(host)
            self.notify(f"{host} keeps refusing requests; its pages stay queued for the next run.")
        self._shelved += 1

    def skip(self, url: str, reason: str) -> None:
        self.frontier.counts[f"skip:{reason}"] += 1
        self.monitor.observe(self.plan.on_skip, url, reason)

    def notify(self, message: str) -> None:
        if len(self.notices) < _MOST_NOTICES and message not in self.notices:
            self.notices.append(message)
            logger.warning("%s", message)
