"""Storage that an earlier skitter wrote opens whole. Each format version keeps a dump here."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import skitter
from tests.crawls import following
from tests.servers import html

DUMPS = sorted(Path(__file__).parent.glob("format_*.sql"))


class Pages:
    async def fetch(self, request):
        body = html(request.url.rpartition("/")[2]).encode()
        return skitter.Response(request.url, 200, {"content-type": "text/html"}, body)


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
async def test_an_unfinished_run_opens_and_resumes(dump):
    with closing(sqlite3.connect("old.db")) as database:
        database.executescript(dump.read_text())
    async with skitter.SqliteStorage("old.db") as storage:
        run = await skitter.open_run("kept", storage)
        assert (run.status, run.pending, run.statistics.done) == ("limited", 1, 2)
        assert [failure.cause for failure in await run.failures()] == ["HTTP 404"]
        assert await run.store.get_value("note") == {"a": 1}
        crawler = skitter.Crawler(following(), storage=storage, fetcher=Pages())
        resumed = await crawler.run("http://127.0.0.1/start", name="kept")
        assert resumed.id == run.id
        assert [item["title"] for item in await resumed.dataset.values()] == ["start", "a", "b"]
