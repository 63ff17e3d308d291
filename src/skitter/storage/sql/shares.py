"""Who may have how many requests open to each host, among all who use one storage.

A row's `share` is the most that its holder can be using. It falls only when the holder says so,
and rises only into room that the other rows leave, so the sum never passes the host's limit.
"""

import time
from collections import defaultdict

import msgspec

from skitter.storage.sql.database import Database, Transaction, lock_fact, rows_for
from skitter.storage.sql.workers import SILENCE_SECONDS, Presence

#: Holders are rows among the workers, at a place that no queue has.
_PLACE = 0
#: A holder stops this long before others could take it for dead.
_MARGIN_SECONDS = 3.0
_NEWS = "SELECT host FROM shares WHERE holder + 0 = ? AND has_news = 1"
_ROWS = (
    "SELECT host, holder, share, ceiling, gap, since FROM {given} CROSS JOIN shares"
    " WHERE host = column1"
)
_PAUSES = "SELECT host, until FROM {given} CROSS JOIN pauses WHERE host = column1"


class Claim(msgspec.Struct):
    """What a holder says of a host."""

    #: The most requests that it can have open from now until it gets an answer.
    using: int
    #: Its limit for the host, over all holders. 0 if it no longer wants the host.
    ceiling: int
    #: The least time between starts. With any, one holder at a time has the whole host.
    gap: float = 0
    #: Seconds from now in which nobody may start a request.
    pause: float = 0
    #: Go to the back of the line.
    yields: bool = False


class Grant(msgspec.Struct):
    share: int
    pause: float
    has_company: bool
    #: Whether another holder has to wait for a turn.
    has_line: bool


class Answer(msgspec.Struct):
    grants: dict[str, Grant]
    #: Hosts on which something has changed, to be claimed again.
    news: list[str]
    #: The monotonic time until which the shares are sure to stay this holder's.
    valid_until: float
    #: True if it had been taken for dead, and holds nothing but these grants.
    lost: bool = False


class Holding(msgspec.Struct):
    share: int
    ceiling: int
    gap: float
    since: float


def fair_shares(holdings: dict[int, Holding]) -> tuple[dict[int, int], int]:
    """What each holder should have, and the host's limit. The longest in line come first."""
    line = sorted(holdings, key=lambda holder: (holdings[holder].since, holder))
    limit = min(each.ceiling for each in holdings.values())
    parts = 1 if any(each.gap for each in holdings.values()) else len(line)
    each, spare = divmod(limit, parts)
    return {holder: (each + (n < spare)) * (n < parts) for n, holder in enumerate(line)}, limit


def settle_claim(holdings: dict[int, Holding], holder: int, claim: Claim, now: float) -> Grant:
    """Change one host's holdings as the claim asks and the others allow."""
    earlier = holdings.pop(holder, None)
    if not claim.ceiling:
        return Grant(0, 0, has_company=False, has_line=False)
    taken = sum(each.share for each in holdings.values())
    since = now if earlier is None or claim.yields else earlier.since
    own = holdings[holder] = Holding(0, claim.ceiling, claim.gap, since)
    fair, limit = fair_shares(holdings)
    is_exclusive = any(each.gap for each in holdings.values())
    share = 0 if is_exclusive and taken else max(0, min(fair.pop(holder), limit - taken))
    own.share = max(share, claim.using)
    return Grant(share, 0, len(holdings) > 1, has_line=share > 0 and 0 in fair.values())


class ShareBoard:
    """One holder's side of the table."""

    def __init__(self, database: Database, presence: Presence) -> None:
        self._database, self._presence = database, presence
        #: Set inside the transaction, so that `leave` knows it also after a cancelled exchange.
        self._holder = 0
        self._kept = 0

    async def poll(self) -> Answer:
        """News, and a longer validity, without writing. Once lost, only `exchange` helps."""

        def work(tx: Transaction) -> Answer:
            asked_at = time.monotonic()
            found = tx.rows(
                "SELECT heard, host FROM workers LEFT JOIN shares"
                " ON holder + 0 = id AND has_news = 1 WHERE id = ?",
                self._holder,
            )
            if not found:
                return Answer({}, [], 0, lost=True)
            left = found[0][0] + SILENCE_SECONDS - _MARGIN_SECONDS - tx.now()
            return Answer({}, [host for _, host in found if host is not None], asked_at + left)

        return await self._database.read(work)

    async def exchange(self, claims: dict[str, Claim]) -> Answer:
        answer = await self._database.write(lambda tx: self._exchange(tx, claims))
        self._presence.keep(self._holder, instead_of=self._kept)
        self._kept = self._holder
        return answer

    async def leave(self, claims: dict[str, Claim]) -> None:
        """`claims` give up every host."""

        def work(tx: Transaction) -> None:
            self._exchange(tx, claims)
            self._remove(tx, self._holder)

        try:
            await self._database.write(work)
        finally:
            self._presence.forget(self._kept)

    def _exchange(self, tx: Transaction, claims: dict[str, Claim]) -> Answer:
        lock_fact(tx, "shares")
        holder = self._holder
        alive, dead = self._presence.others(tx, _PLACE)
        for other in dead:
            self._remove(tx, other)
        if is_lost := all(peer.id != holder for peer in alive):
            holder = self._holder = self._presence.register(tx, _PLACE, "holder")
        valid_until, now = time.monotonic() + SILENCE_SECONDS - _MARGIN_SECONDS, tx.now()
        tx.send("UPDATE workers SET heard = ? WHERE id = ?", now, holder)
        tx.send("DELETE FROM pauses WHERE until < ?", now)
        grants = self._grant(tx, holder, claims, now)
        news = [host for (host,) in tx.rows(_NEWS, holder)]
        return Answer(grants, news, valid_until, is_lost)

    def _grant(
        self, tx: Transaction, holder: int, claims: dict[str, Claim], now: float
    ) -> dict[str, Grant]:
        hosts = [(host,) for host in claims]
        known: dict[str, dict[int, Holding]] = defaultdict(dict)
        for host, other, *fields in rows_for(tx, _ROWS, hosts):
            known[host][other] = Holding(*fields)
        pauses: dict[str, float] = dict(rows_for(tx, _PAUSES, hosts))
        grants, kept, changed = {}, [], []
        for host, claim in claims.items():
            holdings = known[host]
            earlier = holdings.get(holder)
            grants[host] = grant = settle_claim(holdings, holder, claim, now)
            grant.pause = max(0.0, pauses.get(host, 0) - now)
            if (own := holdings.get(holder)) is not None:
                kept.append((host, holder, own.share, own.ceiling, own.gap, own.since, 0))
            if holdings.keys() - {holder} and (own != earlier or claim.pause > grant.pause):
                changed.append((host,))
        _pause(tx, [(host, now + claim.pause) for host, claim in claims.items() if claim.pause])
        sql = "DELETE FROM shares WHERE host = ? AND holder = ?"
        tx.send_many(sql, [(host, holder) for host in claims])
        tx.send_many("UPDATE shares SET has_news = 1 WHERE host = ?", changed)
        tx.send_many("INSERT INTO shares VALUES (?, ?, ?, ?, ?, ?, ?)", kept)
        return grants

    def _remove(self, tx: Transaction, holder: int) -> None:
        sql = "DELETE FROM shares WHERE holder + 0 = ? RETURNING host, share, gap"
        freed = tx.rows(sql, holder)
        # It may have started a request just now.
        _pause(tx, [(host, tx.now() + gap) for host, share, gap in freed if share and gap])
        tx.send_many("UPDATE shares SET has_news = 1 WHERE host = ?", [row[:1] for row in freed])
        tx.send("DELETE FROM workers WHERE id = ?", holder)


def _pause(tx: Transaction, pauses: list[tuple[str, float]]) -> None:
    tx.send_many(
        "INSERT INTO pauses VALUES (?, ?) ON CONFLICT (host)"
        " DO UPDATE SET until = excluded.until WHERE pauses.until < excluded.until",
        pauses,
    )
