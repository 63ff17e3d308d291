"""What a storage backend implements: four classes.

`skitter.testing.StorageContract` checks an implementation.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, Self

import msgspec

from skitter.request import Request

#: Seconds for which `fetch_next_request` locks a request, unless a crawler asks for more.
LOCK_SECONDS = 180.0
PAGE_SIZE = 1000


class StorageMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """`name` is None for storage opened by alias. Counts that do not apply are 0."""

    id: str
    name: str | None
    created_at: datetime
    modified_at: datetime
    item_count: int = 0
    total_request_count: int = 0
    handled_request_count: int = 0

    @property
    def pending_request_count(self) -> int:
        return self.total_request_count - self.handled_request_count


class DatasetPage(msgspec.Struct, frozen=True):
    items: list[dict[str, Any]]
    total: int


class StoredValue(msgspec.Struct, frozen=True):
    value: bytes
    content_type: str


class KeyPage(msgspec.Struct, frozen=True):
    """Keys in ascending order. If `is_truncated`, go on after `next_exclusive_start_key`."""

    keys: list[str]
    is_truncated: bool = False
    next_exclusive_start_key: str | None = None


class ProcessedRequest(msgspec.Struct, frozen=True):
    unique_key: str
    was_already_present: bool
    was_already_handled: bool = False


class AddedRequests(msgspec.Struct, frozen=True):
    """Unprocessed requests were not stored, for example under a rate limit, and may be resent."""

    processed: list[ProcessedRequest]
    unprocessed: list[Request] = []


class Product(ABC):
    """What datasets, stores and queues have in common."""

    @abstractmethod
    async def get_metadata(self) -> StorageMetadata: ...

    @abstractmethod
    async def drop(self) -> None:
        """Remove it with all that it holds."""

    @abstractmethod
    async def purge(self) -> None:
        """Empty it and keep it."""


class DatasetBackend(Product):
    """An append-only list of JSON objects."""

    @abstractmethod
    async def push_data(self, items: Sequence[dict[str, Any]]) -> None: ...

    @abstractmethod
    async def get_data(
        self, offset: int = 0, limit: int = PAGE_SIZE, desc: bool = False
    ) -> DatasetPage: ...

    async def read_after(self, position: int) -> list[tuple[int, bytes]]:
        """Optional: the next items as JSON, each with its position. The first position is 1."""
        page = await self.get_data(position, PAGE_SIZE)
        return list(enumerate(map(msgspec.json.encode, page.items), position + 1))


class KeyValueStoreBackend(Product):
    """Bytes by key."""

    @abstractmethod
    async def get_value(self, key: str) -> StoredValue | None: ...

    @abstractmethod
    async def set_value(self, key: str, value: bytes, content_type: str) -> None: ...

    @abstractmethod
    async def delete_value(self, key: str) -> None: ...

    @abstractmethod
    async def get_public_url(self, key: str) -> str | None:
        """Where others can download the value. None if there is no such place."""

    @abstractmethod
    async def list_keys(
        self, prefix: str = "", exclusive_start_key: str | None = None, limit: int = PAGE_SIZE
    ) -> KeyPage: ...

    async def read_value(self, key: str) -> AsyncIterator[bytes]:
        """Optional: a value in pieces, at least one. Nothing if the key is absent."""
        if (stored := await self.get_value(key)) is not None:
            yield stored.value


class RequestQueueBackend(Product):
    """Requests that are waiting, in progress or handled."""

    @abstractmethod
    async def add_batch_of_requests(
        self, requests: Sequence[Request], forefront: bool = False
    ) -> AddedRequests:
        """Add the requests whose unique keys the queue has never seen."""

    @abstractmethod
    async def get_request(self, unique_key: str) -> Request | None: ...

    @abstractmethod
    async def fetch_next_request(self) -> Request | None:
        """Hand out a waiting request and mark it in progress."""

    @abstractmethod
    async def mark_request_as_handled(self, request: Request) -> None:
        """Does nothing if the request is not in progress."""

    @abstractmethod
    async def reclaim_request(self, request: Request, forefront: bool = False) -> None:
        """Make the request wait again, as changed. Does nothing if it is not in progress."""

    @abstractmethod
    async def is_empty(self) -> bool:
        """Nothing can be fetched now."""

    @abstractmethod
    async def is_finished(self) -> bool:
        """Nothing waits and nothing is in progress, for any client."""

    async def set_expected_request_processing_time(self, seconds: float) -> None:
        """For backends with locks: make new locks last at least this long."""

    async def extend_request_processing_time(self, request_id: str, seconds: float) -> None:
        """For backends with locks: prolong one. A request's id is its unique key."""


class StorageBackend(ABC):
    """Opens datasets, stores and queues, creating those that do not exist.

    Each factory takes at most one of: the `id` of existing storage, a lasting `name`, or an
    `alias`, which this backend object alone knows. With none, it opens the name "default".
    """

    #: How often the backend has been told to slow down. A rising count lowers concurrency.
    rate_limit_errors: int = 0

    @abstractmethod
    async def create_dataset_backend(
        self, *, id: str | None = None, name: str | None = None, alias: str | None = None
    ) -> DatasetBackend: ...

    @abstractmethod
    async def create_key_value_store_backend(
        self, *, id: str | None = None, name: str | None = None, alias: str | None = None
    ) -> KeyValueStoreBackend: ...

    @abstractmethod
    async def create_request_queue_backend(
        self, *, id: str | None = None, name: str | None = None, alias: str | None = None
    ) -> RequestQueueBackend: ...

    async def close(self) -> None:  # noqa: B027
        """Release connections. The built-in backends connect again when they are next used."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
