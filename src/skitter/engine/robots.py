"""Fetching each origin's robots.txt once, before anything else of that origin."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from skitter import urls
from skitter.engine.job import Consumer, Job
from skitter.engine.settle import Skip, StalledError
from skitter.errors import FetchError, NonRetryableError, RequestError
from skitter.politeness import RobotsRules
from skitter.politeness.robots import MAX_BYTES
from skitter.rendering import Render
from skitter.request import Request
from skitter.response import Response
from skitter.storage.ledger import Settlement

if TYPE_CHECKING:
    from skitter.engine.lanes import Lanes
    from skitter.engine.loop import Engine

PLAIN_HTTP = Render(mode="never")
UNAVAILABLE = "robots.txt unavailable"
_MOST_FAILURES = 10_000
#: RFC 9309 lets a crawler treat these as it does a missing file.
_AS_IF_MISSING = ("redirect loop", "bad redirect")
_ENOUGH = "the rest of robots.txt is ignored"


class RobotsDesk(Consumer):
    obeys_robots = False
    most_redirects = 10
    #: A long run tries an unreachable robots.txt again after this many seconds.
    failure_seconds = 300.0

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._politeness = engine.parts.politeness
        # Shared by the crawler's runs, so that they do not each fetch the same file.
        self._waiters = engine.parts.robots_waiters
        self._fetching: dict[tuple[str, bool], Job] = {}
        self._bodies: dict[tuple[str, bool], bytearray] = {}
        self._own_waiters: Counter[tuple[str, bool]] = Counter()
        self._failures: dict[str, tuple[RequestError, float]] = {}
        #: Told each file that this run has fetched: the origin, the final URL and the body.
        self.on_fetched: Callable[[str, str, bytes], None] | None = None

    def clears(self, job: Job, now: float) -> bool:
        """Whether the job may be fetched. If not, `hold` must be given it."""
        if not (self._politeness.obey_robots and job.consumer.obeys_robots):
            return True
        url = job.hop.url
        rules = self._politeness.robots(url[: url.index("/", 8)], now)
        return rules is not None and rules.allows(url)

    def hold(self, job: Job, now: float) -> None:
        """Mark a job with its objection, or keep it until its origin's rules are known."""
        job.objection = self._objection(job.hop.url, now)
        if job.objection is not None:
            job.lanes.push(job, now)
        else:
            self._await_rules(
                job.hop.url, job, job.lanes, lambda: self._engine.dispatcher.push(job, front=True)
            )

    async def check(self, url: str, job: Job) -> None:
        """Raise unless the URL may be visited, fetching its rules if need be."""
        while self._politeness.obey_robots:
            now = time.monotonic()
            if (objection := self._objection(url, now)) is not None:
                raise objection
            if self._politeness.robots(urls.origin(url), now) is not None:
                return
            known = asyncio.Event()
            self._await_rules(url, job, self._engine.dispatcher.side_lanes, known.set)
            await known.wait()

    def _objection(self, url: str, now: float) -> Exception | None:
        origin = urls.origin(url)
        if (rules := self._politeness.robots(origin, now)) is not None:
            return None if rules.allows(url) else Skip("robots.txt", "disallowed by robots.txt")
        error, expires = self._failures.get(origin, (None, now))
        if error is None or now >= expires:
            return None
        if isinstance(error, StalledError):
            return StalledError(urls.host_and_port(url))
        if error.status is None:
            return Unreachable(str(error), error)
        return Unreachable(
            f"robots.txt could not be read ({error}), which forbids all pages", error
        )

    def _await_rules(self, url: str, job: Job, lanes: "Lanes", go_on: Callable[[], None]) -> None:
        origin = urls.origin(url)
        # A handler must not wait for a fetch that needs a slot: all may be taken, or paused.
        key = (origin, lanes.books_slots)

        def answered(error: RequestError | None) -> None:
            if error is not None:
                self._remember_failure(origin, error)
            go_on()

        if key not in self._waiters:
            self._waiters[key] = []
            errand = self._fetching[key] = Job(
                Request(f"{origin}/robots.txt", root=job.root, render=PLAIN_HTTP), self, lanes
            )
            errand.note = key
            self._engine.add_errand(errand, job)
        if key in self._fetching:
            self._own_waiters[key] += 1
        self._waiters[key].insert(0, answered)  # Each goes to the front of its lane, last first.

    def _remember_failure(self, origin: str, error: RequestError) -> None:
        self._failures[origin] = (error, time.monotonic() + self.failure_seconds)
        if len(self._failures) > _MOST_FAILURES:
            del self._failures[next(iter(self._failures))]

    def prepare(self, job: Job, outgoing: Request) -> None:
        body = self._bodies[job.note] = bytearray()

        async def collect(chunk: bytes) -> None:
            body.extend(chunk)
            if len(body) > MAX_BYTES:
                raise NonRetryableError(cause=_ENOUGH)

        assert outgoing.transfer is not None
        outgoing.transfer.sink, outgoing.max_bytes = collect, sys.maxsize
        if (cache := self._engine.parts.cache) is not None and cache.shared:
            outgoing.headers = None  # One caller's headers must not shape the rules for all.

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        # The response's own body is empty, unless the fetcher knows nothing of sinks.
        self._fetched(job, response.url, response.body or bytes(self._bodies[job.note]))

    async def fail(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        if error.cause == _ENOUGH:
            self._fetched(job, job.hop.url, bytes(self._bodies[job.note]))
            return
        is_missing = 300 <= (error.status or 0) < 500 and error.status not in (408, 429)
        if is_missing or error.cause in _AS_IF_MISSING:
            self._fetched(job, job.request.url, b"")
            return
        self._remember_failure(job.note[0], error)
        # A refusal by the guard holds for this run alone: another may be trusted to go there.
        self._release(job.note, error if error.retryable else None)

    def learn(self, origin: str, url: str, body: bytes, fetched_at: float) -> None:
        """Take in an origin's file, which was found at `url`."""
        rules = RobotsRules.from_response(200, body, self._politeness.robots_agent, url)
        self._politeness.remember_robots(origin, rules, fetched_at)
        if delay := rules.crawl_delay:
            host = urls.host_and_port(f"{origin}/")
            self._engine.dispatcher.watch_host(self._politeness.host(host, time.monotonic()))
            if delay > self._politeness.stall_timeout:
                self._engine.notify(
                    f"{host} asks for {delay:g} s between requests, more than stall_timeout."
                )

    def _fetched(self, job: Job, url: str, body: bytes) -> None:
        self.learn(job.note[0], url, body, time.monotonic())
        if self.on_fetched is not None:
            self.on_fetched(job.note[0], url, body)
        self._release(job.note, None)

    def _release(self, key: tuple[str, bool], error: RequestError | None) -> None:
        self._fetching.pop(key, None)
        self._bodies.pop(key, None)
        del self._own_waiters[key]
        for answered in self._waiters.pop(key, ()):
            answered(error)

    def hand_over(self) -> None:
        """While this run can start nothing, others must not wait for it to fetch a file."""
        for key, errand in list(self._fetching.items()):
            is_held_up = errand.lanes.books_slots and errand.task is None
            if is_held_up and len(self._waiters[key]) > self._own_waiters[key]:
                self._engine.errands.discard(errand)
                self._engine.dispatcher.abandon(errand)
                self._release(key, None)

    def abandon(self) -> None:
        """Leave the files that this run was fetching to the other runs that wait for them."""
        for key in list(self._fetching):
            self._release(key, None)


class Unreachable(FetchError):
    """robots.txt has already been retried, so its pages are not; a later run may reach them."""

    def __init__(self, message: str, error: RequestError) -> None:
        cause = error.cause if error.status is None else UNAVAILABLE
        super().__init__(message, cause=cause, retryable=False)
        self.is_temporary = error.retryable
