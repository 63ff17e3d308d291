"""Decides when a page's content is complete. It does no I/O and is given the time."""

import math

import msgspec

# Amounts of text, in characters, outside menus, headers and footers.
_BARE = 40
_THIN = 200
_SUBSTANTIAL = 800

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.25
# The quiet that is asked of an empty page, or one with sockets or workers, whose work is unseen.
_GRACE = 0.5
# A page that keeps growing is cut off after this many times the patience.
_MAX_PATIENCE = 5


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """One look at a document. page.js fills it in."""

    #: Differs from one document to the next.
    document: float = 0
    state: str = "complete"
    text: int = 0
    content: int = 0
    digest: int = 0
    #: Whether it shows a note such as "Loading".
    placeholder: bool = False
    #: Seconds until the page's next timer.
    next_timer: float | None = None
    signals: int = 0
    channels: int = 0
    unanswered: int = 0

    @property
    def unfilled(self) -> bool:
        """Whether the page looks as if its content is still to come."""
        return self.content < (_SUBSTANTIAL if self.placeholder else _BARE)

    @property
    def empty(self) -> bool:
        """Whether it is plain that content is missing."""
        return self.unfilled and (self.placeholder or not self.content)


class Settling:
    """Follows one wait for a document.

    The wait ends as soon as two looks in a row agree and nothing is pending. Clocks, polls and
    animations are always pending, so pending work counts only for a while after the text last
    grew: `patience` seconds for timers, and longer for requests and for pages with little text.
    A `lenient` wait expects no text, as suits frames and error pages.
    """

    def __init__(self, patience: float, now: float, *, lenient: bool = False) -> None:
        self._patience = patience
        self._lenient = lenient
        self._started = self._grew = self._changed = now
        #: When the wait last had to go on whatever the limits.
        self._held = -math.inf
        self._longest = 0
        self._last: Probe | None = None
        self._last_activity: tuple[int, ...] | None = None

    def pause(self, probe: Probe, requests: int, pending: bool, now: float) -> float | None:
        """Seconds until the next look, or None if the page has settled.

        `requests` counts those that the page has made, and `pending` says whether any is open.
        """
        if self._last and probe.document != self._last.document:
            self._started, self._longest = now, 0
        if probe.text > self._longest or probe.state == "loading":
            self._grew, self._longest = now, probe.text
        activity = (probe.digest, probe.signals, requests)
        active = activity != self._last_activity
        if active:
            self._changed = now
        self._last, self._last_activity = probe, activity

        pause = min(max((now - self._grew) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        unfilled = probe.unfilled and not self._lenient
        if probe.state == "loading" or (unfilled and pending):
            self._held = now
            return pause
        if probe.empty and now - self._held < _GRACE:
            return pause
        limit = self._patience * _MAX_PATIENCE
        if now - self._started >= limit:
            return None
        thin = probe.content < _THIN and not self._lenient
        for_timers = limit if unfilled else self._patience * (2 if thin else 1)
        for_requests = limit if thin else self._patience * 2.5
        idle = now - self._grew
        if pending or probe.unanswered or probe.state != "complete":
            return pause if idle < max(for_requests, for_timers) else None
        timer = math.inf if probe.next_timer is None else probe.next_timer
        if idle + timer <= for_timers:
            return max(pause, min(timer, _LONGEST_PAUSE))
        if idle >= for_timers:
            return None
        if active:
            return _SHORTEST_PAUSE
        quiet = now - self._changed
        empty = probe.empty and not self._lenient
        if empty and probe.channels:
            return pause
        return pause if (empty or probe.channels) and quiet < _GRACE else None
