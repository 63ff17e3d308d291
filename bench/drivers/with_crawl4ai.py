"""Write every page as Markdown with Crawl4AI in its HTTP mode.

Tasks call `arun` directly, which skips the delays and the polling of its dispatchers.
"""

import asyncio
import os

import uvloop
from shortcuts import Links, Output, arguments

args = arguments(concurrency=16).parse_args()
links, output = Links(args.starts), Output()


async def main():
    # Read on import: keep its files out of the home folder, and its model list from downloading.
    os.environ.update(CRAWL4_AI_BASE_DIRECTORY=".", LITELLM_LOCAL_MODEL_COST_MAP="True")
    from crawl4ai import AsyncWebCrawler, BrowserConfig, CacheMode, CrawlerRunConfig
    from crawl4ai.async_crawler_strategy import AsyncHTTPCrawlerStrategy

    config = CrawlerRunConfig(cache_mode=CacheMode.DISABLED, verbose=False)
    strategy = AsyncHTTPCrawlerStrategy(max_connections=args.concurrency)
    slots = asyncio.Semaphore(args.concurrency)

    async def visit(url):
        async with slots:
            result = await crawler.arun(url, config=config)
        if result.success and result.status_code == 200:
            output.write(url=url, markdown=result.markdown.raw_markdown)
            for found in links.new(url, [link["href"] for link in result.links["internal"]]):
                tasks.create_task(visit(found))

    async with (
        AsyncWebCrawler(crawler_strategy=strategy, config=BrowserConfig(verbose=False)) as crawler,
        asyncio.TaskGroup() as tasks,
    ):
        for start in args.starts:
            tasks.create_task(visit(start))


uvloop.run(main())
