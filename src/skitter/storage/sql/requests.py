"""Reading and writing the rows of queues, inside a transaction."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import msgspec

from skitter.request import SITEMAP_LABEL, Request
from skitter.storage.ledger import SECONDS_PER_PRIORITY, Lease, State, Tally
from skitter.storage.sql.database import Row, Transaction, blob, rows_for
from skitter.urls import host_and_port

_LONGEST_KEY = 256
#: A server takes a client that is silent for long inside a transaction for frozen.
_ROWS_AT_ONCE = 5000
encode_request = msgspec.json.Encoder().encode
_decode_request = msgspec.json.Decoder(Request).decode

_INSERT = """
INSERT INTO requests (storage, state, is_counted, depth_group, key, host, rank, depth, data)
VALUES ({:d}, {:d}, {:d}, {}, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_NEXT = "FROM requests WHERE storage = {} AND host = {} AND state = 0 ORDER BY rank, id LIMIT {}"
_NEXT_OF_ONE_HOST = _NEXT.format("?", "?", "?")
_LEASE_MANY_HOSTS = f"""WHERE id = ANY (ARRAY(
    SELECT id FROM {{given}}, LATERAL (SELECT id {_NEXT.format("column1", "column2", "column3")}) n
)) RETURNING rank, id, host, data, depth, memo"""


def stored_key(unique_key: str) -> bytes:
    """Keys stay readable, so that a site's rows are neighbours in the index, unless too long."""
    key = unique_key.encode()
    return key if len(key) <= _LONGEST_KEY else key[:_LONGEST_KEY] + hashlib.sha256(key).digest()


def decode_request(data: bytes, depth: int) -> Request:
    request = _decode_request(data)
    request.depth = depth
    return request


def rank_of(request: Request, now: float, forefront: bool) -> float:
    """Lower goes first: by time of arrival, less a head start for priority."""
    return -now if forefront else now - request.priority * SECONDS_PER_PRIORITY


def arrival(tx: Transaction, tally: Tally) -> float:
    """The time, made to rise with every batch whatever the clock does."""
    tally["arrival"] = max(tx.now(), tally.get("arrival", 0) + 1e-6)
    return tally["arrival"]


def insert_requests(
    tx: Transaction,
    queue: int,
    tally: Tally,
    requests: Sequence[Request],
    *,
    forefront: bool = False,
    depth_group: Callable[[Request], str] | None = None,
) -> int:
    """Add the requests whose keys are new, and return how many those are."""
    now = arrival(tx, tally)
    pages = [request for request in requests if request.label != SITEMAP_LABEL]
    sitemaps = [] if len(pages) == len(requests) else [r for r in requests if not r.is_page]
    state, group = (State.HELD, "?") if depth_group else (State.WAITING, "NULL")

    def insert(some: Sequence[Request], is_counted: bool) -> int:
        rows: list[Row] = [
            (
                blob(stored_key(request.unique_key)),
                host_and_port(request.url),
                rank_of(request, now, forefront),
                request.depth,
                blob(encode_request(request)),
            )
            for request in some
        ]
        if depth_group:
            rows = [(depth_group(request), *row) for row, request in zip(rows, some, strict=True)]
        return tx.execute_many(_INSERT.format(queue, state, is_counted, group), rows)

    starts = range(0, len(pages), _ROWS_AT_ONCE)
    added = sum(insert(pages[start : start + _ROWS_AT_ONCE], True) for start in starts)
    tally["total"] = tally.get("total", 0) + added
    return added + (insert(sitemaps, False) if sitemaps else 0)


def lease(
    tx: Transaction, queue: int, worker: int, wanted: Mapping[str, int]
) -> dict[str, list[Lease]]:
    """The first waiting requests of each host."""
    taking = f"requests SET state = 1, worker = {worker:d}"
    found: dict[str, list[Row]] = {host: [] for host in wanted}
    if tx.is_remote:
        asked = [(queue, host, count) for host, count in wanted.items()]
        for _, row_id, host, *rest in sorted(
            rows_for(tx, f"UPDATE {taking} {_LEASE_MANY_HOSTS}", asked)
        ):
            found[host].append((row_id, *rest))
    else:
        # Quicker than RETURNING. OR FAIL spares SQLite a temporary file to undo the statement.
        take = f"UPDATE OR FAIL {taking} WHERE id IN (SELECT id {_NEXT_OF_ONE_HOST})"
        for host, count in wanted.items():
            found[host] = tx.rows(
                f"SELECT id, data, depth, memo {_NEXT_OF_ONE_HOST}", queue, host, count
            )
            tx.send(take, queue, host, count)
    return {
        host: [Lease(row, decode_request(data, depth), memo) for row, data, depth, memo in some]
        for host, some in found.items()
    }


def release_leases(tx: Transaction, queue: int, worker: int) -> None:
    tx.send(
        "UPDATE requests SET state = 0, worker = NULL, locked_until = NULL"
        " WHERE storage = ? AND worker = ? AND state = 1",
        queue,
        worker,
    )


def open_states(tx: Transaction, queue: int) -> tuple[bool, bool]:
    """Whether any request waits and whether any is leased, at one instant."""
    [(waiting, leased)] = tx.rows(
        "SELECT EXISTS (SELECT 1 FROM requests WHERE storage = ? AND state = 0),"
        " EXISTS (SELECT 1 FROM requests WHERE storage = ? AND state = 1)",
        queue,
        queue,
    )
    return bool(waiting), bool(leased)
