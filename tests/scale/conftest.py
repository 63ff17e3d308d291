import pytest

import skitter
from tests.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture
async def storage(postgres_url):  # noqa: F811
    async with skitter.PostgresStorage(postgres_url) as storage:
        yield storage
