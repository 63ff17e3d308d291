"""One crawl on several cores: this process leads, and works beside those that it starts."""

import asyncio
import dataclasses
import io
import logging
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

from skitter.checks import check_count
from skitter.crawler.crawler import Crawler, Urls
from skitter.crawler.follower import Brief, Link, MakeCrawler, follow
from skitter.crawler.running import LiveRun, RunOptions
from skitter.crawler.runs import Run
from skitter.crawler.tasks import shielded
from skitter.engine.loop import Ending, Engine
from skitter.engine.monitor import HostSnapshot, Snapshot
from skitter.engine.plan import FetchOptions
from skitter.errors import SkitterError
from skitter.routing.loaders import RequestList
from skitter.storage.sql.backend import PostgresStorage, SqliteStorage

logger = logging.getLogger("skitter")

_MOST_WORKERS = 256
_OBSERVERS = ("on_progress", "on_skip")
_OWN_OPTIONS = ("on_start", "on_end", *_OBSERVERS)
#: How long a worker has to end before it is killed: at once, and after its requests in flight.
_TEARDOWN_SECONDS, _STOP_SECONDS = 5.0, 120.0


async def run_workers(
    make_crawler: MakeCrawler, requests: Urls = (), *, workers: int, **call: Unpack[RunOptions]
) -> Run:
    """`Crawler.run` in `workers` processes, this one included.

    Each calls `make_crawler`, a function at the top level of a module, for a crawler or for an
    async context manager that gives one. `on_start`, `on_end` and the observers run here.
    """
    if isinstance(make_crawler, Crawler) or not callable(make_crawler):
        raise TypeError("make_crawler must be a function that returns a Crawler")
    async with make_crawler() as crawler:
        return await lead(crawler, make_crawler, requests, workers, call)


async def lead(
    crawler: Crawler, make_crawler: MakeCrawler, requests: Urls, workers: int, call: RunOptions
) -> Run:
    """Run `crawler` here, and others like it in further processes."""
    check_count("workers", workers)
    if workers is None or workers > _MOST_WORKERS:
        raise ValueError(f"workers must be from 1 to {_MOST_WORKERS}, not {workers}")
    if (workers := crawler._workshop.most_parts(workers)) == 1:
        return await crawler.run(requests, **call)
    if not isinstance(crawler.storage, SqliteStorage | PostgresStorage):
        raise ValueError("several workers need SQLite or PostgreSQL storage")
    source = requests if isinstance(requests, RequestList) else RequestList(requests)
    if source.is_lazy:
        raise TypeError("several workers need a collection of start requests, not a generator")
    call = call | {"worker": True}
    payload = _pickled((make_crawler, {k: v for k, v in call.items() if k not in _OWN_OPTIONS}))
    crawler._workshop.take_part(0, workers)
    team = _Team()
    try:
        team.start(payload, workers - 1)
        return await crawler._run(source, call, partial(_LeadingRun, team))
    finally:
        await shielded(team.close())


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Options hold their matcher compiled, so they are built anew."""
        if not isinstance(value, FetchOptions):
            return NotImplemented
        given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return partial(FetchOptions, **given), ()


def _pickled(value: object) -> bytes:
    try:
        _Pickler(buffer := io.BytesIO()).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            "make_crawler and the options go to other processes, so their functions must be at "
            f"the top level of a module: {error}"
        ) from None
    return buffer.getvalue()


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Ctrl-C reaches a whole process group, also a child that is still importing."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it would undo the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Member:
    def __init__(self, number: int, payload: bytes) -> None:
        import multiprocessing

        context = multiprocessing.get_context("spawn")
        near, far = context.Pipe()
        self.number, self.link = number, Link(near)
        self.process = context.Process(
            target=follow, args=(far, payload, logger.getEffectiveLevel()), name="skitter-worker"
        )
        with far, _deaf_children():
            self.process.start()
        self.is_ready = self.is_briefed = False
        self.has_ended = asyncio.Event()
        self.snapshot: Snapshot | None = None


class _Team:
    def __init__(self) -> None:
        self.members: list[_Member] = []
        self.error: BaseException | None = None
        self._engine: Engine | None = None
        self._brief: Callable[[int], Brief] | None = None
        self._is_ending = False

    def start(self, payload: bytes, count: int) -> None:
        for number in range(1, count + 1):
            self.members.append(member := _Member(number, payload))
            member.link.listen(partial(self._receive, member))

    def attach(self, engine: Engine) -> None:
        self._engine = engine
        if self.error is not None:
            engine.abort(self.error)

    def set_to_work(self, brief: Callable[[int], Brief]) -> None:
        self._brief = brief
        for member in self.members:
            if member.is_ready and not member.is_briefed and not self._is_ending:
                member.is_briefed = True
                member.link.send("brief", brief(member.number))

    def _receive(self, member: _Member, kind: str, *details: Any) -> None:
        engine = self._engine
        if kind == "log":
            logging.getLogger(details[0].name).handle(details[0])
        elif kind == "ready":
            member.is_ready = True
            if self._brief is not None:
                self.set_to_work(self._brief)
        elif kind == "on_progress":
            member.snapshot = details[0]
        elif kind == "on_skip" and engine is not None:
            engine.monitor.observe(engine.plan.on_skip, *details)
        elif not member.has_ended.is_set():
            member.has_ended.set()
            member.snapshot = None
            self._conclude(member, kind, *details)

    def _conclude(self, member: _Member, kind: str, *details: Any) -> None:
        engine = self._engine
        if kind == "ended" and engine is not None:
            ending, notices = details
            engine.notices += [notice for notice in notices if notice not in engine.notices]
            if ending == "stopped":
                engine.stop()
        elif kind == "error":
            error_type, message, trace = details
            error = error_type(message)
            if trace:
                error.add_note(trace)
            self._fail(error)
        elif self._is_ending:
            return
        elif not member.is_ready and self._exit_code(member) > 0:
            self._fail(
                SkitterError(
                    "a worker could not start: a script must call run_workers under "
                    '`if __name__ == "__main__":`'
                )
            )
        elif engine is not None:
            engine.notify(f"Worker {member.number + 1} died; the others took over its requests.")

    def _exit_code(self, member: _Member) -> int:
        member.process.join(1)  # Its end of the pipe closes as it exits.
        return member.process.exitcode or 0

    def _fail(self, error: BaseException) -> None:
        self.error = self.error or error
        if self._engine is not None:
            self._engine.abort(error)

    async def end(self, order: str | None, seconds: float | None) -> None:
        """Give the order, and wait until each worker has committed its last or is killed."""
        self._is_ending = True
        for member in self.members:
            if not member.is_briefed:
                member.process.kill()
            elif order is not None:
                member.link.send(order)
        try:
            async with asyncio.timeout(seconds):
                for member in self.members:
                    await member.has_ended.wait()
        except TimeoutError:
            for member in self.members:
                if not member.has_ended.is_set():
                    member.process.kill()

    async def close(self) -> None:
        await self.end("teardown", _TEARDOWN_SECONDS)
        for member in self.members:
            await asyncio.to_thread(member.process.join, _TEARDOWN_SECONDS)
            member.process.kill()
            member.process.join()


class _LeadingRun(LiveRun):
    def __init__(self, team: _Team, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._team = team
        if (show := self.plan.on_progress) is not None:
            self.plan.on_progress = lambda own: show(
                combined(own, [m.snapshot for m in team.members if m.snapshot is not None])
            )

    async def _feed(self, engine: Engine, run: Run) -> None:
        """The others begin once the queue is filled, or they would find it finished."""
        await super()._feed(engine, run)
        plan, count = self.plan, len(self._team.members) + 1
        self._team.set_to_work(
            lambda number: Brief(
                record=run.record,
                scope=plan.scope.places,
                credentials=plan.credentials,
                sitemap_filters=(plan.sitemap_filters.include, plan.sitemap_filters.exclude),
                part=(number, count),
                observers=[name for name in _OBSERVERS if getattr(plan, name) is not None],
            )
        )

    async def _drive(self, engine: Engine, run: Run) -> Ending:
        team = self._team
        team.attach(engine)
        ending = await super()._drive(engine, run)
        if ending == "stalled":
            await team.end(None, None)  # They may have other hosts to finish.
        elif ending == "stopped" and not engine.is_torn_down:
            await team.end("stop", _STOP_SECONDS)
        else:
            await team.end("teardown", _TEARDOWN_SECONDS)
        if team.error is not None:
            raise team.error
        return ending


def combined(own: Snapshot, others: Sequence[Snapshot]) -> Snapshot:
    """Totals and the rate come from storage, so `own` has everyone's already."""
    everyone = [own, *others]
    pending = own.queued + own.running
    running = min(pending, sum(each.running for each in everyone))
    hosts: dict[str, HostSnapshot] = {}
    for host in (host for each in everyone for host in each.hosts):
        known = hosts.get(host.host)
        hosts[host.host] = (
            host
            if known is None
            else dataclasses.replace(known, running=known.running + host.running)
        )
    return dataclasses.replace(
        own,
        queued=pending - running,
        running=running,
        desired_concurrency=sum(each.desired_concurrency for each in everyone),
        limited_by=next(filter(None, (each.limited_by for each in everyone)), None),
        host_count=max(len(hosts), *(each.host_count for each in everyone)),
        hosts=tuple(hosts.values()),
    )
