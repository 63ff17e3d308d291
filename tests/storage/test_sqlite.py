import os
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skitter
from skitter import Dataset, KeyValueStore, Request, RequestQueue, SqliteStorage
from skitter.crawler.runs import Run, RunRecord
from skitter.storage.sql import sqlite
from tests.storage.minimal_backend import MinimalStorage

URL = "http://127.0.0.1/a"


@pytest.fixture
def clock(monkeypatch):
    """Seconds by which the database's clock is ahead."""
    ahead = [0.0]
    monkeypatch.setattr(sqlite._Connection, "now", staticmethod(lambda: time.time() + ahead[0]))
    monkeypatch.setattr("skitter.storage.sql.workers.SILENCE_SECONDS", 1e9)
    return ahead


async def test_names_last_and_aliases_do_not():
    async with SqliteStorage() as storage:
        await (await Dataset.open("kept", storage=storage)).push_data({"a": 1})
        await (await Dataset.open(alias="scratch", storage=storage)).push_data({"a": 2})
    assert await (await Dataset.open("kept")).values() == [{"a": 1}]
    assert await (await Dataset.open(alias="scratch")).values() == []


async def test_a_newer_format_is_refused():
    async with SqliteStorage("s") as storage:
        await Dataset.open(storage=storage)
    with sqlite3.connect("s/skitter.db") as database:
        database.execute("UPDATE facts SET value = 99 WHERE name = 'format'")
    with pytest.raises(skitter.StorageError, match="newer skitter"):
        await Dataset.open(storage=SqliteStorage("s"))


async def test_other_files_are_left_alone():
    with sqlite3.connect("mine.db") as database:
        database.execute("CREATE TABLE accounts (id)")
    Path("notes.db").write_text("not a database at all, but long enough to be read as one" * 9)
    before = {name: Path(name).read_bytes() for name in ("mine.db", "notes.db")}
    for name in before:
        with pytest.raises(skitter.StorageError, match=name):
            await Dataset.open(storage=SqliteStorage(name))
        assert Path(name).read_bytes() == before[name]


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX")
async def test_only_the_owner_can_read_cookies_and_headers():
    await Dataset.open()
    assert Path(".skitter/skitter.db").stat().st_mode & 0o077 == 0


async def test_a_lock_heals_when_it_expires_and_then_its_holder_cannot_settle(clock):
    first, second = [await RequestQueue.open(storage=SqliteStorage()) for _ in range(2)]
    await first.add_request(URL)
    request = await first.fetch_next_request()
    await first.backend.extend_request_processing_time(request.unique_key, 100)
    clock[0] = 270
    assert await second.fetch_next_request() is None
    clock[0] = 290
    assert await second.fetch_next_request() == request
    await first.mark_request_as_handled(request)
    assert not await second.is_finished()
    await second.mark_request_as_handled(request)
    assert await first.is_finished()


async def test_an_expected_processing_time_lengthens_locks(clock):
    queue = await RequestQueue.open()
    await queue.backend.set_expected_request_processing_time(1000)
    await queue.add_request(URL)
    await queue.fetch_next_request()
    clock[0] = 900
    assert await queue.is_empty()
    clock[0] = 1100
    assert not await queue.is_empty()


async def test_a_dead_process_frees_its_locks_at_once():
    queue = await RequestQueue.open()
    await queue.add_request(URL)
    code = (
        "import asyncio, os, skitter\n"
        "async def main():\n"
        "    assert await (await skitter.RequestQueue.open()).fetch_next_request()\n"
        "    os._exit(0)\n"
        "asyncio.run(main())"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (await queue.fetch_next_request()).url == URL


async def test_waiting_outweighs_priority_in_the_end(clock):
    queue = await RequestQueue.open()
    await queue.add_request(f"{URL}/old")
    clock[0] = 30
    await queue.add_request(Request(f"{URL}/urgent", priority=1))
    clock[0] = 90
    await queue.add_request(Request(f"{URL}/urgent-but-late", priority=1))
    order = [(await queue.fetch_next_request()).url.rpartition("/")[2] for _ in range(3)]
    assert order == ["urgent", "old", "urgent-but-late"]


async def test_only_unprocessed_requests_are_resent_and_not_for_ever(monkeypatch):
    monkeypatch.setattr("skitter.storage.queue._RESEND_PAUSES", (0, 0))
    queue = await RequestQueue.open(storage=MinimalStorage())
    add, sent = queue.backend.add_batch_of_requests, []

    async def add_one(requests, forefront=False):
        sent.append(len(requests))
        return skitter.AddedRequests((await add(requests[:1])).processed, list(requests[1:]))

    queue.backend.add_batch_of_requests = add_one
    assert len(await queue.add_requests([f"{URL}{n}" for n in range(3)])) == 3
    assert sent == [3, 2, 1]
    with pytest.raises(skitter.StorageError, match="did not take 2 requests"):
        await queue.add_requests([f"{URL}/{n}" for n in range(5)])


@dataclass
class Offer:
    tags: list


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        ({"fine": 1, "offer": Offer([1, object()])}, r"field 'offer\.tags\[1\]'"),
        ({"text": "\ud800"}, "field 'text'"),
        ("text", "must be a dict"),
    ],
)
async def test_an_item_that_cannot_be_stored_names_its_field(item, complaint):
    dataset = await Dataset.open()
    with pytest.raises(TypeError, match=complaint):
        await dataset.push_data([{"good": 1}, item])
    assert await dataset.values() == []


async def test_bad_keys_and_names_are_refused():
    store = await KeyValueStore.open()
    with pytest.raises(ValueError, match="key must be"):
        await store.set_value("", 1)
    with pytest.raises(ValueError, match="only one of"):
        await Dataset.open("a", alias="b")
    with pytest.raises(skitter.StorageError, match="no dataset with the id"):
        await Dataset.open(id=store.id)
    with pytest.raises(AttributeError):
        store.name = "other"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner | st.text(), max_size=3) | st.dictionaries(st.text(), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(json_values | st.text() | st.binary())
def test_values_survive_serialising(value):
    assert skitter.parse_value(*skitter.serialize_value(value)) == value


def test_the_content_type_decides_the_form():
    assert skitter.serialize_value("é", "text/plain; charset=latin-1")[0] == b"\xe9"
    assert skitter.parse_value(*skitter.serialize_value("é", "application/json")) == "é"
    with pytest.raises(TypeError, match="bytes or text"):
        skitter.serialize_value({}, "text/csv")


async def test_the_first_fetch_makes_the_index_that_keeps_later_ones_quick():
    queue = await RequestQueue.open()
    await queue.add_request(URL)
    find = "SELECT name FROM sqlite_master WHERE name = 'waiting'"
    assert await queue.backend.database.read(lambda tx: tx.rows(find)) == []
    assert (await queue.fetch_next_request()).url == URL
    assert await queue.backend.database.read(lambda tx: tx.rows(find)) == [("waiting",)]


def test_the_end_of_the_process_closes_no_connection_that_a_heartbeat_is_using():
    code = """
import atexit, threading

is_in_use, is_ending = threading.Event(), threading.Event()
# Registered before skitter's own, so it runs after them.
atexit.register(lambda: (is_ending.set(), beat.join()))

from pathlib import Path
from skitter.storage.sql.sqlite import Sqlite

def work(tx):
    is_in_use.set()
    is_ending.wait()
    print(tx.rows("SELECT 'still open'"))

beat = threading.Thread(target=Sqlite(Path("a.db")).write_aside, args=[work], daemon=True)
beat.start()
is_in_use.wait()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "still open" in done.stdout


@pytest.mark.parametrize(
    ("content", "content_type"),
    [
        (b"%PDF-1.7 \xe2\xe3", "application/pdf; charset=utf-8"),
        (b"PK", "application/zip; charset=binary"),
        (b"caf\xe9", "text/csv"),
        (b"{}\n{}\n", "application/json"),
        (b'"\xff"', "application/json"),
    ],
)
def test_bytes_that_do_not_fit_their_type_come_back_whole(content, content_type):
    assert skitter.parse_value(content, content_type) == content


async def test_a_run_s_store_lists_only_the_user_s_keys():
    run = await Run.open(SqliteStorage(), RunRecord(name="skitter:odd", number=1))
    await run.save()
    await run.open_dataset("more")
    await run.store.set_value("skitter", 1)
    assert await run.store.entries() == await run.store.entries(prefix="s") == [("skitter", 1)]
    assert await run.store.keys(prefix="skitter:") == ["skitter:dataset:more"]
    assert [each.id for each in await skitter.list_runs()] == [run.id]


async def test_git_ignores_only_a_folder_that_was_made_for_the_storage():
    Path("mine").mkdir()
    for place in (".skitter", "mine", "new/crawls.db"):
        await Dataset.open(storage=place)
    assert {str(path.parent): path.read_text() for path in Path().rglob(".gitignore")} == {
        ".skitter": "*\n"
    }


async def test_shrinking_gives_back_all_free_space():
    async with SqliteStorage() as storage:
        store = await KeyValueStore.open(storage=storage)
        await store.set_value("large", bytes(5_000_000))
        await store.drop()
        await storage.database.shrink()
    assert storage.path.stat().st_size < 500_000


async def test_the_aliases_of_a_process_that_has_ended_are_dropped():
    live = await Dataset.open(alias="scratch")
    code = "import asyncio, skitter; print(asyncio.run(skitter.Dataset.open(alias='scratch')).id)"
    left = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    await Dataset.open(id=left)
    await Dataset.open(alias="other")
    with pytest.raises(skitter.StorageError, match="no dataset"):
        await Dataset.open(id=left)
    assert (await Dataset.open(id=live.id)).id == live.id


@pytest.mark.parametrize("place", ["", ":memory:"])
def test_a_place_that_was_not_meant_as_a_folder_is_refused(place):
    with pytest.raises(ValueError, match="MemoryStorage"):
        SqliteStorage(place)


@pytest.mark.parametrize("size", [1, 3_000_000])
async def test_pieces_of_two_values_are_never_mixed(size):
    store = await KeyValueStore.open()
    await store.set_value("file", b"a" * 3_000_000)
    pieces = store.read_bytes("file")
    await anext(pieces)
    await store.set_value("file", b"b" * size)
    with pytest.raises(skitter.StorageError, match="changed while"):
        await anext(pieces)
