"""Decides the desired concurrency. No I/O: the time and the load are arguments."""

import math
from enum import Enum, auto

from msgspec import Struct

_MIN_TRIAL_SECONDS = 0.3
_MIN_TRIAL_TASKS = 8
_FINE_STEP = 4 / 3
_LONG_TRIAL = 8
# Gain is the relative change in throughput over that in tasks: 1 when waiting on the network
# is all that tasks do, 0 when the processor is the bottleneck.
_GAIN_THAT_PAYS = 0.2
_GAIN_TO_DOUBLE = 0.7
_QUICK_TASK_SECONDS = 0.5
_STALL_SECONDS = 1.0
_NORMAL_PILE = 8
# What tasks cost shows only when some have ended, so growth stays within reach of that.
_UNPROVEN_TASKS = 256
_TASKS_PER_ENDED = 4


class Load(Enum):
    IDLE = auto()
    RISING = auto()
    """There are signs of load, but not yet over the long window."""
    CPU_BUSY = auto()
    LOOP_LATE = auto()
    OVERLOADED = auto()


class _Trial(Struct):
    """A measurement of throughput at one level, once the tasks of the level before have left."""

    level: int
    since: float
    ended: int
    settled: bool = False
    peak: int = 0
    extended: bool = False


class _Stall(Struct, frozen=True):
    """A long wait between two steps, in which the loop worked off a pile of ready tasks."""

    seconds: float
    peak: int
    ended_before: int

    def tasks_needed(self, ended: int) -> int:
        """The level without the tasks that only stood in the pile."""
        surplus = max(0, ended - self.ended_before - _NORMAL_PILE) * (
            1 - _STALL_SECONDS / self.seconds
        )
        return max(self.peak - math.floor(surplus), self.peak // 8)


class Scaler:
    """Doubles from a cold start, then grows while idle and backs off while overloaded.

    A full processor is different: fewer tasks do not relieve it until they also do less work, and
    other programs may be what fills it. There the scaler tries levels and keeps to the lowest
    that gives the full throughput.
    """

    def __init__(
        self, *, least: int, most: int, interval: float, used_ratio: float, up: float, down: float
    ) -> None:
        self.least, self.most, self.desired = least, most, least
        self.interval = interval
        self._used_ratio, self._up, self._down = used_ratio, up, down
        self.restart()

    def restart(self) -> None:
        self._cold = True
        self._last_step: tuple[float, int] | None = None
        self._stall: _Stall | None = None
        self._forget_trials()

    def set_desired(self, desired: int) -> None:
        self.desired = self._clamp(desired)

    def step(self, now: float, load: Load, peak: int, ended: int) -> None:
        """`peak` is the most tasks at once since the step before; `ended` is a running total."""
        self._shed_pile(now, peak, ended, late=load is Load.LOOP_LATE)
        if load in (Load.CPU_BUSY, Load.LOOP_LATE):
            self._search(now, peak, ended, late=load is Load.LOOP_LATE)
            return
        self._forget_trials()
        if load is Load.OVERLOADED:
            self._cold = False
            self.set_desired(self.desired - math.ceil(self.desired * self._down))
        elif load is Load.IDLE and self._is_used(peak):
            grown = 2 * self.desired if self._cold else self.desired * (1 + self._up)
            proven = max(self.desired, _UNPROVEN_TASKS, _TASKS_PER_ENDED * ended)
            self.set_desired(min(max(round(grown), self.desired + 1), proven))

    def _shed_pile(self, now: float, peak: int, ended: int, *, late: bool) -> None:
        """Cut at once after a stall. Trials would take so long that tasks would time out."""
        then, ended_before = self._last_step or (now, ended)
        self._last_step = (now, ended)
        # A stall is judged at the next step too, since its tasks may end just after it.
        stall, self._stall = self._stall, None
        if late and (delay := now - then - self.interval) > _STALL_SECONDS:
            stall = self._stall = _Stall(delay, peak, ended_before)
        if stall and (needed := stall.tasks_needed(ended)) < min(stall.peak, self.desired):
            self._cold = False
            self._forget_trials()
            self.set_desired(needed)

    def _forget_trials(self) -> None:
        self._trial: _Trial | None = None
        self._before: tuple[int, float] | None = None
        self._free_cuts = 0

    def _clamp(self, level: int) -> int:
        return max(self.least, min(self.most, level))

    def _is_used(self, peak: int) -> bool:
        return peak >= self.desired * self._used_ratio

    def _search(self, now: float, peak: int, ended: int, *, late: bool) -> None:
        trial = self._trial
        if trial is None or trial.level != self.desired:
            self._trial = _Trial(self.desired, now, ended)
            return
        done = ended - trial.ended
        if not trial.settled:
            if done >= trial.level and peak <= trial.level:
                self._trial = _Trial(trial.level, now, ended, settled=True)
            return
        trial.peak = max(trial.peak, peak)
        length = _LONG_TRIAL if trial.extended else 1
        enough = max(trial.level, 2) if self._cold else max(2 * trial.level, _MIN_TRIAL_TASKS)
        if done < enough * length or now - trial.since < _MIN_TRIAL_SECONDS * length:
            return
        if not self._is_used(trial.peak):
            # Something else is the limit, so this level was not really tried.
            self._forget_trials()
            return
        rate = done / (now - trial.since)
        level = self._next_level(trial, rate, late)
        if level is None:
            trial.extended = True
            return
        self._before = (trial.level, rate)
        self.set_desired(level)
        self._trial = _Trial(self.desired, now, ended)

    def _next_level(self, trial: _Trial, rate: float, late: bool) -> int | None:
        """None stays at this level for a long trial."""
        level = trial.level
        higher, lower = math.ceil(level * _FINE_STEP), math.floor(level / _FINE_STEP)
        # Quick tasks are not queueing for long, so a cut has nothing to win.
        quick = not late and level / rate < _QUICK_TASK_SECONDS
        if self._before is None or self._before[0] == level:
            if level == self.least or (level < self.most and not late):
                return 2 * level if self._cold else higher
            if not (self._cold or late or trial.extended):
                return None
            self._cold = False
            return level if quick else lower
        level_before, rate_before = self._before
        gain = math.log(rate / rate_before) / math.log(level / level_before)
        rose = level > level_before
        pays = gain > _GAIN_THAT_PAYS
        self._free_cuts = 0 if rose or pays else self._free_cuts + 1
        if pays and level < self.most:
            return 2 * level if rose and gain > _GAIN_TO_DOUBLE else higher
        self._cold = False
        # Every try below the best level costs throughput, so most time is spent just above it.
        just_above = pays or (rose and level <= math.ceil(level_before * _FINE_STEP))
        if just_above and not trial.extended and gain > -_GAIN_TO_DOUBLE:
            return None
        if quick:
            return level if pays else min(level, level_before)
        if self._free_cuts >= 3:
            return min(lower, level - math.ceil(level * self._down))
        return lower
