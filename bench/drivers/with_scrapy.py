"""Write the URL and title of every page with a tuned Scrapy."""

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from shortcuts import Links, Output, arguments, from_tree, streaming_parser

parser = arguments(concurrency=32)
parser.add_argument("--per-host", type=int, default=32)
parser.add_argument("--frostwork", action="store_true")
args = parser.parse_args()
links, output = Links(args.starts), Output()
scan = streaming_parser() if args.frostwork else None


class Titles(scrapy.Spider):
    name = "titles"
    start_urls = args.starts

    def parse(self, response):
        title, hrefs = scan(response.body) if scan else from_tree(response.selector)
        output.write(url=response.url, title=title)
        return [scrapy.Request(url, dont_filter=True) for url in links.new(response.url, hrefs)]


settings = {
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "CONCURRENT_REQUESTS": args.concurrency,
    "CONCURRENT_REQUESTS_PER_DOMAIN": args.per_host,
    # The cookie middleware would also download the public suffix list.
    "COOKIES_ENABLED": False,
    "DOWNLOADER_STATS": False,
    "HTTPPROXY_ENABLED": False,
    "LOG_ENABLED": False,
    "LOG_LEVEL": "CRITICAL",
    "METAREFRESH_ENABLED": False,
    "REFERER_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    # The default queue looks at every host each time it hands out a request.
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
    "TELNETCONSOLE_ENABLED": False,
    # Downloads then go through aiohttp, which is faster than Twisted.
    "TWISTED_REACTOR_ENABLED": False,
}
process = AsyncCrawlerProcess(settings)
process.crawl(Titles)
process.start()
