"""Datasets and key-value stores as users see them: thin layers over a backend."""

import os
import re
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import msgspec

from skitter.checks import check_count
from skitter.encoding import to_json
from skitter.response import media_type_of
from skitter.storage.contract import (
    PAGE_SIZE,
    DatasetBackend,
    DatasetPage,
    KeyValueStoreBackend,
    Product,
    StorageBackend,
    StorageMetadata,
)
from skitter.storage.sql.backend import open_storage

T = TypeVar("T")
B = TypeVar("B", bound=Product)
_LONGEST_KEY = 1024
_ENGINE_PREFIX = "skitter:"
_CHARSET = re.compile(r"charset=\"?([\w.:-]+)", re.IGNORECASE)


class Listing(Generic[T]):
    """`async for` reads it a page at a time; `await` gives a list."""

    def __init__(self, iterate: Callable[[], AsyncIterator[T]]) -> None:
        self._iterate = iterate

    def __aiter__(self) -> AsyncIterator[T]:
        return self._iterate()

    def __await__(self) -> Generator[Any, None, list[T]]:
        async def collect() -> list[T]:
            return [each async for each in self]

        return collect().__await__()


class Frontend(Generic[B]):
    _factory: str

    def __init__(self, backend: B, metadata: StorageMetadata) -> None:
        self.backend = backend
        self._id, self._name = metadata.id, metadata.name

    @classmethod
    async def open(
        cls,
        name: str | None = None,
        *,
        id: str | None = None,
        alias: str | None = None,
        storage: StorageBackend | str | os.PathLike[str] | None = None,
    ) -> Self:
        """Open by name, id or alias. The default storage is `.skitter/` in the working folder."""
        home = storage if isinstance(storage, StorageBackend) else open_storage(storage)
        create = getattr(home, cls._factory)
        backend = await create(id=id, name=name, alias=alias)
        return cls(backend, await backend.get_metadata())

    @property
    def id(self) -> str:
        return self._id

    @property
    def name(self) -> str | None:
        return self._name

    async def get_metadata(self) -> StorageMetadata:
        return await self.backend.get_metadata()

    async def drop(self) -> None:
        await self.backend.drop()

    async def purge(self) -> None:
        await self.backend.purge()


def encode_items(data: object) -> list[bytes]:
    """One item or a list of them, each as a JSON object. Raises TypeError for anything else."""
    items = [to_json(item, "item") for item in (data if isinstance(data, list | tuple) else [data])]
    for item in items:
        if not item.startswith(b"{"):
            raise TypeError(f"an item must be a dict, dataclass or model, not {item[:60].decode()}")
    return items


class Dataset(Frontend[DatasetBackend]):
    """A list of JSON objects."""

    _factory = "create_dataset_backend"

    async def push_data(self, data: object) -> None:
        """Append a dict, dataclass or model, or a list of them."""
        await self.backend.push_data([msgspec.json.decode(item) for item in encode_items(data)])

    async def get_data(
        self, offset: int = 0, limit: int = PAGE_SIZE, desc: bool = False
    ) -> DatasetPage:
        check_count("offset", offset, least=0)
        check_count("limit", limit, least=0)
        return await self.backend.get_data(offset, limit, desc)

    def values(self) -> Listing[dict[str, Any]]:
        return Listing(lambda: (item async for _, item in self.entries()))

    def entries(self) -> Listing[tuple[int, dict[str, Any]]]:
        """Each item with its index."""

        async def iterate() -> AsyncIterator[tuple[int, dict[str, Any]]]:
            index = 0
            async for batch in self.json_batches():
                for item in batch:
                    yield index, msgspec.json.decode(item)
                    index += 1

        return Listing(iterate)

    async def json_batches(self) -> AsyncIterator[list[bytes]]:
        """All items, still encoded, for passing on without the cost of decoding."""
        position = 0
        while rows := await self.backend.read_after(position):
            position = rows[-1][0]
            yield [item for _, item in rows]

    async def export(self, target: str | os.PathLike[str], *, format: str | None = None) -> int:
        """Write all items in the format that the name ends in, and return their number."""
        from skitter.storage.export import export

        return (await export(self.json_batches, os.fspath(target), format=format)).count


def serialize_value(value: object, content_type: str | None = None) -> tuple[bytes, str]:
    """Bytes stay as they are, text becomes UTF-8, and anything else becomes JSON."""
    if content_type is not None and not content_type.isprintable():
        raise ValueError(f"content_type must be one line of text, not {content_type!r}")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value), content_type or "application/octet-stream"
    if isinstance(value, str) and not _is_json(content_type or ""):
        content_type = content_type or "text/plain; charset=utf-8"
        return value.encode(_charset(content_type)), content_type
    if content_type is not None and not _is_json(content_type):
        raise TypeError(f"a value of type {content_type} must be bytes or text")
    return to_json(value), content_type or "application/json"


def parse_value(value: bytes, content_type: str) -> Any:
    """The reverse of `serialize_value`. Bytes that are not what their type says stay bytes."""
    with suppress(ValueError, LookupError):  # A download's type is only its server's word.
        if _is_json(content_type):
            return msgspec.json.decode(value)
        if media_type_of(content_type).startswith("text/") or _CHARSET.search(content_type):
            return value.decode(_charset(content_type))
    return value


def _is_json(content_type: str) -> bool:
    return media_type_of(content_type).endswith(("/json", "+json"))


def _charset(content_type: str) -> str:
    return named[1] if (named := _CHARSET.search(content_type)) else "utf-8"


def check_key(key: str) -> None:
    if not isinstance(key, str) or not 0 < len(key.encode()) <= _LONGEST_KEY:
        raise ValueError(f"key must be text of 1 to {_LONGEST_KEY} bytes, not {key!r:.80}")


class KeyValueStore(Frontend[KeyValueStoreBackend]):
    """Bytes, text and JSON values by key."""

    _factory = "create_key_value_store_backend"
    #: A run's store also has the engine's values, which are listed only when asked for by prefix.
    is_of_run = False

    async def get_value(self, key: str, default: Any = None) -> Any:
        stored = await self.backend.get_value(key)
        return default if stored is None else parse_value(stored.value, stored.content_type)

    async def set_value(self, key: str, value: object, *, content_type: str | None = None) -> None:
        check_key(key)
        await self.backend.set_value(key, *serialize_value(value, content_type))

    async def delete_value(self, key: str) -> None:
        await self.backend.delete_value(key)

    async def get_public_url(self, key: str) -> str | None:
        return await self.backend.get_public_url(key)

    async def read_bytes(self, key: str) -> AsyncIterator[bytes]:
        """A value in pieces, so that a large one need not fit in memory. Raises KeyError."""
        is_found = False
        async for piece in self.backend.read_value(key):
            is_found = True
            yield piece
        if not is_found:
            raise KeyError(key)

    def keys(self, *, prefix: str = "") -> Listing[str]:
        async def iterate() -> AsyncIterator[str]:
            after = None
            hides = self.is_of_run and not prefix.startswith(_ENGINE_PREFIX)
            while True:
                page = await self.backend.list_keys(prefix, after, PAGE_SIZE)
                for key in page.keys:
                    if not (hides and key.startswith(_ENGINE_PREFIX)):
                        yield key
                if not page.is_truncated:
                    return
                after = page.next_exclusive_start_key

        return Listing(iterate)

    def entries(self, *, prefix: str = "") -> Listing[tuple[str, Any]]:
        async def iterate() -> AsyncIterator[tuple[str, Any]]:
            async for key in self.keys(prefix=prefix):
                yield key, await self.get_value(key)

        return Listing(iterate)

    def values(self, *, prefix: str = "") -> Listing[Any]:
        return Listing(lambda: (value async for _, value in self.entries(prefix=prefix)))
