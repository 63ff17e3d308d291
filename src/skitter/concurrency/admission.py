"""Grants starts under a limit and a pace, fairly, and wakes whoever was refused."""

import asyncio
import logging
import math
from collections.abc import Callable, Hashable
from contextlib import suppress

from skitter.concurrency.slots import PATIENCE, Slots

logger = logging.getLogger(__name__)


class Admission:
    def __init__(self, spacing: float, clock: Callable[[], float]) -> None:
        self.slots = Slots()
        self.limit = 0
        self.wakers: dict[Hashable, Callable[[], None]] = {}
        self.refused_for_rate = False
        self._spacing = spacing
        self._clock = clock
        self._next_start = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def set_limit(self, limit: int) -> None:
        self.limit = limit
        self._offer()

    def may_start(self, consumer: Hashable) -> bool:
        """A refusal puts the consumer in line."""
        slots = self.slots
        free = self.limit - slots.running
        if free <= 0:
            self.refused_for_rate = False
            slots.waiting[consumer] = None
            return False
        if not self._spacing and len(slots.waiting) <= (consumer in slots.waiting):
            return True
        now = self._clock()
        if now >= self._next_start:
            if consumer in slots.waiting:
                slots.waiting[consumer] = None
            # A woken consumer may be next on a blocked loop, so only the timer gives up on it.
            slots.drop_absent(now, spared=self.wakers)
            if consumer in slots.next_in_line(free, bool(self._spacing), consumer):
                return True
        self.refused_for_rate = bool(self._spacing)
        slots.waiting[consumer] = None
        self._offer()
        return False

    def start(self, consumer: Hashable) -> None:
        slots = self.slots
        slots.take(consumer)
        if self._spacing:
            self._next_start = self._clock() + self._spacing
        if slots.waiting:
            self.withdraw(consumer)

    def end(self, consumer: Hashable) -> None:
        self.slots.release(consumer)
        if self.slots.waiting:
            self._offer()

    def withdraw(self, consumer: Hashable) -> None:
        waiting = self.slots.waiting
        waiting.pop(consumer, None)
        if waiting:
            self._offer()

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _offer(self) -> None:
        """Wake those whose turn it is, once each."""
        slots = self.slots
        free = self.limit - slots.running
        if free <= 0 or not slots.waiting:
            return
        now = self._clock()
        if now < self._next_start:
            self._look_again(self._next_start, now)
            return
        if len(slots.waiting) == 1:
            line = [*slots.waiting]
        else:
            line = slots.next_in_line(free, bool(self._spacing))
            if len(line) < len(slots.waiting):
                self._look_again(now + PATIENCE, now)
        for consumer in line:
            if slots.waiting.get(consumer, now) is None:
                slots.waiting[consumer] = now
                if wake := self.wakers.get(consumer):
                    try:
                        wake()
                    except Exception:
                        logger.exception("Cannot wake %r", consumer)

    def _look_again(self, due: float, now: float) -> None:
        if now < self._timer_due <= due:
            return
        with suppress(RuntimeError):  # without a loop there is nobody to wake
            loop = asyncio.get_running_loop()
            self.cancel_timer()
            # uvloop rounds shorter delays to none, which would spin.
            self._timer = loop.call_later(max(due - now, 0.001), self._on_timer)
            self._timer_due = due

    def _on_timer(self) -> None:
        self.cancel_timer()
        self.slots.drop_absent(self._clock())
        self._offer()
