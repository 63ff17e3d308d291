"""Learning the request rate that a host accepts."""

from collections import deque

SEARCH_STEP = 8.0
SEARCH_CUBE = 2.0
SEARCH_REL = 0.02
FIRST = 0.9
CUT = 0.85
AIM = 0.9
RISE = 3.0
PROBE = 20.0
_SLOWEST = 1 / 60
_FASTEST = 10_000.0


class Rate:
    __slots__ = (
        "_aim",
        "_base",
        "_blocked_at",
        "_burst",
        "_progress",
        "_searching",
        "_span",
        "_starts",
        "interval",
    )

    def __init__(self) -> None:
        self.interval = 0.0
        self._starts: deque[float] = deque(maxlen=1024)
        self._base = self._aim = self._progress = 0.0
        self._searching = True
        self._span = 1.0

    def resume(self, refused_at: float, resumed_at: float, recent: float) -> None:
        span = max(1.0, resumed_at - refused_at)
        self._searching = not self.interval
        if self._searching:
            self._base = FIRST * max(recent, 1.0) / (span if span > 2 else 1.0)
        else:
            span = max(span if span > 2 else 1.0, 4 * self.interval)
            refused = 1 / self.interval
            starts = [s for s in self._starts if s >= refused_at - span]
            seen = len(starts) / span if len(starts) < 1024 else refused
            self._base = CUT * min(refused, max(seen, refused / 8))
            self._aim = max(self._base, AIM * min(refused, 1.3 * seen))
        self._base = max(self._base, _SLOWEST)
        self._span = span
        self._progress = 0.0
        self.interval = 1 / self._base

    def accepted(self, started: float) -> None:
        if not self.interval:
            return
        self._starts.append(started)
        self._progress = t = self._progress + self.interval
        if self._searching:
            rate = self._base * (1 + SEARCH_REL * t**3) + SEARCH_STEP * t + SEARCH_CUBE * t**3
        else:
            t /= self._span
            rate = self._base + (self._aim - self._base) * min(t / RISE, 1.0)
            rate *= 1 + (t / PROBE) ** 4
        self.interval = 1 / max(rate, _SLOWEST) if rate < _FASTEST else 0.0
