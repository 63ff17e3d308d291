"""Sitemaps are requests in the run's queue, whose pages are committed like links."""

import asyncio
import time
from typing import TYPE_CHECKING

from skitter import urls
from skitter.engine.job import Consumer, Job
from skitter.engine.robots import PLAIN_HTTP
from skitter.errors import RequestError
from skitter.politeness import RobotsRules, SitemapParser
from skitter.request import Request
from skitter.response import Response
from skitter.routing.loaders import sitemap_request
from skitter.routing.scope import site_of
from skitter.storage.ledger import Settlement, State, Writes

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

_LARGEST = 64 << 20
_SECONDS = 120.0
_DEEPEST_INDEX = 5


class Sitemaps(Consumer):
    is_resumable = True

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def discover(self, job: Job) -> list[Request]:
        """The sitemaps of a start URL's site."""
        engine = self._engine
        url = job.hop.url if engine.plan.scope.contains(job.hop.url, job.root) else job.request.url
        origin = urls.origin(url)
        about = {"label": job.request.label, "data": job.request.user_data, "depth": 1}
        rules = engine.parts.politeness.robots(origin, time.monotonic())
        guesses = [f"{origin}/sitemap.xml"] + ([f"{origin}/robots.txt"] if rules is None else [])
        return [
            *(sitemap_request(url, job.root, about) for url in (rules.sitemaps if rules else ())),
            *(sitemap_request(url, job.root, about | {"guess": True}) for url in guesses),
        ]

    def prepare(self, job: Job, outgoing: Request) -> None:
        outgoing.render, outgoing.max_bytes, outgoing.timeout = PLAIN_HTTP, _LARGEST, _SECONDS
        parser = job.note = SitemapParser(outgoing.url)

        async def feed(chunk: bytes) -> None:
            await asyncio.to_thread(parser.feed, chunk)  # A packed chunk can be megabytes of XML.

        if urls.target(job.request.url) != "/robots.txt":
            assert outgoing.transfer is not None
            outgoing.transfer.sink = feed

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        parser: SitemapParser = job.note
        if urls.target(job.request.url) == "/robots.txt":
            parser.sitemaps += RobotsRules.from_response(
                200, response.body, "*", response.url
            ).sitemaps
        else:
            parser.feed(response.body)  # Empty, unless the fetcher knows nothing of sinks.
            parser.close()
            about = job.request.user_data
            is_named = not (about["depth"] or about.get("guess") or about.get("level"))
            if is_named and not (parser.pages or parser.sitemaps):
                self._engine.notify(f"{job.request.url} is not a sitemap, or lists nothing.")
        if self._engine.plan.sitemaps and self._engine.plan.scope.name == "path":
            await self._await_starts(site_of(job.root))
        self._take(job, settlement)

    async def _await_starts(self, site: str) -> None:
        """The folder of a start URL that is still under way is not yet part of the scope."""
        running = self._engine.dispatcher.running
        while tasks := [
            job.task
            for job in running
            if job.task and job.request.root is None and job.lease and site_of(job.root) == site
        ]:
            await asyncio.wait(tasks)

    async def fail(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        if job.note is not None:
            self._take(job, settlement)
        if job.request.user_data.get("guess") and not error.retryable and not settlement.writes:
            settlement.state, settlement.failure = State.SKIPPED, None

    def must_answer(self, job: Job) -> bool:
        return not job.request.user_data.get("guess")

    def _take(self, job: Job, settlement: Settlement) -> None:
        engine, request, parser = self._engine, job.request, job.note
        about, filters = request.user_data, engine.plan.sitemap_filters
        depth, level = about["depth"], about.get("level", 0) + 1
        rules = engine.links.rules(job.root, job.root, None, filters.include, filters.exclude)
        pages = (urls.split_credentials(url)[0] if "@" in url else url for url in parser.pages)
        found = ((url, urls.unique_key(url)) for url in pages)
        links = list(engine.links.select(found, depth, request.url, rules))
        for link in links:
            link.label, link.user_data = about["label"], about.get("data")
        for url in parser.sitemaps:
            if level > _DEEPEST_INDEX:
                engine.skip(url, "sitemaps nested too deep")
                continue
            links.append(sitemap_request(url, job.root, about | {"level": level, "guess": False}))
            links[-1].priority = request.priority
        if links:
            settlement.writes = Writes(links=links)
