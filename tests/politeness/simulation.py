"""A crawl of one host on a simulated clock, against the rate limiters that servers use."""

import heapq
import math
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from skitter.engine.settle import Retry, decide, status_error
from skitter.politeness import ANSWERED, THROTTLED, UNAVAILABLE, Politeness, outcome_of


class TokenBucket:
    def __init__(self, rate, burst):
        self.rate, self.burst, self.tokens, self.at = rate, burst, burst, 0.0

    def wait(self, now):
        """Zero if a request is accepted now, else the time until one would be."""
        self.tokens = min(self.burst, self.tokens + (now - self.at) * self.rate)
        self.at = now
        if self.tokens < 1:
            return (1 - self.tokens) / self.rate
        self.tokens -= 1
        return 0


class FixedWindow:
    def __init__(self, rate, width=1.0):
        self.quota, self.width, self.window, self.used = rate * width, width, None, 0

    def wait(self, now):
        if now // self.width != self.window:
            self.window, self.used = now // self.width, 0
        self.used += 1
        return 0 if self.used <= self.quota else self.width - now % self.width


class SlidingWindow:
    def __init__(self, rate, width=1.0):
        self.quota, self.width, self.times = rate * width, width, deque()

    def wait(self, now):
        while self.times and self.times[0] + self.width <= now:
            self.times.popleft()
        if len(self.times) >= self.quota:
            return self.times[0] + self.width - now
        self.times.append(now)
        return 0


LIMITERS = {
    "no burst": lambda rate: TokenBucket(rate, 1),
    "small burst": lambda rate: TokenBucket(rate, 5),
    "burst of a second": lambda rate: TokenBucket(rate, rate),
    "large burst": lambda rate: TokenBucket(rate, 5 * rate),
    "fixed window": FixedWindow,
    "sliding window": SlidingWindow,
}


def limited(limiter, latency, *, retry_after=False, status=429, jitter=0.0):
    """A server behind a limiter. Servers give (status, latency, Retry-After).

    Requests take `jitter` seconds longer to arrive, on average.
    """

    def server(url, now, active):
        late = random.expovariate(1 / jitter) if jitter else 0.0
        took = late + latency * random.uniform(0.9, 1.1)
        if wait := limiter.wait(now + late):
            return status, took, math.ceil(wait) if retry_after else None
        return 200, took, None

    return server


@dataclass
class Crawl:
    pace: object
    seconds: float = 0.0
    ended: float = 0.0
    stalled: bool = False
    statuses: Counter = field(default_factory=Counter)
    given_up: list = field(default_factory=list)
    starts: list = field(default_factory=list)
    limits: list = field(default_factory=list)

    @property
    def refusals(self):
        return self.statuses[429] + self.statuses[503]


def crawl(server, pages, *, seed=0, alone=0, **options):
    """Fetch pages 0, 1, 2... retrying as the engine does, with timers that fire a little late.

    The first `alone` pages go one by one, as robots.txt, a sitemap and a start page do.
    """
    random.seed(seed)
    now = began = 1000 + random.random()
    pace = Politeness(**options).host("example.com:443", now)
    result = Crawl(pace)
    queue, flying, waiting = deque(range(pages)), [], []
    retries, refusals, witness = Counter(), Counter(), None
    while (queue or flying or waiting) and not result.stalled:
        held = flying and result.statuses[200] < alone
        ready = pace.ready_at() if queue and not held else math.inf
        if ready <= now:
            pace.start(now)
            is_witness = pace.is_probing and pace.take_witness_turn(witness is not None)
            url = witness if is_witness else queue.popleft()
            result.starts.append(now - began)
            status, took, retry_after = server(url, now, pace.active)
            heapq.heappush(flying, (now + took, url, now, status, retry_after, is_witness))
            continue
        now = min([ready + random.uniform(0, 0.001)] + [h[0][0] for h in (flying, waiting) if h])
        while flying and flying[0][0] <= now:
            _, url, started, status, retry_after, is_witness = heapq.heappop(flying)
            outcome = outcome_of(status)
            result.ended = now - began
            if is_witness and outcome == ANSWERED:
                pace.finish_witness(started, now)
                continue
            pace.finish(started, now, outcome, retry_after, str(url))
            result.statuses[status] += 1
            result.limits.append(pace.limit)
            if outcome == ANSWERED:
                result.seconds, witness = now - began, url
            elif not is_witness:
                free = outcome == THROTTLED or (outcome == UNAVAILABLE and pace.is_throttling(now))
                result.stalled = pace.stalled(now)
                refusals[url] += free
                pause = decide(status_error(status), retries[url], free * refusals[url], Retry())
                retries[url] += not free
                if pause is None:
                    result.given_up.append(url)
                elif free and pause and pace.is_probing:
                    queue.append(url)
                else:
                    heapq.heappush(waiting, (now + pause, url))
        while waiting and waiting[0][0] <= now:
            queue.appendleft(heapq.heappop(waiting)[1])
    return result
