"""Call a running service as its callers would, and report what came back as JSON."""

import argparse
import asyncio
import json
import time
from collections import Counter
from pathlib import Path

import msgspec
import uvloop


class Metadata(msgspec.Struct):
    url: str


class Document(msgspec.Struct):
    metadata: Metadata
    markdown: msgspec.Raw


class Scraped(msgspec.Struct):
    data: Document


class Status(msgspec.Struct):
    status: str
    data: list[Document]
    next: str | None = None


class Connection:
    """As little of HTTP as will do, so that the client is not what is measured."""

    streams = None

    async def call(self, method, path, body=None):
        self.streams = self.streams or await asyncio.open_connection("127.0.0.1", args.port)
        reader, writer = self.streams
        sent = b"" if body is None else msgspec.json.encode(body)
        writer.write(
            f"{method} {path} HTTP/1.1\r\nHost: service\r\nAuthorization: Bearer {args.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(sent)}\r\n\r\n".encode()
            + sent
        )
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
        return int(head[9:12]), await reader.readexactly(length)


def write(documents):
    with Path("pages.jsonl").open("wb") as file:
        for each in documents:
            record = {"url": each.metadata.url, "markdown": len(each.markdown) - 2}
            file.write(msgspec.json.encode(record) + b"\n")


async def scrape(urls):
    """A fixed number of callers, each asking again as soon as it has its answer."""
    waiting, documents = iter(urls), []

    async def caller():
        connection = Connection()
        for url in waiting:
            _, body = await connection.call("POST", "/v2/scrape", {"url": url, **FIELDS})
            documents.append(msgspec.json.decode(body, type=Scraped).data)

    await asyncio.gather(*(caller() for _ in range(32)))
    write(documents)
    return {}


async def crawl(urls):
    """The time includes downloading all results."""
    connection, documents = Connection(), []
    order = {"url": urls[0], "limit": 100_000, "scrapeOptions": FIELDS}
    _, body = await connection.call("POST", "/v2/crawl", order)
    path = f"/v2/crawl/{json.loads(body)['id']}"
    while True:
        _, body = await connection.call("GET", f"{path}?skip={len(documents)}")
        page = msgspec.json.decode(body, type=Status)
        documents += page.data
        if page.next is None and page.status != "scraping":
            write(documents)
            return {}
        await asyncio.sleep(0 if page.next else 0.1)


async def flood(urls):
    """Requests at a fixed rate, whether or not the earlier ones have been answered."""
    idle, statuses, waits = [], Counter(), []

    async def ask(url):
        connection, asked = idle.pop() if idle else Connection(), time.monotonic()
        try:
            async with asyncio.timeout(60):
                status, _ = await connection.call("POST", "/v2/scrape", {"url": url})
        except (OSError, EOFError):
            statuses["unanswered"] += 1
            return
        idle.append(connection)
        statuses[status] += 1
        if status == 200:
            waits.append(time.monotonic() - asked)

    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for number in range(int(args.rate * args.seconds)):
            if (early := began + number / args.rate - time.monotonic()) > 0.005:
                await asyncio.sleep(early)
            group.create_task(ask(urls[number % len(urls)]))
    return {"statuses": statuses, "slowest": max(waits)}


async def main():
    began = time.monotonic()
    report = await WAYS[args.way](args.urls.read_text().split())
    print(json.dumps(report | {"seconds": time.monotonic() - began}))


WAYS = {way.__name__: way for way in (scrape, crawl, flood)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("way", choices=WAYS)
parser.add_argument("urls", type=Path)
parser.add_argument("port", type=int)
parser.add_argument("token")
parser.add_argument("--rate", type=float, help="of a flood, in requests a second")
parser.add_argument("--seconds", type=float, help="of a flood")
parser.add_argument("--no-cache", action="store_true", help="as the library does by default")
args = parser.parse_args()
FIELDS = {"storeInCache": False} if args.no_cache else {}
uvloop.run(main())
