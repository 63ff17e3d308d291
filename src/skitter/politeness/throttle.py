"""What refusals (429 and 503) mean, and how long to back off after them."""

import math
from random import random

from skitter.politeness.rate import Rate

_FIRST_BACK_OFF = 1.0
_PACED_BACK_OFF = 0.2  # a known rate is overstepped only slightly
_LONGEST_BACK_OFF = 60.0
_JITTER = 0.2
# A refusal that may be one URL's own fault, or chance, costs its host only this.
_BREATHER = 0.05
# Each newly refused URL adds 1 to the suspicion and each answer fades it. Passing the threshold
# takes four refusals close together, or a steady quarter of all requests.
_FADE = 0.9
_SUSPICIOUS = 3.9
_OVERWHELMING = 6.0  # over half of all requests: for a host that also refuses at random
_MANY_URLS = 3
_REMEMBERED_URLS = 4096


class Throttle:
    """The state of a host that has refused a request.

    A refusal that is believed blocks the host: after a back-off, one request at a time probes it,
    and each refused probe doubles the back-off. The first answer ends the block and sets the rate.
    """

    __slots__ = (
        "_back_off",
        "_blocked_at",
        "_blocked_until",
        "_host_at_fault",
        "_refused",
        "_struck_at",
        "_suspicion",
        "_tells_of_rate",
        "_unanswered",
        "blocked",
        "last_refusal",
        "rate",
        "refusing_since",
    )

    def __init__(self) -> None:
        self.rate = Rate()
        self.blocked = False
        self.refusing_since = math.inf
        self.last_refusal = self._blocked_at = self._blocked_until = self._struck_at = -math.inf
        self._back_off = self._suspicion = 0.0
        self._unanswered = 0  # URLs refused for the first time since the last answer
        self._host_at_fault = False
        self._tells_of_rate = False  # a block over URLs that were refused before does not
        self._refused: set[int] = set()

    def is_throttling(self, now: float) -> bool:
        return self._unanswered >= _MANY_URLS or (self._host_at_fault and now < self._blocked_until)

    def answered(self, started: float, url: str | None, recent: float) -> None:
        self.refusing_since = math.inf
        self._unanswered = 0
        self._suspicion *= _FADE
        self._refused.discard(hash(url))
        if self.blocked and started > self._struck_at:
            if self._tells_of_rate:
                self.rate.resume(self._blocked_at, started, recent)
            self.blocked = self._host_at_fault = self._tells_of_rate = False
        self.rate.accepted(started)

    def refused(
        self, started: float, now: float, url: str | None, *, too_many: bool, told_to_wait: bool
    ) -> float:
        """Note a 429 (`too_many`) or a 503, and return when to go on."""
        nothing_answered = self.refusing_since < math.inf
        self.refusing_since = min(self.refusing_since, now)
        self.last_refusal = now
        if self._is_new(url):
            self._unanswered += 1
            self._suspicion += 1
            if not self.rate.may_be_too_fast():
                if self._suspicion < _OVERWHELMING:
                    return now + _BREATHER
                self._host_at_fault = True
            elif (
                self.rate.interval  # known to have a limit
                or self._suspicion >= _SUSPICIOUS
                or self._unanswered >= _MANY_URLS
            ):
                self._host_at_fault = True
            elif not (too_many or told_to_wait):
                return now + _BREATHER
            self._tells_of_rate = True
        elif not (nothing_answered if too_many else self._unanswered >= _MANY_URLS):
            return now
        # Requests that were already on their way when the last back-off began are old news.
        if started > self._struck_at:
            self._strike(started, now)
        return self._blocked_until

    def _strike(self, started: float, now: float) -> None:
        if self.blocked:
            back_off = 2 * self._back_off
        else:
            self.blocked, self._blocked_at = True, started
            interval = self.rate.interval
            back_off = max(_PACED_BACK_OFF, 2 * interval) if interval else _FIRST_BACK_OFF
        self._back_off = min(back_off, _LONGEST_BACK_OFF / (1 + _JITTER))
        self._struck_at = now
        self._blocked_until = now + self._back_off * (1 + _JITTER * random())

    def _is_new(self, url: str | None) -> bool:
        if url is None:
            return True
        if hash(url) in self._refused:
            return False
        if len(self._refused) >= _REMEMBERED_URLS:
            self._refused.clear()
        self._refused.add(hash(url))
        return True
