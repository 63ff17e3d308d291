"""A request queue in SQL, one request at a time. Crawls use the ledger instead."""

import time
from collections.abc import Callable, Sequence

from skitter.request import Request
from skitter.storage.contract import (
    LOCK_SECONDS,
    AddedRequests,
    ProcessedRequest,
    RequestQueueBackend,
)
from skitter.storage.ledger import State
from skitter.storage.sql import requests as rows
from skitter.storage.sql import tables
from skitter.storage.sql.database import WAITING_INDEX, Transaction, rows_for
from skitter.storage.sql.products import SqlProduct
from skitter.storage.sql.workers import is_registered, retire

_HEAL_SECONDS = 1.0
_MINE = "storage + 0 = ? AND key = ? AND state = 1 AND worker + 0 = ?"


class SqlQueue(SqlProduct, RequestQueueBackend):
    kind = "queue"
    contents = ("requests WHERE storage + 0", "notes WHERE storage + 0")
    _lock_seconds = LOCK_SECONDS
    on_drop: Callable[[], object] | None = None
    _worker: int | None = None
    _next_heal = 0.0

    async def add_batch_of_requests(
        self, requests: Sequence[Request], forefront: bool = False
    ) -> AddedRequests:
        def work(tx: Transaction) -> AddedRequests:
            tally = tables.read_tally(tx, self.id)
            keys = [rows.stored_key(request.unique_key) for request in requests]
            states = self._states(tx, keys)
            processed, new = [], []
            for key, request in zip(keys, requests, strict=True):
                state = states.get(key)
                if state is None:
                    states[key] = State.WAITING
                    new.append(request)
                is_handled = state is not None and state >= State.DONE
                processed.append(
                    ProcessedRequest(request.unique_key, state is not None, is_handled)
                )
            rows.insert_requests(tx, self.id, tally, new, forefront=forefront)
            tables.write_tally(tx, self.id, tally)
            return AddedRequests(processed)

        return await self.database.write(work)

    def _states(self, tx: Transaction, keys: list[bytes]) -> dict[bytes, int]:
        sql = (
            "SELECT key, state FROM {given} CROSS JOIN requests"
            " WHERE storage + 0 = column1 AND key = column2"
        )
        return dict(rows_for(tx, sql, [(self.id, key) for key in keys]))

    async def get_request(self, unique_key: str) -> Request | None:
        sql = "SELECT data, depth FROM requests WHERE storage + 0 = ? AND key = ?"
        key = rows.stored_key(unique_key)
        found = await self.database.read(lambda tx: tx.rows(sql, self.id, key))
        return rows.decode_request(*found[0]) if found else None

    async def fetch_next_request(self) -> Request | None:
        def work(tx: Transaction) -> Request | None:
            tables.read_tally(tx, self.id)
            worker = self._register(tx)
            if time.monotonic() >= self._next_heal or not rows.open_states(tx, self.id)[0]:
                self.heal(tx)
            found = tx.rows(
                "UPDATE requests SET state = 1, worker = ?, locked_until = ? WHERE id = ("
                " SELECT id FROM requests WHERE storage = ? AND state = 0 AND is_counted >= 0"
                " ORDER BY rank, id LIMIT 1) RETURNING data, depth",
                *(worker, tx.now() + self._lock_seconds, self.id),
            )
            return rows.decode_request(*found[0]) if found else None

        return await self.database.write(work)

    def _register(self, tx: Transaction) -> int:
        """Here and not after the commit, because the next call may be on its way already."""
        if self._worker is None or not is_registered(tx, self._worker):
            if not tx.is_remote:
                tx.send(WAITING_INDEX)
            earlier, self._worker = self._worker, self.presence.register(tx, self.id, "client")
            self.presence.keep(self._worker, instead_of=earlier)
        return self._worker

    def heal(self, tx: Transaction) -> None:
        """Free expired locks and those of dead workers. Needs the queue's lock."""
        self._next_heal = time.monotonic() + _HEAL_SECONDS
        for worker, role, _ in self.presence.reap(tx, self.id):
            if role == "client":
                tx.execute(
                    "UPDATE requests SET state = 0, worker = NULL, locked_until = NULL"
                    " WHERE storage = ? AND worker = ? AND state = 1 AND locked_until < ?",
                    *(self.id, worker, tx.now()),
                )

    async def mark_request_as_handled(self, request: Request) -> None:
        def work(tx: Transaction) -> None:
            tally = tables.read_tally(tx, self.id)
            for (is_counted,) in tx.rows(
                "UPDATE requests SET state = 3, worker = NULL, locked_until = NULL, data = ?"
                f" WHERE {_MINE} RETURNING is_counted",
                rows.encode_request(request),
                *(self.id, rows.stored_key(request.unique_key), self._worker),
            ):
                tally["handled"] = tally.get("handled", 0) + is_counted
                tables.write_tally(tx, self.id, tally)

        await self.database.write(work)

    async def reclaim_request(self, request: Request, forefront: bool = False) -> None:
        def work(tx: Transaction) -> None:
            tally = tables.read_tally(tx, self.id)
            tx.execute(
                "UPDATE requests SET state = 0, worker = NULL, locked_until = NULL, rank = ?,"
                f" data = ? WHERE {_MINE}",
                rows.rank_of(request, rows.arrival(tx, tally), forefront=forefront),
                rows.encode_request(request),
                *(self.id, rows.stored_key(request.unique_key), self._worker),
            )
            tables.write_tally(tx, self.id, tally)

        await self.database.write(work)

    async def is_empty(self) -> bool:
        def work(tx: Transaction) -> bool:
            tables.read_tally(tx, self.id)
            if rows.open_states(tx, self.id)[0]:
                return False
            self.heal(tx)
            return not rows.open_states(tx, self.id)[0]

        return await self.database.write(work)

    async def is_finished(self) -> bool:
        return not any(await self.database.read(lambda tx: rows.open_states(tx, self.id)))

    async def is_in_use(self) -> bool:
        """Whether a live run is working on this queue."""
        alive, _ = await self.database.read(lambda tx: self.presence.others(tx, self.id))
        return any(role != "client" for _, role, _ in alive)

    async def set_expected_request_processing_time(self, seconds: float) -> None:
        self._lock_seconds = max(self._lock_seconds, seconds)

    async def extend_request_processing_time(self, request_id: str, seconds: float) -> None:
        sql = f"UPDATE requests SET locked_until = locked_until + ? WHERE {_MINE}"
        key = rows.stored_key(request_id)
        await self.database.write(lambda tx: tx.execute(sql, seconds, self.id, key, self._worker))

    async def drop(self) -> None:
        await super().drop()
        await self.release()
        if self.on_drop is not None:
            self.on_drop()

    async def release(self) -> None:
        """Give back the requests that this client has in progress."""
        if (worker := self._worker) is not None:
            self._worker = None
            self.presence.forget(worker)
            await self.database.write(lambda tx: retire(tx, self.id, worker))
