"""A backend with the contract and nothing more."""

from datetime import UTC, datetime

from msgspec.structs import replace

import skitter


class Product:
    def __init__(self, home, key):
        self.home, self.key = home, key
        self.clear()

    async def get_metadata(self):
        now = datetime.now(UTC)
        name = None if self.key[1] == "alias" else self.key[2]
        counts = self.counts()
        return skitter.StorageMetadata(
            id=str(id(self)), name=name, created_at=now, modified_at=now, **counts
        )

    async def drop(self):
        del self.home[self.key]

    async def purge(self):
        self.clear()


class Items(Product, skitter.DatasetBackend):
    def clear(self):
        self.items = []

    def counts(self):
        return {"item_count": len(self.items)}

    async def push_data(self, items):
        self.items += items

    async def get_data(self, offset=0, limit=1000, desc=False):
        ordered = self.items[::-1] if desc else self.items
        return skitter.DatasetPage(ordered[offset : offset + limit], len(ordered))


class Values(Product, skitter.KeyValueStoreBackend):
    def clear(self):
        self.values = {}

    def counts(self):
        return {}

    async def get_value(self, key):
        return self.values.get(key)

    async def set_value(self, key, value, content_type):
        self.values[key] = skitter.StoredValue(value, content_type)

    async def delete_value(self, key):
        self.values.pop(key, None)

    async def get_public_url(self, key):
        return None

    async def list_keys(self, prefix="", exclusive_start_key=None, limit=1000):
        after = exclusive_start_key or ""
        keys = sorted(key for key in self.values if key.startswith(prefix) and key > after)
        if len(keys) > limit:
            return skitter.KeyPage(keys[:limit], True, keys[limit - 1])
        return skitter.KeyPage(keys)


class Queue(Product, skitter.RequestQueueBackend):
    def clear(self):
        self.requests, self.waiting, self.taken, self.handled = {}, [], set(), set()

    def counts(self):
        return {
            "total_request_count": len(self.requests),
            "handled_request_count": len(self.handled),
        }

    def wait(self, keys, forefront):
        self.waiting = keys + self.waiting if forefront else self.waiting + keys

    async def add_batch_of_requests(self, requests, forefront=False):
        processed, new = [], []
        for request in requests:
            key = request.unique_key
            is_known = key in self.requests
            processed.append(skitter.ProcessedRequest(key, is_known, key in self.handled))
            if not is_known:
                self.requests[key] = request
                new.append(key)
        self.wait(new, forefront)
        return skitter.AddedRequests(processed)

    async def get_request(self, unique_key):
        return self.requests.get(unique_key)

    async def fetch_next_request(self):
        if not self.waiting:
            return None
        self.taken.add(key := self.waiting.pop(0))
        return replace(self.requests[key])

    async def mark_request_as_handled(self, request):
        if request.unique_key in self.taken:
            self.taken.remove(request.unique_key)
            self.handled.add(request.unique_key)

    async def reclaim_request(self, request, forefront=False):
        if request.unique_key in self.taken:
            self.taken.remove(request.unique_key)
            self.requests[request.unique_key] = request
            self.wait([request.unique_key], forefront)

    async def is_empty(self):
        return not self.waiting

    async def is_finished(self):
        return not self.waiting and not self.taken


class MinimalStorage(skitter.StorageBackend):
    def __init__(self):
        self.products = {}

    def open(self, kind, wanted_id, name, alias):
        if wanted_id is not None:
            return next(each for each in self.products.values() if str(id(each)) == wanted_id)
        key = (kind, "alias", alias) if alias else (kind, "name", name or "default")
        if key not in self.products:
            self.products[key] = kind(self.products, key)
        return self.products[key]

    async def create_dataset_backend(self, *, id=None, name=None, alias=None):
        return self.open(Items, id, name, alias)

    async def create_key_value_store_backend(self, *, id=None, name=None, alias=None):
        return self.open(Values, id, name, alias)

    async def create_request_queue_backend(self, *, id=None, name=None, alias=None):
        return self.open(Queue, id, name, alias)
