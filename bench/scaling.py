"""Several workers, and PostgreSQL. The server runs with its defaults, so commits are durable."""

import json
import os
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

import psutil

from bench.contenders import TITLES, command_line
from bench.harness import HERE, BenchError, scenario
from bench.results import Row
from bench.sites import manuals
from tests.postgres_server import Server, programs, query


@contextmanager
def postgres_server(bench):
    if not programs():
        raise BenchError("PostgreSQL is missing: apt install postgresql")
    os.sched_setaffinity(0, bench.cores[:-1])
    try:
        server = Server(parent="/var/tmp")  # On a disk, and open to the server's own user.
    finally:
        os.sched_setaffinity(0, bench.cores)
    with closing(server):
        yield server


def server_cpu(server) -> float:
    """With the connections that have ended."""
    pid = (server.folder / "data/postmaster.pid").read_text().split()[0]
    main = psutil.Process(int(pid))
    while True:
        with suppress(psutil.NoSuchProcess):  # One has just ended, and now counts in the server's.
            return sum(sum(each.cpu_times()[:4]) for each in (main, *main.children()))
        if not main.is_running():
            raise BenchError("PostgreSQL has stopped")


def on_postgres(server, crawl) -> Row:
    """Run `crawl(url)` on an empty database, and note what a page has cost the server."""
    url = server.new_database()
    usage = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"
    [before], cpu = query(url, usage), server_cpu(server)
    row = crawl(url)
    cpu, [after] = server_cpu(server) - cpu, query(url, usage)
    stored, logged = (
        float(new - old) / row.count / 1000 for new, old in zip(after, before, strict=True)
    )
    row.notes |= {"DB µs a page": cpu / row.count * 1e6, "DB kB": stored, "Log kB": logged}
    return row


@scenario
def workers(bench):
    """A site as Markdown with two workers against one, on two cores."""
    with manuals(bench, bench.size(12, quick=1)) as site:

        def crawl(count):
            command = command_line(bench, site.starts, "--workers", count)
            return site.crawl(command, field="markdown", cores=bench.cores[-2:])

        contenders = {"`--workers 2`": partial(crawl, 2), "one worker": partial(crawl, 1)}
        yield bench.compare("A site as Markdown, on two cores", contenders)


@scenario
def postgres(bench):
    """One worker on PostgreSQL, against SQLite and against Crawlee's SQL storage."""
    pinned = (HERE / "peers" / "crawlee.txt").read_text().splitlines()
    crawlee = bench.peer(
        "crawlee-sql", [*pinned, *(HERE / "peers" / "crawlee-sql.txt").read_text().split()]
    )
    with (
        postgres_server(bench) as server,
        manuals(bench, bench.size(6, quick=1)) as site,
        manuals(bench, 1) as small,
    ):

        def ours(fields, *storage):
            command = command_line(bench, site.starts, *fields, *storage)
            return site.crawl(command, field="title" if fields else "markdown")

        def theirs(url):
            driver = HERE / "drivers" / "with_crawlee.py"
            return small.crawl([crawlee, driver, bench.file_of(small.starts), "--postgres", url])

        for title, fields in (("URL and title", TITLES), ("Markdown", ())):
            contenders = {
                "PostgreSQL": partial(on_postgres, server, partial(ours, fields, "--storage")),
                "SQLite": partial(ours, fields),
            }
            if fields:
                contenders["Crawlee on PostgreSQL"] = partial(on_postgres, server, theirs)
            yield bench.compare(f"{title} of every page, by storage", contenders)


@scenario
def leases(bench):
    """Leasing and settling on PostgreSQL, with few and with five million requests waiting."""
    count, many = bench.size((20_000, 5_000_000), quick=(2000, 100_000))

    def cycle(waiting):
        with postgres_server(bench) as server:
            run = bench.run(bench.driver("lease_cycle.py", server.new_database(), count, waiting))
        report = json.loads(run.output)
        notes = {"Median commit ms": report.pop("median") * 1000}
        return replace(run.row(count, notes), **report)

    contenders = {f"{waiting:,} waiting": partial(cycle, waiting) for waiting in (many, 0)}
    yield bench.compare("A queue on PostgreSQL", contenders, unit="requests")


@scenario
def chaos(bench):
    """Three machines: one is killed, one is cut off, and the database restarts. Needs root."""
    if os.geteuid() != 0:
        raise BenchError("network namespaces need root")

    def crawl():
        pages = bench.size(20_000, quick=8000)
        command = ["unshare", "--net", *bench.driver("chaos.py", bench.skitter, pages)]
        run = bench.run(command, cores=bench.cores, env={"PYTHONPATH": str(HERE.parent)})
        return run.row(pages, json.loads(run.output))

    yield bench.compare("Three workers under faults", {"skitter": crawl})
