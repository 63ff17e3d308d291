"""The response cache's entries in SQL, evicted least recently used first."""

from skitter.storage.sql.database import Database, Transaction

#: A hit is noted only this often, so that most hits write nothing.
_NOTE_USE_SECONDS = 600.0


class SqlCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, key: str) -> bytes | None:
        sql = "SELECT data, used FROM cache WHERE key = ?"
        found, now = await self._database.read(lambda tx: (tx.rows(sql, key), tx.now()))
        if not found:
            return None
        data, used = found[0]
        if now - used > _NOTE_USE_SECONDS:
            note = "UPDATE cache SET used = ? WHERE key = ?"
            await self._database.write(lambda tx: tx.execute(note, now, key))
        return bytes(data)

    async def put(self, key: str, value: bytes, max_bytes: int) -> None:
        def work(tx: Transaction) -> None:
            [(size,)] = tx.rows(
                f"SELECT value FROM facts WHERE name = 'cache_bytes'{tx.for_update}"
            )
            for (replaced,) in tx.rows("DELETE FROM cache WHERE key = ? RETURNING size", key):
                size -= replaced
            if len(value) <= max_bytes:
                size += len(value)
                while size > max_bytes:
                    [(evicted,)] = tx.rows(
                        "DELETE FROM cache WHERE key = ("
                        " SELECT key FROM cache ORDER BY used LIMIT 1) RETURNING size"
                    )
                    size -= evicted
                tx.execute(
                    "INSERT INTO cache VALUES (?, ?, ?, ?)", key, tx.now(), len(value), value
                )
            tx.execute("UPDATE facts SET value = ? WHERE name = 'cache_bytes'", size)

        await self._database.write(work)

    async def clear(self) -> None:
        def work(tx: Transaction) -> None:
            tx.execute("UPDATE facts SET value = 0 WHERE name = 'cache_bytes'")
            tx.execute("DELETE FROM cache")

        await self._database.write(work)
