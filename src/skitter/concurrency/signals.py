"""Load signals: what one is, how its snapshots are kept and how they are judged."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import Generic, Protocol, TypeVar, runtime_checkable

from skitter.checks import check_number
from skitter.concurrency.headroom import MemoryGuard

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LoadSnapshot:
    """The state of a resource since the snapshot before. `created_at` is seconds on any clock."""

    created_at: float
    is_overloaded: bool


@dataclass(frozen=True, slots=True)
class LoadSignalContext:
    """What a system gives its signals. A wrapper passes it on unchanged."""

    max_sample_window: float
    clock: Callable[[], float] = time.monotonic
    count_rate_limit_errors: Callable[[], int] = lambda: 0
    memory_guard: MemoryGuard | None = None


@runtime_checkable
class LoadSignal(Protocol):
    """Watches one resource. It is overloaded when more than `overloaded_ratio` of the time is."""

    @property
    def name(self) -> str: ...

    @property
    def overloaded_ratio(self) -> float: ...

    async def start(self, context: LoadSignalContext) -> None: ...

    async def stop(self) -> None: ...

    def get_sample(self, duration: float | None = None) -> Sequence[LoadSnapshot]:
        """The snapshots of the last `duration` seconds, oldest first."""
        ...


@dataclass(frozen=True, slots=True)
class LoadSignalInfo:
    is_overloaded: bool
    limit_ratio: float
    actual_ratio: float


@dataclass(frozen=True, slots=True)
class SystemInfo:
    """The verdict on every signal, by name."""

    signals: Mapping[str, LoadSignalInfo]

    @property
    def is_system_idle(self) -> bool:
        return not any(info.is_overloaded for info in self.signals.values())


Snapshot = TypeVar("Snapshot", bound=LoadSnapshot)
_created_at = attrgetter("created_at")


class SnapshotStore(Generic[Snapshot]):
    """Snapshots in order of time. Windows are counted back from the newest."""

    def __init__(self) -> None:
        self._snapshots: list[Snapshot] = []
        self._window: float | None = None

    def use_sample_window(self, window: float) -> None:
        """Keep only the last `window` seconds. Until this is called, everything is kept."""
        check_number("window", window, required=True)
        self._window = window

    def push(self, snapshot: Snapshot) -> None:
        insort(self._snapshots, snapshot, key=_created_at)
        del self._snapshots[: self._first_within(self._window)]

    def get_sample(self, duration: float | None = None) -> list[Snapshot]:
        return self._snapshots[self._first_within(duration) :]

    def clear(self) -> None:
        self._snapshots.clear()

    def _first_within(self, duration: float | None) -> int:
        if duration is None or not self._snapshots:
            return 0
        since = self._snapshots[-1].created_at - duration
        return bisect_left(self._snapshots, since, key=_created_at)


def overloaded_share(sample: Sequence[LoadSnapshot]) -> float:
    """The share of the sample's time that was overloaded."""
    if not any(snapshot.is_overloaded for snapshot in sample):
        return 0.0
    span = sample[-1].created_at - sample[0].created_at
    if span <= 0:
        return float(sample[-1].is_overloaded)
    overloaded = sum(b.created_at - a.created_at for a, b in pairwise(sample) if b.is_overloaded)
    return min(1.0, overloaded / span)


class SampledSignal(ABC):
    """The base of the built-in signals, which take a snapshot on a timer."""

    name: str

    def __init__(self, interval: float, overloaded_ratio: float) -> None:
        check_number("interval", interval, required=True)
        check_number("overloaded_ratio", overloaded_ratio, zero=True, most=1, required=True)
        self.interval = interval
        self.overloaded_ratio = overloaded_ratio
        self._store = SnapshotStore[LoadSnapshot]()
        self._timer: asyncio.TimerHandle | None = None
        self._failed = False

    async def start(self, context: LoadSignalContext) -> None:
        if self._timer is not None:
            return
        self._context = context
        self._store.clear()
        self._store.use_sample_window(context.max_sample_window)
        self._begin()
        self._schedule()

    async def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def get_sample(self, duration: float | None = None) -> list[LoadSnapshot]:
        return self._store.get_sample(duration)

    @abstractmethod
    def _begin(self) -> None:
        """Forget the run before."""

    @abstractmethod
    def _is_overloaded(self, now: float) -> bool: ...

    def _take_snapshot(self) -> None:
        now = self._context.clock()
        try:
            overloaded = self._is_overloaded(now)
        except Exception:
            # A sandbox may hide a resource. That must not hold the crawl at its last verdict.
            overloaded = False
            if not self._failed:
                self._failed = True
                logger.warning("Cannot measure %s", self.name, exc_info=True)
        self._store.push(LoadSnapshot(now, overloaded))

    def _tick(self) -> None:
        self._take_snapshot()
        self._schedule()

    def _schedule(self) -> None:
        self._due = self._context.clock() + self.interval
        self._timer = asyncio.get_running_loop().call_later(self.interval, self._tick)
