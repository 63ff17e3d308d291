"""How many tasks fit in memory.

A task takes its memory long after it was admitted, when its page has arrived. Stopping at a
threshold is therefore too late, and room is set aside for each task before it starts.
"""

import gc
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

from skitter.concurrency.slots import Slots

_UNTRIED_TASK_BYTES = 32 << 20
_FEW_TASKS = 12  # more than one host may take, so that a slow one cannot fill the start
_PLANNED_SHARE = 0.85  # of the room below the stop; the rest absorbs a wrong estimate
_COST_HALF_LIFE = 20.0
_COLLECT_INTERVAL = 10.0


@dataclass(frozen=True, slots=True)
class MemoryReading:
    """Bytes in use, their peak since the reading before, and the thresholds."""

    used: int
    peak: int
    resume_at: float
    stop_at: float
    critical_at: float


@dataclass(slots=True)
class _Round:
    """A stretch in which as many tasks end as ran at once, so that their cost has shown."""

    tasks: int
    low: int
    peak: int
    ended_before: int
    released: int = 0


class Headroom:
    """Learns what a task costs from readings. No I/O."""

    def __init__(self, used: int, ended: int, now: float) -> None:
        self._base = self._last_used = used
        self._proven = _Round(0, used, used, ended)
        self._round = _Round(0, used, used, ended)
        self._released_per_task = 0.0
        self._seen_at = now

    def tasks_that_fit(self, reading: MemoryReading, running: int, ended: int, now: float) -> int:
        """`running` is the most at once since the call before; `ended` is a running total."""
        self._learn(reading, running, ended, now)
        tasks = self._proven.tasks
        peak = max(self._proven.peak, self._round.peak)
        room = (reading.stop_at - self._base) * _PLANNED_SHARE
        spare = self._base + room - peak
        if spare < 0 and peak < reading.stop_at:
            return tasks

        # Growth since the start is charged to the tasks. But some of it is the frontier or a
        # browser, and one more task cannot cost more than use has been seen to swing.
        average = max(1, peak - self._base) / max(1, tasks)
        swing = peak - min(self._proven.low, self._round.low)
        cost = min(average, max(_UNTRIED_TASK_BYTES, swing))
        # Pages so far may have been light. Beyond a few, untried tasks get twice the room.
        untried = spare / _UNTRIED_TASK_BYTES
        untried = max(min(untried, _FEW_TASKS), untried / 2)
        fit = tasks + min(spare / cost, max(tasks, untried))
        # Tasks that now take turns at holding memory may all hold it at once again.
        return math.floor(min(fit, room / max(1, self._released_per_task)))

    def _learn(self, reading: MemoryReading, running: int, ended: int, now: float) -> None:
        self._base = min(self._base, reading.used)
        current = self._round
        current.tasks = max(current.tasks, running)
        current.low = min(current.low, reading.used)
        current.peak = max(current.peak, reading.peak)
        current.released += max(0, max(self._last_used, reading.peak) - reading.used)
        self._last_used = reading.used

        self._released_per_task *= 0.5 ** ((now - self._seen_at) / _COST_HALF_LIFE)
        self._seen_at = now
        done = ended - current.ended_before
        if tasks := current.tasks:
            # One large page among few tasks says little about the rest.
            released = min(current.released / max(tasks, done), _UNTRIED_TASK_BYTES * tasks)
            self._released_per_task = max(self._released_per_task, released)

        if done >= current.tasks:
            self._proven = current
            self._round = _Round(0, reading.used, reading.used, ended)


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
        self._collected_at = -math.inf

    @property
    def tasks_that_fit(self) -> int | None:
        return None if self.measure is None else self._fit

    def observe(self, reading: MemoryReading, now: float) -> None:
        slots = self._slots
        self.reading, self.read_at = reading, now
        self._headroom = self._headroom or Headroom(reading.used, slots.ended, now)
        self._fit = self._headroom.tasks_that_fit(reading, slots.peak("memory"), slots.ended, now)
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
