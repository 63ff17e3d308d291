"""What tests of whole crawls share."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import skitter
from tests.servers import html

QUICK = skitter.Retry(backoff=0.01)
COMMAND = [sys.executable, "-m", "skitter"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def tree(size, fan=3):
    """Routes for pages /0 to /size-1, each of which links to its children and to the first."""
    return {
        f"/{n}": html(
            f"p{n}", "/0", *(f"/{c}" for c in range(fan * n + 1, min(fan * (n + 1) + 1, size)))
        )
        for n in range(size)
    }


def slow(seconds, reply):
    def answer(hit):
        time.sleep(seconds)
        return reply

    return answer


def in_turn(*replies):
    """The last reply repeats."""
    remaining = list(replies)
    return lambda hit: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def page_hits(site):
    return [target for target in site.targets if target not in ("/robots.txt", "/sitemap.xml")]


def following(**link_options):
    """A router that stores each page's title and depth, and follows its links."""
    router = skitter.Router()

    @router.default
    async def page(ctx: skitter.Context[None]) -> None:
        await ctx.push_data({"title": ctx.page.title, "depth": ctx.request.depth})
        await ctx.enqueue_links(**link_options)

    return router


async def titles(run):
    return sorted(item["title"] for item in await run.dataset.values())


def numbered(size):
    return sorted(f"p{n}" for n in range(size))


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=100, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def records(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def titles_in(path):
    return sorted(record["title"] for record in records(path))


def start_and_wait(arguments, site, hits):
    """Start a crawl, and return once the site has had this many more requests."""
    target = len(site.hits) + hits
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    while len(site.hits) < target and process.poll() is None:
        time.sleep(0.001)
    return process
