"""Learning the request rate that a host accepts.

The first refusal shows only how large a burst the host takes. A quick search upward from there
meets the limit a second time, and what was accepted on the way gives the rate. From then on we
cruise just below it and test it seldom, since each test costs refusals and a pause.

The constants were fitted to the limiters in tests/politeness/simulation.py.
"""

from collections import deque

_SLOWEST = 1 / 60
_FASTEST = 10_000.0  # beyond this, pacing ends
_REMEMBERED_STARTS = 2048
# A longer block tells of a limiter that counts over more than the usual second.
_LONG_BLOCK = 2.0

_SEARCH_FROM = 0.8
_SEARCH_SLOPE = 13.0  # requests a second, gained each second
_SEARCH_STEP = 0.14  # the most seconds that one answer counts for
# A burst well above this is probably a second's quota already, so the search is slow to leave it.
_SMALL_BURST = 7.5
_SEARCH_DOUBLING = 6.0

_CRUISE_AT = 0.93
_DEEPEST_CUT = 1 / 8
_CRUISE_DOUBLING = 30.0
# An estimate far below the refused rate is only a lower bound, so we soon rise from it.
_RISE_TO = 0.8
_RISE_TIME = 1.8


class Rate:
    """`interval` is the learned time between starts, or 0 for no pacing.

    Its clock runs on answers, so a host that is left alone earns no higher rate.
    """

    __slots__ = ("_base", "_burst", "_clock", "_rise", "_starts", "_unit", "interval", "searching")

    def __init__(self) -> None:
        self.interval = 0.0
        self.searching = False
        self._starts: deque[float] = deque(maxlen=_REMEMBERED_STARTS)
        self._base = self._burst = self._clock = self._rise = 0.0
        self._unit = 1.0  # the seconds that the limiter seems to count over

    def resume(self, refused_at: float, resumed_at: float, recent: float) -> None:
        """Choose a rate after a block. `recent` counts the answers in the second before it."""
        blocked = resumed_at - refused_at
        window = blocked if blocked > _LONG_BLOCK else 1.0
        self.searching = not self.interval
        if self.searching:
            self._starts.clear()
            self._burst = max(recent, 1.0)
            self._base = _SEARCH_FROM * self._burst / window
        else:
            self._estimate(refused_at, max(window, 2 * self.interval))
        self._base = max(self._base, _SLOWEST)
        self._clock = 0.0
        self.interval = 1 / self._base

    def accepted(self, started: float) -> None:
        if not self.interval:
            return
        self._starts.append(started)
        rate = self._search() if self.searching else self._cruise()
        self.interval = 1 / rate if rate < _FASTEST else 0.0

    def _estimate(self, refused_at: float, window: float) -> None:
        """Take the lowest rate at which each kind of limiter would have let us come this far."""
        refused = 1 / self.interval
        ages = [refused_at - start for start in reversed(self._starts) if start < refused_at]
        as_window = min(self._burst, sum(age <= window for age in ages)) / window
        as_bucket = max(((n - self._burst + 1) / age for n, age in enumerate(ages, 1)), default=0)
        self._base = _CRUISE_AT * min(refused, max(as_bucket, as_window, _DEEPEST_CUT * refused))
        if as_bucket > as_window:
            self._rise = max(_RISE_TO * refused - self._base, 0.0)
            self._unit = max(1.0, 2 * self.interval)
        else:
            self._rise, self._unit = 0.0, window

    def _search(self) -> float:
        self._clock = clock = self._clock + min(self.interval, _SEARCH_STEP)
        gain = (_SEARCH_SLOPE * clock + clock**4 / 2) / (1 + (self._base / _SMALL_BURST) ** 2)
        return self._base * (1 + (clock / _SEARCH_DOUBLING) ** 5) + gain

    def _cruise(self) -> float:
        self._clock = clock = self._clock + self.interval / self._unit
        rate = self._base + self._rise * min(clock / _RISE_TIME, 1.0)
        return rate * (1 + (clock / _CRUISE_DOUBLING) ** 4)
