"""What refusals (429 and 503) mean, and how long to back off after them.

A refusal has one of four causes, and each is told by an experiment:

- Our rate: the refusals end when we slow down, and come back when we speed up.
- Passing trouble: they end, and do not come back.
- Chance: they go on although we slow down. That share is then tolerated.
- The URL: it is refused while a witness, a URL that has worked before, is answered.

A host that has served nothing, and never says 429 or Retry-After, gives no sign that waiting helps.
After a minute the refused URLs count as broken. If it goes on to refuse others, it is down.
"""

import math
from random import random

from msgspec import Struct

from skitter.politeness.rate import Rate

_BREATHER = 0.05  # all that a stray refusal costs its host
_FIRST_BACK_OFF = 0.5
# A host that comes back is left waiting for at most a sixth of the time that it was away.
_BACK_OFF_GROWTH = 1.15
_LONGEST_BACK_OFF = 60.0
_JITTER = 0.2

_SEVERAL = 3  # URLs, cuts or refusals: fewer may be a coincidence
_STRAY_ODDS = 0.05  # refusals for each answer that raise no suspicion
_CALM = 2 / _STRAY_ODDS  # answers in a row
_HIGHEST_ODDS = 1.25  # enough for a host that refuses each page once
_PROBES_FOR_A_LONE_URL = 8
_REMEMBERED_URLS = 4096
_BLIND_SECONDS = 60.0  # long enough for a quota by the minute that an earlier run has spent


class _Suspect(Struct):
    """A URL that has been refused and not answered since."""

    refusals: int = 0
    answers_then: int = -1  # the host's count at its last refusal


class _Block(Struct):
    """The first two times are the starts of refused requests."""

    first_refused: float
    last_refused: float
    back_off: float
    tells_of_rate: bool = False
    probes: int = 0


class _Cuts(Struct):
    """Cuts in a row, none of which brought calm."""

    interval_before: float
    answers_before: int
    refusals_before: int
    count: int = 0


class Throttle:
    """The state of a host that has refused a request.

    Refusals that are believed block the host: after a back-off, one request at a time probes it,
    and each refused probe lengthens the back-off. The first answer ends the block and sets a rate.
    """

    def __init__(self, at_once: int) -> None:
        self.rate = Rate()
        self.block: _Block | None = None
        self.refusing_since = math.inf
        self.last_refusal = self._struck_at = -math.inf
        #: Whether the latest refusal was the host's doing.
        self.is_throttling = False
        self.wants_witness = False
        #: Whether these refusals came with a 429 or Retry-After, or after pages that worked.
        self.is_worth_waiting = False
        self._has_given_up = False
        self._answers = self._refusals = 0  # the latter without those in blocks
        self._calm = 0  # answers since the last refusal
        self._unanswered = 0  # URLs refused since the last answer
        self._suspicion = 0.0
        self._suspected_since = (0.0, 0, 0)  # a time, and the two counts then
        self._overtaking = 0  # answers to requests that started after that time
        self._tolerated = 0.0  # refusals for each answer that come whatever our rate
        self._patience = max(at_once, 8) + _SEVERAL + 1  # chance can take a whole flight
        self._cuts: _Cuts | None = None
        self._cuts_needed = _SEVERAL
        self._suspects: dict[int, _Suspect] = {}
        self._broken: set[int] = set()
        self._witnesses = 0  # answered in a row
        self._witness_asked = False

    @property
    def is_down(self) -> bool:
        return self._has_given_up and self.block is not None and not self.is_worth_waiting

    def answered(self, started: float, url: str | None, recent: float) -> None:
        """`recent` counts the answers in the second up to the one before this."""
        if (block := self.block) is not None and started > self._struck_at:
            if block.tells_of_rate:
                self._learn(block, started, recent)
            self.block, self._suspicion = None, 0.0
            self.wants_witness, self._witnesses = False, 0
        self._note_answer()
        self._suspicion = max(self._suspicion - max(self._tolerated, _STRAY_ODDS), 0.0)
        self._calm += 1
        self._overtaking += started > self._suspected_since[0]
        if self._calm * self._tolerated > 2 * self._patience:
            self._tolerated = 0.0
        self._suspects.pop(hash(url), None)
        if hash(url) in self._broken:
            self._broken.clear()  # The witness was only the first to find the host back.
        self.rate.accepted(started)

    def witnessed(self) -> None:
        """One witness may be the first to find the host back. Two around a refusal are proof."""
        self._note_answer()
        self._witness_asked = False
        self._witnesses += 1
        if self._witnesses > 1:
            self._blame_urls()

    def refused(
        self, started: float, now: float, url: str | None, *, too_many: bool, told_to_wait: bool
    ) -> float:
        """Note a 429 (`too_many`) or a 503, and return when to go on."""
        if url is not None and hash(url) in self._broken and not too_many:
            self.is_throttling = False
            return now
        if self._witness_asked and not self.wants_witness:  # The witness was refused too.
            self._witness_asked, self._witnesses = False, 0
        self.refusing_since = min(self.refusing_since, now)
        self.last_refusal, self._calm = now, 0
        self.is_worth_waiting |= too_many or told_to_wait
        suspect = self._suspect(url)
        is_new, persists = not suspect.refusals, suspect.answers_then == self._answers
        suspect.refusals += 1
        suspect.answers_then = self._answers
        self._unanswered += not persists
        is_widespread = self._unanswered >= _SEVERAL
        may_be_chance = bool(self._tolerated) and suspect.refusals <= _SEVERAL
        if self.block is not None:
            # Requests that were already on their way when the back-off began are old news.
            is_believed = started > self._struck_at
        elif is_new or (self.rate.interval and not (too_many or self._tolerated)):
            is_believed = self._is_suspicious(started, told_to_wait=told_to_wait)
        else:
            is_believed = persists and (too_many or is_widespread) and not may_be_chance
        until = self._strike(started, now) if is_believed else now
        if (block := self.block) is None:
            self.is_throttling = may_be_chance
            return now + _BREATHER if is_new and not self._tolerated else now
        is_in_vain = now - self.refusing_since >= _BLIND_SECONDS and not self.is_worth_waiting
        if is_in_vain and block.probes and not self._has_given_up:
            self.forget_refusals()
            self._blame_urls()
            self._has_given_up, self.is_throttling = True, False
            return now
        # With no witness to ask, a URL that is alone in being refused is blamed in the end.
        self.is_throttling = is_widespread or block.probes < _PROBES_FOR_A_LONE_URL
        block.last_refused = max(block.last_refused, started)
        block.tells_of_rate |= suspect.refusals <= 2 or not too_many
        if is_believed and not too_many and self._is_time_for_witness(block):
            # Without a pause, or the host could have come back in between.
            self.wants_witness = self._witness_asked = True
            return now
        return until

    def forget_refusals(self) -> None:
        self.refusing_since, self._unanswered = math.inf, 0
        self.is_worth_waiting = self._has_given_up = False

    def _note_answer(self) -> None:
        self.forget_refusals()
        self._answers += 1

    def _blame_urls(self) -> None:
        self._broken.update(self._suspects)
        self.block, self._suspicion = None, 0.0
        self.wants_witness = self._witness_asked = False

    def _is_suspicious(self, started: float, *, told_to_wait: bool) -> bool:
        """Weigh a refusal against the answers around it."""
        if not self._suspicion:
            self._suspected_since = (started, self._answers, self._refusals)
            self._overtaking = 0
        self._refusals += 1
        self._suspicion += 1
        if self._tolerated:
            return self._suspicion >= self._patience
        self._suspicion += told_to_wait
        return bool(self.rate.interval) or self._suspicion >= _SEVERAL

    def _is_time_for_witness(self, block: _Block) -> bool:
        """After 2, 4, 8... probes, or at once if the last witness was answered."""
        return bool(self._witnesses) or (block.probes > 1 and block.probes.bit_count() == 1)

    def _strike(self, started: float, now: float) -> float:
        if (block := self.block) is not None:
            block.probes += 1
            block.back_off = max(_BACK_OFF_GROWTH * block.back_off, _FIRST_BACK_OFF)
        else:
            block = self.block = _Block(started, started, _FIRST_BACK_OFF)
            if self.rate.interval:
                block.back_off = self.rate.pause
        block.back_off = min(block.back_off, _LONGEST_BACK_OFF / (1 + _JITTER))
        self._struck_at = now
        return now + block.back_off * (1 + _JITTER * random())

    def _learn(self, block: _Block, now: float, recent: float) -> None:
        rate, cuts = self.rate, self._cuts
        if self._tolerated > _STRAY_ODDS:
            # These refusals were not chance, so the others may not have been either.
            self._tolerated /= 2
            self._cuts_needed += 1
        else:
            self._tolerated = 0.0
        if not (interval := rate.interval):
            burst = recent - self._overtaking
            rate.begin(recent, burst, block.first_refused, block.last_refused, now)
            self._cuts = None
            self._try_half_speed(block)
            return
        was_holding, accepted = rate.is_holding, rate.accepted_lately
        rate.revise(block.first_refused, block.last_refused, now)
        # Refusals in quick succession after one long calm are no chance: the limit has fallen.
        if (
            cuts
            and cuts.count == 1
            and self._answers - cuts.answers_before > _CALM * (accepted + 1)
        ):
            cuts = None
        if cuts is None or (accepted >= _CALM and not was_holding):
            self._cuts = _Cuts(rate.interval, self._answers, self._refusals)
        elif block.probes <= 1:
            cuts.count += 1
            is_halved = interval >= 2 * cuts.interval_before
            # Under a limit, each cut brings a longer calm than all those before.
            has_helped = accepted > max(self._answers - cuts.answers_before - accepted, _CALM / 2)
            if cuts.count >= self._cuts_needed and was_holding and is_halved and not has_helped:
                self._undo(cuts)

    def _undo(self, cuts: _Cuts) -> None:
        odds = (self._refusals - cuts.refusals_before) / (self._answers - cuts.answers_before)
        self._tolerated, self._cuts = min(2 * odds, _HIGHEST_ODDS), None
        self.rate.leave(1 / cuts.interval_before if cuts.interval_before else math.inf)

    def _try_half_speed(self, block: _Block) -> None:
        """If most requests were answered at full speed, no limiter would refuse half of that."""
        since, answers_then, refusals_then = self._suspected_since
        answers, refusals = self._answers - answers_then, self._refusals - refusals_then
        is_sparse = self._unanswered < _SEVERAL <= refusals <= answers / 2
        if is_sparse and not block.probes and self.last_refusal > since:
            half = answers / (self.last_refusal - since) / 2
            # Long enough for chance to strike as often again.
            self.rate.hold(half, _SEVERAL * answers / half)
            self._cuts = _Cuts(0.0, answers_then, refusals_then, count=1)

    def _suspect(self, url: str | None) -> _Suspect:
        if url is None:
            return _Suspect()
        if len(self._suspects) >= _REMEMBERED_URLS:
            self._suspects.clear()
            self._broken.clear()
        return self._suspects.setdefault(hash(url), _Suspect())
