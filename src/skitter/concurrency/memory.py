"""The memory signal: what this process and its children use, against what they may."""

import re
import time
from contextlib import suppress
from pathlib import Path

from skitter.checks import check_count, check_number
from skitter.concurrency.cgroup import Cgroups
from skitter.concurrency.headroom import MemoryReading
from skitter.concurrency.signals import SampledSignal

_RESUME_GAP = 0.05
_SCAN_INTERVAL = 0.5
_SCAN_SHARE_OF_CORE = 0.002


class MemoryLoadSignal(SampledSignal):
    """Overloaded when this process and its children use `max_used_ratio` of their memory.

    Their memory is `limit` bytes, or else what they hold plus what the cgroup and the host have
    left to give.
    """

    name = "memory"

    def __init__(
        self,
        *,
        limit: int | None = None,
        max_used_ratio: float = 0.9,
        interval: float = 0.1,
        overloaded_ratio: float = 0.2,
    ) -> None:
        super().__init__(interval, overloaded_ratio)
        check_count("limit", limit)
        check_number("max_used_ratio", max_used_ratio, most=1, required=True)
        self.limit = limit
        self.max_used_ratio = max_used_ratio

    def _begin(self) -> None:
        self._meter: MemoryMeter | None = None
        if guard := self._context.memory_guard:
            guard.measure = self._take_snapshot
        # Without a limit the first reading can wait: a one-page fetch may never need it.
        if self.limit is not None:
            self._take_snapshot()

    def _is_overloaded(self, now: float) -> bool:
        guard = self._context.memory_guard
        try:
            self._meter = self._meter or MemoryMeter(Cgroups())
            used, peak = self._meter.used_and_peak(now)
            limit = self.limit or used + self._meter.left()
        except Exception:
            if guard:
                guard.stand_down()
            raise
        stop = self.max_used_ratio
        reading = MemoryReading(
            used=used,
            peak=peak,
            resume_at=limit * max(stop - _RESUME_GAP, stop / 2),
            stop_at=limit * stop,
            critical_at=limit * (stop + 1) / 2,
        )
        if guard:
            guard.observe(reading, now)
        return used >= reading.stop_at


class MemoryMeter:
    def __init__(self, cgroups: Cgroups) -> None:
        import psutil

        self._cgroups = cgroups
        self._process = psutil.Process()
        self._children: list[psutil.Process] = []
        self._next_scan = float("-inf")
        self._high_water = _high_water_mark()

    def used_and_peak(self, now: float) -> tuple[int, int]:
        """Resident bytes now, and the most that is known to have been since the call before."""
        own = peak = self._process.memory_info().rss
        before, self._high_water = self._high_water, _high_water_mark()
        if self._high_water > before:
            peak = max(own, self._high_water)
        children = self._children_use(now)
        return own + children, peak + children

    def left(self) -> int:
        """Bytes that can still be had. Below zero when a cgroup was shrunk under its use."""
        import psutil

        host, group = psutil.virtual_memory().available, self._cgroups.memory_left()
        return host if group is None else min(host, group)

    def _children_use(self, now: float) -> int:
        import psutil

        if now >= self._next_scan:
            # Listing children reads every process on the machine, so a crowded one is read less.
            began = time.thread_time()
            self._children = self._process.children(recursive=True)
            cost = time.thread_time() - began
            self._next_scan = now + max(_SCAN_INTERVAL, cost / _SCAN_SHARE_OF_CORE)
        private = most_shared = 0
        for child in self._children:
            with suppress(psutil.Error):  # it may have ended
                info = child.memory_info()
                # A browser's processes all map the same program, which is in memory once.
                shared = getattr(info, "shared", 0)
                private += info.rss - shared
                most_shared = max(most_shared, shared)
        return private + most_shared


def _high_water_mark() -> int:
    """The most this process has ever held, which shows a peak between samples. Linux only."""
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return 0
