"""A timer that can only be brought forward."""

import asyncio
import math
import time
from collections.abc import Callable


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._time = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        """Ring at this monotonic time, unless an earlier one is set."""
        if due < self._time:
            self.cancel()
            self._time = due
            # uvloop counts in milliseconds, and would ring at once for less.
            delay = max(due - time.monotonic(), 0.001)
            self._timer = asyncio.get_running_loop().call_later(delay, self._go_off)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._time, self._timer = math.inf, None

    def _go_off(self) -> None:
        self._time, self._timer = math.inf, None
        self._ring()
