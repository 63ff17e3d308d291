"""Long pauses that hosts have asked for, kept so that a resumed run still waits them out."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

PAUSES_KEY = "skitter:pauses"
_SHORTEST_SECONDS = 1.0


class Pauses:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._saved: dict[str, float] = {}

    def restore(self, ends: dict[str, float]) -> None:
        """`ends` has the seconds since the epoch at which each host's pause is over."""
        now, wall = time.monotonic(), time.time()
        for host, end in ends.items():
            if end > wall:
                pace = self._engine.parts.politeness.host(host, now)
                pace.pause(now + end - wall)
                self._engine.dispatcher.watch_host(pace)

    def changed(self) -> dict[str, float] | None:
        """All long pauses, if one of them has yet to be saved."""
        now = time.monotonic()
        ends = {
            pace.key: pace.paused_until
            for pace in self._engine.dispatcher.watched
            if pace.paused_until > now + _SHORTEST_SECONDS
        }
        if ends.items() <= self._saved.items():
            return None
        self._saved = ends
        return {host: end - now + time.time() for host, end in ends.items()}
