"""The ledger of a shared budget: who holds slots, and whose turn is next. No I/O."""

from collections.abc import Container, Hashable

PATIENCE = 0.5
"""Seconds for which a free slot is kept for a consumer that does not come for it."""


class Slots:
    def __init__(self) -> None:
        self.running = 0
        self.ended = 0
        self.ended_without_page = 0
        self.waiting: dict[Hashable, float | None] = {}
        """Refused consumers, longest wait first, each with the time it was offered a slot."""
        self._held: dict[Hashable, int] = {}
        self._peak = 0
        self._peaks: dict[str, int] = {}

    def take(self, consumer: Hashable) -> None:
        self._held[consumer] = self._held.get(consumer, 0) + 1
        self.running += 1
        if self.running > self._peak:
            self._peak = self.running

    def release(self, consumer: Hashable) -> None:
        held = self._held.pop(consumer, 0)
        if held > 1:
            self._held[consumer] = held - 1
        elif not held:
            raise ValueError(f"{consumer!r} has no running task to end")
        elif consumer in self.waiting:
            # It has had its turn, so it goes behind those that came meanwhile.
            self.waiting[consumer] = self.waiting.pop(consumer)
        self.running -= 1
        self.ended += 1

    def peak(self, reader: str) -> int:
        """The most tasks at once since this reader last asked."""
        self._peaks.setdefault(reader, 0)
        self._peaks = {name: max(peak, self._peak) for name, peak in self._peaks.items()}
        peak = self._peaks[reader]
        self._peak = self._peaks[reader] = self.running
        return peak

    def next_in_line(self, free: int, paced: bool, *asking: Hashable) -> list[Hashable]:
        """Who gets the `free` slots: those that hold fewest, then those that waited longest.

        With `paced`, only one may start. If slots are not short as well, it goes by turns.
        """
        line = [*self.waiting, *(one for one in asking if one not in self.waiting)]
        if free < len(line):
            line.sort(key=lambda consumer: self._held.get(consumer, 0))
        return line[: 1 if paced else free]

    def drop_absent(self, now: float, spared: Container[Hashable] = ()) -> None:
        """Forget consumers that were offered a slot and did not come."""
        for consumer, offered_at in list(self.waiting.items()):
            if offered_at is not None and now - offered_at >= PATIENCE and consumer not in spared:
                del self.waiting[consumer]
