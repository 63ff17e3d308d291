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
# A block that outlasts our own first back-off by this tells of a limiter with a longer window.
_LONG_BLOCK = 2.0

_SEARCH_FROM = 0.7
_SEARCH_SLOPE = 17.0  # requests a second, gained each second
_SEARCH_STEP = 0.16  # the most seconds that one answer counts for
# A burst well above this is probably a second's quota already, so the search is slow to leave it.
_SMALL_BURST = 8.0
_SEARCH_DOUBLING = 8.0

_CRUISE_AT = 0.93
_DEEPEST_CUT = 1 / 8
_CRUISE_DOUBLING = 30.0
# An estimate far below the refused rate is only a lower bound, so we soon rise from it.
_RISE_TO = 0.77
_RISE_TIME = 2.5
# A host that allows next to no burst refuses as soon as we pass its rate, and sooner when the
# network brings two requests together. The refused rate is then the better guide.
_NO_BURST = 3.0
_NO_BURST_RISE_TO = 0.88
# Cruising this long without a refusal ends a streak of blocks.
_CALM = 10.0
_BLOCKS_TO_SETTLE = 7
_ANSWERS_TO_A_TICK = 4


class Rate:
    """`interval` is the learned time between starts, or 0 for no pacing.

    Its clock runs on answers, so a host that is left alone earns no higher rate.
    """

    def __init__(self) -> None:
        self.interval = 0.0
        self._searching = False
        self._starts: deque[float] = deque(maxlen=_REMEMBERED_STARTS)
        self._base = self._burst = self._clock = self._rise = 0.0
        self._last_refusal = 0.0  # on that clock
        self._streak = 0  # blocks in close succession
        self._blocked_at = 0.0
        self._accepted = 0  # since that block
        self._unit = 1.0  # seconds to a tick of the clock: slow rates are tested less often

    def resume(self, refused_at: float, resumed_at: float, recent: float) -> None:
        """Choose a rate after a block. `recent` counts the answers in the second before it."""
        blocked = resumed_at - refused_at
        window = blocked if blocked > _LONG_BLOCK + 3 * self.interval else 1.0
        after_search, self._searching = self._searching, not self.interval
        if self._searching:
            self._streak = 0
            self._starts.clear()
            self._burst = max(recent, 1.0)
            self._base = _SEARCH_FROM * self._burst / window
        else:
            self._estimate(refused_at, window, after_search=after_search)
        self._base = max(self._base, _SLOWEST)
        self._clock = self._last_refusal = 0.0
        self._blocked_at, self._accepted = refused_at, 0
        self._streak += 1
        self.interval = 1 / self._base

    def accepted(self, started: float) -> None:
        if not self.interval:
            return
        self._starts.append(started)
        self._accepted += 1
        rate = self._search() if self._searching else self._cruise()
        self.interval = 1 / rate if rate < _FASTEST else 0.0

    def may_be_too_fast(self) -> bool:
        """Note a refusal, and say whether our rate can be its cause.

        A few cuts satisfy any limiter. A host that goes on refusing after them does so at random,
        and to slow down for each such refusal would end in a standstill.
        """
        if self._clock - self._last_refusal >= _CALM:
            self._streak = 0
        self._last_refusal = self._clock
        return self._streak < _BLOCKS_TO_SETTLE

    def _estimate(self, refused_at: float, window: float, *, after_search: bool) -> None:
        """Take the lowest rate at which each kind of limiter would have let us come this far."""
        refused = 1 / self.interval
        ages = [refused_at - start for start in reversed(self._starts) if start < refused_at]
        span = max(window, 2 * self.interval)
        as_window = min(self._burst, sum(age <= span for age in ages)) / span
        as_bucket = max(
            ((n - self._burst) / (age - ages[0]) for n, age in enumerate(ages, 1) if age > ages[0]),
            default=0.0,
        )
        rate = min(refused, max(as_bucket, as_window, _DEEPEST_CUT * refused))
        if self._streak > 3 or (self._streak > 1 and window > _LONG_BLOCK):
            # Those guesses have failed. What got through since the last block is sure to fit.
            passed = self._accepted / (refused_at - self._blocked_at)
            rate = min(refused, max(passed, refused / 2))
        self._base = _CRUISE_AT * rate
        is_vague = window < _LONG_BLOCK and (as_bucket > as_window or self._burst < _SMALL_BURST)
        aim = _RISE_TO * refused if after_search and is_vague else 0.0
        if is_vague and self._burst < _NO_BURST and as_bucket > 2 * as_window and self._streak <= 3:
            aim = (_NO_BURST_RISE_TO if after_search else _CRUISE_AT) * refused
        self._rise = max(aim - self._base, 0.0)
        self._unit = max(1.0, _ANSWERS_TO_A_TICK / rate)

    def _search(self) -> float:
        self._clock = clock = self._clock + min(self.interval, _SEARCH_STEP)
        gain = (_SEARCH_SLOPE * clock + clock**4 / 2) / (1 + (self._base / _SMALL_BURST) ** 2)
        return self._base * (1 + (clock / _SEARCH_DOUBLING) ** 5) + gain

    def _cruise(self) -> float:
        self._clock = clock = self._clock + self.interval / self._unit
        rate = self._base + self._rise * min(clock * self._unit / _RISE_TIME, 1.0)
        return rate * (1 + (clock / _CRUISE_DOUBLING) ** 4)
