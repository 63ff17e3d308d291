"""Keeping one process's pace on each host within its share of what all workers may do.

A host without a delay is split: each worker gets part of its limit. A host with one goes whole
to one worker at a time, which is the only way to keep the distance between all starts.
"""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from skitter.engine.lanes import nudge
from skitter.errors import StorageError
from skitter.politeness import HostPace, Politeness
from skitter.storage.sql.backend import SqlStorage
from skitter.storage.sql.hurry import hurry_when
from skitter.storage.sql.shares import Answer, Claim, ShareBoard

logger = logging.getLogger("skitter")

#: Seconds between looks at the board: while a host is shared, and while none is.
_SHARED_POLL, _LONE_POLL = 0.05, 0.2
_REST = 0.005
#: This often, unused hosts are given up and dead workers are looked for.
_SWEEP_SECONDS = 1.0
#: A host that others want is given up after this long unused, and passed on after a turn.
_UNUSED_SECONDS, _TURN_SECONDS = 0.15, 3.0
#: A learned rate faster than this may be more than one worker can use.
_SHORTEST_LEARNED_GAP = 0.01


class _Hold:
    """What we have told the board of one host, and what it has answered."""

    def __init__(self, pace: HostPace) -> None:
        self.pace = pace
        self.granted = 0
        self.granted_at = math.inf
        self.is_spaced = self.has_line = self.yields = False
        self.known_pause = 0.0


class HostShares:
    def __init__(self, politeness: Politeness, board: ShareBoard) -> None:
        self._politeness = politeness
        self._board = board
        #: Nothing may start from this time on, because others may soon take our shares.
        self.valid_until = math.inf
        self.error: Exception | None = None
        #: Hosts that another worker was told to stay away from for a while.
        self.paused: set[HostPace] = set()
        self._users = 0
        self._holds: dict[str, _Hold] = {}
        self._shared: dict[str, _Hold] = {}
        self._due: set[str] = set()
        self._wake = asyncio.Event()
        self._swept_at = time.monotonic()
        self._is_registered = False
        # It serves many calls, so it takes nothing from the context of the first.
        self._task = asyncio.create_task(self._keep(), context=contextvars.Context())

    @classmethod
    @asynccontextmanager
    async def of(cls, politeness: Politeness, storage: SqlStorage) -> AsyncIterator["HostShares"]:
        """Calls with the same politeness and storage have one keeper between them."""
        keepers = storage.share_keepers
        if politeness not in keepers:
            keepers[politeness] = cls(politeness, ShareBoard(storage.database, storage.presence))
        keeper: HostShares = keepers[politeness]
        keeper._users += 1
        try:
            yield keeper
        finally:
            keeper._users -= 1
            if not keeper._users:
                del keepers[politeness]
                await keeper._close()

    def want(self, pace: HostPace) -> None:
        """Call before a request waits for the host."""
        hold = self._holds.get(pace.key)
        if hold is None or hold.pace is not pace:
            self._holds[pace.key] = _Hold(pace)
            pace.share = 0
            self._claim_soon(pace.key)

    def review(self, host: str) -> None:
        """Call when the host may have asked for a pause or a delay."""
        if (hold := self._holds.get(host)) is None:
            return
        is_spaced = bool(self._gap(hold.pace))
        if is_spaced and not hold.is_spaced:
            hold.granted = hold.pace.share = 0
        if is_spaced != hold.is_spaced or hold.pace.paused_until > hold.known_pause:
            self._claim_soon(host)

    def _claim_soon(self, host: str) -> None:
        self._due.add(host)
        self._wake.set()

    def _gap(self, pace: HostPace) -> float:
        fixed = max(self._politeness.delay, pace.crawl_delay) + self._politeness.jitter
        return max(fixed, pace.interval if pace.interval >= _SHORTEST_LEARNED_GAP else 0)

    async def _keep(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SHARED_POLL if self._shared else _LONE_POLL):
                    await self._wake.wait()
            self._wake.clear()
            try:
                await self._step()
                self.error = None
            except Exception as error:  # The calls that need shares end with it.
                self.error, self.valid_until = error, -math.inf
                self._due.update(self._holds)
                await asyncio.sleep(_SWEEP_SECONDS)
            await asyncio.sleep(_REST)

    async def _step(self) -> None:
        now = time.monotonic()
        if is_sweep := now - self._swept_at >= _SWEEP_SECONDS:
            self._swept_at = now
            self.paused = {pace for pace in self.paused if pace.paused_until > now}
        claims = {}
        for host, hold in list((self._holds if is_sweep else self._shared).items()):
            pace = hold.pace
            patience = _UNUSED_SECONDS if host in self._shared else _SWEEP_SECONDS
            if not pace.users and not pace.active and now - pace.used_at > patience:
                claims[host] = self._give_up(hold, now)
            else:
                self._look_at(hold, now)
        due, self._due = self._due, set()
        claims |= {host: self._claim(self._holds[host], now) for host in due & self._holds.keys()}
        if claims or (is_sweep and self._shared):
            self._take(await self._board.exchange(claims), claims)
            self._is_registered = True
        elif self._is_registered:
            answer = await self._board.poll()
            self._take(answer, {})
            self._is_registered = not answer.lost

    def _look_at(self, hold: _Hold, now: float) -> None:
        pace = hold.pace
        self.review(pace.key)
        if pace.key in self._shared:
            self._apply(hold, now)
        if hold.has_line and (turn := now - hold.granted_at) > _UNUSED_SECONDS:
            is_unused = (
                not pace.active and now - max(pace.ready_at(), pace.used_at) > _UNUSED_SECONDS
            )
            if is_unused or turn > _TURN_SECONDS:
                hold.yields = True
                self._due.add(pace.key)

    def _claim(self, hold: _Hold, now: float) -> Claim:
        pace, gap = hold.pace, self._gap(hold.pace)
        claim = Claim(max(hold.granted, pace.active), self._politeness.max_per_host, gap)
        claim.yields, hold.yields = hold.yields, False
        until = _next_start(pace) if gap and not claim.using else pace.paused_until
        if until > hold.known_pause:
            hold.known_pause, claim.pause = until, max(0.0, until - now)
        return claim

    def _give_up(self, hold: _Hold, now: float) -> Claim:
        pace = hold.pace
        hold.granted = 0
        pause = self._claim(hold, now).pause
        del self._holds[pace.key]
        self._shared.pop(pace.key, None)
        pace.share = None
        nudge(pace, now)  # A crawler on other storage may have the same politeness.
        return Claim(0, 0, pause=pause)

    def _take(self, answer: Answer, claims: dict[str, Claim]) -> None:
        now = time.monotonic()
        if answer.lost:
            for host in self._holds.keys() - claims.keys():
                self._holds[host].granted = self._holds[host].pace.share = 0
                self._claim_soon(host)
        self.valid_until = answer.valid_until
        for host, grant in answer.grants.items():
            claim = claims[host]
            if not claim.ceiling or (hold := self._holds.get(host)) is None:
                continue
            pace = hold.pace
            if not hold.granted or claim.yields:
                hold.granted_at = now
            hold.granted, hold.has_line, hold.is_spaced = grant.share, grant.has_line, claim.gap > 0
            if grant.has_company:
                self._shared[host] = hold
            else:
                self._shared.pop(host, None)
            if grant.pause and (until := now + grant.pause) > pace.paused_until:
                pace.pause(until)
                hold.known_pause = max(hold.known_pause, until)
                self.paused.add(pace)
            self.review(host)  # It may have changed while we were asking.
            if claim.using > hold.granted:
                # Others wait to hear that we are down to the new share.
                self._due.add(host)
                if pace.active <= hold.granted:
                    self._wake.set()
            self._apply(hold, now)
        for host in answer.news:
            self._claim_soon(host)

    def _apply(self, hold: _Hold, now: float) -> None:
        """A host that we have learned to press less gets that much less of a split limit too."""
        pace = hold.pace
        pace.share = math.ceil(hold.granted * pace.limit / self._politeness.max_per_host)
        if pace.key not in self._shared:
            pace.share = hold.granted
        nudge(pace, now)

    async def _close(self) -> None:
        self._task.cancel()
        now = time.monotonic()
        claims = {host: self._give_up(hold, now) for host, hold in list(self._holds.items())}
        await asyncio.wait([self._task])
        if not claims and not self._is_registered:
            return
        try:
            with hurry_when(lambda: True):
                await self._board.leave(claims)
        except StorageError as error:
            logger.debug("hosts not given back, so their shares will expire: %s", error)


def _next_start(pace: HostPace) -> float:
    """When an idle host may be asked again, by us or by another worker."""
    share, pace.share = pace.share, None
    ready_at, pace.share = pace.ready_at(), share
    return pace.paused_until if ready_at == math.inf else ready_at
