"""The request queue as users see it."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Literal

import msgspec

from skitter.encoding import to_json
from skitter.errors import StorageError
from skitter.request import Request, as_request
from skitter.storage.contract import PAGE_SIZE, ProcessedRequest, RequestQueueBackend
from skitter.storage.frontends import Frontend

#: "waiting": nothing now, but more may come. "stalled": what is left cannot be had.
Readiness = Literal["ready", "waiting", "stalled", "finished"]

_RESEND_PAUSES = (0.1, 0.5, 2.0, 5.0)


def storable(request: Request) -> Request:
    """Turn the user data of our own copy of a request into plain JSON values."""
    if request.user_data is not None:
        request.user_data = msgspec.json.decode(to_json(request.user_data, "user data"))
    return request


class RequestQueue(Frontend[RequestQueueBackend]):
    """Requests to crawl, each at most once."""

    _factory = "create_request_queue_backend"
    #: Checks and completes a request. A crawler puts its router's check here during a run.
    prepare: Callable[[Request], Request] = staticmethod(storable)

    async def add_request(
        self, request: str | Request, *, forefront: bool = False
    ) -> ProcessedRequest:
        return (await self.add_requests([request], forefront=forefront))[0]

    async def add_requests(
        self, requests: Iterable[str | Request], *, forefront: bool = False
    ) -> list[ProcessedRequest]:
        if isinstance(requests, str):
            raise TypeError("requests must be a list; use add_request for one URL")
        checked = [self.prepare(as_request(request)) for request in requests]
        return await self.add_checked(checked, forefront=forefront)

    async def add_checked(
        self, requests: Sequence[Request], *, forefront: bool = False
    ) -> list[ProcessedRequest]:
        """Add in batches, resending only what the backend did not process."""
        processed: list[ProcessedRequest] = []
        remaining = iter(requests)
        # Each forefront batch goes ahead of the last, which would reorder a split list.
        while batch := list(islice(remaining, None if forefront else PAGE_SIZE)):
            for pause in (*_RESEND_PAUSES, None):
                added = await self.backend.add_batch_of_requests(batch, forefront)
                processed += added.processed
                if not (batch := added.unprocessed):
                    break
                if pause is None:
                    raise StorageError(
                        f"the queue did not take {len(batch)} requests, such as {batch[0].url}"
                    )
                await asyncio.sleep(pause)
        return processed

    async def get_request(self, unique_key: str) -> Request | None:
        return await self.backend.get_request(unique_key)

    async def fetch_next_request(self) -> Request | None:
        return await self.backend.fetch_next_request()

    async def mark_request_as_handled(self, request: Request) -> None:
        await self.backend.mark_request_as_handled(storable(msgspec.structs.replace(request)))

    async def reclaim_request(self, request: Request, *, forefront: bool = False) -> None:
        await self.backend.reclaim_request(storable(msgspec.structs.replace(request)), forefront)

    async def is_empty(self) -> bool:
        return await self.backend.is_empty()

    async def is_finished(self) -> bool:
        return await self.backend.is_finished()

    async def check_readiness(self) -> Readiness:
        if not await self.is_empty():
            return "ready"
        return "finished" if await self.is_finished() else "waiting"
