"""The library: its ways to crawl against the command line, its queue and its import."""

import json
import sys
from dataclasses import replace
from functools import partial

from bench.contenders import TITLES, command_line, library
from bench.harness import BenchError, scenario
from bench.sites import generated, manuals

LOOPS = ("uvloop", "asyncio")


@scenario
def doors(bench):
    """`Crawler.run`, typed routes, `fetch_many` and `stream`, against the command line."""
    with manuals(bench, bench.size(4, quick=1)) as site:
        commands = {"skitter crawl": command_line(bench, site.starts, *TITLES)}
        for loop in LOOPS:
            commands[f"run, {loop}"] = library(bench, site.starts, "--loop", loop)
        commands["run, typed routes, uvloop"] = library(bench, site.starts, "--way=typed")
        yield bench.compare("Following links", site.crawls(commands))

        commands = {"skitter crawl": command_line(bench, site.pages, *TITLES, "--max-depth=0")}
        for way in ("fetch_many", "stream"):
            for loop in LOOPS:
                options = ("--way", way, "--loop", loop)
                commands[f"{way}, {loop}"] = library(bench, site.pages, *options)
        yield bench.compare("A list of URLs", site.crawls(commands))


@scenario
def queue(bench):
    """Adding, leasing and settling requests on disk, against Crawlee's default storage."""

    def cycle(way, count, waiting=0):
        environment = "crawlee" if way == "crawlee" else None
        run = bench.run(bench.driver("queue_cycle.py", way, count, waiting, peer=environment))
        return replace(run.row(count), **json.loads(run.output))

    count, million = bench.size(50_000, quick=5000), bench.size(1_000_000, quick=50_000)
    contenders = {
        "skitter, in batches": partial(cycle, "batches", count),
        f"skitter, in batches, {million:,} waiting": partial(cycle, "batches", count, million),
        "skitter, one at a time": partial(cycle, "singly", count // 5),
        "Crawlee": partial(cycle, "crawlee", count // 10),
    }
    yield bench.compare("A queue on disk", contenders, unit="requests", headline=["Crawlee"])


@scenario
def frontier(bench):
    """Memory with ten million queued URLs on 100,000 hosts."""
    hosts, each = bench.size(100_000, quick=2000), 100
    with generated(bench, hosts=hosts, pages=1) as site:

        def crawl():
            run = bench.run(library(bench, site.starts, "--way=frontier", "--each", each))
            report = json.loads(run.output)
            if report["queued"] != hosts * each or not report["fetched"]:
                raise BenchError(f"the crawl did not queue and fetch: {report}")
            return run.row(report["queued"], {"Hosts": hosts, "Fetched": report["fetched"]})

        yield bench.compare("A large frontier", {"skitter": crawl}, unit="URLs")


@scenario
def imports(bench):
    """The time to import, against Crawlee's `ParselCrawler`."""

    def load(python, statement):
        return bench.run([python, "-c", statement]).row(1)

    statements = {
        "import skitter": sys.executable,
        "from crawlee.crawlers import ParselCrawler": bench.peer("crawlee"),
    }
    contenders = {f"`{text}`": partial(load, python, text) for text, python in statements.items()}
    yield bench.compare("Starting Python and importing", contenders, unit="imports", rounds=5)
