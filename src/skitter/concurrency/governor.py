"""What a crawler needs from whoever decides how much may run."""

from collections.abc import Hashable
from typing import Protocol, runtime_checkable


@runtime_checkable
class Governor(Protocol):
    """A budget of tasks. `consumer` identifies the crawler that asks."""

    @property
    def desired_concurrency(self) -> int: ...

    @property
    def current_concurrency(self) -> int: ...

    @property
    def is_running(self) -> bool: ...

    def has_capacity_for_task(self, consumer: Hashable) -> bool:
        """Whether a start would be granted now. Books nothing."""
        ...

    def try_register_task_start(self, consumer: Hashable) -> bool:
        """Check for room and book it in one step."""
        ...

    def register_task_end(self, consumer: Hashable) -> None:
        """Free a booked slot, however its task ended."""
        ...
