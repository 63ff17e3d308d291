"""SQLite, in a file or in memory.

Transactions run on the event loop. They are short, a thread would spend more time waiting for
the interpreter lock than working, and a cancelled task can never leave one half done.
"""

import asyncio
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from skitter.errors import StorageError
from skitter.storage.sql.database import Database, Row, T, Transaction, check_format, create_tables

FILE_NAME = "skitter.db"
_BUSY_SECONDS = 120.0
_OLDEST_SQLITE = (3, 35)
_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    # With a write-ahead log, a power cut can then undo the last commits but never half of one.
    "PRAGMA synchronous = NORMAL",
    "PRAGMA wal_autocheckpoint = 8000",
    "PRAGMA journal_size_limit = 67108864",
    "PRAGMA cache_size = -8000",
    "PRAGMA secure_delete = FAST",
)


class _Connection:
    for_update = ""
    is_remote = False
    now = staticmethod(time.time)

    def __init__(self, path: Path | None, timeout: float = 0) -> None:
        self.sqlite = sqlite3.connect(
            path or ":memory:", timeout=timeout, isolation_level=None, check_same_thread=False
        )

    def rows(self, sql: str, *values: Any) -> list[Row]:
        return self.sqlite.execute(sql, values).fetchall()

    def execute(self, sql: str, *values: Any) -> int:
        return self.sqlite.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        return self.sqlite.executemany(sql, rows).rowcount

    send, send_many = execute, execute_many

    def transact(self, begin: str, work: Callable[[Transaction], T]) -> T:
        self.sqlite.execute(begin)
        try:
            result = work(self)
            self.sqlite.execute("COMMIT")
        except BaseException:
            self.sqlite.rollback()
            raise
        return result


class Sqlite(Database):
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.location = str(path) if path else f"memory ({id(self):x})"
        self._connection: _Connection | None = None
        self._turn = threading.Lock()

    def exists(self) -> bool:
        return self.path is None or self.path.exists()

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self._run(lambda connection: connection.transact("BEGIN", work))

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await self._run(lambda connection: connection.transact("BEGIN IMMEDIATE", work))

    def write_aside(self, work: Callable[[Transaction], object]) -> None:
        if self.path is None:
            return
        try:
            connection = _Connection(self.path, timeout=5)
            with closing(connection.sqlite):
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.transact("BEGIN IMMEDIATE", work)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    async def close(self) -> None:
        if self.path is not None and self._connection is not None:
            self._disconnect()
            self._connection = None

    async def _run(self, use: Callable[[_Connection], T]) -> T:
        waited = 0.0
        while True:
            try:
                with self._turn:
                    return use(self._connection or self._connect())
            except (sqlite3.Error, OSError) as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or waited > _BUSY_SECONDS:
                    raise self._explain(error) from error
            # SQLite's own waiting would block the loop.
            pause = min(0.001 + waited / 8, 0.05)
            waited += pause
            await asyncio.sleep(pause)

    def _connect(self) -> _Connection:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StorageError(f"SQLite 3.35 or later is needed, not {sqlite3.sqlite_version}")
        if self.path is not None and not self.path.exists():
            _create_private(self.path)
        connection = _Connection(self.path)
        try:
            if self.path is None:
                connection.execute("PRAGMA temp_store = MEMORY")
            if not self._is_prepared(connection):
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.transact("BEGIN IMMEDIATE", self._prepare)
            for setting in _SETTINGS:
                connection.rows(setting)
        except BaseException:
            connection.sqlite.close()
            raise
        self._connection = connection
        self._disconnect = weakref.finalize(self, _close, connection.sqlite, self._turn)
        return connection

    def _is_prepared(self, tx: Transaction) -> bool:
        tables = {name for (name,) in tx.rows("SELECT name FROM sqlite_master")}
        if "facts" in tables:
            check_format(tx, self.location)
        elif tables:
            raise StorageError(f"{self.location} is a database that skitter did not make")
        return bool(tables)

    def _prepare(self, tx: Transaction) -> None:
        if not self._is_prepared(tx):
            key = "INTEGER PRIMARY KEY"
            create_tables(tx, serial=f"{key} AUTOINCREMENT", row_id=key, bytes="BLOB", text="TEXT")

    async def shrink(self) -> None:
        # It frees one page a step, and only `executescript` takes all the steps.
        await self._run(lambda db: db.sqlite.executescript("PRAGMA incremental_vacuum"))

    def _explain(self, error: Exception) -> StorageError:
        reason = getattr(error, "strerror", None) or error
        return StorageError(f"cannot use the storage at {self.location}: {reason}")


def _create_private(path: Path) -> None:
    """The file holds cookies and request headers, so keep it from other users and from Git."""
    is_own_folder = path.name == FILE_NAME and not path.parent.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_own_folder:
        path.with_name(".gitignore").write_bytes(b"*\n")
    path.touch(mode=0o600)


def _close(connection: sqlite3.Connection, turn: threading.Lock) -> None:
    """This also runs at exit, where closing it under a daemon thread would crash the process."""
    with turn:
        connection.close()
