"""Telling a caller's server about a job: in order, signed, and from one replica at a time.

Events are numbered: 0 is the start, each document has its position, and the end comes last. The
books hold the next number, so a restart goes on from there.
"""

import asyncio
import hmac
import uuid

import msgspec

from skitter.engine.settle import Retry
from skitter.errors import RequestError
from skitter.fetching.sessions import Sessions
from skitter.request import Request
from skitter.service import wire
from skitter.service.books import Books, JobRecord
from skitter.service.callers import Callers
from skitter.service.commons import Commons
from skitter.service.results import documents_of, run_of

_SECONDS = 10.0
_LARGEST_REPLY = 1 << 16
#: The pauses between tries double from one second, so these take about a quarter of an hour.
_TRIES = 11


class _Later(Exception):
    """The sending stops here for now."""


class Webhooks:
    def __init__(self, commons: Commons, books: Books, callers: Callers) -> None:
        self.is_draining = False
        self._commons = commons
        self._books = books
        self._callers = callers
        # The books do the retrying, so that it lasts through a restart.
        self._sender = commons.crawler(retry=Retry(max_retries=0), sessions=Sessions(cookies=False))

    async def send_due(self, known: JobRecord) -> None:
        """Send the events that there are so far, unless that is another replica's to do."""
        if (text := await self._books.order_of(known, "webhook")) is None:
            return
        hook = wire.Webhook.model_validate_json(text)
        if known.hook_position and known.ended is None and "page" not in hook.events:
            return
        if (job := await self._books.hold_webhook(known)) is None:
            return
        try:
            if job.hook_position == 0:
                await self._send(job, hook, "started", [])
            if "page" in hook.events and job.hook_tries < _TRIES:
                run = await run_of(self._commons.storage, job)
                async for document in documents_of(run, (job.hook_position or 1) - 1):
                    await self._send(job, hook, "page", [msgspec.Raw(document)])
                    if job.hook_tries >= _TRIES:
                        break  # The receiver is gone. It gets one more chance, at the end.
            if job.ended is not None:
                await self._send(
                    job, hook, "completed" if job.status == "completed" else "failed", []
                )
        except _Later:
            return
        await self._books.save_webhook(job, release_for=0)

    async def _send(
        self, job: JobRecord, hook: wire.Webhook, event: str, data: list[msgspec.Raw]
    ) -> None:
        assert job.hook_position is not None
        if self.is_draining:
            await self._books.save_webhook(job, release_for=0)
            raise _Later
        if event not in hook.events or await self._deliver(job, hook, event, data):
            job.hook_tries = 0
        else:
            job.hook_tries += 1
            if job.hook_tries < _TRIES:
                await self._books.save_webhook(job, release_for=2.0 ** (job.hook_tries - 1))
                raise _Later
        job.hook_position = job.hook_position + 1 if event in ("started", "page") else None
        if not await self._books.save_webhook(job):
            raise _Later

    async def _deliver(
        self, job: JobRecord, hook: wire.Webhook, event: str, data: list[msgspec.Raw]
    ) -> bool:
        """False if another try might do better."""
        if (caller := self._callers.by_name.get(job.owner)) is None:
            return True  # Its token has been withdrawn.
        message = {
            "success": event != "failed",
            "type": f"{job.kind}.{event}",
            "id": job.id,
            "webhookId": str(uuid.uuid5(uuid.UUID(job.id), f"{event} {job.hook_position}")),
            "data": data,
            "metadata": hook.metadata,
        }
        if event == "failed":
            message["error"] = job.note if job.status == "failed" else "the job was cancelled"
        payload = msgspec.json.encode(message)
        signature = hmac.new(caller.webhook_secret.encode(), payload, "sha256").hexdigest()
        ours = {"content-type": "application/json", "x-firecrawl-signature": f"sha256={signature}"}
        request = Request(hook.url, "POST", payload, hook.headers | ours, max_bytes=_LARGEST_REPLY)
        try:
            async with asyncio.timeout(_SECONDS):
                await self._sender.send(request)
        except RequestError as error:
            return not (error.is_temporary or error.cause == "host stalled")
        except TimeoutError:
            return False
        return True
