"""The service's own records: jobs, credits and the state of webhooks.

They are tables in the storage's database, because replicas need what a key-value store lacks:
counters, and changes that only one of them can win.
"""

import uuid
from collections.abc import Iterable
from typing import Literal

import msgspec

from skitter.service.callers import Caller, out_of_credits, today
from skitter.service.refusals import Refusal
from skitter.service.replies import Status
from skitter.service.settings import Limits
from skitter.storage.sql.database import Database, Transaction

Kind = Literal["crawl", "batch_scrape"]

_TABLES = """
CREATE TABLE IF NOT EXISTS service_jobs (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, kind TEXT NOT NULL, url TEXT NOT NULL,
    base_url TEXT NOT NULL, pages BIGINT NOT NULL, day BIGINT NOT NULL,
    created DOUBLE PRECISION NOT NULL, status TEXT NOT NULL, note TEXT, ended DOUBLE PRECISION,
    hook_position BIGINT, hook_tries BIGINT NOT NULL, idempotency TEXT,
    hook_holder TEXT, hook_due DOUBLE PRECISION NOT NULL DEFAULT 0, is_open INTEGER NOT NULL,
    size BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS service_jobs_open ON service_jobs (owner) WHERE is_open = 1;
CREATE INDEX IF NOT EXISTS service_jobs_by_owner ON service_jobs (owner, size);
CREATE INDEX IF NOT EXISTS service_jobs_by_end ON service_jobs (ended);
CREATE INDEX IF NOT EXISTS service_jobs_by_age ON service_jobs (created);
CREATE INDEX IF NOT EXISTS service_jobs_by_key ON service_jobs (idempotency);
CREATE TABLE IF NOT EXISTS service_orders (id TEXT PRIMARY KEY, body TEXT NOT NULL, webhook TEXT);
CREATE TABLE IF NOT EXISTS service_usage (
    owner TEXT PRIMARY KEY, day BIGINT NOT NULL, pages BIGINT NOT NULL
);
CREATE TABLE IF NOT EXISTS service_artifacts (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, job TEXT, size BIGINT NOT NULL,
    created DOUBLE PRECISION NOT NULL
);
CREATE INDEX IF NOT EXISTS service_artifacts_by_owner ON service_artifacts (owner);
CREATE INDEX IF NOT EXISTS service_artifacts_by_job ON service_artifacts (job, created)
"""
RESULTS_FULL = "the quota for stored results is full until older ones expire"
_LIVE = "is_open = 1 AND ended IS NULL"
#: How long a replica that has gone silent keeps a job's webhook to itself.
_HOOK_LEASE = 20.0


class JobRecord(msgspec.Struct):
    id: str
    owner: str
    kind: Kind
    #: The first URL, without credentials.
    url: str
    base_url: str
    #: Its page limit, which is set aside from the credits of `day` until it ends.
    pages: int
    day: int = 0
    created: float = 0
    status: Status = "scraping"
    #: Why it failed, or else a warning.
    note: str | None = None
    ended: float | None = None
    #: The number of its next webhook event. None if there is none to come.
    hook_position: int | None = None
    hook_tries: int = 0
    idempotency: str | None = None

    @property
    def run_name(self) -> str:
        return f"job-{self.id}"

    @property
    def path(self) -> str:
        return f"/v2/{self.kind.replace('_', '/')}/{self.id}"


_COLUMNS = ", ".join(JobRecord.__struct_fields__)


def new_id() -> str:
    return str(uuid.uuid4())


def is_id(text: str) -> bool:
    return len(text) == 36 and not text.strip("0123456789abcdef-")


def _select(tx: Transaction, condition: str, *values: object) -> list[JobRecord]:
    rows = tx.rows(f"SELECT {_COLUMNS} FROM service_jobs WHERE {condition}", *values)
    return [JobRecord(*row) for row in rows]


def spend(tx: Transaction, owner: str, pages: int) -> int:
    """Add to today's pages and return their sum. It also locks the owner until the commit."""
    [(total,)] = tx.rows(
        "INSERT INTO service_usage VALUES (?, ?, ?) ON CONFLICT (owner) DO UPDATE"
        " SET day = excluded.day, pages = excluded.pages"
        " + CASE WHEN service_usage.day = excluded.day THEN service_usage.pages ELSE 0 END"
        " RETURNING pages",
        *(owner, today(), pages),
    )
    return int(total)


def _close_if_over(tx: Transaction, job_id: str) -> None:
    """A job's body can hold credentials, so it goes as soon as nothing needs it."""
    over = "id = ? AND ended IS NOT NULL AND hook_position IS NULL"
    if tx.execute(f"UPDATE service_jobs SET is_open = 0 WHERE {over}", job_id):
        tx.execute("DELETE FROM service_orders WHERE id = ?", job_id)


class Books:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._replica = new_id()

    async def prepare(self) -> None:
        def work(tx: Transaction) -> None:
            # Replicas that start together take turns.
            tx.rows(f"SELECT value FROM facts WHERE name = 'format'{tx.for_update}")
            for statement in _TABLES.split(";"):
                tx.execute(statement)

        await self._database.write(work)

    async def settle_credits(self, callers: Iterable[Caller]) -> None:
        """Store what the callers have used here, and learn what they have used elsewhere."""
        callers = sorted(callers, key=lambda caller: caller.name)
        moved = {caller: caller.new_pages for caller in callers if caller.new_pages}
        for caller, pages in moved.items():
            caller.new_pages, caller.stored_pages = 0, caller.stored_pages + pages

        def work(tx: Transaction) -> dict[str, int]:
            for caller, pages in moved.items():
                spend(tx, caller.name, pages)
            return dict(tx.rows("SELECT owner, pages FROM service_usage WHERE day = ?", today()))

        used = await (self._database.write if moved else self._database.read)(work)
        for caller in callers:
            caller.stored_pages = used.get(caller.name, 0)

    async def add(self, asked: JobRecord, body: str, webhook: str | None) -> JobRecord:
        """Store a job if the quotas allow it. An idempotency key that is known gives its job."""
        limits = self._limits

        def work(tx: Transaction) -> JobRecord:
            credits_left = limits.daily_pages - spend(tx, asked.owner, 0)
            if asked.idempotency and (known := _select(tx, "idempotency = ?", asked.idempotency)):
                return known[0]
            owners = [
                owner for (owner,) in tx.rows(f"SELECT owner FROM service_jobs WHERE {_LIVE}")
            ]
            if owners.count(asked.owner) >= limits.jobs_per_caller:
                message = f"a caller can run {limits.jobs_per_caller} jobs at once"
                raise Refusal(429, "TOO_MANY_JOBS", message, 5)
            if not self._has_room(tx, asked.owner):
                raise Refusal(429, "RESULT_QUOTA", RESULTS_FULL, min(limits.keep_results, 3600))
            if len(owners) >= limits.max_jobs:
                raise Refusal(503, "BUSY", "too many jobs are running", 5)
            job = msgspec.structs.replace(asked, day=today(), created=tx.now())
            if job.pages > credits_left:
                if job.kind != "crawl" or credits_left <= 0:
                    raise out_of_credits(f"only {max(credits_left, 0)} credits are left today")
                job.pages, job.note = credits_left, f"credits were left for {credits_left} pages"
            spend(tx, job.owner, job.pages)
            values = msgspec.structs.astuple(job)
            marks = "?, " * len(values)
            tx.execute(f"INSERT INTO service_jobs ({_COLUMNS}, is_open) VALUES ({marks}1)", *values)
            tx.execute("INSERT INTO service_orders VALUES (?, ?, ?)", job.id, body, webhook)
            return job

        return await self._database.write(work)

    async def get(self, job_id: str) -> JobRecord | None:
        if not is_id(job_id):
            return None
        found = await self._database.read(lambda tx: _select(tx, "id = ?", job_id))
        return found[0] if found else None

    async def add_size(self, job: JobRecord, size: int) -> bool:
        """Count bytes that the job has stored. False if its owner's quota is now full."""

        def work(tx: Transaction) -> bool:
            tx.execute("UPDATE service_jobs SET size = size + ? WHERE id = ?", size, job.id)
            return self._has_room(tx, job.owner)

        return await self._database.write(work)

    def _has_room(self, tx: Transaction, owner: str) -> bool:
        [(held,)] = tx.rows("SELECT sum(size) FROM service_jobs WHERE owner = ?", owner)
        return (held or 0) < self._limits.result_bytes

    async def order_of(self, job: JobRecord, part: Literal["body", "webhook"]) -> str | None:
        """What the caller asked for, as JSON. None once the job is over."""
        sql = f"SELECT {part} FROM service_orders WHERE id = ?"
        rows = await self._database.read(lambda tx: tx.rows(sql, job.id))
        return str(rows[0][0]) if rows else None

    async def open_jobs(self) -> list[JobRecord]:
        """Those that are running, or that still have webhook events to send."""
        return await self._database.read(lambda tx: _select(tx, "is_open = 1"))

    async def latest(self, count: int) -> list[JobRecord]:
        condition = "created > 0 ORDER BY created DESC LIMIT ?"
        return await self._database.read(lambda tx: _select(tx, condition, count))

    async def expired(self) -> list[JobRecord]:
        keep = self._limits.keep_results
        condition = "ended < ? AND is_open = 0 LIMIT 20"
        return await self._database.read(lambda tx: _select(tx, condition, tx.now() - keep))

    async def end(self, job: JobRecord, status: Status, note: str | None, used: int) -> bool:
        """False if it had already ended. Its unused credits go back."""

        def work(tx: Transaction) -> bool:
            spend(tx, job.owner, 0)
            if not tx.execute(
                "UPDATE service_jobs SET status = ?, note = ?, ended = ?"
                " WHERE id = ? AND ended IS NULL",
                *(status, note, tx.now(), job.id),
            ):
                return False
            if job.day == today():
                spend(tx, job.owner, used - job.pages)
            _close_if_over(tx, job.id)
            return True

        return await self._database.write(work)

    async def remove(self, job: JobRecord) -> None:
        sql = "DELETE FROM service_jobs WHERE id = ?"
        await self._database.write(lambda tx: tx.execute(sql, job.id))

    async def hold_webhook(self, job: JobRecord) -> JobRecord | None:
        """Become or stay the one replica that sends the job's events. Returns it, read anew."""

        def work(tx: Transaction) -> JobRecord | None:
            now = tx.now()
            is_held = tx.execute(
                "UPDATE service_jobs SET hook_holder = ?, hook_due = ? WHERE id = ?"
                " AND hook_position IS NOT NULL AND (hook_holder = ? OR hook_due <= ?)",
                *(self._replica, now + _HOOK_LEASE, job.id, self._replica, now),
            )
            return _select(tx, "id = ?", job.id)[0] if is_held else None

        return await self._database.write(work)

    async def save_webhook(self, job: JobRecord, *, release_for: float | None = None) -> bool:
        """Store how far the events have got. False if another replica has taken them over."""

        def work(tx: Transaction) -> bool:
            holder = self._replica if release_for is None else None
            due = tx.now() + (_HOOK_LEASE if release_for is None else release_for)
            is_held = tx.execute(
                "UPDATE service_jobs SET hook_position = ?, hook_tries = ?, hook_holder = ?,"
                " hook_due = ? WHERE id = ? AND hook_holder = ?",
                *(job.hook_position, job.hook_tries, holder, due, job.id, self._replica),
            )
            if job.hook_position is None:
                _close_if_over(tx, job.id)
            return bool(is_held)

        return await self._database.write(work)
