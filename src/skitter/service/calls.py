"""Work that a caller waits for: one page, a site's map, and a small crawl."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from skitter.content import Page
from skitter.content.bm25 import Query
from skitter.crawler.running import RunOptions
from skitter.errors import RequestError
from skitter.routing.context import Context
from skitter.routing.router import Router
from skitter.routing.scope import trap_in
from skitter.service import wire
from skitter.service.artifacts import Artifacts
from skitter.service.callers import Caller
from skitter.service.commons import Commons
from skitter.service.documents import document_of
from skitter.service.orders import Bounds, PageOrder, page_limit, timeout_of
from skitter.service.refusals import Refusal, bad_field, page_failed
from skitter.service.replies import Link, Mapped
from skitter.service.scraper import QUICK_RETRY, Scraper
from skitter.service.settings import Limits
from skitter.storage.sql.backend import MemoryStorage

_MAP_LINKS, _MAP_SECONDS = 5000, 20.0
_CRAWL_QUEUE, _CRAWL_SECONDS = 10_000, 50.0
_LONGEST_LABEL = 500
_WORDS_IN_A_LINK = 20


class Calls:
    def __init__(
        self, commons: Commons, scraper: Scraper, artifacts: Artifacts, limits: Limits
    ) -> None:
        self._commons = commons
        self._scraper = scraper
        self._artifacts = artifacts
        self._limits = limits

    async def scrape(self, caller: Caller, body: wire.Scrape, base_url: str = "") -> dict[str, Any]:
        order, commons = PageOrder(body, self._limits), self._commons
        caller.check_credits()
        caller.new_pages += 1
        keep = partial(self._artifacts.keep, caller.name, base_url, None)
        try:
            response, is_hit = await self._scraper.fetch(
                caller.name, body.url, order.options, order.timeout
            )
            page = Page.from_response(response, order.content)
            document = await document_of(page, response, body.url, order, keep, commons.readers)
        except RequestError as error:
            commons.note_failure(body.url, error)
            raise page_failed(error) from None
        except asyncio.CancelledError:
            commons.pages["cancelled"] += 1
            raise
        commons.pages["done"] += 1
        document["metadata"]["cacheState"] = "hit" if is_hit else "miss"
        return document

    async def map(self, caller: Caller, body: wire.Map) -> Mapped:
        limit = page_limit(body.limit, self._limits, _MAP_LINKS)
        seconds = timeout_of(body.timeout, self._limits, _MAP_SECONDS)
        crawl = wire.Crawl.model_construct(
            url=body.url,
            sitemap=body.sitemap,
            allow_subdomains=body.include_subdomains,
            ignore_query_parameters=body.ignore_query_parameters,
        )
        query = _query(body.search)
        # A search chooses among many links, however few it is to return.
        room = max(limit, page_limit(None, self._limits, _MAP_LINKS)) if query else limit
        chart = _Chart(body, Bounds(crawl, self._limits), room)
        call: RunOptions = chart.bounds.call | {"include": chart.note, "on_skip": chart.skip}
        is_whole = await self._run(
            caller, body.url, chart.read, call | {"max_pages": room}, seconds, chart
        )
        links = list(chart.links.values())
        if query is not None:
            scored = [
                (query.match(" ".join(map(str, x.values())), _WORDS_IN_A_LINK), x) for x in links
            ]
            links = [link for score, link in sorted(scored, key=lambda pair: -pair[0]) if score]
        mapped: Mapped = {"success": True, "links": links[:limit]}
        if not is_whole:
            mapped["warning"] = f"these are the links that were found within {seconds:g} s"
        elif chart.warning:
            mapped["warning"] = chart.warning
        return mapped

    async def crawl(
        self, caller: Caller, body: wire.Crawl, take: Callable[[dict[str, Any]], None]
    ) -> bool:
        """A crawl that is small enough to wait for. False if the time ran out."""
        order = PageOrder(body.scrape_options, self._limits, is_job=True)
        bounds = Bounds(body, self._limits)
        keep = partial(self._artifacts.keep, caller.name, "", None)

        async def read(ctx: Context[None]) -> None:
            document = await document_of(
                ctx.page, ctx.response, ctx.request.url, order, keep, self._commons.readers
            )
            if warning := bounds.departure(ctx):
                document["warning"] = warning
            await bounds.follow(ctx)
            take(document)

        pages = page_limit(body.limit, self._limits)
        found = itertools.count()
        call: RunOptions = bounds.call | {"options": order.options, "max_pages": pages}
        # The queue is in memory, and a site can list URLs without end.
        call["include"] = lambda url: bounds.admits(url) and next(found) < _CRAWL_QUEUE
        seconds = timeout_of(None, self._limits, _CRAWL_SECONDS)
        return await self._run(caller, body.url, read, call, seconds)

    async def _run(
        self,
        caller: Caller,
        url: str,
        read: Callable[[Context[None]], Awaitable[None]],
        call: RunOptions,
        seconds: float,
        chart: "_Chart | None" = None,
    ) -> bool:
        """Crawl without storing anything. False if the time ran out."""
        caller.check_credits()
        commons, router = self._commons, Router(validate=False)
        start_errors: list[RequestError] = []
        pages = 0

        @router.default
        async def handle(ctx: Context[None]) -> None:
            nonlocal pages
            await read(ctx)
            pages += 1
            commons.pages["done"] += 1
            caller.new_pages += 1
            if not caller.credits:
                ctx.stop()

        def failed(ctx: Context[Any], error: RequestError) -> None:
            if not ctx.request.is_link:
                start_errors.append(error)
            if chart is not None:
                chart.skip(ctx.request.url, error.cause)

        # Nothing is kept, not in the cache either: that would be the one in this storage.
        crawler = commons.crawler(
            router, storage=MemoryStorage(), cache="bypass", retry=QUICK_RETRY
        )
        deadline = asyncio.timeout(seconds)
        try:
            with commons.watching(crawler, failed):
                async with commons.sessions(caller.name) as sessions, deadline:
                    if chart is not None:
                        chart.on_full = partial(_expire, deadline)
                    await crawler.run([url], **call | {"sessions": sessions})
        except TimeoutError:
            if chart is not None and chart.is_full:
                return True
            if not pages:
                raise Refusal(408, "TIMEOUT", f"no page within {seconds:g} s") from None
            return False
        if start_errors and not pages and not (chart and chart.links):
            raise page_failed(start_errors[0])
        return True


def _expire(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)


def _query(words: str) -> Query | None:
    try:
        return Query(words) if words.strip() else None
    except ValueError as error:
        raise bad_field("search", error) from None


class _Chart:
    """Collects links as the crawl comes across them, so that most need not be fetched."""

    def __init__(self, body: wire.Map, bounds: Bounds, room: int) -> None:
        self.bounds = bounds
        self.links: dict[str, Link] = {}
        self.is_full = False
        self.warning: str | None = None
        self.on_full: Callable[[], object] = lambda: None
        self._body = body
        self._room = room
        self._dead: set[str] = set()

    def _add(self, url: str) -> Link:
        url = url.partition("?")[0] if self._body.ignore_query_parameters else url
        link = self.links.get(url) or {"url": url}
        if not self.is_full and url not in self._dead:
            self.links[url] = link
            if len(self.links) >= self._room:
                self.is_full = True
                self.on_full()
        return link

    def note(self, url: str) -> bool:
        """As the crawl's filter, this sees every link and every entry of a sitemap."""
        if not self.bounds.admits(url) or trap_in(url):
            return False
        self._add(url)
        return not self.is_full and self._body.sitemap != "only"

    def skip(self, url: str, reason: str) -> None:
        if reason != "not included" and url in self.links:
            del self.links[url]
            self._dead.add(url)

    async def read(self, ctx: Context[None]) -> None:
        if ctx.response.url != ctx.request.url:
            self.skip(ctx.request.url, "redirected")
        self.warning = self.warning or self.bounds.departure(ctx)
        self._dead.discard(ctx.response.url)
        link, stated = self._add(ctx.response.url), ctx.page.metadata
        if stated["title"]:
            link["title"] = stated["title"][:_LONGEST_LABEL]
        if stated["description"]:
            link["description"] = stated["description"][:_LONGEST_LABEL]
        await self.bounds.follow(ctx)
