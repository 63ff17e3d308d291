"""The politeness options, and what a crawler remembers about each host."""

import re
from collections import OrderedDict, deque

from skitter import urls
from skitter.checks import check_count, check_number
from skitter.politeness.pace import HostPace
from skitter.politeness.robots import RobotsRules

_ROBOTS_LIFETIME = 24 * 3600.0
_ROBOTS_MEMORY = 96 * 2**20
_INDEX_MEMORY = 32 * 2**20
_PRODUCT_TOKEN = re.compile(r"[A-Za-z0-9_-]+")


class Politeness:
    """How hard a crawler may press each host. All runs that share one share its state.

    `max_per_host` is a ceiling on requests at once: the level below it is found from latency and
    errors. Starts on one host are at least `delay` seconds apart, plus a random part of `jitter`
    seconds. `robots_agent` is the name looked up in robots.txt. A host that has only refused for
    `stall_timeout` seconds is stalled.
    """

    def __init__(
        self,
        max_per_host: int = 8,
        delay: float = 0.0,
        jitter: float = 0.0,
        obey_robots: bool = True,
        robots_agent: str = "skitter",
        stall_timeout: float = 900.0,
    ) -> None:
        check_count("max_per_host", max_per_host, required=True)
        check_number("delay", delay, zero=True, required=True)
        check_number("jitter", jitter, zero=True, required=True)
        check_number("stall_timeout", stall_timeout, required=True)
        if not isinstance(obey_robots, bool):
            raise TypeError(f"obey_robots must be True or False, not {obey_robots!r}")
        if not isinstance(robots_agent, str) or not _PRODUCT_TOKEN.fullmatch(robots_agent):
            raise ValueError(
                f"robots_agent must be one word of letters, digits, - and _, not {robots_agent!r}"
            )
        self.max_per_host = max_per_host
        self.delay = delay
        self.jitter = jitter
        self.obey_robots = obey_robots
        self.robots_agent = robots_agent
        self.stall_timeout = stall_timeout
        self._hosts: dict[str, HostPace] = {}
        self._sweep_order: deque[HostPace] = deque()
        self._robots: OrderedDict[str, tuple[RobotsRules, float]] = OrderedDict()
        self._robots_size = self._index_size = 0
        self._indexed: deque[tuple[RobotsRules, int]] = deque()

    def host(self, key: str, now: float) -> HostPace:
        """The pace of a `urls.host_and_port`. Raise its `users` for as long as you keep it."""
        pace = self._hosts.get(key)
        if pace is None or pace.expired(now):
            # Two for each one added, so that the sweep outruns the growth.
            self._sweep(now)
            self._sweep(now)
            pace = self._hosts[key] = HostPace(
                key, self.max_per_host, self.delay, self.jitter, self.stall_timeout
            )
            self._sweep_order.append(pace)
            pace.crawl_delay = self._crawl_delay(key)
        pace.used_at = now
        return pace

    def hosts(self) -> list[HostPace]:
        """Every host that is remembered, for monitoring."""
        return list(self._hosts.values())

    def robots(self, origin: str, now: float) -> RobotsRules | None:
        """The rules of a `urls.origin`, or None if its robots.txt has to be fetched."""
        known = self._robots.get(origin)
        if known is None or now >= known[1]:
            return None
        self._robots.move_to_end(origin)
        if known[0].needs_index:
            self._index(known[0])
        return known[0]

    def remember_robots(self, origin: str, rules: RobotsRules, now: float) -> None:
        """Keep rules that were fetched just now, and space the host by their Crawl-delay."""
        if origin in self._robots:
            self._forget_robots(origin)
        self._robots[origin] = (rules, now + _ROBOTS_LIFETIME)
        self._robots_size += rules.size
        while self._robots_size > _ROBOTS_MEMORY and len(self._robots) > 1:
            self._forget_robots(next(iter(self._robots)))
        if self.obey_robots:
            key = urls.host_and_port(f"{origin}/")
            if rules.crawl_delay or key in self._hosts:
                self.host(key, now).set_crawl_delay(self._crawl_delay(key), now)

    def _index(self, rules: RobotsRules) -> None:
        size = rules.build_index() + rules.size  # which this keeps alive
        self._indexed.append((rules, size))
        self._index_size += size
        while self._index_size > _INDEX_MEMORY and len(self._indexed) > 1:
            oldest, size = self._indexed.popleft()
            oldest.drop_index()
            self._index_size -= size

    def _forget_robots(self, origin: str) -> None:
        self._robots_size -= self._robots.pop(origin)[0].size

    def _crawl_delay(self, key: str) -> float:
        """Rules outlive an idle host's pace, so a new pace takes its floor from them."""
        delay = 0.0
        if self.obey_robots:
            for origin in (
                f"https://{key.removesuffix(':443')}",
                f"http://{key.removesuffix(':80')}",
            ):
                if known := self._robots.get(origin):
                    delay = max(delay, known[0].crawl_delay or 0.0)
        return delay

    def _sweep(self, now: float) -> None:
        if not self._sweep_order:
            return
        pace = self._sweep_order.popleft()
        if self._hosts.get(pace.key) is not pace:
            return
        if pace.expired(now):
            del self._hosts[pace.key]
        else:
            self._sweep_order.append(pace)
