"""Reading and writing the rows of queues, inside a transaction."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import msgspec

from skitter.request import Request
from skitter.storage.ledger import SECONDS_PER_PRIORITY, State, Tally
from skitter.storage.sql.database import Row, Transaction, rows_for
from skitter.urls import host_and_port

_LONGEST_KEY = 256
#: A server takes a client that is silent for long inside a transaction for frozen.
_ROWS_AT_ONCE = 5000
encode_request = msgspec.json.Encoder().encode
_decode_request = msgspec.json.Decoder(Request).decode

_INSERT = """
INSERT INTO requests (storage, key, host, state, rank, depth, is_counted, depth_group, data)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_LEASE = "UPDATE requests SET state = 1, worker = "
_LEASED = "RETURNING rank, id, host, data, depth, memo"
_LEASE_ONE_HOST = f"""{_LEASE} ? WHERE id IN (
    SELECT id FROM requests WHERE storage = ? AND host = ? AND state = 0 ORDER BY rank, id LIMIT ?
) {_LEASED}"""
_LEASE_MANY_HOSTS = f"""WHERE id = ANY (ARRAY(SELECT id FROM {{given}}, LATERAL (
    SELECT id FROM requests WHERE storage = column1 AND host = column2 AND state = 0
    ORDER BY rank, id LIMIT column3
) AS next)) {_LEASED}"""


def stored_key(unique_key: str) -> bytes:
    """Keys stay readable, so that a site's rows are neighbours in the index, unless too long."""
    key = unique_key.encode()
    return key if len(key) <= _LONGEST_KEY else key[:_LONGEST_KEY] + hashlib.sha256(key).digest()


def decode_request(data: bytes, depth: int) -> Request:
    request = _decode_request(data)
    request.depth = depth
    return request


def rank_of(request: Request, now: float, *, forefront: bool) -> float:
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
    state: State = State.WAITING,
) -> int:
    """Add the requests whose keys are new, and return how many those are."""
    now = arrival(tx, tally)
    pages: list[Row] = []
    sitemaps: list[Row] = []
    added = 0
    for request in requests:
        if len(pages) == _ROWS_AT_ONCE:
            added += tx.execute_many(_INSERT, pages)
            pages = []
        is_page = request.is_page
        (pages if is_page else sitemaps).append(
            (
                queue,
                stored_key(request.unique_key),
                host_and_port(request.url),
                int(State.HELD if depth_group else state),
                rank_of(request, now, forefront=forefront),
                request.depth,
                int(is_page),
                depth_group(request) if depth_group else None,
                encode_request(request),
            )
        )
    added += tx.execute_many(_INSERT, pages) if pages else 0
    tally["total"] = tally.get("total", 0) + added
    return added + (tx.execute_many(_INSERT, sitemaps) if sitemaps else 0)


def lease(tx: Transaction, queue: int, worker: int, wanted: Mapping[str, int]) -> list[Row]:
    """The first waiting requests of each host: rank, id, host, data, depth and memo."""
    asked = [(queue, host, count) for host, count in wanted.items()]
    if tx.is_remote:
        return rows_for(tx, f"{_LEASE}{worker:d} {_LEASE_MANY_HOSTS}", asked)
    return [row for each in asked for row in tx.rows(_LEASE_ONE_HOST, worker, *each)]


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
