"""The little that the SQL backends need of a database, and their tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from skitter.errors import StorageError

T = TypeVar("T")
Row = tuple[Any, ...]

#: For bytes in the rows of a page. sqlite3 binds this type at once, where for `bytes` and `None`
#: it first looks for an adapter.
blob = bytearray

FORMAT_VERSION = 1
_GIVEN_ROWS = 2000

# Request states appear as numbers, here and in queries, because a partial index serves only a
# query that repeats its condition literally. They are those of `ledger.State`.
# Each query must have one index that fits, or stale statistics would choose a slow one. So an
# index or a query may say "+ 0", or add a condition that is always true, to rule the other out.
_TABLES = """
CREATE TABLE storages (
    id {serial}, kind {text} NOT NULL, name {text} NOT NULL, is_alias INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL, modified DOUBLE PRECISION NOT NULL, tally {bytes} NOT NULL,
    UNIQUE (kind, name, is_alias)
);
CREATE TABLE items (
    storage BIGINT NOT NULL, position BIGINT NOT NULL, request BIGINT, data {bytes} NOT NULL,
    PRIMARY KEY (storage, position)
);
CREATE INDEX items_of_request ON items (request) WHERE request IS NOT NULL;
CREATE TABLE entries (
    storage BIGINT NOT NULL, key {bytes} NOT NULL, part INTEGER NOT NULL,
    content_type {text} NOT NULL, data {bytes} NOT NULL,
    PRIMARY KEY (storage, key, part)
);
CREATE TABLE requests (
    id {row_id}, storage BIGINT NOT NULL, key {bytes} NOT NULL, host {text} NOT NULL,
    state INTEGER NOT NULL, rank DOUBLE PRECISION NOT NULL, depth BIGINT NOT NULL,
    is_counted INTEGER NOT NULL, depth_group {text}, worker BIGINT, locked_until DOUBLE PRECISION,
    claimed_by BIGINT, memo {bytes}, data {bytes} NOT NULL
);
CREATE UNIQUE INDEX by_key ON requests ((storage + 0), key);
CREATE INDEX waiting_by_host ON requests (storage, host, rank, id) WHERE state = 0;
CREATE INDEX leased ON requests (storage, worker) WHERE state = 1;
CREATE INDEX held ON requests (storage, depth_group, depth) WHERE state = 2;
CREATE INDEX open_depths ON requests (storage, depth_group, depth)
    WHERE depth_group IS NOT NULL AND state + 0 < 3;
CREATE INDEX claims ON requests (claimed_by) WHERE claimed_by IS NOT NULL;
CREATE TABLE workers (
    id {serial}, storage BIGINT NOT NULL, role {text} NOT NULL, machine {text} NOT NULL,
    pid BIGINT NOT NULL, started DOUBLE PRECISION NOT NULL,
    heard DOUBLE PRECISION NOT NULL, locked_until DOUBLE PRECISION,
    seat INTEGER NOT NULL, allowance BIGINT NOT NULL DEFAULT 0
);
CREATE TABLE notes (
    storage BIGINT NOT NULL, key {bytes} NOT NULL, number BIGINT NOT NULL, data {bytes} NOT NULL,
    PRIMARY KEY (key, storage)
);
CREATE INDEX notes_in_order ON notes ((storage + 0), number);
CREATE TABLE shares (
    host {text} NOT NULL, holder BIGINT NOT NULL, share INTEGER NOT NULL, ceiling INTEGER NOT NULL,
    gap DOUBLE PRECISION NOT NULL, since DOUBLE PRECISION NOT NULL, has_news INTEGER NOT NULL,
    PRIMARY KEY (host, holder)
);
CREATE INDEX shares_of_holder ON shares ((holder + 0), has_news);
CREATE TABLE pauses (host {text} PRIMARY KEY, until DOUBLE PRECISION NOT NULL);
CREATE INDEX pauses_by_end ON pauses (until);
CREATE TABLE cache (
    key {text} PRIMARY KEY, used DOUBLE PRECISION NOT NULL, size BIGINT NOT NULL,
    data {bytes} NOT NULL
);
CREATE INDEX cache_by_use ON cache (used);
CREATE TABLE facts (name {text} PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO facts VALUES ('format', {version}), ('cache_bytes', 0), ('shares', 0), ('turns', 0)
"""
#: Only `fetch_next_request` reads it, and it costs a crawl. So in SQLite that call makes it.
WAITING_INDEX = """
CREATE INDEX IF NOT EXISTS waiting ON requests (storage, rank, id)
    WHERE state = 0 AND is_counted >= 0"""


class Transaction(Protocol):
    """Runs SQL that has `?` placeholders."""

    #: Appended to a SELECT to keep other writers off its rows until the commit.
    for_update: str
    #: True if each statement is a round trip. Such a database has LATERAL and arrays.
    is_remote: bool

    def rows(self, sql: str, *values: Any) -> list[Row]: ...

    def execute(self, sql: str, *values: Any) -> int:
        """Returns the number of rows changed."""

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        """Returns the number of rows changed."""

    def send(self, sql: str, *values: Any) -> object:
        """Like `execute`, but it may wait to travel with the next statement."""

    def send_many(self, sql: str, rows: Iterable[Row]) -> object: ...

    def now(self) -> float:
        """Seconds since the epoch, by a clock that all workers share."""


class Database(ABC):
    """Runs functions in transactions, and reports trouble as StorageError.

    A function may be run again after a lost connection, so it changes nothing but the database.
    """

    #: Says where the data is, without any password.
    location: str
    #: Whether runs of one crawl on this database work together instead of refusing each other.
    is_shared = False

    def exists(self) -> bool:
        """False if using it would first create it."""
        return True

    def is_same(self, other: "Database") -> bool:
        return other is self or (type(other) is type(self) and other.location == self.location)

    @abstractmethod
    async def read(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    async def write(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    def write_aside(self, work: Callable[[Transaction], object]) -> None:
        """Write from another thread, on a connection of its own."""

    async def shrink(self) -> None:  # noqa: B027
        """Give freed space back to the file system."""

    @abstractmethod
    async def close(self) -> None: ...


def rows_for(tx: Transaction, sql: str, given: Sequence[Row]) -> list[Row]:
    """Run a query that joins to `{given}`, a table with the columns column1, column2 and so on."""
    found: list[Row] = []
    for start in range(0, len(given), _GIVEN_ROWS):
        some = given[start : start + _GIVEN_ROWS]
        marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        values = [value for row in some for value in row]
        found += tx.rows(sql.format(given=f"(VALUES {marks}) AS given"), *values)
    return found


def lock_fact(tx: Transaction, name: str) -> None:
    tx.send(f"SELECT 1 FROM facts WHERE name = ?{tx.for_update}", name)


def create_tables(tx: Transaction, **column_types: str) -> None:
    """`serial` ids are never reused; `row_id` ones may be."""
    for statement in _TABLES.format(version=FORMAT_VERSION, **column_types).split(";"):
        tx.send(statement)


def check_format(tx: Transaction, location: str) -> None:
    [(version,)] = tx.rows("SELECT value FROM facts WHERE name = 'format'")
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{location} was written by a newer skitter (format {version}; this one reads up to "
            f"{FORMAT_VERSION}): upgrade skitter or use other storage"
        )
