"""Jobs that wait in memory, in a lane for each host.

All waiting happens here and none in a task. A lane is either in the heap of those that may start,
or in line at its host, where the lanes of all runs take turns. Nothing here does I/O.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable

from skitter.engine.job import Job
from skitter.politeness import HostPace, Politeness
from skitter.storage.ledger import SECONDS_PER_PRIORITY
from skitter.urls import host_and_port


class Lane:
    __slots__ = ("alarm", "is_in_line", "is_ready", "jobs", "owner", "pace")

    def __init__(self, owner: "Lanes", pace: HostPace) -> None:
        self.owner = owner
        self.pace = pace
        self.jobs: deque[Job] = deque()
        self.is_ready = self.is_in_line = False
        self.alarm = math.inf


def nudge(pace: HostPace, now: float) -> None:
    """Let the first lane in a host's line see whether its turn has come."""
    if pace.waiters:
        lane = pace.waiters[0]
        lane.owner.offer(lane, now)
        lane.owner.wake()


class Lanes:
    def __init__(self, politeness: Politeness, wake: Callable[[], None], *, books_slots: bool):
        self.wake = wake
        #: False for the jobs that a running handler waits for, which use that handler's slot.
        self.books_slots = books_slots
        self.by_host: dict[str, Lane] = {}
        self.on_new_lane: Callable[[HostPace], None] | None = None
        #: Collects the hosts whose pause holds up a lane, whoever was told to pause.
        self.paused: set[HostPace] = set()
        self._politeness = politeness
        #: Jobs that need no host: cache look-ups, and those that will not be fetched.
        self._hostless: deque[Job] = deque()
        self._ready: list[tuple[float, int, Lane]] = []
        self._alarms: list[tuple[float, int, Lane | Job]] = []
        self._without_alarm: set[Lane] = set()
        self._order = itertools.count()

    @property
    def ready_count(self) -> int:
        return len(self._ready) + len(self._hostless)

    @property
    def is_occupied(self) -> bool:
        return self.books_slots or bool(self.by_host or self._hostless or self._alarms)

    @property
    def next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else math.inf

    def push(self, job: Job, now: float, *, front: bool = False) -> None:
        if job.asks_cache or job.objection is not None:
            self._hostless.append(job)
            return
        host = host_and_port(job.hop.url)
        if (lane := self.by_host.get(host)) is None:
            lane = self.by_host[host] = Lane(self, self._politeness.host(host, now))
            lane.pace.users += 1
            if self.on_new_lane is not None:
                self.on_new_lane(lane.pace)
        if front:
            lane.jobs.appendleft(job)
        else:
            lane.jobs.append(job)
        if not (lane.is_ready or lane.is_in_line):
            self.offer(lane, now)

    def push_at(self, job: Job, time: float) -> None:
        heapq.heappush(self._alarms, (time, next(self._order), job))

    def ring_alarms(self, now: float) -> None:
        alarms = self._alarms
        while alarms and alarms[0][0] <= now:
            time, _, due = heapq.heappop(alarms)
            if isinstance(due, Job):
                self.push(due, now, front=True)
            elif due.alarm == time:
                due.alarm = math.inf
                if due.is_in_line:
                    self.offer(due, now)

    def recheck(self, now: float) -> None:
        """Catch a turn that another run was offered and did not take."""
        for lane in list(self._without_alarm):
            self.offer(lane, now)

    def peek(self, now: float) -> tuple[Job, HostPace | None] | None:
        """The job that may start now, and the host to book for it. `pop` takes it."""
        if self._hostless:
            return self._hostless[0], None
        while self._ready:
            lane = self._ready[0][2]
            if lane.jobs and lane.pace.ready_at() <= now:
                return lane.jobs[0], lane.pace
            heapq.heappop(self._ready)
            lane.is_ready = False
            if lane.jobs:
                self._join_line(lane, front=True)
            self.offer(lane, now)
        return None

    def pop(self, now: float, *, book: bool) -> None:
        if self._hostless:
            self._hostless.popleft()
            return
        lane = heapq.heappop(self._ready)[2]
        lane.is_ready = False
        job = lane.jobs.popleft()
        if book:
            lane.pace.start(now)
            job.pace, job.booked_at = lane.pace, now
        nudge(lane.pace, now)
        self.offer(lane, now)

    def offer(self, lane: Lane, now: float) -> None:
        """Put a lane where it belongs: ready, in line, or gone."""
        pace = lane.pace
        if not lane.jobs:
            self._leave_line(lane)
            del self.by_host[pace.key]
            pace.users -= 1
            nudge(pace, now)
            return
        is_first = not pace.waiters or pace.waiters[0] is lane
        ready_at = pace.ready_at() if is_first else math.inf
        if ready_at <= now:
            self._leave_line(lane)
            lane.is_ready = True
            # Hosts take turns, but one that holds slots for long yields to one that does not.
            held = pace.active * (pace.latency or 0.1)
            turn = now + held - lane.jobs[0].request.priority * SECONDS_PER_PRIORITY
            heapq.heappush(self._ready, (turn, next(self._order), lane))
            return
        self._join_line(lane)
        if ready_at == math.inf:
            self._without_alarm.add(lane)
        elif ready_at < lane.alarm:
            lane.alarm = ready_at
            if pace.paused_until > now:
                self.paused.add(pace)
            self._without_alarm.discard(lane)
            heapq.heappush(self._alarms, (ready_at, next(self._order), lane))

    def _join_line(self, lane: Lane, *, front: bool = False) -> None:
        if not lane.is_in_line:
            lane.is_in_line = True
            if lane.pace.waiters is None:
                lane.pace.waiters = []
            lane.pace.waiters.insert(0 if front else len(lane.pace.waiters), lane)

    def _leave_line(self, lane: Lane) -> None:
        if lane.is_in_line:
            lane.is_in_line = False
            assert lane.pace.waiters is not None
            lane.pace.waiters.remove(lane)
            self._without_alarm.discard(lane)

    def remove(self, host: str, chosen: Callable[[Job], bool], now: float) -> list[Job]:
        """Take jobs out of a host's lane."""
        if (lane := self.by_host.get(host)) is None:
            return []
        removed = [job for job in lane.jobs if chosen(job)]
        lane.jobs = deque(job for job in lane.jobs if not chosen(job))
        if not lane.is_ready:
            self.offer(lane, now)
        return removed

    def clear(self, now: float) -> None:
        """Forget every job, and leave the hosts to other runs."""
        self._hostless.clear()
        self._ready.clear()
        self._alarms.clear()
        for lane in list(self.by_host.values()):
            lane.jobs.clear()
            self.offer(lane, now)
