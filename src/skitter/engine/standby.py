"""Keeps fetches that wait for a tab from blocking the handlers that hold the tabs.

Such a fetch has booked its host. If a handler needs that host too, neither could ever go on, so the
handler's fetch borrows the place.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from skitter.engine.job import Job
from skitter.engine.lanes import Lanes
from skitter.politeness import HostPace

_POLL_SECONDS = 0.02


class Standby:
    def __init__(self, side_lanes: Lanes) -> None:
        #: By host, the places that are booked and not yet used.
        self.unused: Counter[HostPace] = Counter()
        self._lanes = side_lanes

    @asynccontextmanager
    async def waiting(self, job: Job) -> AsyncIterator[None]:
        pace = job.pace
        assert pace is not None
        self.unused[pace] += 1
        self._lanes.wake()
        try:
            yield
            # Its place may be out on loan, and a host tells only lanes when one comes free.
            while pace.active - self.unused[pace] >= pace.limit:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self.unused -= Counter([pace])

    def lend(self, now: float, admit: Callable[[Lanes, float], None]) -> None:
        """Let `admit` see each host without its unused places, and the handlers first in line."""
        for pace, count in self.unused.items():
            lane = self._lanes.by_host.get(pace.key)
            if lane is not None and lane.is_in_line and pace.waiters:
                pace.waiters.sort(key=lambda each: each.owner is not self._lanes)
                pace.active -= count
                try:
                    self._lanes.offer(lane, now)
                    admit(self._lanes, now)
                finally:
                    pace.active += count
