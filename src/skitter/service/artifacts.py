"""Screenshots and PDFs: named by the service, owned by a caller, and counted against a quota."""

from skitter.service.books import is_id, new_id, spend
from skitter.service.refusals import Refusal, not_found
from skitter.service.settings import Limits
from skitter.storage.contract import StoredValue
from skitter.storage.frontends import KeyValueStore
from skitter.storage.sql.backend import SqlStorage
from skitter.storage.sql.database import Transaction

_STORE = "skitter:artifacts"


class Artifacts:
    """A job's artifacts last as long as the job, and a scrape's for `keep_results`."""

    def __init__(self, storage: SqlStorage, limits: Limits) -> None:
        self._storage = storage
        self._database = storage.database
        self._limits = limits

    async def _store(self) -> KeyValueStore:
        return await KeyValueStore.open(_STORE, storage=self._storage)

    async def keep(
        self, owner: str, base_url: str, job: str | None, content: bytes, media_type: str
    ) -> str:
        name = new_id()

        def book(tx: Transaction) -> None:
            spend(tx, owner, 0)
            [(held,)] = tx.rows("SELECT sum(size) FROM service_artifacts WHERE owner = ?", owner)
            if (held or 0) + len(content) > self._limits.artifact_bytes:
                message = "the quota for screenshots and PDFs is full until older ones expire"
                raise Refusal(429, "ARTIFACT_QUOTA", message, min(self._limits.keep_results, 3600))
            row = (name, owner, job, len(content), tx.now())
            tx.execute("INSERT INTO service_artifacts VALUES (?, ?, ?, ?, ?)", *row)

        # Booked first, so that no content is ever stored that nothing would remove.
        await self._database.write(book)
        await (await self._store()).set_value(name, content, content_type=media_type)
        return f"{base_url}/v2/artifacts/{name}"

    async def get(self, owner: str, name: str) -> StoredValue:
        sql = "SELECT 1 FROM service_artifacts WHERE id = ? AND owner = ?"
        is_own = is_id(name) and await self._database.read(
            lambda tx: bool(tx.rows(sql, name, owner))
        )
        if not is_own or (stored := await (await self._store()).backend.get_value(name)) is None:
            raise not_found("artifact")
        return stored

    async def remove_expired(self) -> None:
        sql = "SELECT id FROM service_artifacts WHERE job IS NULL AND created < ?"
        keep = self._limits.keep_results
        for (name,) in await self._database.read(lambda tx: tx.rows(sql, tx.now() - keep)):
            await self._remove(name)

    async def remove_of(self, job: str) -> None:
        sql = "SELECT id FROM service_artifacts WHERE job = ?"
        for (name,) in await self._database.read(lambda tx: tx.rows(sql, job)):
            await self._remove(name)

    async def _remove(self, name: str) -> None:
        await (await self._store()).delete_value(name)
        sql = "DELETE FROM service_artifacts WHERE id = ?"
        await self._database.write(lambda tx: tx.execute(sql, name))
