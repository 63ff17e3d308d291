"""One view of the service, for the dashboard and for Prometheus."""

import asyncio
import heapq
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client import generate_latest as exposition
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from skitter.service.api import as_json, caller_of
from skitter.service.books import JobRecord
from skitter.service.core import Service
from skitter.service.refusals import Refusal, not_found
from skitter.service.results import run_of

_SAMPLE_SECONDS, _SAMPLES = 1.0, 300
_RATE_SAMPLES = 5
_BUSY_PROCESSOR = 0.85
_SHOWN = 12
_GAUGES = {
    "queued": "Pages that are waiting.",
    "running": "Pages that are being fetched or read.",
    "pages_per_second": "Pages ended a second, lately.",
    "desired_concurrency": "How many fetches the budget allows at once.",
    "memory_bytes": "Memory of the service and its browsers.",
    "queue_wait_seconds": "The mean wait of a page before its fetch.",
    "requeues": "Pages of live work that went back to the queue for want of memory.",
    "open_requests": "Requests for work that are being answered.",
    "jobs": "Jobs that this process is working on.",
    "hosts": "Hosts whose state is remembered.",
    "browsers": "Browsers that are open.",
    "tabs": "Tabs that are open.",
    "busy_tabs": "Tabs that are rendering.",
}


class Monitor(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._commons = service.commons
        #: Answers by HTTP status.
        self.answers: Counter[int] = Counter()
        self._history: deque[dict[str, float]] = deque(maxlen=_SAMPLES)

    async def sample_forever(self) -> None:
        before = self._totals()
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            now = self._totals()
            seconds, processor, pages = (new - old for new, old in zip(now, before, strict=True))
            before = now
            self._history.append(
                {
                    "time": time.time(),
                    "rate": pages / seconds,
                    "cpu": processor / seconds,
                    "memory": self._commons.budget.memory_used or 0,
                }
            )

    def _totals(self) -> tuple[float, float, float]:
        pages = self._commons.pages
        return time.monotonic(), time.process_time(), pages["done"] + pages["failed"]

    def figures(self) -> dict[str, Any]:
        commons = self._commons
        snapshots = [
            self._service.scraper.snapshot(),
            *(each.snapshot() for each in commons.watched),
        ]
        recent = list(self._history)[-_RATE_SAMPLES:]
        waits = [w for each in snapshots if (w := each.statistics.mean_queue_seconds) is not None]
        busiest = sorted(snapshots, key=lambda each: -each.queued - each.running)
        limit = next(filter(None, (each.limited_by for each in busiest)), None)
        if recent and recent[-1]["cpu"] > _BUSY_PROCESSOR:
            limit = "cpu"
        return {
            **{state: commons.pages[state] for state in ("done", "failed", "cancelled")},
            "queued": sum(each.queued for each in snapshots),
            "running": sum(each.running for each in snapshots),
            "pages_per_second": sum(each["rate"] for each in recent) / max(len(recent), 1),
            "desired_concurrency": commons.budget.desired_concurrency,
            "memory_bytes": commons.budget.memory_used or 0,
            "queue_wait_seconds": sum(waits) / max(len(waits), 1),
            "requeues": sum(each.statistics.requeues for each in snapshots),
            "open_requests": self._service.work.open,
            "jobs": len(self._service.jobs.crawlers),
            "hosts": len(commons.politeness.hosts()),
            "limited_by": limit,
            **commons.fetcher.stats(),
        }

    async def state(self) -> dict[str, Any]:
        commons, books, now = self._commons, self._service.books, time.monotonic()
        running = [job for job in await books.open_jobs() if job.ended is None]
        ended = [job for job in await books.latest(_SHOWN) if job.ended is not None]
        jobs = [*sorted(running, key=lambda job: -job.created)[: 2 * _SHOWN], *ended]
        paces = heapq.nlargest(
            _SHOWN,
            commons.politeness.hosts(),
            lambda pace: (pace.paused_until > now, pace.active, pace.used_at),
        )
        return {
            "figures": self.figures(),
            "history": list(self._history),
            "jobs": [await self._job(job) for job in jobs],
            "hosts": [
                {
                    "host": pace.key,
                    "running": pace.active,
                    "limit": pace.limit,
                    "latency": pace.latency,
                    "interval": pace.interval,
                    "paused_for": max(0.0, pace.paused_until - now),
                }
                for pace in paces
            ],
            "causes": commons.causes.most_common(_SHOWN),
            "errors": list(commons.recent_errors),
        }

    async def _job(self, job: JobRecord) -> dict[str, Any]:
        run = await run_of(self._commons.storage, job)
        crawler = self._service.jobs.crawlers.get(job.id)
        return {
            **self._service.results.progress(job, run),
            **{name: getattr(job, name) for name in ("id", "owner", "kind", "url")},
            "failed": run.statistics.failed,
            "seconds_left": crawler and crawler.snapshot().seconds_left,
        }

    def collect(self) -> Iterator[Metric]:
        """No label holds a URL or a host."""
        figures = self.figures()
        for name, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"skitter_{name}", meaning, figures[name])
        limit = GaugeMetricFamily("skitter_limited_by", "What holds work back.", labels=["reason"])
        limit.add_metric([figures["limited_by"] or "nothing"], 1)
        yield limit
        states = {state: figures[state] for state in ("done", "failed", "cancelled")}
        yield _counter("pages", "Pages that have ended.", "state", states)
        yield _counter("page_errors", "Pages that have failed.", "cause", self._commons.causes)
        yield _counter("answers", "Answers to callers.", "status", self.answers)


def _counter(name: str, meaning: str, label: str, counts: dict[Any, int]) -> Metric:
    family = CounterMetricFamily(f"skitter_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([str(value)], count)
    return family


def add_monitoring(app: FastAPI, service: Service, monitor: Monitor) -> None:
    registry = CollectorRegistry()
    registry.register(monitor)
    ProcessCollector(registry=registry)

    def require_operator(request: Request) -> None:
        if not caller_of(request).is_operator:
            raise Refusal(403, "FORBIDDEN", "monitoring needs the operator's token")

    @app.get("/health", openapi_extra={"security": []})
    async def health() -> Response:
        """Whether the service takes work. Needs no token."""
        if service.is_draining:
            return as_json({"status": "draining"}, 503)
        return as_json({"status": "ok"})

    @app.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        """Figures for Prometheus. For the operator."""
        require_operator(request)
        return Response(exposition(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/monitor")
    async def state(request: Request) -> Response:
        """All that the dashboard shows. For the operator."""
        require_operator(request)
        return as_json(await monitor.state())

    @app.delete("/monitor/jobs/{id}")
    async def cancel_any_job(id: str, request: Request) -> Response:
        """Stop a job, whoever owns it. For the operator."""
        require_operator(request)
        if (job := await service.books.get(id)) is None:
            raise not_found("job")
        await service.jobs.cancel(job)
        return as_json({"success": True, "status": "cancelled"})
