"""When the next request to one host may start."""

import math
from random import random
from typing import Any, Final, Literal

from skitter.politeness.limit import Limit
from skitter.politeness.throttle import Throttle

Outcome = Literal["answered", "failed", "throttled", "unavailable", "abandoned"]

ANSWERED: Final = "answered"
"""Any response but those below, a 404 too."""
FAILED: Final = "failed"
"""A network error, or a 5xx other than 503."""
THROTTLED: Final = "throttled"
"""429: the host says that we are too fast."""
UNAVAILABLE: Final = "unavailable"
"""503: we are too fast, or the host is down, or only this URL is broken."""
ABANDONED: Final = "abandoned"
"""Cancelled, which teaches nothing."""

_IDLE_LIFETIME = 300.0


def outcome_of(status: int) -> Outcome:
    if status < 500:
        return THROTTLED if status == 429 else ANSWERED
    return UNAVAILABLE if status == 503 else FAILED


class HostPace:
    """The state of one host and port. Times are monotonic seconds.

    Call `start` once `ready_at()` has come, and `finish` exactly once for each start.

    The engine owns three attributes. `users` and `waiters` keep the state from expiring. When
    several workers split the host, `share` caps our requests at once.
    """

    __slots__ = (
        "_delay",
        "_gap",
        "_jitter",
        "_last_start",
        "_limit",
        "_previous_second",
        "_second_began",
        "_stall_timeout",
        "_this_second",
        "_throttle",
        "active",
        "crawl_delay",
        "key",
        "last_answer",
        "latency",
        "paused_until",
        "share",
        "used_at",
        "users",
        "waiters",
    )

    def __init__(
        self, key: str, max_per_host: int, delay: float, jitter: float, stall_timeout: float
    ) -> None:
        self.key = key
        self.active = 0
        self.latency: float | None = None  # smoothed; None before the first answer
        self.crawl_delay = 0.0
        self.paused_until = 0.0
        self.last_answer = self.used_at = self._last_start = -math.inf
        self.users = 0
        self.waiters: list[Any] | None = None
        self.share: int | None = None
        self._limit = Limit(max_per_host)
        self._delay = self._gap = delay
        self._jitter = jitter
        self._stall_timeout = stall_timeout
        self._this_second = self._previous_second = 0  # counts of answers
        self._second_began = -math.inf
        self._throttle: Throttle | None = None  # most hosts never refuse

    @property
    def limit(self) -> int:
        """How many requests may run at once now. One, while probing a host that refuses."""
        return 1 if self.is_probing else self._limit.value

    @property
    def is_probing(self) -> bool:
        """Whether the host is backing off, and has yet to answer a probe."""
        return self._throttle is not None and self._throttle.block is not None

    @property
    def interval(self) -> float:
        """The least time between two starts now, before jitter."""
        fixed = max(self._delay, self.crawl_delay)
        return max(fixed, self._throttle.rate.interval) if self._throttle else fixed

    def ready_at(self) -> float:
        """The earliest time for the next start; infinite until a request finishes, if full."""
        active = self.active
        if active >= self._limit.value or (self.share is not None and active >= self.share):
            return math.inf
        gap = self._gap if self._gap > self.crawl_delay else self.crawl_delay
        if (throttle := self._throttle) is not None:
            if active and throttle.block:
                return math.inf
            gap = max(gap, throttle.rate.interval)
        ready = self._last_start + gap
        return ready if ready > self.paused_until else self.paused_until

    def start(self, now: float) -> None:
        self.active += 1
        self._last_start = now
        if self._jitter:
            self._gap = max(self._delay, self.crawl_delay) + self._jitter * random()

    def finish(
        self,
        started: float,
        now: float,
        outcome: Outcome,
        retry_after: float | None = None,
        url: str | None = None,
        *,
        is_page: bool = True,
    ) -> None:
        """Learn from a request's end.

        Pass `url`, so that one URL refused many times is not taken for a host that refuses many.
        `is_page` is false for robots.txt, a 404 and the like, which are often much quicker.
        """
        self.active -= 1
        self.used_at = now
        if outcome == ANSWERED:
            took, latency = now - started, self.latency
            self.latency = took if latency is None else latency + 0.2 * (took - latency)
            if self._throttle is not None:
                self._throttle.answered(started, url, self._recent_answers())
                if self._throttle.rate.allows_no_burst and latency is not None:
                    # A late answer may mean a late arrival, which the next must not follow closely.
                    late = min(took - latency, self._throttle.rate.interval)
                    self._last_start = max(self._last_start, started + late)
            if (age := now - self._second_began) >= 1.0:
                self._previous_second = self._this_second if age < 2.0 else 0
                self._second_began, self._this_second = now, 0
            self._this_second += 1
            self.last_answer = now
            self._limit.answered(started, now, is_page=is_page)
        elif outcome == FAILED:
            self._limit.failed(started, now)
        elif outcome != ABANDONED:
            self._refused(started, now, outcome, retry_after, url)
        if retry_after is not None:
            self.pause(now + retry_after)

    def pause(self, until: float) -> None:
        """Start nothing before `until`. A longer pause stays as it is."""
        self.paused_until = max(self.paused_until, until)

    def set_crawl_delay(self, delay: float, now: float) -> None:
        """Set the floor from a robots.txt fetched just now, which counts as a request."""
        self.crawl_delay = delay
        if delay:
            self._last_start = max(self._last_start, now)
        if delay > self._stall_timeout:
            self.pause(now + delay)  # Like any pause this long, it is reported, not waited out.

    def is_throttling(self, now: float) -> bool:
        """Whether a 503 that has just been given to `finish` is the host's doing, not its URL's.

        It is while the host refuses several URLs and answers none, unless a witness has shown
        them to be broken. A lone broken URL, or a few among healthy ones, spend their retries as
        for any 5xx.
        """
        return self._throttle is not None and self._throttle.is_throttling

    def take_witness_turn(self, has_witness: bool) -> bool:
        """Whether the probe just started should go to a URL that has worked, if there is one.

        That tells a host that is down from one whose remaining URLs are broken. If the witness is
        answered, call `finish_witness` in place of `finish`.
        """
        if (throttle := self._throttle) is None:
            return False
        throttle.is_worth_waiting |= has_witness
        is_wanted, throttle.wants_witness = throttle.wants_witness, False
        return is_wanted and has_witness

    def finish_witness(self, started: float, now: float) -> None:
        assert self._throttle is not None
        self.finish(started, now, ABANDONED)
        self.last_answer = now
        self._throttle.witnessed()

    def stalled(self, now: float) -> bool:
        """Whether the host has refused, and answered nothing, for as long as we wait for it."""
        return now >= self.stalls_at and not self._left_alone(now)

    @property
    def stalls_at(self) -> float:
        """When the host will be stalled unless it answers; infinite if it is not refusing."""
        if (throttle := self._throttle) is None:
            return math.inf
        return throttle.refusing_since + (0 if throttle.is_down else self._stall_timeout)

    def expired(self, now: float) -> bool:
        """Whether nobody needs this state and forgetting it breaks no promise to the host."""
        return (
            now - self.used_at > _IDLE_LIFETIME
            and not (self.users or self.active or self.waiters)
            and now - self.paused_until > _IDLE_LIFETIME
            and now >= self._last_start + max(self._gap, self.interval)
        )

    def _recent_answers(self) -> float:
        """About how many answers came in the second up to the last one."""
        return self._this_second + self._previous_second * (
            1.0 - (self.last_answer - self._second_began) if self._previous_second else 0.0
        )

    def _refused(
        self,
        started: float,
        now: float,
        outcome: Outcome,
        retry_after: float | None,
        url: str | None,
    ) -> None:
        if self._throttle is None:
            self._throttle = Throttle(self._limit.ceiling)
        elif self._left_alone(started):
            self._throttle.forget_refusals()
        until = self._throttle.refused(
            started, now, url, too_many=outcome == THROTTLED, told_to_wait=bool(retry_after)
        )
        self.pause(until)

    def _left_alone(self, now: float) -> bool:
        """Time in which nobody asked is no evidence of a stall."""
        assert self._throttle is not None
        return now - max(self._throttle.last_refusal, self.paused_until) > _IDLE_LIFETIME
