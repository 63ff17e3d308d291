"""Write every page as Markdown with Crawl4AI's browser.

It is told which element to wait for, waits no longer than that, and loads no images. Tasks call
`arun` directly, which skips the delays and the polling of its dispatchers.
"""

import asyncio
import os

import uvloop
from shortcuts import Output, arguments

parser = arguments(concurrency=8)
parser.add_argument("--wait-for", required=True)
args, output = parser.parse_args(), Output()


async def main():
    os.environ.update(CRAWL4_AI_BASE_DIRECTORY=".", LITELLM_LOCAL_MODEL_COST_MAP="True")
    from crawl4ai import AsyncWebCrawler, BrowserConfig, CacheMode, CrawlerRunConfig
    from crawl4ai.browser_manager import BrowserManager

    # It has no option for the program, and both sides must run the same Chromium.
    launch_options = BrowserManager._build_browser_args
    program = {"executable_path": os.environ["SKITTER_BROWSER"]}
    BrowserManager._build_browser_args = lambda self: launch_options(self) | program

    flags = ["--blink-settings=imagesEnabled=false"]
    browser = BrowserConfig(verbose=False, light_mode=True, extra_args=flags)
    config = CrawlerRunConfig(
        cache_mode=CacheMode.DISABLED,
        verbose=False,
        wait_for=f"css:{args.wait_for}",
        delay_before_return_html=0,
    )
    slots = asyncio.Semaphore(args.concurrency)

    async def visit(url):
        async with slots:
            result = await crawler.arun(url, config=config)
        if result.success:
            output.write(url=url, markdown=result.markdown.raw_markdown)

    async with AsyncWebCrawler(config=browser) as crawler:
        await asyncio.gather(*map(visit, args.starts))


uvloop.run(main())
