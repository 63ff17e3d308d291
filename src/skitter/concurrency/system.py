"""The budget of tasks that one or more crawlers share."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from typing import Self, Unpack

from skitter.checks import check_count, check_number
from skitter.concurrency.headroom import MemoryGuard
from skitter.concurrency.options import (
    ConcurrencyOptions,
    LoadSignalOptions,
    build_signals,
    http_preset,
)
from skitter.concurrency.scaling import Scaler
from skitter.concurrency.signals import LoadSignalContext, SystemInfo
from skitter.concurrency.slots import Slots
from skitter.concurrency.status import PROCESSOR_SIGNALS, RateLimited, SignalPanel, StorageWatch

logger = logging.getLogger(__name__)

_FRESH_READING = 0.02  # seconds; while memory is the limit, it is read this often


class ConcurrencySystem:
    """Decides whether there is room for one more task, and finds how many there should be.

    Whoever builds it starts and stops it. Crawlers that are given the same one share its budget.
    It belongs to one event loop at a time.
    """

    def __init__(
        self,
        *,
        min_concurrency: int = 1,
        max_concurrency: int = 200,
        desired_concurrency: int | None = None,
        desired_concurrency_ratio: float = 0.9,
        scale_up_step_ratio: float = 0.1,
        scale_down_step_ratio: float = 0.5,
        autoscale_interval: float = 0.1,
        logging_interval: float | None = 60.0,
        current_history: float = 5.0,
        snapshot_history: float = 30.0,
        max_tasks_per_minute: float | None = None,
        memory_pressure_timeout: float = 600.0,
        load_signals: LoadSignalOptions | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        _check_bounds(min_concurrency, max_concurrency)
        check_count("desired_concurrency", desired_concurrency)
        check_number(
            "desired_concurrency_ratio", desired_concurrency_ratio, zero=True, most=1, required=True
        )
        check_number("scale_up_step_ratio", scale_up_step_ratio, required=True)
        check_number("scale_down_step_ratio", scale_down_step_ratio, most=1, required=True)
        check_number("autoscale_interval", autoscale_interval, required=True)
        check_number("logging_interval", logging_interval)
        check_number("current_history", current_history, required=True)
        check_number("snapshot_history", snapshot_history, required=True)
        check_number("max_tasks_per_minute", max_tasks_per_minute)
        check_number("memory_pressure_timeout", memory_pressure_timeout, required=True)
        self.memory_pressure_timeout = memory_pressure_timeout
        self._clock = clock
        self._logging_interval = logging_interval
        self._scaler = Scaler(
            least=min_concurrency,
            most=max_concurrency,
            interval=autoscale_interval,
            used_ratio=desired_concurrency_ratio,
            up=scale_up_step_ratio,
            down=scale_down_step_ratio,
        )
        self._scaler.set_desired(desired_concurrency or min_concurrency)
        self._panel = SignalPanel(build_signals(load_signals), current_history, snapshot_history)
        self._slots = Slots(60 / max_tasks_per_minute if max_tasks_per_minute else 0, clock)
        self._storage = StorageWatch()
        self._life_cycle = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._fixed = False
        self._running = False
        self._refused_by: str | None = None
        self._overloaded: list[str] = []
        self._forget_load()

    @classmethod
    def fixed(cls, concurrency: int) -> Self:
        """A plain semaphore: no signals and no scaling."""
        system = cls(
            max_concurrency=concurrency,
            desired_concurrency=concurrency,
            load_signals={
                "memory": False,
                "event_loop": False,
                "cpu": False,
                "storage_backend": False,
            },
        )
        system._fixed = True
        return system

    @classmethod
    def for_http(cls, **overrides: Unpack[ConcurrencyOptions]) -> Self:
        """The preset for HTTP crawls: a higher start and ceiling, and a more patient event loop."""
        return cls(**http_preset(overrides))

    @property
    def min_concurrency(self) -> int:
        return self._scaler.least

    @min_concurrency.setter
    def min_concurrency(self, value: int) -> None:
        _check_bounds(value, self._scaler.most)
        self._scaler.least = value
        self.desired_concurrency = self._scaler.desired

    @property
    def max_concurrency(self) -> int:
        return self._scaler.most

    @max_concurrency.setter
    def max_concurrency(self, value: int) -> None:
        _check_bounds(self._scaler.least, value)
        self._scaler.most = value
        self.desired_concurrency = value if self._fixed else self._scaler.desired

    @property
    def desired_concurrency(self) -> int:
        return self._scaler.desired

    @desired_concurrency.setter
    def desired_concurrency(self, value: int) -> None:
        check_count("desired_concurrency", value, required=True)
        self._scaler.set_desired(value)
        self._update_limit()

    @property
    def current_concurrency(self) -> int:
        return self._slots.running

    @property
    def is_running(self) -> bool:
        return self._running

    @property
    def limited_by(self) -> str | None:
        """Why the last start was refused: "ceiling", "scaling", "rate" or a signal's name.

        None once no consumer is left wanting a slot.
        """
        return self._refused_by

    @property
    def memory_used(self) -> int | None:
        """Bytes held by this process and its children at the last reading."""
        reading = self._memory.reading
        return reading.used if reading else None

    @property
    def memory_critical(self) -> bool:
        """Whether even a task that has its slot should not begin."""
        if self._reason == "memory" and self._memory.reading:
            self._read_memory()
        reading = self._memory.reading
        return reading is not None and reading.used >= reading.critical_at

    @property
    def memory_pressure_seconds(self) -> float:
        """For how long memory has been too full to start anything."""
        since = self._memory.pressure_since
        return 0.0 if since is None else self._clock() - since

    def get_current_status(self) -> SystemInfo:
        """Every signal's verdict over `current_history`."""
        return self._panel.status(self._panel.current_window)

    async def start(self) -> None:
        async with self._life_cycle:
            if self._running:
                return
            panel = self._panel
            window = max(panel.current_window, panel.history_window)
            try:
                await panel.start(
                    LoadSignalContext(window, self._clock, self._storage.count_errors, self._memory)
                )
            except BaseException:
                self._forget_load()
                raise
            self._running = True
            self._scaler.restart()
            self._logged_at = self._clock()
            if not self._fixed:
                self._overloaded, _ = panel.assess()
                self._update_limit()
                self._schedule()

    async def stop(self) -> None:
        """Stop watching and scaling. Runs that still use the system carry on at its last level."""
        async with self._life_cycle:
            if not self._running:
                return
            self._running = False
            if self._slots.wakers or self._slots.running:
                logger.warning(
                    "The concurrency system was stopped while a crawl uses it. The crawl goes on"
                    " with %d tasks at most and no load signals.",
                    self.desired_concurrency,
                )
            if self._timer is not None:
                self._timer.cancel()
            try:
                await self._panel.stop()
            finally:
                self._forget_load()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    def has_capacity_for_task(self, consumer: Hashable) -> bool:
        """Whether a start would be granted now. A refusal puts the consumer in line."""
        return self._slots.ask(consumer, False) or self._reconsider(consumer, book=False)

    def try_register_task_start(self, consumer: Hashable) -> bool:
        """Check for room and book it in one step."""
        return self._slots.ask(consumer, True) or self._reconsider(consumer, book=True)

    def _reconsider(self, consumer: Hashable, *, book: bool) -> bool:
        """A refusal for memory must rest on a fresh reading."""
        slots = self._slots
        if self._reason == "memory" and self._read_memory() and slots.ask(consumer, book):
            return True
        self._refused_by = "rate" if slots.spacing and slots.running < slots.limit else self._reason
        return False

    def register_task_end(self, consumer: Hashable, *, handled_page: bool = True) -> None:
        """Free a slot.

        A task that handled no page, such as one that read robots.txt or failed to connect, is no
        evidence that pages are light.
        """
        self._slots.release(consumer)
        if not handled_page:
            self._slots.ended_without_page += 1
        if self._reason == "memory":
            # Just after a task, a reading shows how much it gave back.
            self._read_memory()

    def subscribe(self, consumer: Hashable, wake: Callable[[], None]) -> None:
        """After a refusal, call `wake` once when the consumer should ask again."""
        self._slots.wakers[consumer] = wake

    def unsubscribe(self, consumer: Hashable) -> None:
        self._slots.wakers.pop(consumer, None)
        self.withdraw(consumer)

    def withdraw(self, consumer: Hashable) -> None:
        """Give up the consumer's place in line, because it has no work ready."""
        if self._slots.waiting:
            self._slots.withdraw(consumer)
        if not self._slots.waiting:
            self._refused_by = None

    def watch_storage(self, backend: RateLimited) -> None:
        """Count the backend's `rate_limit_errors` towards the storage signal."""
        self._storage.watch(backend)

    def unwatch_storage(self, backend: RateLimited) -> None:
        self._storage.unwatch(backend)

    def _forget_load(self) -> None:
        self._memory = MemoryGuard(self._slots, self._update_limit)
        self._overloaded = []
        self._slots.cancel_timer()
        self._update_limit()

    def _read_memory(self) -> bool:
        memory = self._memory
        if memory.measure is None or self._clock() - memory.read_at < _FRESH_READING:
            return False
        if memory.reading is None and not self._slots.running:
            return False
        memory.measure()
        return True

    def _update_limit(self) -> None:
        """Fold every rule into one number, so that a start costs one comparison."""
        scaler = self._scaler
        limit = scaler.desired
        reason = "ceiling" if limit == scaler.most or self._fixed else "scaling"
        for name in self._overloaded:
            # The scaler answers a full processor, once there is throughput to go by.
            if name not in PROCESSOR_SIGNALS or (name == "event_loop" and not self._slots.ended):
                limit, reason = scaler.least, name
                break
            reason = name
        fit = self._memory.tasks_that_fit
        if self._memory.pressure_since is not None:
            limit, reason = 0, "memory"
        elif fit is not None and max(fit, scaler.least) < limit:
            limit, reason = max(fit, scaler.least), "memory"
        self._reason = reason
        self._slots.set_limit(limit)

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._scaler.interval, self._tick)

    def _tick(self) -> None:
        self._schedule()
        now = self._clock()
        self._overloaded, load = self._panel.assess()
        self._scaler.step(now, load, self._slots.peak("scaling"), self._slots.ended)
        self._update_limit()
        if self._logging_interval is not None and now - self._logged_at >= self._logging_interval:
            self._logged_at = now
            logger.info(
                "%d tasks running, %d desired; overloaded: %s",
                self.current_concurrency,
                self.desired_concurrency,
                ", ".join(self._overloaded) or "nothing",
            )


def _check_bounds(least: int, most: int) -> None:
    check_count("min_concurrency", least, required=True)
    check_count("max_concurrency", most, required=True)
    if least > most:
        raise ValueError(f"min_concurrency ({least}) must not exceed max_concurrency ({most})")
