"""Learning the request rate that a host accepts.

After a block we hold a rate for a while, then leave it exponentially. One block may be passing
trouble, so the first rate is not held at all. Only a limit that is met again at the same rate
earns a longer hold, since each test of it costs refusals and a pause.
"""

import math
from collections import deque

_SLOWEST = 1 / 60
_FASTEST = 10_000.0  # beyond this, pacing ends
_REMEMBERED_STARTS = 2048

_WINDOW = 1.0  # most limiters count by the second
_MARGIN = 0.06  # we hold this share below an estimate
_DOUBLING = 0.6  # seconds in which the rise above a held rate doubles
_FIRST_RISE = 6.0  # requests a second, while nothing is known of a limit
_HOLD_GROWTH = 4.0
_LONGEST_HOLD = 60.0
_ALIKE = 0.25  # two rates within this share of each other are taken for the same
_DEEPEST_CUT = 1 / 4
# robots.txt, a sitemap, a start page and one more go singly, and so are no sign of a burst.
_OPENING = 4
# The least pause after a slight excess, and the most time that one answer counts for.
_MOMENT = _WINDOW / 4


class Rate:
    """`interval` is the learned time between starts, or 0 for no pacing.

    Its clock runs on answers, so a host that is left alone earns no higher rate.
    """

    def __init__(self) -> None:
        self.interval = 0.0
        self._starts: deque[float] = deque(maxlen=_REMEMBERED_STARTS)
        self._base = self._rise = self._hold = self._clock = self._burst = self._recent = 0.0
        self.accepted_lately = 0  # since the last block
        self._resumed_at = self._last_refused = 0.0
        self._quota = -math.inf  # what was accepted before the last block, if that was a long one
        self._has_quota = self._was_cut = False

    @property
    def is_holding(self) -> bool:
        """Whether we are still below the rate that the host was thought to accept."""
        return bool(self.interval) and self._clock < self._hold

    @property
    def allows_no_burst(self) -> bool:
        return bool(self.interval) and self._burst == 1

    @property
    def pause(self) -> float:
        """Time for the host to forgive a slight excess."""
        return self.interval if self.allows_no_burst else max(self.interval, _MOMENT)

    def begin(
        self, recent: float, burst: float, first_refused: float, last_refused: float, now: float
    ) -> None:
        """Start pacing after a block. The times are starts: `now` is the accepted probe's.

        The host took `recent` requests in the second before, `burst` of them without a refusal.
        """
        self._recent, self._burst = max(recent, 1.0), max(burst, 1.0)
        self._starts.clear()
        self.accepted_lately, self._quota, self._has_quota = 0, -math.inf, False
        self._last_refused, self._resumed_at = last_refused, now
        if _is_long(first_refused, now):
            self.leave(self._recent / _WINDOW)
        else:
            self.hold(self._recent / _WINDOW, 0.0)
            # The larger the burst, the likelier it is a whole window's quota already.
            self._rise = max(self._rise, _FIRST_RISE / self._burst)

    def revise(self, first_refused: float, last_refused: float, now: float) -> None:
        """Choose a rate after a further block."""
        accepted, self.accepted_lately = self.accepted_lately, 0
        is_long, refused = _is_long(first_refused, now), 1 / self.interval
        # Only the same count before one long block after another tells a quota from outages.
        self._has_quota = is_long and (self._has_quota or abs(accepted - self._quota) <= 1)
        self._quota = accepted if is_long else -math.inf
        was_cut, self._was_cut = self._was_cut, self.is_holding
        if self._burst <= _OPENING and accepted > 2 * _OPENING and not self._hold:
            self._burst = 1.0  # Nor is it a small quota, or we would not have come so far.
        rate, lasted = self._estimate(first_refused), first_refused - self._resumed_at
        if not is_long:
            is_costly = last_refused - first_refused > 1.5 * self.interval
            if is_costly and lasted < 2 * _WINDOW and (1 - _ALIKE) * refused < self._base:
                # Too high from the start, as after a burst that spanned two of the host's windows.
                rate = min(rate, accepted / (lasted + _MOMENT))
            rate = max(rate, _DEEPEST_CUT * refused)
        # The more a test has cost, the longer the next is put off.
        first_hold = _WINDOW if is_long else max(_WINDOW, (now - first_refused) * _HOLD_GROWTH)
        if self._has_quota:
            period = now - self._resumed_at
            self.hold(accepted / period, max(period, self._hold) * _HOLD_GROWTH)
        elif self.is_holding and not is_long:
            self._cut(accepted, first_refused, again=was_cut)
        elif math.isclose(rate, self._base, rel_tol=_ALIKE):
            self.hold(rate, max(first_hold, self._hold * _HOLD_GROWTH))
        elif is_long:
            self.leave(rate)
        else:
            self.hold(rate, first_hold)
        if not self._has_quota:
            # The host's rate lies somewhere between the estimate and the refused one.
            self._rise = max(self._rise, _MARGIN * refused)
        self._last_refused, self._resumed_at = last_refused, now

    def hold(self, rate: float, seconds: float) -> None:
        self._base = max((1 - _MARGIN) * rate, _SLOWEST)
        self._rise = _MARGIN * self._base
        self._hold, self._clock = min(seconds, _LONGEST_HOLD), 0.0
        self.interval = 1 / self._base

    def leave(self, rate: float) -> None:
        """Rise quickly from a rate that was probably not the cause of the refusals."""
        self.hold(rate, 0.0)
        self._rise = max(rate / 2, _FIRST_RISE / self._burst)

    def accepted(self, started: float) -> None:
        if not self.interval:
            return
        self._starts.append(started)
        self.accepted_lately += 1
        self._clock += min(self.interval, _MOMENT)
        rate = self._base + self._rise * math.exp2((self._clock - self._hold) / _DOUBLING)
        self.interval = 1 / rate if rate < _FASTEST else 0.0

    def _cut(self, accepted: int, refused_at: float, *, again: bool) -> None:
        """The held rate was too high. What got through between two refusals is sure to fit."""
        seconds = refused_at - self._last_refused
        if not again:  # First suppose that the pause between them earned us little.
            seconds = min(seconds, refused_at - self._resumed_at + _MOMENT)
        rate = min(accepted / max(seconds, self.interval), self._base)
        if self.allows_no_burst and not again:
            rate = self._base  # The network may only have brought two requests together.
        self._starts.clear()  # What they suggested has just proved wrong.
        self._recent = min(self._recent, max(rate, (1 - _ALIKE) * self._base) * _WINDOW)
        self.hold(max(rate, _DEEPEST_CUT * self._base), _WINDOW if again else self._hold)

    def _estimate(self, refused_at: float) -> float:
        """The lowest rate at which a window or a token bucket would have let us come this far."""
        ages = sorted(refused_at - start for start in self._starts if start < refused_at)
        span = max(_WINDOW, 2 * self.interval)
        as_window = min(self._recent, sum(age <= span for age in ages)) / span
        as_bucket = max(
            ((n - self._burst) / (age - ages[0]) for n, age in enumerate(ages, 1) if age > ages[0]),
            default=0.0,
        )
        return min(max(as_bucket, as_window, _DEEPEST_CUT * self._base), 1 / self.interval)


def _is_long(first_refused: float, resumed: float) -> bool:
    """Refusals that went on while we sent next to nothing say little of our rate."""
    return resumed - first_refused > 2 * _WINDOW
