"""The engine's ledger in SQL: results, new links, done marks and next leases in one commit.

Every write first locks the queue's row, which puts the workers of one crawl in a single order.
A lease is valid for as long as its worker's row exists, so one check fences a whole batch.
"""

from collections.abc import Callable

import msgspec

from skitter.errors import CrawlInUseError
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
    for_new_attempt,
    page_change,
)
from skitter.storage.sql import requests as rows
from skitter.storage.sql import tables
from skitter.storage.sql.database import Transaction
from skitter.storage.sql.products import SqlDataset, SqlStore
from skitter.storage.sql.queue import SqlQueue
from skitter.storage.sql.workers import Role

_SURVEY_HOSTS = 2000
_NEXT_HOST = "SELECT min(host) FROM requests WHERE storage = ? AND state = 0 AND host > "
# Steps from one host to the next in the index, however many requests each has.
_HOSTS = f"""
WITH RECURSIVE found (host, number) AS (
    SELECT ({_NEXT_HOST} ?), 1
    UNION ALL
    SELECT ({_NEXT_HOST} found.host), number + 1 FROM found WHERE host IS NOT NULL AND number < ?
) SELECT host FROM found WHERE host IS NOT NULL"""
_LEASE = """
UPDATE requests SET state = 1, worker = ? WHERE id IN (
    SELECT id FROM requests WHERE storage = ? AND host = ? AND state = 0 ORDER BY rank, id LIMIT ?
) RETURNING rank, id, data, depth, memo"""
#: Ranks pages that a re-crawl already has ahead of all others, forefront ones included.
_REVISIT_RANK = -1e12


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
    ) -> None:
        self._database = queue.database
        self._presence = queue.presence
        self._client = queue
        self._queue, self._dataset = queue.id, dataset.id
        self._store, self._failures = store.id, failures.id
        self._terms = terms
        self._worker = 0
        #: Whether other workers were at work when this one joined.
        self.has_company = False
        self._last_host = ""

    async def join(self) -> None:
        def work(tx: Transaction) -> None:
            tables.read_tally(tx, self._queue)
            roles = {role for _, role in self._presence.reap(tx, self._queue)}
            if "sole" in roles or ("worker" in roles and not self._terms.shared):
                raise CrawlInUseError("this crawl is already running")
            self.has_company = "worker" in roles
            self._register(tx)

        await self._database.write(work)

    def _register(self, tx: Transaction) -> None:
        self._presence.forget(self._worker)
        role: Role = "worker" if self._terms.shared else "sole"
        self._worker = self._presence.register(tx, self._queue, role)

    async def leave(self) -> None:
        def work(tx: Transaction) -> None:
            tx.rows(f"SELECT 1 FROM storages WHERE id = ?{tx.for_update}", self._queue)
            self._presence.retire(tx, self._queue, self._worker)

        self._presence.forget(self._worker)
        await self._database.write(work)

    async def commit(self, batch: Batch) -> Receipt:
        return await self._database.write(lambda tx: self._commit(tx, batch))

    def _commit(self, tx: Transaction, batch: Batch) -> Receipt:
        queue = tables.read_tally(tx, self._queue)
        receipt = Receipt(tables.read_tally(tx, self._dataset), 0)
        now = tx.now()
        receipt.lost = not tx.execute(
            "UPDATE workers SET heard = ?, locked_until = ? WHERE id = ?",
            *(now, now + max(LOCK_SECONDS, self._terms.lock_seconds), self._worker),
        )
        if receipt.lost:
            self._register(tx)
        settlements = [] if receipt.lost else self._within_limit(batch, queue, receipt.tally)
        add_counts(receipt.tally, batch.counts)
        self._mark(tx, settlements, queue, receipt)
        self._store_results(tx, settlements, batch.writes, receipt.tally)
        self._add_links(tx, settlements, batch.writes, queue, receipt)
        for host, count in batch.wanted.items():
            found = sorted(tx.rows(_LEASE, self._worker, self._queue, host, count))
            receipt.leases[host] = [
                Lease(row_id, rows.decode_request(data, depth), memo)
                for _, row_id, data, depth, memo in found
            ]
        tables.write_tally(tx, self._queue, queue)
        tables.write_tally(tx, self._dataset, receipt.tally)
        receipt.pending = int(queue.get("total", 0) - queue.get("handled", 0))
        return receipt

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

    def _mark(
        self, tx: Transaction, settlements: list[Settlement], queue: Tally, receipt: Receipt
    ) -> None:
        retried = [each.lease for each in settlements if each.lease.request.errors]
        if retried:
            tx.execute_many(
                "UPDATE requests SET data = ? WHERE id = ?",
                [(rows.encode_request(lease.request), lease.id) for lease in retried],
            )
        tx.execute_many(
            "UPDATE requests SET state = ?, worker = NULL, memo = ? WHERE id = ?",
            [
                (
                    int(each.state),
                    each.lease.memo if each.memo is None else each.memo,
                    each.lease.id,
                )
                for each in settlements
                if each.state is not State.LEASED
            ],
        )
        for each in settlements:
            if each.forget_items:
                # The page at which its redirects used to end is on its own again.
                freed = tx.rows(
                    "UPDATE requests SET state = 0, claimed_by = NULL"
                    " WHERE claimed_by = ? AND key <> ? RETURNING host",
                    *(each.lease.id, rows.stored_key(each.final_key or "")),
                )
                queue["total"] += len(freed)
                receipt.hosts += [host for (host,) in freed]

    def _store_results(
        self, tx: Transaction, settlements: list[Settlement], loose: Writes, tally: Tally
    ) -> None:
        if replaced := [each.lease.id for each in settlements if each.forget_items]:
            tables.forget_items(tx, self._dataset, tally, replaced)
        items: list[tuple[int | None, bytes]] = [(None, item) for item in loose.items]
        values = dict(loose.values)
        for each in settlements:
            if each.writes is not None:
                owner = each.lease.id if each.memo else None
                items += [(owner, item) for item in each.writes.items]
                values.update(each.writes.values)
        if items:
            tables.append_items(tx, self._dataset, tally, items)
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
                tx.execute_many(
                    "UPDATE requests SET depth = ?"
                    " WHERE storage = ? AND key = ? AND depth > ? AND state + 0 < 3",
                    [
                        (r.depth, self._queue, rows.stored_key(r.unique_key), r.depth)
                        for r in requests
                    ],
                )
        if group_of is not None:
            touched = [*links, *ahead, *(each.lease.request for each in settlements)]
            for group in set(map(group_of, touched)):
                receipt.hosts += self._release_held(tx, group)

    def _release_held(self, tx: Transaction, group: str) -> set[str]:
        """A request's depth is final once nothing two levels above it is left to find it."""
        freed = tx.rows(
            "UPDATE requests SET state = 0"
            " WHERE storage = ? AND depth_group = ? AND state = 2 AND depth <= 1 + ("
            "  SELECT min(depth) FROM requests"
            "  WHERE storage = ? AND depth_group = ? AND depth_group IS NOT NULL AND state < 3"
            " ) RETURNING host",
            *(self._queue, group, self._queue, group),
        )
        return {host for (host,) in freed}

    async def extend(self, request: Request, seconds: float) -> None:
        """Every commit renews all of this worker's leases, and the engine commits regularly."""

    async def survey(self) -> Survey:
        def work(tx: Transaction) -> Survey:
            tables.read_tally(tx, self._queue)
            self._client.heal(tx)
            waiting, leased = rows.open_states(tx, self._queue)
            if not waiting and not leased:
                # Held requests that nothing is left to release: their elders went another way.
                sql = "UPDATE requests SET state = 0 WHERE storage = ? AND state = 2"
                waiting = tx.execute(sql, self._queue) > 0
            found = tx.rows(_HOSTS, self._queue, self._last_host, self._queue, _SURVEY_HOSTS)
            return Survey([host for (host,) in found], len(found) == _SURVEY_HOSTS, waiting, leased)

        survey = await self._database.write(work)
        self._last_host = survey.hosts[-1] if survey.more_hosts else ""
        return survey

    async def claim(self, lease: Lease, final: Request) -> bool:
        def work(tx: Transaction) -> bool:
            queue = tables.read_tally(tx, self._queue)
            rows.insert_requests(tx, self._queue, queue, [final])
            [(row_id, state, claimed_by, memo)] = tx.rows(
                "SELECT id, state, claimed_by, memo FROM requests WHERE storage = ? AND key = ?",
                *(self._queue, rows.stored_key(final.unique_key)),
            )
            if state in (State.WAITING, State.HELD) and not memo:
                sql = "UPDATE requests SET state = 6, claimed_by = ? WHERE id = ?"
                tx.execute(sql, lease.id, row_id)
                queue["total"] -= 1
                claimed_by = lease.id
            tables.write_tally(tx, self._queue, queue)
            # A page that failed under its own URL has no record yet.
            return bool(claimed_by == lease.id or (state == State.FAILED and not memo))

        return await self._database.write(work)

    async def requeue_failures(self, chosen: Callable[[Failure], bool]) -> None:
        def work(tx: Transaction) -> None:
            queue, tally = tables.read_tally(tx, self._queue), tables.read_tally(tx, self._dataset)
            listed = tables.read_tally(tx, self._failures)
            sql = "SELECT request, data FROM items WHERE storage = ?"
            for row_id, data in tx.rows(sql, self._failures):
                failure = msgspec.json.decode(data, type=Failure)
                if not chosen(failure):
                    continue
                tables.forget_items(tx, self._failures, listed, [row_id])
                for is_counted, memo in tx.rows(
                    "UPDATE requests SET state = 0, data = ? WHERE id = ? AND state = 5"
                    " RETURNING is_counted, memo",
                    *(rows.encode_request(for_new_attempt(failure.request)), row_id),
                ):
                    queue["handled"] -= is_counted
                    undone = {"failed": -is_counted, f"error:{failure.cause}": -is_counted}
                    add_counts(tally, undone | {"revisits": int(bool(memo))})
            for storage, counters in (
                (self._queue, queue),
                (self._dataset, tally),
                (self._failures, listed),
            ):
                tables.write_tally(tx, storage, counters)

        await self._database.write(work)

    async def begin_recrawl(self, number: int) -> None:
        """Make every request wait again, unless re-crawl `number` has already begun."""

        def work(tx: Transaction) -> None:
            queue, old = tables.read_tally(tx, self._queue), tables.read_tally(tx, self._dataset)
            if old.get("recrawl", 0) >= number:
                return
            for row_id, data, depth in tx.rows(
                "SELECT id, data, depth FROM requests WHERE storage = ? AND id IN ("
                " SELECT request FROM items WHERE storage = ?)",
                *(self._queue, self._failures),
            ):
                renewed = rows.encode_request(for_new_attempt(rows.decode_request(data, depth)))
                tx.execute("UPDATE requests SET data = ? WHERE id = ?", renewed, row_id)
            known = "FROM requests WHERE storage = ? AND length(memo) > 0 AND state <> 6"
            [(pages,)] = tx.rows(f"SELECT count(*) {known}", self._queue)
            # Under a lower limit the other pages go unchecked, and keep their records.
            revisits = tx.execute(
                "UPDATE requests SET state = 0, rank = ?"
                f" WHERE id IN (SELECT id {known} ORDER BY id LIMIT ?)",
                *(_REVISIT_RANK, self._queue, self._terms.max_pages or pages),
            )
            tx.execute(
                "UPDATE requests SET state = 0"
                " WHERE storage = ? AND state IN (3, 4, 5) AND coalesce(length(memo), 0) = 0",
                self._queue,
            )
            tables.write_tally(tx, self._queue, queue | {"handled": pages - revisits})
            last = old.get("last_position", 0)
            tally = {"items": old.get("items", 0), "last_position": last, "recrawl": number}
            tally |= {"unchanged_through": last, "pages": pages, "revisits": revisits}
            tables.write_tally(tx, self._dataset, tally)
            tx.execute("DELETE FROM items WHERE storage = ?", self._failures)
            tables.write_tally(tx, self._failures, {})

        await self._database.write(work)
