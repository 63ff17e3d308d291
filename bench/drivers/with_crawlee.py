"""Write the URL and title of every page with a tuned Crawlee, storing its queue in memory."""

import logging

import uvloop
from crawlee import ConcurrencySettings
from crawlee.crawlers import HttpCrawler, ParselCrawler
from crawlee.storage_clients import MemoryStorageClient
from shortcuts import Links, Output, arguments, from_tree, streaming_parser

parser = arguments(concurrency=32)
parser.add_argument("--frostwork", action="store_true")
parser.add_argument("--postgres", metavar="URL", help="store there instead")
args = parser.parse_args()
links, output = Links(args.starts), Output()
scan = streaming_parser() if args.frostwork else None


async def handle(context):
    url = context.request.url
    title, hrefs = scan(await context.http_response.read()) if scan else from_tree(context.selector)
    output.write(url=url, title=title)
    if urls := links.new(url, hrefs):
        # Only the same-domain strategy would download the public suffix list.
        await context.add_requests(urls, strategy="all")


def storage():
    if args.postgres is None:
        return MemoryStorageClient()
    from crawlee.storage_clients import SqlStorageClient

    return SqlStorageClient(connection_string=args.postgres.replace("://", "+asyncpg://", 1))


async def main():
    logging.disable()
    crawler = (HttpCrawler if scan else ParselCrawler)(
        request_handler=handle,
        storage_client=storage(),
        concurrency_settings=ConcurrencySettings(
            min_concurrency=args.concurrency,
            desired_concurrency=args.concurrency,
            max_concurrency=args.concurrency,
        ),
        use_session_pool=False,
        retry_on_blocked=False,
        configure_logging=False,
    )
    await crawler.run(args.starts)


uvloop.run(main())
