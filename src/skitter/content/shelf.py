"""A bound on the memory that the trees of many pages take."""

from collections import deque
from collections.abc import Callable
from weakref import WeakMethod

_ROOM = 100  # more than a stream has unread, so that a page that it follows is parsed once


class Shelf:
    """Lets only the pages that were parsed last keep their trees, which are far larger than bodies.

    It keeps no page alive.
    """

    def __init__(self) -> None:
        self._releases: deque[WeakMethod[Callable[[], None]]] = deque()

    def put(self, release: Callable[[], None]) -> None:
        """`release` is the method that makes a page let go of its tree."""
        self._releases.append(WeakMethod(release))
        if len(self._releases) > _ROOM and (oldest := self._releases.popleft()()):
            oldest()
