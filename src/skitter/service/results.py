"""Reading a job's progress, documents and errors, on any replica."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

import msgspec

from skitter.crawler import Run
from skitter.crawler.runs import RunRecord
from skitter.service.books import Books, JobRecord
from skitter.service.refusals import ROBOTS, code_of, fit_to_tell
from skitter.service.replies import Errors, Progress
from skitter.service.settings import Limits
from skitter.storage.ledger import Failure
from skitter.storage.sql.backend import SqlStorage

#: Under this prefix, a run's store lists links that robots.txt kept it from.
BLOCKED_KEY = "robots-blocked/"
_PAGE_BYTES = 4 << 20
_PAGE_ERRORS = 10_000
_POLL_SECONDS = 0.2
_QUIET_SECONDS = 10.0


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


async def run_of(storage: SqlStorage, job: JobRecord) -> Run:
    return await Run.open(storage, RunRecord(name=job.run_name, number=1))


class Results:
    """The job is always read before its run, so a job that has ended has all its documents."""

    def __init__(self, storage: SqlStorage, books: Books, limits: Limits) -> None:
        self._storage = storage
        self._books = books
        self._limits = limits

    def progress(self, job: JobRecord, run: Run) -> Progress:
        done, failed = run.statistics.done, run.statistics.failed
        is_over = job.status == "completed"
        expected = done if is_over else max(min(done + run.pending, job.pages), 1)
        progress: Progress = {
            "success": True,
            "status": job.status,
            "completed": done,
            "total": expected if job.kind == "crawl" else job.pages,
            "creditsUsed": min(done + failed, job.pages),
            "expiresAt": timestamp((job.ended or time.time()) + self._limits.keep_results),
        }
        if job.note is not None:
            progress["error" if job.status == "failed" else "warning"] = job.note
        return progress

    async def page(self, job: JobRecord, skip: int, limit: int | None, base_url: str) -> bytes:
        """Documents are passed on as they were stored, without being decoded."""
        run = await run_of(self._storage, job)
        documents: list[msgspec.Raw] = []
        size = 0
        async for document in documents_of(run, skip):
            documents.append(msgspec.Raw(document))
            size += len(document)
            if size >= _PAGE_BYTES or len(documents) == limit:
                break
        await run.refresh()
        progress = self.progress(job, run)
        if (position := skip + len(documents)) < run.statistics.done:
            size_asked = f"&limit={limit}" if limit else ""
            progress["next"] = f"{base_url}{job.path}?skip={position}{size_asked}"
        return msgspec.json.encode({**progress, "data": documents})

    async def lines(
        self, job: JobRecord, skip: int, base_url: str, must_end: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        """Each document as it is stored, and at the end the job's status."""
        run, written_at = await run_of(self._storage, job), time.monotonic()
        while True:
            async for document in documents_of(run, skip):
                yield b'{"type":"page","data":%b}\n' % document
                skip, written_at = skip + 1, time.monotonic()
            is_last = job.ended is not None or must_end()
            if is_last or time.monotonic() - written_at > _QUIET_SECONDS:
                await run.refresh()
                progress = self.progress(job, run)
                if is_last and job.ended is None:
                    progress["next"] = f"{base_url}{job.path}/stream?skip={skip}"
                yield msgspec.json.encode({"type": "status", **progress}) + b"\n"
                written_at = time.monotonic()
            if is_last:
                return
            await asyncio.sleep(_POLL_SECONDS)
            if (now := await self._books.get(job.id)) is None:
                return
            job = now

    async def errors(self, job: JobRecord, skip: int, base_url: str) -> Errors:
        run = await run_of(self._storage, job)
        listed: Errors = {"success": True, "errors": [], "robotsBlocked": []}
        if not skip:
            parts = await run.store.values(prefix=BLOCKED_KEY)
            listed["robotsBlocked"] = sorted({url for part in parts for url in part})
        number = 0
        failure: Failure
        async for failure in run.failures():
            number += 1
            if number > skip + _PAGE_ERRORS:
                listed["next"] = f"{base_url}{job.path}/errors?skip={number - 1}"
                break
            if number > skip and failure.cause == ROBOTS:
                listed["robotsBlocked"].append(failure.url)
            elif number > skip:
                cause, message = fit_to_tell(failure.cause, failure.message)
                listed["errors"].append(
                    {
                        "id": str(number),
                        "url": failure.url,
                        "code": code_of(cause),
                        "error": message,
                    }
                )
        return listed


async def documents_of(run: Run, skip: int) -> AsyncIterator[bytes]:
    """A job's items are never removed, so their positions count them."""
    while rows := await run.dataset.backend.read_after(skip):
        skip = rows[-1][0]
        for _, document in rows:
            yield document
        await asyncio.sleep(0)  # Storage may not have yielded.
