"""Reserving the page at which a request's redirects end, so that it gets one record."""

from skitter.request import Request
from skitter.storage.ledger import Lease, Settlement, State, Tally
from skitter.storage.sql import reopening, tables
from skitter.storage.sql import requests as rows
from skitter.storage.sql.database import Transaction
from skitter.storage.sql.workers import is_registered


def take(
    tx: Transaction,
    queue_id: int,
    dataset: int,
    failures: int,
    worker: int,
    lease: Lease,
    final: Request,
) -> bool:
    queue = tables.read_tally(tx, queue_id)
    if not is_registered(tx, worker):
        return False  # The next commit will say that the lease is lost.
    rows.insert_requests(tx, queue_id, queue, [final])
    [(row_id, state, claimed_by, memo)] = tx.rows(
        "SELECT id, state, claimed_by, memo FROM requests WHERE storage + 0 = ? AND key = ?",
        *(queue_id, rows.stored_key(final.unique_key)),
    )
    if state == State.FAILED and not memo:
        # It failed under its own URL, and is about to get its record after all.
        tables.write_tally(tx, queue_id, queue)
        reopening.requeue_failures(tx, queue_id, dataset, failures, lambda _: True, only=row_id)
        queue, state = tables.read_tally(tx, queue_id), State.WAITING
    if state in (State.WAITING, State.HELD) and not memo:
        tx.send("UPDATE requests SET state = 6, claimed_by = ? WHERE id = ?", lease.id, row_id)
        queue["total"] -= 1
        claimed_by = lease.id
    tables.write_tally(tx, queue_id, queue)
    return bool(claimed_by == lease.id)


def release(tx: Transaction, queue: Tally, settlements: list[Settlement]) -> list[str]:
    """Queue the pages at which these requests' redirects used to end. Returns their hosts.

    Any request may have such a claim, from an earlier crawl or from a try that was cut short.
    """
    finals = {each.lease.id: each.final_key for each in settlements if each.ends_claims}
    if not finals:
        return []
    ids = ",".join(map(str, finals))
    sql = f"SELECT id, host, claimed_by, key FROM requests WHERE claimed_by IN ({ids})"
    freed = {
        row_id: host
        for row_id, host, owner, key in tx.rows(sql)
        if key != rows.stored_key(finals[owner] or "")
    }
    if freed:
        sql = "UPDATE requests SET state = 0, claimed_by = NULL WHERE id = ?"
        tx.send_many(sql, [(row_id,) for row_id in freed])
        queue["total"] += len(freed)
    return list(freed.values())
