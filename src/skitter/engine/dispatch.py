"""Admission: starting each job whose host, slot and page allowance are all free.

Checking and booking are one synchronous step, which runs on events and never waits.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from skitter.concurrency import ConcurrencySystem
from skitter.engine.alarm import Alarm
from skitter.engine.attempt import attempt
from skitter.engine.job import Job
from skitter.engine.lanes import Lanes
from skitter.engine.settle import StalledError
from skitter.engine.standby import Standby
from skitter.errors import MemoryPressureError
from skitter.politeness import ABANDONED, HostPace

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

TICK_SECONDS = 0.1
#: Only the built-in governor says when it has room again.
_POLL_SECONDS = 0.01


class Dispatcher:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._governor = governor = engine.parts.governor
        self.system = governor if isinstance(governor, ConcurrencySystem) else None
        self.lanes = Lanes(engine.parts.politeness, self.wake, books_slots=True)
        self.side_lanes = Lanes(engine.parts.politeness, self.wake, books_slots=False)
        self.standby = Standby(self.side_lanes)
        self.running: set[Job] = set()
        #: While any of these returns false, nothing starts but what running jobs wait for.
        self.conditions: list[Callable[[], object]] = []
        self._loop = asyncio.get_running_loop()
        self._alarm = Alarm(self.wake)
        self._parked: list[Job] = []
        #: Hosts that are pausing or refusing.
        self.watched = self.side_lanes.paused = self.lanes.paused
        self._shares = shares = engine.parts.shares
        if shares is not None:
            self.lanes.on_new_lane = self.side_lanes.on_new_lane = shares.want
        self._reserved = 0
        self._is_open, self._is_awake = True, False
        self._ticked_at = time.monotonic()

    @property
    def pages_left(self) -> float:
        limit = self._engine.plan.max_pages
        return math.inf if limit is None else limit - self._engine.frontier.pages - self._reserved

    @property
    def parked_count(self) -> int:
        """Jobs that only a page leaving the results can make room for."""
        return len(self._parked)

    def open(self) -> None:
        if self.system is not None:
            self.system.subscribe(self, self.wake)

    async def close(self) -> None:
        """Cancel and await the running jobs, and give up every host and slot."""
        self._is_open = False
        self._alarm.cancel()
        while tasks := [job.task for job in self.running if job.task is not None]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await asyncio.sleep(0)
        self._engine.robots.abandon()
        for lanes in (self.lanes, self.side_lanes):
            lanes.clear(time.monotonic())
        if self.system is not None:
            self.system.unsubscribe(self)

    def push(self, job: Job, *, front: bool = False) -> None:
        if self._is_open and not job.is_abandoned:
            job.lanes.push(job, time.monotonic(), front=front)
            self.wake()

    def abandon(self, job: Job) -> None:
        job.is_abandoned = True
        if job.task is not None:
            job.task.cancel()

    def watch_host(self, pace: HostPace) -> None:
        self.watched.add(pace)
        if self._shares is not None:
            self._shares.review(pace.key)

    def wake(self) -> None:
        """Admit what can start, once this turn of the event loop is over."""
        if not self._is_awake:
            self._is_awake = True
            self._loop.call_soon(self._admit)

    def _admit(self) -> None:
        self._is_awake = False
        if not self._is_open:
            return
        now = time.monotonic()
        try:
            if is_tick := now >= self._ticked_at + TICK_SECONDS:
                self._tick(now)
            for lanes in (self.side_lanes, self.lanes):
                if lanes.is_occupied and (self._shares is None or now < self._shares.valid_until):
                    lanes.ring_alarms(now)
                    self._admit_from(lanes, now)
                    if lanes is self.side_lanes:
                        self.standby.lend(now, self._admit_from)
                    self._alarm.set(lanes.next_alarm)
            if is_tick:
                self._engine.monitor.tick(now)  # What is still waiting now is really held up.
        except Exception as error:  # The user's own governor or condition can raise.
            self._engine.abort(error)
        self._alarm.set(self._ticked_at + TICK_SECONDS)
        self._engine.consider_commit(now)

    def _admit_from(self, lanes: Lanes, now: float) -> None:
        engine, books_slots = self._engine, lanes.books_slots
        while (found := lanes.peek(now)) is not None and (not books_slots or self._may_start()):
            job, pace = found
            takes_page = job.lease is not None and not job.lease.memo
            if job.is_abandoned:
                lanes.pop(now, book=False)
            elif takes_page and not self._may_take_page():
                if engine.frontier.revisits <= 0:
                    break
                lanes.pop(now, book=False)  # Pages that a re-crawl already has may be behind it.
                self._parked.append(job)
            elif pace is not None and not engine.robots.clears(job, now):
                lanes.pop(now, book=False)
                engine.robots.hold(job, now)
            elif books_slots and not self._governor.try_register_task_start(self):
                if self.system is None:
                    self._alarm.set(now + _POLL_SECONDS)
                return
            else:
                lanes.pop(now, book=True)
                self._start(job, takes_page)
        if books_slots and self.system is not None:
            self.system.withdraw(self)

    def _may_start(self) -> bool:
        engine = self._engine
        if engine.is_paused or engine.is_stopping or engine.seeders or engine.frontier.must_wait:
            return False
        return not self.conditions or all(condition() for condition in self.conditions)

    def _start(self, job: Job, takes_page: bool) -> None:
        self._reserved += takes_page
        self.running.add(job)
        job.task = self._loop.create_task(self._work(job))
        # Unlike a `finally`, this also runs for a task that is cancelled before its first step.
        job.task.add_done_callback(partial(self._end, job, takes_page))

    async def _work(self, job: Job) -> None:
        frontier = self._engine.frontier
        if self.system is not None and job.lease is not None and self.system.memory_critical:
            frontier.counts["requeues"] += 1
            job.resume_at = 0
            return
        if not job.is_started and not job.asks_cache:
            frontier.started(job)
            if job.consumer.is_page:
                frontier.counts["starts"] += 1
                frontier.counts["queue_seconds"] += max(job.booked_at - job.queued_at, 0)
        await attempt(self._engine, job)

    def _end(self, job: Job, took_page: bool, task: asyncio.Task[None]) -> None:
        engine = self._engine
        job.task = None
        self.running.remove(job)
        self._reserved -= took_page
        if job.pace is not None:
            engine.visitor.free_host(job, ABANDONED)
        if job.lanes.books_slots and self.system is not None:
            # Only a handled page says how much memory the next one will take.
            self.system.register_task_end(self, handled_page=job.is_handled)
        elif job.lanes.books_slots:
            self._governor.register_task_end(self)
        if not task.cancelled() and (error := task.exception()) is not None:
            engine.abort(error)
        resume_at, job.resume_at = job.resume_at, None
        if resume_at is not None and resume_at > time.monotonic():
            job.lanes.push_at(job, resume_at)
        elif job.steps_aside:
            job.steps_aside = False
            self.push(job)
        elif resume_at is not None:
            # A job that has only missed the cache has not had its turn at the host yet.
            self.push(job, front=job.is_started or job.cached is None)
        if self._parked:
            self._unpark()
        self.wake()
        if not self.running:
            engine.attend()

    def _unpark(self) -> None:
        while self._parked and self._may_take_page():
            self.push(self._parked.pop(), front=True)

    def _may_take_page(self) -> bool:
        frontier = self._engine.frontier
        return self.pages_left > 0 and frontier.pages + self._reserved < frontier.ceiling

    def _tick(self, now: float) -> None:
        elapsed, self._ticked_at = now - self._ticked_at, now
        for job in self.running:
            if job.errands:
                job.deadline += elapsed  # A fetch has a deadline of its own.
            elif now > job.deadline and job.task is not None:
                job.deadline, job.is_overdue = math.inf, True
                job.task.cancel()
        if self._engine.errands and not self._may_start():
            self._engine.robots.hand_over()
        self.lanes.recheck(now)
        self.side_lanes.recheck(now)
        self._unpark()  # Another worker may have made room.
        if self._shares is not None:
            if self._shares.error is not None:
                raise self._shares.error
            self.watched.update(p for p in self._shares.paused if p.key in self.lanes.by_host)
        for pace in list(self.watched):
            self._check_stall(pace, now)
        system = self.system
        is_stuck = system and system.memory_pressure_seconds > system.memory_pressure_timeout
        if system and is_stuck and self.lanes.ready_count:
            raise MemoryPressureError(
                f"memory has been too full to start a request for "
                f"{system.memory_pressure_timeout:g} s; the crawl is saved and can be resumed"
            )

    def _check_stall(self, pace: HostPace, now: float) -> None:
        """Turn away the jobs of a host that only refuses, or that wants too long a pause."""
        patience = self._engine.parts.politeness.stall_timeout
        if pace.stalled(now) or pace.paused_until > now + patience:
            waits_on = self._engine.plan.keep_alive
            for lanes in (self.lanes, self.side_lanes):
                for job in lanes.remove(pace.key, lambda job: not (waits_on and job.lease), now):
                    job.objection = StalledError(pace.key)
                    lanes.push(job, now)
        elif pace.paused_until < now and (pace.stalls_at == math.inf or pace.expired(now)):
            self.watched.remove(pace)
