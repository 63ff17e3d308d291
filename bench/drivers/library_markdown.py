"""Do with the library what the service does: each page's Markdown, from a list or by crawling."""

import json
import sys
import time
from pathlib import Path

import uvloop
from shortcuts import Output

from skitter import Adaptive, Crawler, Http, PageReader, PageRouter


async def stream(urls, fetcher):
    output = Output()
    async with Crawler(fetcher=fetcher) as crawler, crawler.stream(urls) as results:
        async for result in results:
            output.write(url=result.url, markdown=result.page.markdown)


async def run(urls, fetcher):
    router = PageRouter(PageReader(["url", "markdown", "metadata"]))
    async with Crawler(router, fetcher=fetcher) as crawler:
        await (await crawler.run(urls)).dataset.export("pages.jsonl")


async def main(way, urls, fetcher_name):
    """Like the service, this is timed once it has started."""
    began, used = time.monotonic(), time.process_time()
    async with {"Adaptive": Adaptive, "Http": Http}[fetcher_name]() as fetcher:
        await {"stream": stream, "run": run}[way](urls, fetcher)
    print(
        json.dumps({"seconds": time.monotonic() - began, "cpu_seconds": time.process_time() - used})
    )


uvloop.run(main(sys.argv[1], Path(sys.argv[2]).read_text().split(), sys.argv[3]))
