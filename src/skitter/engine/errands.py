"""Fetches that a caller waits for: `send` and `download`."""

import asyncio
import tempfile
from typing import IO

from skitter.engine.job import Consumer, Job
from skitter.engine.robots import PLAIN_HTTP
from skitter.errors import RequestError, StorageError
from skitter.request import Request
from skitter.response import Response
from skitter.storage.ledger import Settlement

_LARGEST_DOWNLOAD = 4 << 30
_DOWNLOAD_SECONDS = 3600.0
_IN_MEMORY = 1 << 20


class Send(Consumer):
    """An API call is not crawling, so robots.txt does not apply."""

    obeys_robots = False

    def __init__(self) -> None:
        self.reply: asyncio.Future[Response] = asyncio.get_running_loop().create_future()

    def prepare(self, job: Job, outgoing: Request) -> None:
        outgoing.render = job.request.render or PLAIN_HTTP

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        if not self.reply.done():
            self.reply.set_result(response)

    async def fail(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        if not self.reply.done():
            # It has had its retries, so a handler that lets it pass is not run again for it.
            error.is_temporary, error.retryable = error.is_temporary or error.retryable, False
            self.reply.set_exception(error)


class Download(Send):
    """Streams the body to a temporary file, from which the handler's commit stores it."""

    obeys_robots = True

    def __init__(self) -> None:
        super().__init__()
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115

    def prepare(self, job: Job, outgoing: Request) -> None:
        outgoing.render = PLAIN_HTTP
        outgoing.max_bytes = outgoing.max_bytes or _LARGEST_DOWNLOAD
        outgoing.timeout = outgoing.timeout or _DOWNLOAD_SECONDS
        assert outgoing.transfer is not None
        outgoing.transfer.sink = self._write
        self.file.seek(0)
        self.file.truncate()

    async def _write(self, chunk: bytes) -> None:
        try:
            self.file.write(chunk)
        except OSError as error:
            raise StorageError(f"cannot buffer a download: {error.strerror}") from error

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        await self._write(response.body)  # Empty, unless the fetcher knows nothing of sinks.
        await super().succeed(job, response, settlement)
