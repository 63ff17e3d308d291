"""The built-in signals for the processor, the event loop and storage."""

import sys

from skitter.checks import check_count, check_number
from skitter.concurrency.cgroup import Cgroups, CpuQuota
from skitter.concurrency.signals import SampledSignal


class EventLoopLoadSignal(SampledSignal):
    """Overloaded when a timer fires more than `max_delay` seconds late."""

    name = "event_loop"

    def __init__(
        self, *, max_delay: float = 0.05, interval: float = 0.05, overloaded_ratio: float = 0.6
    ) -> None:
        super().__init__(interval, overloaded_ratio)
        check_number("max_delay", max_delay, required=True)
        self.max_delay = max_delay

    def _begin(self) -> None:
        pass

    def _is_overloaded(self, now: float) -> bool:
        return now - self._due > self.max_delay


class StorageBackendLoadSignal(SampledSignal):
    """Overloaded when storage meets more than `max_errors` new rate-limit errors in a sample."""

    name = "storage_backend"

    def __init__(
        self, *, max_errors: int = 3, interval: float = 1.0, overloaded_ratio: float = 0.3
    ) -> None:
        super().__init__(interval, overloaded_ratio)
        check_count("max_errors", max_errors, least=0, required=True)
        self.max_errors = max_errors

    def _begin(self) -> None:
        self._errors = self._context.count_rate_limit_errors()

    def _is_overloaded(self, now: float) -> bool:
        before, self._errors = self._errors, self._context.count_rate_limit_errors()
        return self._errors - before > self.max_errors


class CpuLoadSignal(SampledSignal):
    """Overloaded when the cores this process may use, or its cgroup's quota, are nearly spent."""

    name = "cpu"

    def __init__(
        self, *, max_used_ratio: float = 0.95, interval: float = 0.2, overloaded_ratio: float = 0.4
    ) -> None:
        super().__init__(interval, overloaded_ratio)
        check_number("max_used_ratio", max_used_ratio, most=1, required=True)
        self.max_used_ratio = max_used_ratio

    def _begin(self) -> None:
        self._meter: CpuMeter | None = None

    def _is_overloaded(self, now: float) -> bool:
        self._meter = self._meter or CpuMeter(Cgroups())
        return self._meter.used_ratio(now) > self.max_used_ratio


class CpuMeter:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._last: tuple[float, dict[int, tuple[float, float]], CpuQuota | None] | None = None

    def used_ratio(self, now: float) -> float:
        """The share of the available processor time that was used since the call before."""
        cores, quota = _core_times(), self._cgroups.cpu_quota()
        last, self._last = self._last, (now, cores, quota)
        if last is None:
            return 0.0
        then, cores_before, quota_before = last
        both = cores.keys() & cores_before.keys()
        busy = sum(cores[core][0] - cores_before[core][0] for core in both)
        idle = sum(cores[core][1] - cores_before[core][1] for core in both)
        used = busy / (busy + idle) if busy + idle > 0 else 0.0
        if quota and quota_before and now > then:
            spent = quota.used_seconds - quota_before.used_seconds
            used = max(used, spent / (quota.cores * (now - then)))
        return used


def _core_times() -> dict[int, tuple[float, float]]:
    """Busy and idle seconds of each core that this process may run on."""
    import psutil

    cores = dict(enumerate(psutil.cpu_times(percpu=True)))
    if sys.platform == "linux" or sys.platform == "win32":  # macOS has no affinity.
        cores = {core: cores[core] for core in psutil.Process().cpu_affinity() if core in cores}
    seconds = {}
    for core, times in cores.items():
        idle = times.idle + getattr(times, "iowait", 0)
        # Linux counts a guest's time as user time too.
        twice = getattr(times, "guest", 0) + getattr(times, "guest_nice", 0)
        seconds[core] = (sum(times) - twice - idle, idle)
    return seconds
