"""Write the URL and title of every page with skitter's library, in one of several ways."""

import argparse
import asyncio
import json
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from shortcuts import Output

from skitter import ConcurrencySystem, Context, Crawler, Router

router = Router()


@dataclass
class Origin:
    url: str
    depth: int


@router.route("TYPED")
async def typed_page(ctx: Context[Origin]) -> None:
    await ctx.push_data({"url": ctx.page.url, "title": ctx.page.title})
    await ctx.enqueue_links(
        route=typed_page, user_data=Origin(ctx.page.url, ctx.user_data.depth + 1)
    )


async def run(crawler, starts):
    seen = 0

    @router.default
    async def page(ctx):
        nonlocal seen
        await ctx.push_data({"url": ctx.page.url, "title": ctx.page.title})
        await ctx.enqueue_links()
        if args.hold_mb:
            held = b"x" * (args.hold_mb * 10**6)
            await asyncio.sleep(0.2)
            del held
        if args.until and ctx.page.url.startswith(args.until[0]):
            seen += 1
            if seen == int(args.until[1]):
                crawler.stop()

    finished = await crawler.run(starts, recrawl=args.recrawl)
    await finished.dataset.export("pages.jsonl")


async def typed(crawler, starts):
    await run(crawler, [typed_page.request(url, Origin(url, 0)) for url in starts])


async def fetch_many(crawler, starts):
    output = Output()
    for result in await crawler.fetch_many(starts):
        output.write(url=result.url, title=result.page.title)


async def stream(crawler, starts):
    output = Output()
    async with crawler.stream(starts) as results:
        async for result in results:
            output.write(url=result.url, title=result.page.title)


async def frontier(crawler, starts):
    """Each host's start page queues many more URLs, and the crawl stops after the last host's."""
    fetched = 0

    @router.default
    async def page(ctx):
        nonlocal fetched
        await ctx.enqueue(f"{ctx.page.url}{number}" for number in range(1, args.each))
        fetched += 1
        if fetched == len(starts):
            crawler.stop()

    finished = await crawler.run(starts)
    queued = (await finished.queue.get_metadata()).total_request_count
    print(json.dumps({"queued": queued, "fetched": fetched}))


async def main():
    system = None
    if args.fixed:
        system = ConcurrencySystem.fixed(args.fixed)
    elif args.limit_mb:
        system = ConcurrencySystem.for_http(
            load_signals={"memory": {"limit": args.limit_mb * 10**6}}
        )
    async with system or nullcontext(), Crawler(router, concurrency_system=system) as crawler:
        await WAYS[args.way](crawler, args.starts.read_text().split())


WAYS = {way.__name__: way for way in (run, typed, fetch_many, stream, frontier)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("starts", type=Path)
parser.add_argument("--way", choices=WAYS, default="run")
parser.add_argument("--loop", choices=["uvloop", "asyncio"], default="uvloop")
parser.add_argument("--recrawl", action="store_true", help="track changes")
parser.add_argument("--fixed", type=int, help="a fixed concurrency")
parser.add_argument("--limit-mb", type=int, help="a memory limit")
parser.add_argument("--hold-mb", type=int, help="memory that the handler holds for a while")
parser.add_argument("--until", nargs=2, metavar=("ORIGIN", "PAGES"), help="when to stop")
parser.add_argument("--each", type=int, help="URLs on each host of the frontier")
args = parser.parse_args()
__import__(args.loop).run(main())
