"""Grants starts under a limit and a pace, fairly, and wakes whoever was refused."""

import asyncio
import logging
import math
from collections.abc import Callable, Container, Hashable
from contextlib import suppress

logger = logging.getLogger(__name__)

#: Seconds for which a free slot is kept for a consumer that does not come for it.
_PATIENCE = 0.5


class Slots:
    def __init__(self, spacing: float, clock: Callable[[], float]) -> None:
        self.limit = self.running = self.ended = self.ended_without_page = 0
        #: Refused consumers, longest wait first, each with the time it was offered a slot.
        self.waiting: dict[Hashable, float | None] = {}
        self.wakers: dict[Hashable, Callable[[], None]] = {}
        self.spacing = spacing
        self._clock = clock
        self._held: dict[Hashable, int] = {}
        self._peak = 0
        self._peaks: dict[str, int] = {}
        self._next_start = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def set_limit(self, limit: int) -> None:
        self.limit = limit
        self._offer()

    def ask(self, consumer: Hashable, book: bool) -> bool:
        """Whether the consumer may start. A refusal puts it in line."""
        waiting, running = self.waiting, self.running
        if running >= self.limit:
            waiting[consumer] = None
            return False
        is_contested = self.spacing or (waiting and len(waiting) > (consumer in waiting))
        if is_contested and not self._has_turn(consumer):
            waiting[consumer] = None
            self._offer()
            return False
        if book:
            self._held[consumer] = self._held.get(consumer, 0) + 1
            self.running = running + 1
            if running >= self._peak:
                self._peak = running + 1
            if self.spacing:
                self._next_start = self._clock() + self.spacing
            if waiting:
                self.withdraw(consumer)
        return True

    def release(self, consumer: Hashable) -> None:
        held, waiting = self._held.get(consumer, 0), self.waiting
        if held > 1:
            self._held[consumer] = held - 1
        elif not held:
            raise ValueError(f"{consumer!r} has no running task to end")
        else:
            del self._held[consumer]
            if consumer in waiting:
                # It has had its turn, so it goes behind those that came meanwhile.
                waiting[consumer] = waiting.pop(consumer)
        self.running -= 1
        self.ended += 1
        if waiting:
            self._offer()

    def withdraw(self, consumer: Hashable) -> None:
        self.waiting.pop(consumer, None)
        if self.waiting:
            self._offer()

    def peak(self, reader: str) -> int:
        """The most tasks at once since this reader last asked."""
        self._peaks.setdefault(reader, 0)
        self._peaks = {name: max(peak, self._peak) for name, peak in self._peaks.items()}
        peak = self._peaks[reader]
        self._peak = self._peaks[reader] = self.running
        return peak

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _has_turn(self, consumer: Hashable) -> bool:
        now = self._clock()
        if now < self._next_start:
            return False
        if consumer in self.waiting:
            self.waiting[consumer] = None
        # A woken consumer may be next on a blocked loop, so only the timer gives up on it.
        self._drop_absent(now, spared=self.wakers)
        return consumer in self._first_of([*(self.waiting | {consumer: None})])

    def _first_of(self, line: list[Hashable]) -> list[Hashable]:
        """Who gets the free slots: those that hold fewest, then those that waited longest.

        Under a pace only one may start. If slots are not short as well, it goes by turns.
        """
        free = self.limit - self.running
        if free < len(line):
            line.sort(key=lambda consumer: self._held.get(consumer, 0))
        return line[: 1 if self.spacing else free]

    def _drop_absent(self, now: float, spared: Container[Hashable] = ()) -> None:
        """Forget consumers that were offered a slot and did not come."""
        for consumer, offered_at in list(self.waiting.items()):
            if offered_at is not None and now - offered_at >= _PATIENCE and consumer not in spared:
                del self.waiting[consumer]

    def _offer(self) -> None:
        """Wake those whose turn it is, once each."""
        waiting = self.waiting
        if self.running >= self.limit or (len(waiting) < 2 and None not in waiting.values()):
            return
        now = self._clock()
        if now < self._next_start:
            self._look_again(self._next_start, now)
            return
        line = [*waiting]
        if len(line) > 1 and len(line := self._first_of(line)) < len(waiting):
            self._look_again(now + _PATIENCE, now)
        for consumer in line:
            if waiting.get(consumer, now) is None:
                waiting[consumer] = now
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
        self._drop_absent(self._clock())
        self._offer()
