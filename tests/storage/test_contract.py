import pytest

import skitter
from skitter.testing import StorageContract
from tests.storage.minimal_backend import MinimalStorage


class TestBackends(StorageContract):
    @pytest.fixture(params=[skitter.MemoryStorage, skitter.SqliteStorage, MinimalStorage])
    async def storage(self, request):
        async with request.param() as storage:
            yield storage
