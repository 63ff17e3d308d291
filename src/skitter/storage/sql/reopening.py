"""Making settled requests wait again, inside a transaction."""

from collections.abc import Callable

import msgspec

from skitter.storage.ledger import Failure, add_counts, for_new_attempt
from skitter.storage.sql import requests as rows
from skitter.storage.sql import tables
from skitter.storage.sql.database import Transaction

#: Ranks pages that a re-crawl already has ahead of all others, forefront ones included.
_REVISIT_RANK = -1e12


def requeue_failures(
    tx: Transaction,
    queue_id: int,
    dataset: int,
    failures: int,
    chosen: Callable[[Failure], bool],
    only: int | None = None,
) -> None:
    """`only` is the row of the one request to consider."""
    queue, tally = tables.read_tally(tx, queue_id), tables.read_tally(tx, dataset)
    listed = tables.read_tally(tx, failures)
    sql = "SELECT request, data FROM items WHERE storage = ?"
    for row_id, data in tx.rows(sql if only is None else f"{sql} AND request = {only:d}", failures):
        failure = msgspec.json.decode(data, type=Failure)
        if not chosen(failure):
            continue
        tables.forget_items(tx, failures, listed, [row_id])
        for is_counted, memo in tx.rows(
            "UPDATE requests SET state = 0, data = ? WHERE id = ? AND state = 5"
            " RETURNING is_counted, memo",
            *(rows.encode_request(for_new_attempt(failure.request)), row_id),
        ):
            queue["handled"] -= is_counted
            undone = {"failed": -is_counted, f"error:{failure.cause}": -is_counted}
            add_counts(tally, undone | {"revisits": int(bool(memo))})
    for storage, counters in (
        (queue_id, queue),
        (dataset, tally),
        (failures, listed),
    ):
        tables.write_tally(tx, storage, counters)


def begin_recrawl(
    tx: Transaction, queue_id: int, dataset: int, failures: int, number: int, max_pages: int | None
) -> None:
    """Make every request wait again, unless re-crawl `number` has already begun."""
    queue, old = tables.read_tally(tx, queue_id), tables.read_tally(tx, dataset)
    if old.get("recrawl", 0) >= number:
        return
    for row_id, data, depth in tx.rows(
        "SELECT id, data, depth FROM requests WHERE storage * 1 = ? AND id IN ("
        " SELECT request FROM items WHERE storage = ?)",
        *(queue_id, failures),
    ):
        renewed = rows.encode_request(for_new_attempt(rows.decode_request(data, depth)))
        tx.send("UPDATE requests SET data = ? WHERE id = ?", renewed, row_id)
    known = "FROM requests WHERE storage + 0 = ? AND length(memo) > 0 AND state <> 6"
    [(pages,)] = tx.rows(f"SELECT count(*) {known}", queue_id)
    # Under a lower limit the other pages go unchecked, and keep their records.
    revisits = tx.execute(
        "UPDATE requests SET state = 0, rank = ?"
        f" WHERE id IN (SELECT id {known} ORDER BY id + 0 LIMIT ?)",
        *(_REVISIT_RANK, queue_id, min(max_pages or pages, pages)),
    )
    tx.execute(
        "UPDATE requests SET state = 0"
        " WHERE storage + 0 = ? AND state IN (3, 4, 5) AND coalesce(length(memo), 0) = 0",
        queue_id,
    )
    if max_pages is None:
        # A changed page may give a shorter way to others, so they wait for it as at first.
        tx.execute(
            "UPDATE requests SET state = 2"
            " WHERE storage + 0 = ? AND state = 0 AND depth > 1 AND depth_group IS NOT NULL",
            queue_id,
        )
    tables.write_tally(tx, queue_id, queue | {"handled": pages - revisits})
    last = old.get("last_position", 0)
    tally = {"items": old.get("items", 0), "last_position": last, "recrawl": number}
    tally |= {"unchanged_through": last, "pages": pages, "revisits": revisits}
    tables.write_tally(tx, dataset, tally)
    tx.execute("DELETE FROM items WHERE storage = ?", failures)
    tables.write_tally(tx, failures, {})
