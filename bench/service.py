"""The service against the library, and under more load than it can take."""

import json
import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from urllib.request import urlopen

import psutil

from bench.harness import BenchError, scenario
from bench.results import Row
from bench.sites import free_port, manuals, wait_for_port

TOKEN = "benchmark"
#: The service, like `Adaptive`, starts a browser for the few pages that need one.
FETCHERS = ("Adaptive", "Http")


@contextmanager
def serving(bench):
    """`skitter serve` on the measured core, with its defaults but for the callers' rate."""
    port = free_port()
    options = [f"--port={port}", "--allow-network=127.0.0.1/32", "--rate=1000000"]
    with bench.server(
        [bench.skitter, "serve", *options],
        env={"SKITTER_TOKEN": TOKEN},
        cwd=bench.folder(),
        stderr=subprocess.DEVNULL,
    ) as child:
        os.sched_setaffinity(child.pid, bench.cores[-1:])
        wait_for_port(port, child)
        urlopen(f"http://127.0.0.1:{port}/health").close()
        yield psutil.Process(child.pid), port


def load(bench, way, urls, *options):
    """The client's run and report, and the service's CPU seconds and memory over time."""
    with serving(bench) as (service, port), ThreadPoolExecutor() as pool:
        command = bench.driver("service_load.py", way, bench.file_of(urls), port, TOKEN, *options)
        before, memory = sum(service.cpu_times()[:2]), []
        client = pool.submit(bench.run, command, cores=bench.cores[:-1])
        while not wait([client], 0.1).done:
            memory.append(service.memory_info().rss / 1e6)
        run = client.result()
        return run, json.loads(run.output), sum(service.cpu_times()[:2]) - before, memory


@scenario
def service(bench):
    """`/v2/scrape` and a crawl job against the library, and five times the load it can take."""
    with manuals(bench, bench.size(3, quick=1)) as site:

        def library(way, urls, fetcher):
            run = bench.run(bench.driver("library_markdown.py", way, bench.file_of(urls), fetcher))
            return replace(run.row(site.check(run, field="markdown")), **json.loads(run.output))

        def served(way, urls, *options):
            run, report, cpu, memory = load(bench, way, urls, *options)
            return Row(site.check(run, field="markdown"), report["seconds"], cpu, max(memory))

        def flood(times):
            rate = times * singles.rows["/v2/scrape"].rate
            options = ("--rate", rate, "--seconds", bench.size(30, quick=8))
            _, report, cpu, memory = load(bench, "flood", site.pages, *options)
            statuses, third = report["statuses"], len(memory) // 3
            if statuses.keys() - {"200", "429", "503"}:
                raise BenchError(f"not every request was served or refused: {statuses}")
            notes = {
                "Offered a second": rate,
                "Refused": statuses.get("429", 0) + statuses.get("503", 0),
                "Slowest s": report["slowest"],
                "MB by thirds": ", ".join(
                    f"{statistics.median(memory[n * third : (n + 1) * third]):.0f}"
                    for n in range(3)
                ),
            }
            return Row(statuses["200"], report["seconds"], cpu, max(memory), notes)

        contenders = {
            "/v2/scrape": partial(served, "scrape", site.pages),
            "/v2/scrape, no cache": partial(served, "scrape", site.pages, "--no-cache"),
            **{
                f"stream, {name}": partial(library, "stream", site.pages, name) for name in FETCHERS
            },
        }
        yield (singles := bench.compare("Single pages as Markdown", contenders))
        contenders = {
            "/v2/crawl": partial(served, "crawl", site.starts),
            "/v2/crawl, no cache": partial(served, "crawl", site.starts, "--no-cache"),
            **{f"run, {name}": partial(library, "run", site.starts, name) for name in FETCHERS},
        }
        yield bench.compare("A crawl as Markdown", contenders)
        contenders = {"five times its capacity": partial(flood, 5)}
        yield bench.compare("The service, overloaded", contenders)
