"""The built-in storage backends."""

import os
from pathlib import Path
from typing import Any, TypeVar

from skitter.errors import StorageError
from skitter.extras import needs_extra
from skitter.storage.contract import StorageBackend
from skitter.storage.sql.cache import SqlCache
from skitter.storage.sql.database import Database, Transaction
from skitter.storage.sql.products import SqlDataset, SqlProduct, SqlStore
from skitter.storage.sql.queue import SqlQueue
from skitter.storage.sql.sqlite import FILE_NAME, Sqlite
from skitter.storage.sql.workers import Presence

DEFAULT_FOLDER = ".skitter"
_DATABASE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_POSTGRES_SCHEMES = ("postgresql://", "postgres://")
_LONGEST_NAME = 512
P = TypeVar("P", bound=SqlProduct)


class SqlStorage(StorageBackend):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.cache = SqlCache(database)
        self.presence = Presence(database)
        #: The engine's keepers of host shares, by the `Politeness` whose hosts they share.
        self.share_keepers: dict[object, Any] = {}
        self._alias_prefix = self.presence.new_mark()
        self._aliased: dict[int, SqlProduct] = {}
        # One client for each queue, so that any handle can settle what another fetched.
        self._queues: dict[int, SqlQueue] = {}

    async def create_dataset_backend(
        self, *, id: str | None = None, name: str | None = None, alias: str | None = None
    ) -> SqlDataset:
        return await self._open(SqlDataset, id, name, alias)

    async def create_key_value_store_backend(
        self, *, id: str | None = None, name: str | None = None, alias: str | None = None
    ) -> SqlStore:
        return await self._open(SqlStore, id, name, alias)

    async def create_request_queue_backend(
        self, *, id: str | None = None, name: str | None = None, alias: str | None = None
    ) -> SqlQueue:
        queue = await self._open(SqlQueue, id, name, alias)
        queue.on_drop = lambda: self._queues.pop(queue.id, None)
        return self._queues.setdefault(queue.id, queue)

    async def close(self) -> None:
        """Also gives back requests in progress and drops what was opened by alias."""
        try:
            for queue in list(self._queues.values()):
                await queue.release()
            while self._aliased:
                await self._aliased.popitem()[1].drop()
        finally:
            await self.database.close()

    async def _open(
        self, product: type[P], storage_id: str | None, name: str | None, alias: str | None
    ) -> P:
        given = [value for value in (storage_id, name, alias) if value is not None] or ["default"]
        if len(given) > 1:
            raise ValueError("give only one of id, name and alias")
        label = given[0]
        if (
            not isinstance(label, str)
            or not label.isprintable()
            or not 0 < len(label) <= _LONGEST_NAME
        ):
            raise ValueError(f"a storage's name must be 1 to {_LONGEST_NAME} printable characters")
        if storage_id is not None:
            number = int(label) if label.isdecimal() and len(label) < 18 else 0
            sql = "SELECT id FROM storages WHERE kind = ? AND id = ?"
            if not await self.database.read(lambda tx: tx.rows(sql, product.kind, number)):
                raise StorageError(f"there is no {product.kind} with the id {label!r}")
            return product(self.database, self.presence, number)
        if alias is not None:
            if not any(type(each) is product for each in self._aliased.values()):
                await self._drop_orphans(product)
            label = f"{self._alias_prefix} {alias}"
        identity = (product.kind, label, int(alias is not None))
        find = "SELECT id FROM storages WHERE kind = ? AND name = ? AND is_alias = ?"

        def create(tx: Transaction) -> int:
            tx.execute(
                "INSERT INTO storages (kind, name, is_alias, created, modified, tally)"
                " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (kind, name, is_alias) DO NOTHING",
                *(*identity, tx.now(), tx.now(), b"{}"),
            )
            return int(tx.rows(find, *identity)[0][0])

        found = await self.database.read(lambda tx: tx.rows(find, *identity))
        number = found[0][0] if found else await self.database.write(create)
        opened = product(self.database, self.presence, number)
        if alias is not None:
            self._aliased[number] = opened
        return opened

    async def _drop_orphans(self, product: type[SqlProduct]) -> None:
        """Drop the aliases of processes that ended without closing their backend."""
        sql = "SELECT id, name FROM storages WHERE kind = ? AND is_alias = 1"
        for number, name in await self.database.read(lambda tx: tx.rows(sql, product.kind)):
            if self.presence.has_ended(name):
                await product(self.database, self.presence, number).drop()


class SqliteStorage(SqlStorage):
    """Storage on this machine: a folder, or a file that ends in .db, .sqlite or .sqlite3."""

    database: Sqlite

    def __init__(self, path: str | os.PathLike[str] = DEFAULT_FOLDER) -> None:
        if path in ("", ":memory:"):
            raise ValueError(
                f"storage must be a folder, a .db file or MemoryStorage(), not {path!r}"
            )
        place = Path(path).expanduser().absolute()
        is_file = place.suffix.lower() in _DATABASE_ENDINGS and not place.is_dir()
        self.path = place if is_file else place / FILE_NAME
        super().__init__(Sqlite(self.path))


class MemoryStorage(SqlStorage):
    """Storage that creates no files and lasts as long as this object."""

    def __init__(self) -> None:
        super().__init__(Sqlite(None))


class PostgresStorage(SqlStorage):
    """Storage that many machines share. `url` is a postgresql:// URL, as libpq reads it."""

    def __init__(self, url: str) -> None:
        if not isinstance(url, str) or not url.startswith(_POSTGRES_SCHEMES):
            raise ValueError("url must start with postgresql://")
        with needs_extra("postgres", "PostgreSQL storage"):
            from skitter.storage.sql.postgres import Postgres
        super().__init__(Postgres(url))


def open_storage(place: str | os.PathLike[str] | None) -> SqlStorage:
    """The built-in backend for a path or a URL."""
    place = DEFAULT_FOLDER if place is None else place
    scheme, is_url, _ = os.fspath(place).partition("://")
    if not is_url:
        return SqliteStorage(place)
    if os.fspath(place).startswith(_POSTGRES_SCHEMES):
        return PostgresStorage(os.fspath(place))
    raise ValueError(f"storage must be a path or a postgresql:// URL, not a {scheme}:// URL")
