"""leave_stream.py STARTS: leave a stream of rendered pages early, and stay alive afterwards."""

import asyncio
import sys
from pathlib import Path

import skitter


async def main(urls):
    async with (
        skitter.Browser() as browser,
        skitter.Crawler(fetcher=browser) as crawler,
        crawler.stream(urls) as results,
    ):
        for _ in range(30):
            await anext(results)
    await asyncio.to_thread(Path("left").touch)
    await asyncio.Event().wait()


asyncio.run(main(Path(sys.argv[1]).read_text().split()))
