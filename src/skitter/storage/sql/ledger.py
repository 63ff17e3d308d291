"""The engine's ledger in SQL: results, new links, done marks and next leases in one commit.

Every write first locks the queue's row, which puts the workers of one crawl in a single order.
A lease is valid for as long as its worker's row exists, so one check fences a whole batch.
"""

import asyncio
import math
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import msgspec

from skitter.errors import CrawlInUseError, StorageError
from skitter.request import Request
from skitter.storage.contract import LOCK_SECONDS
from skitter.storage.ledger import (
    Batch,
    Failure,
    Lease,
    Receipt,
    Settlement,
    State,
    Survey,
    Tally,
    Terms,
    Writes,
    add_counts,
    count_settlement,
    page_change,
)
from skitter.storage.sql import claims, notes, reopening, tables
from skitter.storage.sql import requests as rows
from skitter.storage.sql.database import Row, Transaction, blob
from skitter.storage.sql.products import SqlDataset, SqlStore
from skitter.storage.sql.queue import SqlQueue
from skitter.storage.sql.workers import Peer, Role, retire

_SURVEY_HOSTS = 2000
_ENOUGH_HOSTS = 16
_NEXT_HOST = (
    "SELECT host FROM requests WHERE storage = ? AND state = 0 AND host > {} ORDER BY host LIMIT 1"
)
# Steps from one host to the next in the index, however many requests each has.
_HOSTS = f"""
WITH RECURSIVE found (host, number) AS (
    SELECT ({_NEXT_HOST.format("?")}), 1
    UNION ALL
    SELECT ({_NEXT_HOST.format("found.host")}), number + 1 FROM found
    WHERE host IS NOT NULL AND number < ?
) SELECT host FROM found WHERE host IS NOT NULL"""
_ANY_HELD = "SELECT 1 FROM requests WHERE storage = ? AND state = 2 LIMIT 1"
_STANDING = """
SELECT (SELECT tally FROM storages WHERE id = ?), (SELECT tally FROM storages WHERE id = ?),
    count(*) FILTER (WHERE id = ?), count(*) FILTER (WHERE id <> ?),
    CAST(sum(allowance) FILTER (WHERE id <> ?) AS BIGINT)
FROM workers WHERE storage = ? AND role <> 'client'"""
#: A worker in company may always lease this many for a host, however short the queue.
_FEWEST_LEASES = 2


class SqlLedger:
    any_host: str | None = None
    drops_duplicates = True

    def __init__(
        self,
        queue: SqlQueue,
        dataset: SqlDataset,
        store: SqlStore,
        failures: SqlDataset,
        terms: Terms,
        further: str,
    ) -> None:
        """`further` begins the names of the run's other datasets."""
        self._database = queue.database
        self._presence = queue.presence
        self._client = queue
        self._queue, self._dataset = queue.id, dataset.id
        self._store, self._failures = store.id, failures.id
        self._terms, self._further = terms, further
        self._worker = 0
        #: Whether other workers were at work when this one joined.
        self.has_company = False
        #: The lowest number that no other live worker of this run had when this one joined.
        self.seat = 0
        self._last_host = ""
        self._last_note = 0

    async def join(self) -> None:
        def work(tx: Transaction) -> None:
            tables.read_tally(tx, self._queue)
            roles = {peer.role for peer in self._presence.reap(tx, self._queue)}
            if "sole" in roles or ("worker" in roles and not self._terms.shared):
                raise CrawlInUseError("this crawl is already running")
            if "worker" not in roles:
                notes.clear(tx, self._queue)
            if self._terms.max_pages is not None:
                # Pages that a re-crawl has must not wait for requests that the limit keeps back.
                tx.send(
                    "UPDATE requests SET state = 0"
                    " WHERE storage = ? AND state = 2 AND length(memo) > 0",
                    self._queue,
                )
            self.has_company = "worker" in roles
            self._worker, self.seat = self._register(tx)

        try:
            await self._database.write(work)
        except asyncio.CancelledError:
            with suppress(StorageError):
                await self.leave()  # It may have been committed all the same.
            raise
        self._presence.keep(self._worker)

    def _register(self, tx: Transaction) -> tuple[int, int]:
        sql = "SELECT seat FROM workers WHERE storage = ? AND role = 'worker'"
        taken = {seat for (seat,) in tx.rows(sql, self._queue)}
        seat = min(set(range(len(taken) + 1)) - taken)
        role: Role = "worker" if self._terms.shared else "sole"
        return self._presence.register(tx, self._queue, role, seat), seat

    async def leave(self) -> None:
        def work(tx: Transaction) -> None:
            tables.lock(tx, self._queue)
            retire(tx, self._queue, self._worker)

        try:
            await self._database.write(work)
        finally:
            self._presence.forget(self._worker)

    async def commit(self, batch: Batch) -> Receipt:
        receipt, worker, self.seat, self._last_note = await self._database.write(
            lambda tx: self._commit(tx, batch)
        )
        if receipt.lost:
            self._presence.keep(worker, instead_of=self._worker)
            self._worker = worker
        return receipt

    def _commit(self, tx: Transaction, batch: Batch) -> tuple[Receipt, int, int, int]:
        """Returns the receipt, this worker's id and seat, and the number of the last note."""
        worker, seat = self._worker, self.seat
        tables.lock(tx, self._queue)
        tables.lock(tx, self._dataset)
        [(*tallies, is_alive, peers, promised)] = tx.rows(
            _STANDING, self._queue, self._dataset, worker, worker, worker, self._queue
        )
        if None in tallies:
            raise StorageError("this run's storage has been dropped")
        queue, tally = map(tables.decode_tally, tallies)
        receipt = Receipt(tally, 0, lost=not is_alive)
        if receipt.lost:
            worker, seat = self._register(tx)
            # Its state and sessions may be another worker's by now.
            loose = Writes(links=batch.writes.links, forefront=batch.writes.forefront)
            batch = Batch(writes=loose, counts=batch.counts, wanted=batch.wanted)
        settlements = self._within_limit(batch, queue, tally)
        add_counts(tally, batch.counts)
        self._mark(tx, settlements)
        receipt.hosts += claims.release(tx, queue, settlements)
        self._store_results(tx, settlements, batch.writes, tally)
        self._add_links(tx, settlements, batch.writes, queue, receipt)
        receipt.pending = int(queue.get("total", 0) - queue.get("handled", 0))
        held = batch.held + self._lease(tx, worker, batch, peers, receipt)
        if self._terms.shared:
            receipt.notes = notes.exchange(tx, self._queue, queue, self._last_note, batch.notes)
            if (limit := self._terms.max_pages) is not None:
                free = max(0, limit - int(tally.get("pages", 0)) - (promised or 0))
                fair = min(held, math.ceil(free / (peers + 1)))
                receipt.allowance = min(free, max(batch.allowance, fair))
        now = tx.now()
        tx.send(
            "UPDATE workers SET heard = ?, locked_until = ?, allowance = ? WHERE id = ?",
            *(now, now + max(LOCK_SECONDS, self._terms.lock_seconds)),
            *(receipt.allowance or 0, worker),
        )
        tables.write_tally(tx, self._queue, queue)
        tables.write_tally(tx, self._dataset, tally)
        return receipt, worker, seat, int(queue.get("notes", 0))

    def _lease(
        self, tx: Transaction, worker: int, batch: Batch, peers: int, receipt: Receipt
    ) -> int:
        granted = wanted = batch.wanted
        if peers and wanted:
            # A short queue is split, so that no worker sits on what the others could be doing.
            room = receipt.pending // (peers + 1) - batch.held
            most = max(_FEWEST_LEASES, room // (2 * len(wanted)))
            granted = {host: min(count, most) for host, count in wanted.items()}
        leases = receipt.leases = rows.lease(tx, self._queue, worker, granted)
        if peers:
            receipt.hosts += [h for h in wanted if wanted[h] > granted[h] == len(leases[h])]
        return sum(map(len, leases.values()))

    def _within_limit(self, batch: Batch, queue: Tally, tally: Tally) -> list[Settlement]:
        """Count the settlements. A page past a limit that other workers reached waits again."""
        accepted = []
        limit = self._terms.max_pages
        handled = 0
        for settlement in batch.settlements:
            if settlement.state >= State.DONE and settlement.lease.request.is_page:
                if limit and page_change(settlement) > 0 and tally.get("pages", 0) >= limit:
                    settlement = Settlement(settlement.lease, State.WAITING)
                else:
                    count_settlement(tally, settlement)
                    handled += 1
            accepted.append(settlement)
        add_counts(queue, {"handled": handled})
        return accepted

    def _mark(self, tx: Transaction, settlements: list[Settlement]) -> None:
        retried = [each.lease for each in settlements if each.lease.request.errors]
        if retried:
            tx.send_many(
                "UPDATE requests SET data = ? WHERE id = ?",
                [(rows.encode_request(lease.request), lease.id) for lease in retried],
            )
        marks: dict[State, list[Row]] = defaultdict(list)
        memos: dict[State, list[Row]] = defaultdict(list)
        for each in settlements:
            if each.memo is None:
                marks[each.state].append((each.lease.id,))
            else:
                memos[each.state].append((blob(each.memo), each.lease.id))
        for memo, by_state in (("", marks), (", memo = ?", memos)):
            by_state.pop(State.LEASED, None)
            for state, some in by_state.items():
                sql = f"UPDATE requests SET state = {state:d}, worker = NULL{memo} WHERE id = ?"
                tx.send_many(sql, some)

    def _store_items(
        self, tx: Transaction, settlements: list[Settlement], loose: Writes, tally: Tally
    ) -> None:
        """`tally` is that of the run's own dataset, which the commit goes on to write."""
        own: list[tuple[int | None, bytes]] = [(None, item) for item in loose.items]
        by_dataset = {self._dataset: own}
        if replaced := [each.lease.id for each in settlements if each.forget_items]:
            sql = "SELECT id FROM storages WHERE kind = 'dataset' AND substr(name, 1, ?) = ?"
            for (number,) in tx.rows(sql, len(self._further), self._further):
                by_dataset[number] = []
        for each in settlements:
            if each.writes is not None:
                request = each.lease.id if each.memo else None
                own += [(request, item) for item in each.writes.items]
                for dataset, item in each.writes.further:
                    by_dataset.setdefault(int(dataset.id), []).append((request, item))
        for number, items in by_dataset.items():
            counters = tally if items is own else tables.read_tally(tx, number)
            if replaced:
                tables.forget_items(tx, number, counters, replaced)
            if items:
                tables.append_items(tx, number, counters, items)
            if items is not own:
                tables.write_tally(tx, number, counters)

    def _store_results(
        self, tx: Transaction, settlements: list[Settlement], loose: Writes, tally: Tally
    ) -> None:
        self._store_items(tx, settlements, loose, tally)
        values = dict(loose.values)
        for each in settlements:
            if each.writes is not None and each.writes.values:
                values.update(each.writes.values)
        if values:
            tables.write_values(tx, self._store, values)
        if failed := [
            (e.lease.id, msgspec.json.encode(e.failure)) for e in settlements if e.failure
        ]:
            listed = tables.read_tally(tx, self._failures)
            tables.append_items(tx, self._failures, listed, failed)
            tables.write_tally(tx, self._failures, listed)

    def _add_links(
        self,
        tx: Transaction,
        settlements: list[Settlement],
        loose: Writes,
        queue: Tally,
        receipt: Receipt,
    ) -> None:
        writes = [loose, *(each.writes for each in settlements if each.writes is not None)]
        links = [link for each in writes for link in each.links]
        ahead = [link for each in reversed(writes) for link in each.forefront]
        group_of = self._terms.depth_group
        for requests, forefront in ((ahead, True), (links, False)):
            if requests and len(requests) > rows.insert_requests(
                tx, self._queue, queue, requests, forefront=forefront, depth_group=group_of
            ):
                nearer = [
                    (r.depth, self._queue, rows.stored_key(r.unique_key), r.depth) for r in requests
                ]
                row = "storage + 0 = ? AND key = ?"
                targets = [f"{row} AND state + 0 < 3"]
                if group_of is not None:
                    # Where depths must be exact, a link also brings nearer what redirects to it,
                    # and a page that is done, whose links the next re-crawl then reads again.
                    targets = [row, f"id = (SELECT claimed_by FROM requests WHERE {row})"]
                for target in targets:
                    sql = f"UPDATE requests SET depth = ? WHERE {target} AND depth > ?"
                    tx.send_many(sql, nearer)
        if group_of is not None:
            touched = [*links, *ahead, *(each.lease.request for each in settlements)]
            for group in set(map(group_of, touched)):
                receipt.hosts += self._release_held(tx, group)

    def _release_held(self, tx: Transaction, group: str) -> set[str]:
        """A request's depth is final once nothing two levels above it is left to find it."""
        freed = tx.rows(
            "UPDATE requests SET state = 0"
            " WHERE storage = ? AND depth_group = ? AND state = 2 AND depth <= 1 + ("
            "  SELECT depth FROM requests WHERE storage = ? AND depth_group = ?"
            "  AND depth_group IS NOT NULL AND state + 0 < 3 ORDER BY depth LIMIT 1"
            " ) RETURNING host",
            *(self._queue, group, self._queue, group),
        )
        return {host for (host,) in freed}

    async def extend(self, request: Request, seconds: float) -> None:
        """Every commit renews all of this worker's leases, and the engine commits regularly."""

    async def survey(self) -> Survey:
        def look(tx: Transaction) -> tuple[Survey, list[Peer], bool]:
            """Without the queue's lock. Also says whether something needs healing."""
            alive, dead = self._presence.others(tx, self._queue)
            waiting, leased = rows.open_states(tx, self._queue)
            found = tx.rows(_HOSTS, self._queue, self._last_host, self._queue, _SURVEY_HOSTS)
            is_stuck = not waiting and not leased and tx.rows(_ANY_HELD, self._queue)
            return (
                Survey([host for (host,) in found], len(found) == _SURVEY_HOSTS, waiting, leased),
                alive,
                bool(is_stuck or dead or any(peer.role == "client" for peer in alive)),
            )

        def heal(tx: Transaction) -> tuple[Survey, list[Peer], bool]:
            tables.read_tally(tx, self._queue)
            self._client.heal(tx)
            if not any(rows.open_states(tx, self._queue)):
                # Held requests that nothing is left to release: their elders went another way.
                tx.send(
                    "UPDATE requests SET state = 0 WHERE storage = ? AND state = 2", self._queue
                )
            return look(tx)

        survey, alive, needs_healing = await self._database.read(look)
        if needs_healing:
            survey, alive, _ = await self._database.write(heal)
        self._last_host = survey.hosts[-1] if survey.more_hosts else ""
        survey.hosts = self._own_hosts(survey.hosts, alive)
        return survey

    def _own_hosts(self, hosts: list[str], alive: list[Peer]) -> list[str]:
        """While hosts are many, workers keep to their own: that saves connections and shares."""
        workers = sorted(peer.id for peer in alive if peer.role == "worker")
        if len(workers) < 2 or self._worker not in workers:
            return hosts
        place = workers.index(self._worker)
        own = [host for host in hosts if zlib.crc32(host.encode()) % len(workers) == place]
        return own if len(own) >= _ENOUGH_HOSTS else hosts

    async def claim(self, lease: Lease, final: Request) -> bool:
        ids = (self._queue, self._dataset, self._failures, self._worker)
        return await self._database.write(lambda tx: claims.take(tx, *ids, lease, final))

    async def requeue_failures(self, chosen: Callable[[Failure], bool]) -> None:
        ids = (self._queue, self._dataset, self._failures)
        await self._database.write(lambda tx: reopening.requeue_failures(tx, *ids, chosen))

    async def begin_recrawl(self, number: int) -> None:
        ids, limit = (self._queue, self._dataset, self._failures), self._terms.max_pages
        await self._database.write(lambda tx: reopening.begin_recrawl(tx, *ids, number, limit))
