"""How many requests a host takes at once, judged by latency and errors."""

import math

_SHORTEST_ROUND = 8
# Latency has climbed when even the fastest answer of a round takes this many times the usual, plus
# slack for our own busy event loop. Large pages and short freezes leave the fastest one alone.
_CLIMB = 2.0
_SLACK = 0.1
# Two rounds within this ratio of each other count as equally fast.
_SAME = 0.75
_FEWEST_FAILURES = 3
_FAILING_SHARE = 0.25


class Limit:
    """Halves on trouble, and grows by one after each round of answers without any.

    Halving for latency is an experiment. If answers come no faster, the pages are slow and we are
    not the cause: the limit goes back, and that latency becomes the usual one.
    """

    __slots__ = (
        "_answers",
        "_failures",
        "_fastest",
        "_lowered_at",
        "_total",
        "_trial",
        "_usual",
        "ceiling",
        "value",
    )

    def __init__(self, ceiling: int) -> None:
        self.value = self.ceiling = ceiling
        self._usual: float | None = None
        self._lowered_at = -math.inf
        # The limit and mean latency before a halving that has yet to prove itself.
        self._trial: tuple[int, float] | None = None
        self._answers = self._failures = 0
        self._total = 0.0
        self._fastest = math.inf

    def answered(self, started: float, now: float, *, is_page: bool) -> None:
        if started < self._lowered_at:
            return
        if not is_page and self._usual is None and self.value == self.ceiling:
            return  # Only pages say what is usual.
        latency = now - started
        self._total += latency
        if latency < self._fastest:
            self._fastest = latency
        self._answers = answers = self._answers + 1
        if answers >= _SHORTEST_ROUND and answers >= 2 * self.value:
            self._judge_round(now)
            self._begin_round()

    def failed(self, started: float, now: float) -> None:
        if started < self._lowered_at:
            return
        self._failures += 1
        if self._failures >= max(
            _FEWEST_FAILURES, _FAILING_SHARE * (self._answers + self._failures)
        ):
            self._trial = None
            self._halve(now)
            self._begin_round()

    def _judge_round(self, now: float) -> None:
        mean = self._total / self._answers
        usual = self._fastest if self._usual is None else self._usual
        self._usual = min(usual, (3 * usual + mean) / 4)
        trial, self._trial = self._trial, None
        if trial is not None and _SAME * trial[1] <= mean <= trial[1] / _SAME:
            self.value, self._usual = trial[0], mean
        elif self._fastest > _CLIMB * usual + _SLACK:
            self._trial = (self.value, mean)
            self._halve(now)
        elif self.value < self.ceiling:
            self.value += 1

    def _halve(self, now: float) -> None:
        self.value = (self.value + 1) // 2
        self._lowered_at = now

    def _begin_round(self) -> None:
        self._answers = self._failures = 0
        self._total = 0.0
        self._fastest = math.inf
