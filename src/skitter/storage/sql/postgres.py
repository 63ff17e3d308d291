"""PostgreSQL: transactions run on threads, and outlast a restart or a cut network."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from skitter.errors import StorageError
from skitter.storage.sql.database import Database, T, Transaction
from skitter.storage.sql.hurry import is_hurried
from skitter.storage.sql.pg_connection import (
    CLOCK,
    Connection,
    PassingError,
    RefusedError,
    parse_url,
)

logger = logging.getLogger(__name__)

#: How long a database that has been reached before is waited for.
OUTAGE_SECONDS = 900.0
#: How long a call that is in a hurry waits for a database that is away or silent.
_HURRIED_AWAY, _HURRIED_SILENT = 1.0, 5.0
_IDLE_SECONDS = 20.0
_RECEIPT_SECONDS = 7 * 86400.0
# The row is locked until the commit, so a second try waits for the first one's fate.
_NUMBER_WRITE = f"""
INSERT INTO commits VALUES (?, ?, {CLOCK}) ON CONFLICT (client) DO UPDATE
SET number = excluded.number, made = excluded.made WHERE commits.number < excluded.number
RETURNING made"""


class _Call:
    def __init__(self, work: Callable[[Transaction], Any] | None, is_write: bool) -> None:
        """Without `work`, the call is an order to disconnect."""
        self.work, self.is_write = work, is_write
        self.outcome: Future[Any] = Future()
        self.outcome.set_running_or_notify_cancel()
        self.is_abandoned = False
        self.number = 0
        self.result: Any = None


class _Line:
    """A thread that runs calls in order on its connection. Both go away when left idle.

    It is a daemon, so that a server which does not answer cannot keep the process from ending.
    """

    def __init__(self, database: "Postgres", patience: float) -> None:
        self._database = database
        self._patience = patience
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._client = os.urandom(12).hex()
        self._writes = 0
        self.is_running = False
        self.busy_since = math.inf

    def submit(self, call: _Call) -> _Call:
        with self._lock:
            self._calls.put(call)
            if not self.is_running:
                self.is_running = True
                threading.Thread(target=self._serve, name="skitter-postgres", daemon=True).start()
        return call

    def _serve(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=_IDLE_SECONDS)
            except Empty:
                call = _Call(None, False)
            self.busy_since = time.monotonic()
            try:
                result = self._persist(call) if call.work else self._sign_off()
            except BaseException as error:
                call.outcome.set_exception(error)
            else:
                call.outcome.set_result(result)
            self.busy_since = math.inf
            with self._lock:
                if call.work is None and self._calls.empty():
                    self.is_running = False
                    return
            call = result = None  # type: ignore[assignment]  # A batch can be large.

    def _persist(self, call: _Call) -> Any:
        database, began = self._database, time.monotonic()
        self._writes = call.number = self._writes + call.is_write
        failures = 0
        while not call.is_abandoned:
            try:
                result = self._transact(call)
            except RefusedError as error:
                raise database.explain(error) from None
            except PassingError as error:
                self._disconnect()
                if not database.was_reached:
                    raise database.explain(error) from None
                # The first failure may only be a connection that went stale while idle.
                if (failures := failures + 1) > 1:
                    away = max(database.note_absence(error), time.monotonic() - began)
                    if away >= self._patience:
                        raise database.explain(error) from None
                    time.sleep(min(0.05 * failures, 0.5))
            else:
                database.note_presence()
                return result
        return None

    def _transact(self, call: _Call) -> Any:
        assert call.work is not None
        tx = self._connection or self._connect()
        try:
            tx.begin("READ COMMITTED" if call.is_write else "REPEATABLE READ READ ONLY")
            if not call.is_write:
                call.result = call.work(tx)
            elif is_new := tx.rows(_NUMBER_WRITE, self._client, call.number):
                tx.set_clock(is_new[0][0])
                call.result = call.work(tx)
            # Otherwise an earlier try was committed and only its answer was lost.
            tx.commit()
        except PassingError:
            raise
        except BaseException:
            tx.roll_back()
            raise
        return call.result

    def _connect(self) -> Connection:
        connection = Connection(self._database.parameters)
        try:
            connection.prepare(self._database.location)
        except BaseException:
            connection.close()
            raise
        self._database.was_reached = True
        self._connection = connection
        return connection

    def _sign_off(self) -> Any:
        if (tx := self._connection) is not None and self._writes:
            with suppress(PassingError, RefusedError):
                tx.begin()
                sql = f"DELETE FROM commits WHERE client = ? OR made < {CLOCK} - ?"
                tx.send(sql, self._client, _RECEIPT_SECONDS)
                tx.commit()
        self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


class Postgres(Database):
    is_shared = True

    def __init__(self, url: str) -> None:
        self.parameters = given = parse_url(url)
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.location = (
            f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
        )
        #: Until then, trouble is more likely a mistake in the URL than an outage.
        self.was_reached = False
        self._away_since = math.inf
        self._reading, self._writing = _Line(self, OUTAGE_SECONDS), _Line(self, OUTAGE_SECONDS)
        self._aside = _Line(self, 0)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        result: T = await self._wait(self._reading, _Call(work, False), is_hurried)
        return result

    async def write(self, work: Callable[[Transaction], T]) -> T:
        result: T = await self._wait(self._writing, _Call(work, True), is_hurried)
        return result

    def write_aside(self, work: Callable[[Transaction], object]) -> None:
        self._aside.submit(_Call(work, True)).outcome.result()

    async def close(self) -> None:
        for line in (self._aside, self._reading, self._writing):
            if line.is_running:
                with suppress(StorageError):
                    await self._wait(line, _Call(None, False), lambda: True)

    async def _wait(self, line: _Line, call: _Call, is_urgent: Callable[[], bool]) -> Any:
        outcome = asyncio.wrap_future(line.submit(call).outcome)
        try:
            while not (await asyncio.wait([outcome], timeout=0.1))[0]:
                if is_urgent() and self._is_unresponsive(line):
                    raise self.explain("it does not answer")
        except BaseException:
            call.is_abandoned = True
            outcome.cancel()
            raise
        return outcome.result()

    def _is_unresponsive(self, line: _Line) -> bool:
        now = time.monotonic()
        return now - line.busy_since > _HURRIED_SILENT or now - self._away_since > _HURRIED_AWAY

    def note_absence(self, error: PassingError) -> float:
        """Returns the seconds for which the database has been away."""
        now = time.monotonic()
        if (since := self._away_since) == math.inf:
            since = self._away_since = now
            logger.warning("waiting for %s: %s", self.location, error)
        return max(0.0, now - since)

    def note_presence(self) -> None:
        if self._away_since < math.inf:
            self._away_since = math.inf
            logger.warning("%s is back", self.location)

    def explain(self, reason: object) -> StorageError:
        return StorageError(f"cannot use the storage at {self.location}: {reason}")
