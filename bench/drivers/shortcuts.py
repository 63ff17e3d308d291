"""What a careful user would write to make a peer fast: early deduplication and a plain file."""

import argparse
import atexit
import json
from pathlib import Path
from urllib.parse import urljoin


def arguments(concurrency: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("starts", type=lambda name: Path(name).read_text().split())
    parser.add_argument("--concurrency", type=int, default=concurrency)
    return parser


class Links:
    """Resolves each href once for a folder, and lets through only new URLs on the page's origin."""

    def __init__(self, starts):
        self.urls = set(starts)
        self.hrefs = {}

    def new(self, page_url, hrefs):
        origin = page_url[: page_url.index("/", 8) + 1]
        known = self.hrefs.setdefault(page_url.rpartition("/")[0], {""})
        fresh = {href.partition("#")[0] for href in hrefs} - known
        known |= fresh
        resolved = {urljoin(page_url, href) for href in fresh}
        urls = {url for url in resolved if url.startswith(origin)} - self.urls
        self.urls |= urls
        return list(urls)


class Output:
    def __init__(self):
        self.file = Path("pages.jsonl").open("w")  # noqa: SIM115
        atexit.register(self.file.close)

    def write(self, **record):
        self.file.write(json.dumps(record) + "\n")


def streaming_parser():
    """Title and links in one pass with frostwork, which comes with Scrapy and builds no tree."""
    from frostwork import Page

    page = Page().field("title", "title::text").field_all("hrefs", "a::attr(href)")
    return lambda body: page.extract(body, encoding="utf-8").to_dict().values()


def from_tree(selector):
    """Title and links straight from lxml, without a Selector object for each link."""
    root = selector.root
    return root.findtext(".//{*}title"), root.xpath("//a/@href", smart_strings=False)
