"""When a task should give up on a database that is away, instead of waiting for its return."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_conditions: ContextVar[tuple[Callable[[], object], ...]] = ContextVar("hurry", default=())


@contextmanager
def hurry_when(condition: Callable[[], object]) -> Iterator[None]:
    """Holds in the block, and in the tasks that are created there."""
    token = _conditions.set((*_conditions.get(), condition))
    try:
        yield
    finally:
        _conditions.reset(token)


def is_hurried() -> bool:
    """A task that is tidying up after being cancelled is always in a hurry."""
    task = asyncio.current_task()
    return bool(task and task.cancelling()) or any(each() for each in _conditions.get())
