"""One-line calls, each on a crawler of its own."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Unpack

from skitter.content import Page
from skitter.crawler.crawler import Crawler, Urls
from skitter.crawler.options import CrawlerOptions
from skitter.crawler.streams import Result, StreamOptions
from skitter.engine.plan import FetchOptions
from skitter.request import Request

Options = FetchOptions | Sequence[FetchOptions] | None


class _AllOptions(CrawlerOptions, StreamOptions, total=False):
    pass


async def fetch(
    url: str | Request, *, options: Options = None, **crawler: Unpack[CrawlerOptions]
) -> Page:
    """One page. Raises RequestError if it cannot be had."""
    return await Crawler(**crawler).fetch(url, options=options)


async def fetch_many(
    urls: Urls, *, options: Options = None, **crawler: Unpack[CrawlerOptions]
) -> list[Result]:
    """One result for each input, in input order."""
    return await Crawler(**crawler).fetch_many(urls, options=options)


def stream(
    urls: Urls, **options: Unpack[_AllOptions]
) -> AbstractAsyncContextManager[AsyncIterator[Result]]:
    """Results as they finish. Takes the options of `Crawler` and of `Crawler.stream`."""
    call: Any = dict(options)
    own: Any = {name: call.pop(name) for name in CrawlerOptions.__optional_keys__ & call.keys()}
    return Crawler(**own).stream(urls, **call)
