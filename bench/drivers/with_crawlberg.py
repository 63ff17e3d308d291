"""Write every page as Markdown with crawlberg, without its delay, browser or document tree."""

import json

import crawlberg
import uvloop
from shortcuts import Output, arguments

args = arguments(concurrency=16).parse_args()
output = Output()


async def main():
    config = crawlberg.CrawlConfig(
        max_depth=100,
        max_pages=1_000_000,
        max_links_per_page=100_000,
        max_concurrent=args.concurrency,
        rate_limit_ms=0,
        stay_on_domain=True,
        download_documents=False,
        content=crawlberg.ContentConfig(include_document_structure=False, extract_metadata=False),
        browser=crawlberg.BrowserConfig(mode="never"),
        ssrf_deny_private_explicit=False,
    )
    engine = crawlberg.create_engine(config)
    for start in args.starts:
        async for event in crawlberg.crawl_stream(engine, start):
            # An event shows its page only as JSON.
            page = json.loads(str(event)).get("result")
            if page and page["status_code"] == 200:
                output.write(url=page["url"], markdown=page["markdown"]["content"])


uvloop.run(main())
