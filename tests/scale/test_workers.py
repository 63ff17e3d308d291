"""Real processes: `--workers`, `run_workers`, and commands that share one PostgreSQL."""

import asyncio
import os
import signal
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from functools import partial

import psutil
import pytest

import skitter
from tests.crawls import cli, numbered, page_hits, posix, records, slow, titles, titles_in, tree
from tests.postgres import PASSWORD, query
from tests.scale.support import broken_elsewhere, marking, talkative, wait_until
from tests.servers import Reply, html

#: For each site, the ids of the processes that it has seen connected.
CLIENTS = weakref.WeakKeyDictionary()


def waiting_site(serve, size, workers=2):
    """It answers slowly until so many workers have come."""

    def answer(page):
        return lambda hit: slow(pause_for(site, workers), page)(hit)

    site = serve({path: answer(page) for path, page in tree(size, 20).items()})
    return site


def pause_for(site, workers):
    """Call it while answering, when the asking process is sure to be connected."""
    if came(site, workers):
        return 0.01
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            if any(each.raddr[1:] == (site.port,) for each in process.net_connections("tcp4")):
                CLIENTS.setdefault(site, set()).add(process.pid)
    return 0.5


def came(site, workers):
    return len(CLIENTS.get(site, ())) >= workers


def workers_of(parent):
    return [child for child in parent.children() if "spawn_main" in " ".join(child.cmdline())]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_one_output_and_one_summary_then_a_recrawl_and_a_fresh_start(serve, place):
    site = waiting_site(serve, 300)
    crawl = ("crawl", "--urls-from", "-", "-o", "o.jsonl", "--workers", 2, "--storage", place)
    run = partial(cli, *crawl, "--max-concurrency", 5, input=site.url("/0"))
    done = run()
    assert (done.returncode, done.stderr.count("Crawled 300 pages")) == (0, 1)
    assert (titles_in("o.jsonl"), len(page_hits(site))) == (numbered(300), 300)
    assert came(site, 2)
    assert site.peak <= 5
    site.routes["/299"] = html("p299", text="Now it says something else entirely.")
    assert "299 same, 1 changed" in run().stderr
    assert titles_in("o.jsonl") == numbered(300)
    assert cli(*crawl, "--fresh", "--max-pages", 50, input=site.url("/0")).returncode == 0
    assert [record["change"] for record in records("o.jsonl")] == ["new"] * 50


def test_credentials_and_the_scope_of_all_starts_reach_every_worker(serve):
    def page(hit):
        if hit.headers["authorization"] is None and hit.target != "/robots.txt":
            return Reply(status=401)
        links = [f"/a/{n}" for n in range(150)] if hit.target == "/a/" else [f"/b{hit.target}"]
        reply = html(hit.target, *links * hit.target.startswith("/a/"))
        return slow(pause_for(site, 2), reply)(hit)

    site = serve({"*": page})
    starts = [site.url(path).replace("//", "//ann:pw@") for path in ("/a/", "/b/")]
    done = cli("crawl", *starts, "-o", "o.jsonl", "--workers", 2, "--no-sitemap")
    assert (done.returncode, len(records("o.jsonl")), came(site, 2)) == (0, 302, True), done.stderr


def test_a_killed_worker_is_taken_over(serve, launch, place):
    site = waiting_site(serve, 500)
    parent = launch("crawl", site.url("/0"), "-o", "o.jsonl", "--workers", 2, "--storage", place)
    wait_until(lambda: came(site, 2))
    assert not any(PASSWORD in " ".join(child.cmdline()) for child in parent.children())
    workers_of(parent)[0].kill()
    assert "Worker 2 died" in parent.communicate()[1]
    assert (parent.returncode, titles_in("o.jsonl")) == (0, numbered(500))


@posix
@pytest.mark.parametrize("how", ["Ctrl-C", "Ctrl-C while starting", "kill"])
def test_no_worker_outlives_the_parent(serve, launch, how):
    site = waiting_site(serve, 800, 3)
    crawl = ("crawl", site.url("/0"), "-o", "o.jsonl")
    parent = launch(*crawl, "--workers", 3)
    wait_until(lambda: came(site, 1 if "starting" in how else 3))
    children = parent.children()
    if how == "kill":
        parent.kill()
    else:
        os.killpg(parent.pid, signal.SIGINT)
    said = parent.communicate()[1]
    wait_until(lambda: all(map(is_gone, children)), 10)
    assert "Traceback" not in said
    if how != "kill":
        assert (parent.returncode, said.count("Interrupted")) == (130, 1)
    site.routes |= tree(800, 20)
    assert "Resuming" in cli(*crawl).stderr
    assert titles_in("o.jsonl") == numbered(800)


@posix
def test_three_commands_with_one_killed_one_frozen_and_a_restart(
    serve, launch, postgres, postgres_url
):
    site = waiting_site(serve, 1500, 3)
    killed, frozen, steady = (
        launch("crawl", site.url("/0"), "-o", f"{name}.jsonl", "--storage", postgres_url)
        for name in ("killed", "frozen", "steady")
    )
    wait_until(lambda: came(site, 3))
    frozen.suspend()
    killed.kill()
    postgres.stop("immediate")
    time.sleep(2)
    postgres.start()
    sql = "SELECT 1 FROM workers WHERE pid = %s"
    wait_until(lambda: not query(postgres_url, sql, frozen.pid))
    frozen.resume()
    for name, process in (("frozen", frozen), ("steady", steady)):
        said = process.communicate()[1]
        assert process.returncode == 0, said
        assert titles_in(f"{name}.jsonl") == numbered(1500)
        assert PASSWORD not in said
    assert "skitter: waiting for postgresql:" in said


@posix
def test_ctrl_c_does_not_wait_for_a_database_that_is_away(serve, launch, postgres, postgres_url):
    site = waiting_site(serve, 3000)
    parent = launch("crawl", site.url("/0"), "--workers", 2, "--storage", postgres_url)
    wait_until(lambda: came(site, 2))
    children = workers_of(parent)
    postgres.stop()
    try:
        parent.send_signal(signal.SIGINT)
        said = parent.communicate(timeout=30)[1]
    finally:
        postgres.start()
    assert (parent.returncode, "Traceback" in said, PASSWORD in said) == (130, False, False), said
    assert all(map(is_gone, children))


async def test_the_library_runs_handlers_in_every_process_and_observers_here(serve):
    site, seen, skipped = waiting_site(serve, 300), [], []
    site.routes |= {f"/{n}": html(f"p{n}", f"/{n}.skip") for n in range(200, 300)}
    run = await skitter.run_workers(
        marking,
        [site.url("/0")],
        workers=2,
        exclude="*.skip",
        options=[skitter.FetchOptions(match="/1*", timeout=20), skitter.FetchOptions()],
        on_progress=seen.append,
        on_skip=lambda url, reason: skipped.append(url),
    )
    assert (run.status, await titles(run)) == ("finished", numbered(300))
    assert len({item["pid"] for item in await run.dataset.values()}) == 2
    assert (len(skipped), seen[-1].done, seen[-1].total) == (100, 300, 300)
    assert not workers_of(psutil.Process())


async def test_any_worker_logs_here_and_can_stop_all(serve, caplog):
    site = waiting_site(serve, 3000)
    run = await skitter.run_workers(partial(talkative, os.getpid()), site.url("/0"), workers=2)
    assert (run.status, "a word from afar" in caplog.messages) == ("stopped", True)
    assert run.statistics.done == len(page_hits(site)) < 3000


async def test_cancelling_ends_every_worker(serve):
    site = waiting_site(serve, 3000)
    live = asyncio.create_task(skitter.run_workers(marking, site.url("/0"), workers=2))
    await asyncio.to_thread(wait_until, lambda: came(site, 2))
    live.cancel()
    await asyncio.wait([live])
    assert (live.cancelled(), workers_of(psutil.Process())) == (True, [])
    assert not await (await skitter.open_run()).is_live()


async def test_a_workers_error_is_raised(serve):
    site = waiting_site(serve, 3000)
    with pytest.raises(skitter.SkitterError, match="no such setting"):
        await skitter.run_workers(partial(broken_elsewhere, os.getpid()), site.url("/0"), workers=2)


def test_a_script_without_a_main_guard_is_told_so(serve, tmp_path):
    site = waiting_site(serve, 3000)
    (tmp_path / "script.py").write_text(
        "import asyncio, skitter\n"
        "def make(): return skitter.Crawler(skitter.PageRouter())\n"
        f"asyncio.run(skitter.run_workers(make, {site.url('/0')!r}, workers=2))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "a worker could not start" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("make", "starts", "workers", "words"),
    [
        (marking, [], 0, "workers"),
        (marking, [], None, "workers"),
        (lambda: marking(), [], 2, "top level of a module"),
        (partial(marking, storage=skitter.MemoryStorage()), [], 2, "SQLite or PostgreSQL"),
        (marking, iter([]), 2, "not a generator"),
        (marking(), [], 2, "a function that returns a Crawler"),
    ],
)
async def test_what_cannot_work_is_refused(make, starts, workers, words):
    with pytest.raises((TypeError, ValueError), match=words):
        await skitter.run_workers(make, starts, workers=workers)
