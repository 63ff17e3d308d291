"""A pytest suite that any storage backend must pass. It needs pytest and pytest-asyncio.

Subclass `StorageContract` under a name that starts with "Test", and give it a fixture `storage`
that yields a new, empty backend.
"""

import asyncio

import pytest

from skitter import Dataset, KeyValueStore, Request, RequestQueue, StorageBackend

_KINDS = (Dataset, KeyValueStore, RequestQueue)
Kind = type[Dataset] | type[KeyValueStore] | type[RequestQueue]


def _request(name: object, **fields: object) -> Request:
    return Request(f"http://127.0.0.1/{name}", **fields)  # type: ignore[arg-type]


async def _fill(product: Dataset | KeyValueStore | RequestQueue) -> None:
    if isinstance(product, Dataset):
        await product.push_data({"a": 1})
    elif isinstance(product, KeyValueStore):
        await product.set_value("a", 1)
    else:
        await product.add_request(_request("a"))


async def _size(product: Dataset | KeyValueStore | RequestQueue) -> int:
    if isinstance(product, Dataset):
        return (await product.get_data()).total
    if isinstance(product, KeyValueStore):
        return len(await product.keys())
    return (await product.get_metadata()).total_request_count


async def _drain(queue: RequestQueue) -> list[str]:
    names = []
    while (request := await queue.fetch_next_request()) is not None:
        names.append(request.url.rpartition("/")[2])
        await queue.mark_request_as_handled(request)
    return names


@pytest.mark.asyncio
class StorageContract:
    @pytest.mark.parametrize("kind", _KINDS)
    async def test_opens_by_name_id_and_alias(self, storage: StorageBackend, kind: Kind) -> None:
        named = await kind.open("first", storage=storage)
        await _fill(named)
        assert named.name == "first"
        assert await _size(await kind.open("first", storage=storage)) == 1
        assert (await kind.open(id=named.id, storage=storage)).name == "first"
        assert await _size(await kind.open("second", storage=storage)) == 0
        aliased = await kind.open(alias="first", storage=storage)
        assert (aliased.name, await _size(aliased)) == (None, 0)
        assert (await kind.open(alias="first", storage=storage)).id == aliased.id != named.id
        assert (await kind.open(storage=storage)).name == "default"

    @pytest.mark.parametrize("kind", _KINDS)
    async def test_purge_keeps_and_drop_removes(self, storage: StorageBackend, kind: Kind) -> None:
        product, other = [await kind.open(name, storage=storage) for name in ("one", "other")]
        await _fill(product)
        await _fill(other)
        await product.purge()
        assert await _size(product) == 0
        assert (await kind.open("one", storage=storage)).id == product.id
        await _fill(product)
        assert await _size(product) == 1
        await product.drop()
        assert await _size(await kind.open("one", storage=storage)) == 0
        assert await _size(other) == 1

    async def test_dataset_pages(self, storage: StorageBackend) -> None:
        dataset = await Dataset.open(storage=storage)
        await dataset.push_data([{"n": n} for n in range(7)])
        await dataset.push_data({"n": 7})
        for offset, limit, desc, expected in (
            (0, 3, False, [0, 1, 2]),
            (6, 5, False, [6, 7]),
            (8, 5, False, []),
            (0, 2, True, [7, 6]),
            (5, 9, True, [2, 1, 0]),
        ):
            page = await dataset.get_data(offset, limit, desc)
            assert ([item["n"] for item in page.items], page.total) == (expected, 8)
        assert (await dataset.get_metadata()).item_count == 8

    async def test_dataset_keeps_many_items_whole(self, storage: StorageBackend) -> None:
        dataset = await Dataset.open(storage=storage)
        items = [
            {"n": n, "text": "é\0😀", "deep": {"list": [None, 1.5, True]}} for n in range(2100)
        ]
        await dataset.push_data(items)
        assert await dataset.values() == items
        assert [index async for index, _ in dataset.entries()] == list(range(2100))

    async def test_store_carries_bytes(self, storage: StorageBackend) -> None:
        store = await KeyValueStore.open(storage=storage)
        values = {"empty": b"", "a/../b": bytes(range(256)) * 9000, "Ü": "text", "ü": {"a": [1]}}
        for key, value in values.items():
            await store.set_value(key, b"to be replaced" * 100_000)
            await store.set_value(key, value)
        assert dict(await store.entries()) == values
        assert b"".join([piece async for piece in store.read_bytes("a/../b")]) == values["a/../b"]
        await store.set_value("typed", b"x", content_type="image/png")
        stored = await store.backend.get_value("typed")
        assert stored is not None
        assert (stored.value, stored.content_type) == (b"x", "image/png")
        assert isinstance(await store.get_public_url("typed"), str | None)
        await store.delete_value("typed")
        await store.delete_value("never there")
        assert await store.get_value("typed", "absent") == "absent"

    async def test_store_lists_keys_in_pages(self, storage: StorageBackend) -> None:
        store = await KeyValueStore.open(storage=storage)
        for key in ("b2", "a", "b%", "b1", "b3", "c"):
            await store.set_value(key, 0)
        first = await store.backend.list_keys("b", None, 2)
        assert (first.keys, first.is_truncated) == (["b%", "b1"], True)
        rest = await store.backend.list_keys("b", first.next_exclusive_start_key, 2)
        assert (rest.keys, rest.is_truncated) == (["b2", "b3"], False)
        assert await store.keys(prefix="b%") == ["b%"]

    async def test_queue_drops_duplicates(self, storage: StorageBackend) -> None:
        queue = await RequestQueue.open(storage=storage)
        added = await queue.add_requests([_request("a"), _request("b"), _request("a")])
        assert [each.was_already_present for each in added] == [False, False, True]
        assert await _drain(queue) == ["a", "b"]
        again = await queue.add_request(_request("a"))
        assert (again.was_already_present, again.was_already_handled) == (True, True)
        assert await _drain(queue) == []
        metadata = await queue.get_metadata()
        assert (metadata.total_request_count, metadata.handled_request_count) == (2, 2)

    async def test_queue_keeps_every_field(self, storage: StorageBackend) -> None:
        queue = await RequestQueue.open(storage=storage)
        request = _request(
            "x" * 3000,
            method="POST",
            payload=b"\0\xff",
            headers={"a": "b"},
            label="L",
            user_data={"k": [1]},
            depth=2,
            root="http://127.0.0.1/",
        )
        await queue.add_request(request)
        assert await queue.get_request(request.unique_key) == request
        assert await queue.get_request("unknown") is None
        assert await queue.fetch_next_request() == request

    async def test_queue_puts_the_forefront_first(self, storage: StorageBackend) -> None:
        queue = await RequestQueue.open(storage=storage)
        await queue.add_requests([_request("c"), _request("d")])
        await queue.add_request(_request("b"), forefront=True)
        await queue.add_request(_request("a"), forefront=True)
        assert await _drain(queue) == ["a", "b", "c", "d"]

    async def test_queue_reclaims_with_changes(self, storage: StorageBackend) -> None:
        queue = await RequestQueue.open(storage=storage)
        await queue.add_requests([_request(name) for name in "abc"])
        first, second = await queue.fetch_next_request(), await queue.fetch_next_request()
        assert first is not None
        assert second is not None
        second.retry_count = 2
        await queue.reclaim_request(first)
        await queue.reclaim_request(second, forefront=True)
        assert await queue.get_request(second.unique_key) == second
        assert await _drain(queue) == ["b", "c", "a"]

    async def test_queue_settles_only_what_is_in_progress(self, storage: StorageBackend) -> None:
        queue = await RequestQueue.open(storage=storage)
        await queue.add_request(_request("a"))
        await queue.mark_request_as_handled(_request("a"))
        await queue.mark_request_as_handled(_request("unknown"))
        await queue.reclaim_request(_request("unknown"))
        assert await _drain(queue) == ["a"]
        await queue.reclaim_request(_request("a"))
        await queue.mark_request_as_handled(_request("a"))
        assert await _drain(queue) == []
        assert (await queue.get_metadata()).handled_request_count == 1

    async def test_queue_is_never_finished_early(self, storage: StorageBackend) -> None:
        queue, other = [await RequestQueue.open(storage=storage) for _ in range(2)]
        assert await other.check_readiness() == "finished"
        await queue.add_request(_request("a"))
        assert await other.check_readiness() == "ready"
        request = await queue.fetch_next_request()
        assert request is not None
        assert (await other.is_empty(), await other.is_finished()) == (True, False)
        await queue.mark_request_as_handled(request)
        assert await other.check_readiness() == "finished"

    async def test_queue_hands_each_request_out_once(self, storage: StorageBackend) -> None:
        queues = [await RequestQueue.open(storage=storage) for _ in range(4)]
        await queues[0].add_requests([_request(n) for n in range(60)])
        taken = await asyncio.gather(*map(_drain, queues))
        assert sorted(int(name) for names in taken for name in names) == list(range(60))
