"""Runs a system's signals and judges them."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Protocol

from skitter.concurrency.scaling import Load
from skitter.concurrency.signals import (
    LoadSignal,
    LoadSignalContext,
    LoadSignalInfo,
    SystemInfo,
    overloaded_share,
)

logger = logging.getLogger(__name__)

PROCESSOR_SIGNALS = frozenset({"cpu", "event_loop"})
"""Signals that a crawl at its best keeps overloaded. By name, so that a wrapper counts too."""


class SignalPanel:
    """A signal that fails is logged once and counts as idle."""

    def __init__(self, signals: Sequence[LoadSignal], current: float, history: float) -> None:
        self.signals = signals
        self.current_window = current
        self.history_window = history
        self._started = AsyncExitStack()
        self._failed: set[str] = set()

    async def start(self, context: LoadSignalContext) -> None:
        """Start every signal, or none."""
        async with AsyncExitStack() as started:
            for signal in self.signals:
                await signal.start(context)
                started.push_async_callback(self._stop, signal)
            self._started = started.pop_all()

    async def stop(self) -> None:
        await self._started.aclose()

    def status(self, window: float) -> SystemInfo:
        return SystemInfo({signal.name: self._judge(signal, window)[0] for signal in self.signals})

    def assess(self) -> tuple[list[str], Load]:
        """The signals that are overloaded now, and the load to scale by."""
        now, lasting, rising = [], False, False
        for signal in self.signals:
            info, newest_overloaded = self._judge(signal, self.current_window)
            rising = rising or newest_overloaded
            if info.is_overloaded:
                now.append(signal.name)
            if signal.name not in PROCESSOR_SIGNALS:
                lasting |= self._judge(signal, self.history_window)[0].is_overloaded
        if lasting:
            return now, Load.OVERLOADED
        if not PROCESSOR_SIGNALS.issuperset(now):
            return now, Load.RISING
        if now:
            return now, Load.LOOP_LATE if "event_loop" in now else Load.CPU_BUSY
        return now, Load.RISING if rising else Load.IDLE

    def _judge(self, signal: LoadSignal, window: float) -> tuple[LoadSignalInfo, bool]:
        """The verdict over the window, and that of the newest snapshot."""
        try:
            sample = signal.get_sample(window)
            share, newest = overloaded_share(sample), bool(sample) and sample[-1].is_overloaded
        except Exception:
            share, newest = 0.0, False
            if signal.name not in self._failed:
                self._failed.add(signal.name)
                logger.exception("Load signal %r failed", signal.name)
        limit = signal.overloaded_ratio
        return LoadSignalInfo(share > limit, limit, share), newest

    @staticmethod
    async def _stop(signal: LoadSignal) -> None:
        try:
            await signal.stop()
        except Exception:
            logger.exception("Load signal %r failed to stop", signal.name)


class RateLimited(Protocol):
    @property
    def rate_limit_errors(self) -> int: ...


class StorageWatch:
    """Totals the errors that backends met while watched. Several runs may watch the same one."""

    def __init__(self) -> None:
        self._watchers = Counter[int]()
        self._backends: dict[int, tuple[RateLimited, int]] = {}
        self._past_errors = 0

    def watch(self, backend: RateLimited) -> None:
        self._backends.setdefault(id(backend), (backend, backend.rate_limit_errors))
        self._watchers[id(backend)] += 1

    def unwatch(self, backend: RateLimited) -> None:
        key = id(backend)
        self._watchers -= Counter([key])
        if key in self._backends and key not in self._watchers:
            self._past_errors += backend.rate_limit_errors - self._backends.pop(key)[1]

    def count_errors(self) -> int:
        return self._past_errors + sum(
            backend.rate_limit_errors - before for backend, before in self._backends.values()
        )
