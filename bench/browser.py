"""Pages that need a browser: speed against Crawl4AI, memory, crashes and stray processes."""

import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from bench.contenders import command_line
from bench.harness import Bench, BenchError, Command, Run, scenario
from bench.results import Row, Table
from bench.sites import Site, nginx

WORDS = ["apple", "bough", "cider", "graft", "harvest", "ladder", "orchard", "pear", "root", "sap"]
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Entry {number}</title>
<link rel="stylesheet" href="/style.css"><nav><a href="/0.html">Home</a></nav>
<main id="root" data-entry="{number}">{content}</main><script src="/app.js"></script></html>"""
APP = """if (!root.firstChild) fetch(`/${root.dataset.entry}.json`)
  .then(response => response.json()).then(entry => { root.innerHTML = entry.html; });"""


def last_words(number: object) -> str:
    return f"Entry {number} ends here."


@contextmanager
def entries(bench: Bench, count: int, *, one_shell_in: int = 1) -> Iterator[Site]:
    """Serve articles of 10 kB with three images. A shell gets its article from a JSON call."""
    root, words = bench.folder(), random.Random(0)
    (root / "app.js").write_text(APP)
    (root / "style.css").write_text("main { max-width: 40em; margin: auto }")
    for number in range(count):
        texts = (" ".join(words.choices(WORDS, k=80)) for _ in range(20))
        paragraphs = "".join(f"<p>{text}.</p>" for text in texts)
        paragraphs += f'<p id="end">{last_words(number)}</p>'
        images = "".join(f'<img src="/{number}-{image}.png" alt="">' for image in range(3))
        html = f"<h1>Entry {number}</h1>{images}{paragraphs}"
        if is_shell := number % one_shell_in == 0:
            (root / f"{number}.json").write_text(json.dumps({"html": html}))
        page = PAGE.format(number=number, content="" if is_shell else html)
        (root / f"{number}.html").write_text(page)
    with nginx(bench, root, [f"/{number}.html" for number in range(count)]) as site:
        yield site


def same_chromium() -> dict[str, str]:
    program = os.environ.get("SKITTER_BROWSER") or shutil.which("chromium-headless-shell")
    if not program:
        raise BenchError("Chromium is missing: apt install chromium-headless-shell")
    return {"SKITTER_BROWSER": program}


def complete_pages(site: Site, run: Run) -> int:
    for record in run.records():
        if last_words(Path(record["url"]).stem) not in record["markdown"]:
            raise BenchError(f"{record['url']} is incomplete")
    return site.check(run, field="markdown")


def measure(site: Site, command: Command) -> Row:
    """A browser is many processes, so it gets two cores. nginx needs next to nothing of them."""
    bench = site.bench
    run = bench.run(bench.driver("adopt.py", *command), env=same_chromium(), cores=bench.cores[-2:])
    return run.row(complete_pages(site, run))


def against_crawl4ai(bench: Bench, title: str, count: int, one_shell_in: int) -> Table:
    with entries(bench, count, one_shell_in=one_shell_in) as site:
        urls = bench.file_of(site.pages)
        commands = {
            "skitter": command_line(bench, site.pages),
            "Crawl4AI": bench.driver(
                "with_crawl4ai_browser.py", urls, "--wait-for=#end", peer="crawl4ai"
            ),
        }
        contenders = {name: partial(measure, site, command) for name, command in commands.items()}
        return bench.compare(title, contenders, headline=["Crawl4AI"])


@scenario
def browser(bench):
    """Pages that only JavaScript fills in, against Crawl4AI."""
    yield against_crawl4ai(bench, "Every page needs a browser", bench.size(200, quick=30), 1)


@scenario
def adaptive(bench):
    """One page in ten needs a browser, against Crawl4AI."""
    count = bench.size(500, quick=50)
    yield against_crawl4ai(bench, "One page in ten needs a browser", count, 10)


class Watched:
    """A running command, and every process that it has been seen to start."""

    def __init__(self, child: subprocess.Popen, folder: Path) -> None:
        self.child = child
        self.folder = folder
        self.started = time.monotonic()
        #: The whole tree's megabytes, with shared pages counted once.
        self.memory: list[float] = []
        self._root = psutil.Process(child.pid)
        self._cpu: dict[psutil.Process, float] = {}

    def look(self) -> None:
        total = 0
        with suppress(psutil.Error):
            for process in [self._root, *self._root.children(recursive=True)]:
                with suppress(psutil.Error):
                    self._cpu[process] = sum(process.cpu_times()[:2])
                    total += process.memory_full_info().pss
        self.memory.append(total / 1e6)

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Watch until a condition holds or the command ends."""
        while self.child.poll() is None and not until():
            if time.monotonic() > self.started + 1800:
                raise BenchError(f"no end after 1800 s: {self.child.args}")
            self.look()
            time.sleep(0.5)

    def running(self) -> list[psutil.Process]:
        found = []
        for process in self._cpu:
            with suppress(psutil.Error):
                alive = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
                found += [process] if alive and process != self._root else []
        return found

    def busy_browser(self) -> psutil.Process | None:
        """The main process of a browser that is well into its work."""
        for process in self.running():
            with suppress(psutil.Error):
                arguments = " ".join(process.cmdline())
                main = "--remote-debugging-pipe" in arguments and "--type=" not in arguments
                if main and self._cpu[process] > 0.5:
                    return process
        return None

    def row(self, count: int, notes: dict[str, object]) -> Row:
        seconds, deadline = time.monotonic() - self.started, time.monotonic() + 5
        while (strays := self.running()) and time.monotonic() < deadline:
            time.sleep(0.1)
        if strays:
            for process in strays:
                process.kill()
            raise BenchError(f"{len(strays)} processes were left behind")
        notes = notes | {"Processes seen": len(self._cpu), "Left": len(strays)}
        return Row(count, seconds, sum(self._cpu.values()), max(self.memory), notes)

    def finished(self, site: Site) -> int:
        self.wait()
        if self.child.returncode:
            raise BenchError(f"the crawl ended with status {self.child.returncode}")
        return complete_pages(site, Run(self.folder, "", self.started, 0, 0, 0))


@contextmanager
def watch(bench: Bench, command: Command) -> Iterator[Watched]:
    folder, cores = bench.folder(), ",".join(map(str, bench.cores[-2:]))
    pinned = ["taskset", "-c", cores, *command]
    with bench.server(pinned, env=same_chromium(), cwd=folder, stderr=subprocess.DEVNULL) as child:
        yield Watched(child, folder)


@scenario
def browser_memory(bench):
    """The memory of the whole process tree over a long crawl with a browser."""
    with (
        entries(bench, bench.size(3000, quick=200)) as site,
        watch(bench, command_line(bench, site.pages)) as crawl,
    ):
        count, samples = crawl.finished(site), crawl.memory
        thirds = [samples[n * len(samples) // 3 : (n + 1) * len(samples) // 3] for n in range(3)]
        names = ("First third MB", "Second third MB", "Last third MB")
        notes = dict(zip(names, map(statistics.median, thirds), strict=True))
        yield Table("Memory over a long crawl", {"skitter": crawl.row(count, notes)}, ratios=False)


@scenario
def browser_kills(bench):
    """Killing the browser loses no page, and no way of ending leaves one behind."""

    def wait_for_browser(crawl: Watched) -> psutil.Process:
        crawl.wait(lambda: crawl.busy_browser() is not None)
        if (process := crawl.busy_browser()) is None:
            raise BenchError("the crawl ended before it could be disturbed")
        return process

    rows = {}
    with entries(bench, 300) as site:
        command = command_line(bench, site.pages)
        with watch(bench, command) as crawl:
            for _ in range(3):
                victim = wait_for_browser(crawl)
                victim.kill()
                crawl.wait(lambda victim=victim: victim not in crawl.running())
            rows["browser killed three times"] = crawl.row(crawl.finished(site), {})
        for name, end in {
            "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
            "kill -9": lambda pid: os.kill(pid, signal.SIGKILL),
        }.items():
            with watch(bench, command) as crawl:
                wait_for_browser(crawl)
                end(crawl.child.pid)
                crawl.wait()
                rows[name] = crawl.row(0, {})
        with watch(bench, bench.driver("leave_stream.py", bench.file_of(site.pages))) as crawl:
            crawl.wait((crawl.folder / "left").exists)
            if crawl.child.poll() is not None:
                raise BenchError("the stream failed")
            rows["stream left early"] = crawl.row(0, {})
    yield Table("Crashes and ways of ending", rows, ratios=False)
