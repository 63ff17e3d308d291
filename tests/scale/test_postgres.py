"""What is particular to PostgreSQL: getting in, odd values, and connections that break."""

import asyncio
import random
import socket
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skitter
from skitter import Crawler, Dataset, PostgresStorage, StorageError
from skitter.crawler.runs import Run, RunRecord
from skitter.storage.ledger import Batch, Settlement, State, Terms, Writes
from skitter.storage.sql import tables, workers
from skitter.storage.sql.pg_connection import Connection, parse_url
from tests.crawls import cli, following, numbered, page_hits, slow, titles, tree, until
from tests.postgres import PASSWORD, query
from tests.scale.support import Relay, marking, together

HOST = "127.0.0.1:80"


def requests(names):
    return [skitter.Request(f"http://127.0.0.1/{name}") for name in names]


async def join(storage, name="c", **terms):
    run = await Run.open(storage, RunRecord(name=name, number=1))
    ledger = run.ledger(Terms(shared=True, **terms))
    await ledger.join()
    return run, ledger


def test_the_driver_is_imported_only_when_used():
    code = "import skitter, sys; skitter.PostgresStorage; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_trouble_at_the_start_is_one_line_without_the_password(postgres):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        closed = unused.getsockname()[1]
    good = postgres.url()
    for url, status, words in (
        (good.replace(PASSWORD, f"{PASSWORD}x"), 1, "password authentication failed"),
        (postgres.url("absent"), 1, 'database "absent" does not exist'),
        (f"postgres://u@127.0.0.1:{closed}/d?password={PASSWORD}", 1, "Connection refused"),
        (good.replace(PASSWORD, f"%zz{PASSWORD}"), 2, "not a valid PostgreSQL URL"),
    ):
        done = cli("crawl", f"http://127.0.0.1:{closed}/", "--storage", url, "--workers", 2)
        [line] = done.stderr.splitlines()
        assert (done.returncode, words in line, PASSWORD in line) == (status, True, False), line


@pytest.mark.parametrize("password", ["a@secret", "a/secret", "12/secret", "secret%"])
def test_a_password_that_breaks_the_url_is_not_quoted(password):
    pytest.importorskip("psycopg")
    with pytest.raises(ValueError, match="percent-encoded") as caught:
        PostgresStorage(f"postgresql://user:{password}@127.0.0.1/db")
    assert "secret" not in str(caught.value)
    assert caught.value.__context__ is None


async def test_many_create_the_tables_at_once_beside_a_users_own(postgres_url):
    query(postgres_url, "CREATE TABLE public.items AS SELECT 'mine' AS owner")

    async def push(number):
        async with PostgresStorage(postgres_url) as storage:
            await (await Dataset.open("d", storage=storage)).push_data({"n": number})

    await asyncio.gather(*map(push, range(8)))
    async with PostgresStorage(postgres_url) as storage:
        items = await (await Dataset.open("d", storage=storage)).values()
    assert sorted(item["n"] for item in items) == list(range(8))
    assert query(postgres_url, "SELECT * FROM public.items") == [("mine",)]


async def test_a_newer_format_is_refused(storage, postgres_url):
    await Dataset.open(storage=storage)
    query(postgres_url, "UPDATE facts SET value = 99 WHERE name = 'format'")
    async with PostgresStorage(postgres_url) as other:
        with pytest.raises(StorageError, match="newer skitter"):
            await Dataset.open(storage=other)


def test_any_value_stays_a_value(postgres_url):
    tx = Connection(parse_url(postgres_url))
    tx.prepare("here")
    tricky = st.lists(
        st.sampled_from(["'", "\\", "?", ";", "--", " WHERE ", "VALUES (?", "é", "%s"])
    )
    text = st.text(st.characters(codec="utf-8", min_codepoint=1)) | tricky.map("".join)
    row = st.tuples(text, st.floats(allow_nan=False), st.integers(-(2**62), 2**62), st.binary())

    @settings(max_examples=60)
    @given(st.lists(row, min_size=1, max_size=4, unique_by=lambda row: row[0]))
    def check(rows):
        tx.begin()
        tx.send_many("INSERT INTO cache VALUES (?, ?, ?, ?)", [(r[0], 0.0, 0, b"") for r in rows])
        sql = "UPDATE cache SET used = ?, size = ?, data = ? WHERE key = ?"
        assert tx.execute_many(sql, [(*r[1:], r[0]) for r in rows]) == len(rows)
        assert [tx.rows("SELECT * FROM cache WHERE key = ?", r[0])[0] for r in rows] == rows
        tx.roll_back()

    check()
    tx.close()


async def test_large_values_and_the_cache(storage):
    store, value = await skitter.KeyValueStore.open(storage=storage), random.randbytes(9 << 20)
    for content in (value, value[:5]):
        await store.set_value("k", content)
        assert await store.get_value("k") == content
    for key in "abc":
        await storage.cache.put(key, key.encode() * 10, 25)
    assert [await storage.cache.get(key) for key in "abc"] == [None, b"b" * 10, b"c" * 10]


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_commit_whose_answer_is_lost_counts_once(serve, postgres, postgres_url, when):
    chance, broken = random.Random(1), []

    def fault(data):
        if is_armed and data.endswith(b"COMMIT\0") and chance.random() < 0.3:
            broken.append(data)
            return when
        return None

    site, relay, is_armed = serve(tree(300)), Relay(postgres.port, fault), False
    async with PostgresStorage(postgres_url.replace(f":{postgres.port}", f":{relay.port}")) as far:
        plain, is_armed = await Dataset.open(storage=far), True
        for number in range(20):
            await plain.push_data({"n": number})
        assert [item["n"] for item in await plain.values()] == list(range(20))
        run = await Crawler(following(), storage=far).run(site.url("/0"))
        assert (await titles(run), run.statistics.done) == (numbered(300), 300)
    assert len(page_hits(site)) == 300
    assert len(broken) > 10
    relay.close()


@pytest.mark.parametrize("how", ["cancel", "teardown"])
async def test_a_silent_server_does_not_hold_up_the_end(serve, postgres, postgres_url, how):
    flowing = threading.Event()
    flowing.set()
    relay = Relay(postgres.port, lambda data: flowing.wait() and None)
    site = serve({path: slow(0.05, page) for path, page in tree(3000).items()})
    crawler = marking(storage=postgres_url.replace(f":{postgres.port}", f":{relay.port}"))
    live = asyncio.create_task(crawler.run(site.url("/0")))
    await until(lambda: len(site.hits) > 10)
    flowing.clear()
    try:
        async with asyncio.timeout(40):
            live.cancel() if how == "cancel" else await crawler.teardown()
            await asyncio.wait([live])
        assert live.cancelled() if how == "cancel" else "does not answer" in str(live.exception())
    finally:
        flowing.set()
        relay.close()


async def test_a_worker_taken_for_dead_commits_nothing(storage, postgres_url):
    run, frozen = await join(storage)
    seeds = Batch(writes=Writes(links=requests("ab")), wanted={HOST: 2})
    leases = (await frozen.commit(seeds)).leases[HOST]
    query(postgres_url, "UPDATE workers SET locked_until = 1")
    async with PostgresStorage(postgres_url) as other:
        _, heir = await join(other)
        inherited = (await heir.commit(Batch(wanted={HOST: 2}))).leases[HOST]
        for ledger, held, name in ((frozen, leases, b"stale"), (heir, inherited, b"heir")):
            writes = Writes(items=[b'{"by": "%b"}' % name], links=requests([name.decode()]))
            receipt = await ledger.commit(Batch([Settlement(held[0], State.DONE, writes)]))
            assert receipt.lost == (ledger is frozen)
        await heir.leave()
    await frozen.leave()
    assert await run.dataset.values() == [{"by": "heir"}]
    assert await run.queue.get_request("http://127.0.0.1/stale") is None


async def test_many_hosts_are_dealt_out_and_a_few_are_open_to_all(storage):
    (run, first), (_, second) = await join(storage), await join(storage)
    for count, times_offered in ((5, 2), (200, 1)):
        await run.queue.add_requests(f"http://127.0.0.{n + 1}/" for n in range(count))
        offered = [host for ledger in (first, second) for host in (await ledger.survey()).hosts]
        assert (len(set(offered)), len(offered)) == (count, count * times_offered)
    await second.leave()
    assert len((await first.survey()).hosts) == 200
    await first.leave()


async def test_a_worker_frozen_inside_a_transaction_loses_the_lock(storage, postgres_url):
    run, ledger = await join(storage)
    has_lock, thawed, tries = threading.Event(), threading.Event(), []

    def freeze(tx):
        tries.append(tables.read_tally(tx, run.queue.backend.id))
        has_lock.set()
        thawed.wait(60)

    async with PostgresStorage(postgres_url) as other:
        frozen = asyncio.create_task(other.database.write(freeze))
        await until(has_lock.is_set)
        await ledger.commit(Batch(writes=Writes(links=requests("a"))))
        assert not frozen.done()
        thawed.set()
        await frozen
    await ledger.leave()
    assert [tally.get("total") for tally in tries] == [None, 1]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_workers_outlast_a_restart(serve, postgres, postgres_url, mode, monkeypatch, caplog):
    site = serve({path: slow(0.02, page) for path, page in tree(400, 10).items()})
    crawlers = [marking(storage=postgres_url) for _ in "ab"]
    live = asyncio.gather(together(crawlers, site.url("/0")))
    await until(lambda: len(site.hits) > 60)
    await asyncio.to_thread(postgres.stop, mode)
    try:
        # The longer outage outlasts everyone's lease.
        await asyncio.sleep(workers.SILENCE_SECONDS + 1 if mode == "fast" else 0.5)
    finally:
        await asyncio.to_thread(postgres.start)
    [runs] = await live
    assert await titles(runs[0]) == numbered(400)
    assert len(page_hits(site)) == 400
    assert site.peak <= 8
    assert "waiting for postgresql://crawler@" in caplog.text
    assert PASSWORD not in caplog.text


async def test_nothing_starts_once_a_worker_could_be_taken_for_dead(
    serve, postgres, postgres_url, monkeypatch
):
    monkeypatch.setattr("skitter.storage.sql.shares._MARGIN_SECONDS", workers.SILENCE_SECONDS - 3)
    site, started = serve(tree(2000, 2000)), []
    monkeypatch.setattr("skitter.engine.frontier._FIRST_LEASE", 500)
    monkeypatch.setattr("skitter.engine.frontier._LARGEST_LEASE", 500)
    router = skitter.Router()

    @router.default
    async def page(ctx):
        started.append(asyncio.get_running_loop().time())
        await ctx.enqueue_links()

    crawler = Crawler(router, storage=postgres_url, politeness=skitter.Politeness(delay=0.05))
    live = asyncio.create_task(crawler.run(site.url("/0")))
    await until(lambda: len(started) > 5)
    await asyncio.to_thread(postgres.stop)
    try:
        await asyncio.sleep(4)
        before = len(started)
        await asyncio.sleep(1)
        assert len(started) == before
        live.cancel()
        async with asyncio.timeout(30):  # It does not wait for the database.
            await asyncio.wait([live])
        assert live.cancelled()
    finally:
        await asyncio.to_thread(postgres.start)


@pytest.mark.parametrize("analysed", ["never", "when small", "for another crawl"])
async def test_no_statement_reads_a_long_queue_whatever_the_statistics(
    storage, postgres_url, analysed, monkeypatch
):
    """Work is counted in index entries and rows read, which the server keeps for a transaction."""
    run, ledger = await join(storage, depth_group=lambda request: "site")
    query(postgres_url, "ALTER TABLE requests SET (autovacuum_enabled = off)")
    fill = (
        "INSERT INTO requests"
        " (storage, key, host, state, rank, depth, is_counted, depth_group, data)"
        " SELECT %s, int8send(n), 'long:80', %s, n, 0, 1, 'site', '' FROM generate_series(%s, %s) n"
    )
    if analysed != "never":
        query(
            postgres_url, fill, 999, 0, 2**40, 2**40 + (5 if analysed == "when small" else 20_000)
        )
        query(postgres_url, "ANALYZE")
    for state, first in ((3, 2**40), (0, 2**41)):
        query(postgres_url, fill, run.queue.backend.id, state, first, first + 20_000)
    commit, reads = Connection.commit, []
    read_so_far = (
        "SELECT CAST(sum(pg_stat_get_xact_tuples_returned(oid)) AS BIGINT) FROM pg_class"
        " WHERE relnamespace = 'skitter_storage'::regnamespace"
    )
    monkeypatch.setattr(
        Connection, "commit", lambda tx: (reads.append(tx.rows(read_so_far)[0][0]), commit(tx))
    )
    await run.queue.add_requests(requests(range(20)))
    wanted = {HOST: 10, "absent:80": 10}
    leases = (await ledger.commit(Batch(wanted=wanted))).leases[HOST]
    links = Writes(items=[b"{}"], links=requests(range(10, 30)))
    done = [Settlement(each, State.DONE, links, memo=b"m", forget_items=True) for each in leases]
    assert await ledger.claim(leases[0], requests(["final"])[0])
    await ledger.commit(Batch(done, wanted=wanted))
    assert (await ledger.survey()).hosts == [HOST, "long:80"]
    await run.queue.add_request(requests(["first"])[0], forefront=True)
    await run.queue.mark_request_as_handled(await run.queue.fetch_next_request())
    assert not await run.queue.is_finished()
    await ledger.leave()
    assert 20 < max(reads) < 5000
