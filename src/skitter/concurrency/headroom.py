"""How many tasks fit in memory.

A task takes its memory long after it was admitted, when its page has arrived. Stopping at a
threshold is therefore too late, and room is set aside for each task before it starts.
"""

import gc
import math
import sys
from collections.abc import Callable

from msgspec import Struct

from skitter.concurrency.slots import Slots

_UNTRIED_TASK_BYTES = 32 << 20
_FEW_TASKS = 12  # more than one host may take, so that a slow one cannot fill the start
_PLANNED_SHARE = 0.85  # of the room below the stop; the rest absorbs a wrong estimate
_COST_HALF_LIFE = 20.0
_COLLECT_INTERVAL = 10.0


class MemoryReading(Struct, frozen=True):
    """Bytes in use, their peak since the reading before, and the thresholds."""

    used: int
    peak: int
    resume_at: float
    stop_at: float
    critical_at: float


class _Round(Struct):
    """A stretch in which as many pages end as tasks ran at once, so that their cost has shown."""

    low: int
    peak: int
    tasks: int = 0
    ended: int = 0
    pages: int = 0
    released: int = 0

    @property
    def pages_at_once(self) -> float:
        return self.tasks * self.pages / max(1, self.ended)


class Headroom:
    """Learns what a task costs from readings. No I/O."""

    def __init__(self, used: int, now: float) -> None:
        self._base = self._last_used = used
        self._proven = _Round(used, used)
        self._round = _Round(used, used)
        self._pages = self._released = 0
        self._released_per_task = 0.0
        self._seen_at = now

    def learn(self, reading: MemoryReading, now: float, tasks: int, ended: int, pages: int) -> None:
        """Since the call before, `tasks` ran at once and `ended` ended, `pages` with a page."""
        fall = max(self._last_used, reading.peak) - reading.used
        self._last_used = reading.used
        self._base = min(self._base, reading.used)
        self._pages += pages
        self._released += fall
        current = self._round
        current.low = min(current.low, reading.used)
        current.peak = max(current.peak, reading.peak)
        current.tasks = tasks = max(current.tasks, tasks)
        current.ended += ended
        current.pages += pages
        current.released += fall

        self._released_per_task *= 0.5 ** ((now - self._seen_at) / _COST_HALF_LIFE)
        self._seen_at = now
        if tasks:
            # One large page among few says little about the rest, and the allocator may give back
            # many tasks' memory in one piece. So a high figure needs the whole run's support.
            overall = self._released / max(tasks, self._pages)
            credible = max(_UNTRIED_TASK_BYTES, min(overall, _UNTRIED_TASK_BYTES * tasks))
            released = min(current.released / max(tasks, current.pages), credible)
            self._released_per_task = max(self._released_per_task, released)

        if current.pages >= tasks:
            self._proven, self._round = current, _Round(reading.used, reading.used)

    def tasks_that_fit(self, stop_at: float) -> int:
        tasks, pages = self._proven.tasks, self._proven.pages_at_once
        peak = max(self._proven.peak, self._round.peak)
        room = (stop_at - self._base) * _PLANNED_SHARE
        spare = self._base + room - peak
        if spare < 0 and peak < stop_at:
            return tasks

        # Growth since the start is charged to the pages. But some of it is the frontier or a
        # browser, and one more page cannot cost more than use has been seen to swing.
        average = max(1, peak - self._base) / max(1, pages)
        swing = peak - min(self._proven.low, self._round.low)
        measured = spare / min(average, max(_UNTRIED_TASK_BYTES, swing))
        if pages and measured > 2:
            measured /= 2  # The peak so far may be luck, so go only half the way.
        # Pages so far may have been light. Beyond a few, untried tasks get twice the room.
        untried = spare / _UNTRIED_TASK_BYTES
        untried = max(min(untried, _FEW_TASKS), untried / 2)
        fit = min(pages + measured, tasks + max(tasks, untried))
        # Tasks that now take turns at holding memory may all hold it at once again.
        return math.floor(min(fit, room / max(1, self._released_per_task)))


class MemoryGuard:
    """Turns the memory signal's readings into a limit on tasks, and tracks pressure."""

    def __init__(self, slots: Slots, on_change: Callable[[], None]) -> None:
        self.measure: Callable[[], None] | None = None
        """Takes a reading now. The memory signal sets it when it starts."""
        self.reading: MemoryReading | None = None
        self.read_at = -math.inf
        self.pressure_since: float | None = None
        self._slots = slots
        self._on_change = on_change
        self._headroom: Headroom | None = None
        self._fit = 1
        self._ends = (slots.ended, slots.ended_without_page)
        self._collected_at = -math.inf

    @property
    def tasks_that_fit(self) -> int | None:
        return None if self.measure is None else self._fit

    def observe(self, reading: MemoryReading, now: float) -> None:
        slots = self._slots
        self.reading, self.read_at = reading, now
        before, self._ends = self._ends, (slots.ended, slots.ended_without_page)
        ended = slots.ended - before[0]
        pages = ended - (slots.ended_without_page - before[1])
        self._headroom = self._headroom or Headroom(reading.used, now)
        self._headroom.learn(reading, now, slots.peak("memory"), ended, pages)
        self._fit = self._headroom.tasks_that_fit(reading.stop_at)
        if reading.used <= reading.resume_at:
            self.pressure_since = None
        elif reading.used >= reading.stop_at and self.pressure_since is None:
            self.pressure_since = now
        stalled = self.pressure_since is not None and not slots.running
        if stalled and now - self._collected_at >= _COLLECT_INTERVAL:
            self._collected_at = now
            _give_back_memory()
        self._on_change()

    def stand_down(self) -> None:
        """Stop limiting, because memory cannot be read."""
        self.measure = self.reading = self.pressure_since = None
        self._on_change()


def _give_back_memory() -> None:
    """Free garbage and the allocator's spare pages, which a stopped crawl would hold for good."""
    gc.collect()
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
            trim(0)
