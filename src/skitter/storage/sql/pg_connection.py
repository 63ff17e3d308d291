"""One connection to PostgreSQL, used by one thread at a time."""

import time
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict

from skitter.errors import StorageError
from skitter.storage.sql.database import WAITING_INDEX, Row, check_format, create_tables
from skitter.storage.sql.pg_text import Writer

#: Not "skitter": a role of that name would find these tables ahead of its own.
SCHEMA = "skitter_storage"
CLOCK = "date_part('epoch', clock_timestamp())"
_CREATION_LOCK = int.from_bytes(b"skitter")
_OLDEST_SERVER = 12_00_00
_LONGEST_MESSAGE = 4 << 20

#: The URL's own parameters go before these. They make a cut network an error within seconds.
_CONNECTING = {
    "application_name": "skitter",
    "connect_timeout": "5",
    "keepalives_idle": "3",
    "keepalives_interval": "1",
    "keepalives_count": "4",
    "tcp_user_timeout": "7000",
}
_SETTINGS = {
    "search_path": SCHEMA,
    "standard_conforming_strings": "on",
    "extra_float_digits": "3",
    # A frozen or cut-off worker loses its transaction, and with it the queue's lock.
    "idle_in_transaction_session_timeout": "4s",
    "tcp_user_timeout": "4s",
    # A queue changes faster than its statistics, and every query here has an index made for it.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}
_SET = ";".join(f"SET LOCAL {name} = '{value}'" for name, value in _SETTINGS.items())
_OWN_TABLES = (
    WAITING_INDEX,
    "CREATE TABLE commits (client TEXT PRIMARY KEY, number BIGINT NOT NULL, made FLOAT8 NOT NULL)",
    # Leasing steps over dead index entries until they are vacuumed.
    "ALTER TABLE requests SET (autovacuum_vacuum_scale_factor = 0.01,"
    " autovacuum_vacuum_threshold = 50000, autovacuum_vacuum_cost_delay = 0)",
)
#: Connection trouble, a server going down or coming up, and a lost race for locks.
_PASSING = ("08", "57P01", "57P02", "57P03", "57P05", "25P03", "25006", "40001", "40P01", "55P03")


class PassingError(Exception):
    """Trouble after which the transaction may succeed on a new connection."""


def parse_url(url: str) -> dict[str, Any]:
    """Errors quote nothing: in a malformed URL any part may be a piece of the password."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        given = None
    if (
        given is None
        or any("@" in str(given.get(name)) for name in ("host", "dbname"))
        or str(given.get("port", "")).strip("0123456789,")
    ):
        raise ValueError(
            "storage is not a valid PostgreSQL URL: write postgresql://user:password@host:port/name"
            ", with special characters percent-encoded"
        )
    return _CONNECTING | given | {"client_encoding": "utf8"}


class Connection:
    for_update = " FOR UPDATE"
    is_remote = True

    def __init__(self, parameters: dict[str, Any]) -> None:
        try:
            self._connection = psycopg.connect(autocommit=True, **parameters)
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0].rpartition("failed: ")[2]
            raise PassingError(reason.removeprefix("FATAL:").strip()) from None
        self._libpq = self._connection.pgconn
        self._writer = Writer(pq.Escaping(self._libpq).escape_literal)
        self._loader = Transformer(self._connection)
        self._unsent: list[str] = []
        self._unsent_size = 0
        self._clock_offset: float | None = None
        self._compression = ""

    def prepare(self, location: str) -> None:
        """Create the tables if they are missing, and check their format."""
        if self._libpq.server_version < _OLDEST_SERVER:
            raise StorageError(f"{location} is too old: PostgreSQL 12 or later is needed")
        self.begin()
        if not self._has_tables():
            self.rows("SELECT pg_advisory_xact_lock(?)", _CREATION_LOCK)
            if not self._has_tables():
                self._create_tables()
        check_format(self, location)
        # Several times quicker than the default, where the server has it.
        if self.rows(
            "SELECT 1 FROM pg_settings"
            " WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)"
        ):
            self._compression = ";SET LOCAL default_toast_compression = lz4"
        self.commit()

    def _has_tables(self) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'facts'"
        return bool(self.rows(sql, SCHEMA))

    def _create_tables(self) -> None:
        # Asking first lets a role that may not create schemas use one that was made for it.
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
            self.send(f"CREATE SCHEMA {SCHEMA}")
        key = "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY"
        create_tables(self, serial=key, row_id=key, bytes="BYTEA", text='TEXT COLLATE "C"')
        for statement in _OWN_TABLES:
            self.send(statement)

    def begin(self, mode: str = "READ COMMITTED") -> None:
        self._clock_offset = None
        self._queue(f"BEGIN ISOLATION LEVEL {mode};{_SET}{self._compression}")

    def commit(self) -> None:
        self._exchange("COMMIT")

    def roll_back(self) -> None:
        self._unsent.clear()
        if self._libpq.transaction_status != pq.TransactionStatus.IDLE:
            self._exchange("ROLLBACK")

    def close(self) -> None:
        self._connection.close()

    def rows(self, sql: str, *values: Any) -> list[Row]:
        result = self._exchange(self._writer.one(sql, values))
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def execute(self, sql: str, *values: Any) -> int:
        return self._exchange(self._writer.one(sql, values)).command_tuples or 0

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        changed = 0
        for some in _portions(rows):
            changed += self._exchange(self._writer.many(sql, some)).command_tuples or 0
        return changed

    def send(self, sql: str, *values: Any) -> None:
        self._queue(self._writer.one(sql, values))

    def send_many(self, sql: str, rows: Iterable[Row]) -> None:
        for some in _portions(rows):
            self._queue(self._writer.many(sql, some))

    def now(self) -> float:
        if self._clock_offset is None:
            self.set_clock(self.rows(f"SELECT {CLOCK}")[0][0])
        assert self._clock_offset is not None
        return time.monotonic() + self._clock_offset

    def set_clock(self, now: float) -> None:
        self._clock_offset = now - time.monotonic()

    def _queue(self, statement: str) -> None:
        self._unsent_size += len(statement)
        if self._unsent_size > _LONGEST_MESSAGE:
            self._exchange(statement)
        else:
            self._unsent.append(statement)

    def _exchange(self, statement: str) -> pq.abc.PGresult:
        """One round trip.

        libpq's blocking call gives up the interpreter lock once. A cursor does so several times,
        and each time it waits for a busy event loop while other workers wait for the queue.
        """
        message = ";".join([*self._unsent, statement]).encode()
        self._unsent, self._unsent_size = [], 0
        try:
            result = self._libpq.exec_(message)
        except psycopg.OperationalError:
            raise PassingError("the connection was lost") from None
        if result.status != pq.ExecStatus.FATAL_ERROR:
            return result
        state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
        text = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"the connection was lost"
        is_passing = state.startswith(_PASSING) or self._libpq.status == pq.ConnStatus.BAD
        raise (PassingError if is_passing else RefusedError)(text.decode(errors="replace"))


class RefusedError(Exception):
    """The server's answer to a statement, which trying again would not change."""


def _portions(rows: Iterable[Row]) -> Iterable[list[Row]]:
    """Bounds the size of a statement. The last value of a row is the one that can be large."""
    some: list[Row] = []
    size = 0
    for row in rows:
        some.append(row)
        size += 100 + (len(row[-1]) if isinstance(row[-1], bytes | bytearray) else 0)
        if size > _LONGEST_MESSAGE:
            yield some
            some, size = [], 0
    if some:
        yield some
