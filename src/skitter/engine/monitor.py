"""What a run has done, what it is doing, and what holds it back."""

import heapq
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from skitter.politeness import HostPace
from skitter.storage.ledger import Tally, add_counts

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

logger = logging.getLogger("skitter")

_RATE_SECONDS = 10.0
_REPORT_SECONDS = 0.25
_LOG_SECONDS = 60.0
_SHOWN_HOSTS = 20
_BUSY_PROCESSOR = 0.85


def _group(tally: Tally, prefix: str) -> dict[str, int]:
    found = {
        name.removeprefix(prefix): int(n) for name, n in tally.items() if name.startswith(prefix)
    }
    return {name: count for name, count in Counter(found).most_common() if count}


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """A run's totals, over all its resumptions and workers."""

    done: int = 0
    failed: int = 0
    #: Requests that were queued but not handled. `skips` also counts links that were not queued.
    skipped: int = 0
    retries: int = 0
    #: Refusals by hosts that wanted us slower. They cost no retry.
    throttled: int = 0
    #: Requests that went back to the queue for want of memory.
    requeues: int = 0
    bytes: int = 0
    #: Time spent running, added up over workers.
    seconds: float = 0.0
    mean_fetch_seconds: float | None = None
    mean_queue_seconds: float | None = None
    statuses: dict[int, int] = field(default_factory=dict)
    errors: dict[str, int] = field(default_factory=dict)
    skips: dict[str, int] = field(default_factory=dict)
    #: Pages by "new", "changed", "same" and "gone", in a crawl that tracks changes.
    changes: dict[str, int] = field(default_factory=dict)

    @property
    def pages_per_second(self) -> float:
        return self.done / self.seconds if self.seconds else 0.0

    @classmethod
    def of(cls, tally: Tally) -> Self:
        statuses = {int(status): count for status, count in _group(tally, "status:").items()}
        fetches, starts = sum(statuses.values()), tally.get("starts")
        names = ("done", "failed", "skipped", "retries", "throttled", "requeues", "bytes")
        counts: dict[str, Any] = {name: int(tally.get(name, 0)) for name in names}
        return cls(
            **counts,
            seconds=tally.get("seconds", 0.0),
            mean_fetch_seconds=tally["fetch_seconds"] / fetches if fetches else None,
            mean_queue_seconds=tally["queue_seconds"] / starts if starts else None,
            statuses=statuses,
            errors=_group(tally, "error:"),
            skips=_group(tally, "skip:"),
            changes=_group(tally, "change:"),
        )


@dataclass(frozen=True, kw_only=True)
class HostSnapshot:
    host: str
    running: int
    limit: int
    #: Seconds: a typical answer, the least time between starts, and what is left of a pause.
    latency: float | None
    interval: float
    paused_for: float


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One moment of one or more runs."""

    queued: int = 0
    running: int = 0
    #: Requests dropped when their stream was left.
    cancelled: int = 0
    statistics: Statistics = field(default_factory=Statistics)
    #: Requests ended a second, lately.
    rate: float = 0.0
    desired_concurrency: int = 0
    #: Bytes used by this process and its children.
    memory: int | None = None
    #: "host", "cpu", "memory", "ceiling", "scaling", "rate", "storage", "page limit", "paused",
    #: "reader", another load signal's name, or None when only a lack of work does.
    limited_by: str | None = None
    host_count: int = 0
    #: The hosts that are most held up or busiest.
    hosts: tuple[HostSnapshot, ...] = ()
    #: For the requests known so far.
    seconds_left: float | None = None

    @property
    def done(self) -> int:
        return self.statistics.done

    @property
    def failed(self) -> int:
        return self.statistics.failed

    @property
    def total(self) -> int:
        return self.queued + self.running + self.done + self.failed + self.cancelled


class Monitor:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        now = time.monotonic()
        self._counted_at = self._reported_at = self._logged_at = now
        #: The time, the processor time used and the requests ended.
        self._history: deque[tuple[float, float, float]] = deque()

    def count_time(self) -> None:
        now = time.monotonic()
        self._engine.frontier.counts["seconds"] += now - self._counted_at
        self._counted_at = now

    def tick(self, now: float) -> None:
        tally = self._engine.frontier.tally
        ended = sum(tally.get(name, 0) for name in ("done", "failed", "skipped"))
        self._history.append((now, time.process_time(), ended))
        while now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()
        if now - self._reported_at >= _REPORT_SECONDS:
            self._reported_at = now
            self.report()
        if now - self._logged_at >= _LOG_SECONDS:
            self._logged_at = now
            seen = take_snapshot([self._engine])
            logger.info(
                "%d done, %d failed, %d queued, %.1f a second; limited by: %s",
                *(seen.done, seen.failed, seen.queued, seen.rate, seen.limited_by or "nothing"),
            )

    def report(self) -> None:
        if (observer := self._engine.plan.on_progress) is not None:
            self.observe(observer, take_snapshot([self._engine]))

    def observe(self, observer: Callable[..., object] | None, *arguments: object) -> None:
        if observer is not None:
            try:
                observer(*arguments)
            except Exception:
                logger.exception("an observer failed; the crawl goes on")

    def per_second(self, column: int, samples: int) -> float:
        if len(self._history) < 2:
            return 0.0
        first, last = self._history[-min(samples, len(self._history))], self._history[-1]
        return max(last[column] - first[column], 0) / (last[0] - first[0])

    def limit(self) -> str | None:
        engine, dispatcher = self._engine, self._engine.dispatcher
        if engine.is_over:
            return None
        if engine.is_paused:
            return "paused"
        if self.per_second(1, 10) > _BUSY_PROCESSOR:
            return "cpu"
        if not dispatcher.lanes.ready_count:
            return "host" if dispatcher.lanes.by_host else None
        if dispatcher.pages_left <= 0:
            return "page limit"
        if engine.frontier.must_wait:
            return "storage"
        reason = dispatcher.system.limited_by if dispatcher.system else "ceiling"
        if reason is None and dispatcher.conditions:
            return "reader"
        return "cpu" if reason == "event_loop" else reason


def take_snapshot(engines: Sequence["Engine"], earlier: Tally | None = None) -> Snapshot:
    """Live runs, added to the totals of `earlier` ones."""
    tally, now = dict(earlier or {}), time.monotonic()
    paces: dict[str, HostPace] = {}
    queued = running = ahead = 0
    for engine in engines:
        add_counts(tally, engine.frontier.tally)
        pending, in_flight = engine.frontier.pending, 0
        for job in engine.dispatcher.running:
            in_flight += job.consumer.is_page
            if job.pace is not None:
                paces[job.pace.key] = job.pace
        in_flight = min(in_flight, pending)
        running += in_flight
        queued += pending - in_flight
        allowed = engine.dispatcher.pages_left + in_flight + engine.frontier.revisits
        ahead += int(max(0, min(pending, allowed)))
        paces.update((host, lane.pace) for host, lane in engine.dispatcher.lanes.by_host.items())
    rate = sum(engine.monitor.per_second(2, 100) for engine in engines)
    shown = heapq.nlargest(
        _SHOWN_HOSTS, paces.values(), lambda p: (p.paused_until > now, p.active, p.interval)
    )
    system = engines[0].dispatcher.system if engines else None
    return Snapshot(
        queued=queued,
        running=running,
        cancelled=int(tally.get("cancelled", 0)),
        statistics=Statistics.of(tally),
        rate=rate,
        desired_concurrency=engines[0].parts.governor.desired_concurrency if engines else 0,
        memory=system.memory_used if system else None,
        limited_by=next(filter(None, (engine.monitor.limit() for engine in engines)), None),
        host_count=len(paces),
        hosts=tuple(
            HostSnapshot(
                host=pace.key,
                running=pace.active,
                limit=pace.limit,
                latency=pace.latency,
                interval=pace.interval,
                paused_for=max(0.0, pace.paused_until - now),
            )
            for pace in shown
        ),
        seconds_left=ahead / rate if rate else None,
    )
