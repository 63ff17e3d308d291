"""Waits that a host asks for, and robots.txt files that are out of the ordinary."""

import asyncio
import gzip
import itertools
import time
from email.utils import formatdate

import pytest

import skitter
from skitter import Crawler, Politeness
from tests.crawls import following, in_turn, page_hits, titles, tree
from tests.servers import Reply, html


async def test_a_pause_too_long_to_wait_for_stalls_the_calls_beside_and_after(serve):
    refusal = Reply(status=429, headers={"Retry-After": "86400"})
    site = serve({"*": refusal, "/robots.txt": Reply(status=404)})
    async with asyncio.timeout(30), Crawler(politeness=Politeness(max_per_host=1)) as crawler:
        calls = await asyncio.gather(*(crawler.fetch_many(site.url(f"/{n}")) for n in range(3)))
        calls.append(await crawler.fetch_many(site.url("/later")))
    assert [result.error.cause for [result] in calls] == ["host stalled"] * 4
    assert len(page_hits(site)) == 1


async def test_a_crawl_delay_too_long_to_wait_for_is_reported(serve):
    stuck = serve(tree(3) | {"/robots.txt": "User-agent: *\nCrawl-delay: 86400"})
    async with asyncio.timeout(30):
        run = await Crawler(following()).run([stuck.url("/0"), serve(tree(1)).url("/0")])
    assert (run.status, run.pending, await titles(run)) == ("stalled", 1, ["p0"])
    assert "asks for 86400 s between requests" in run.notices[0]
    assert stuck.targets == ["/robots.txt"]


async def test_a_retry_after_date_is_read_by_the_hosts_clock(serve):
    its_now = time.time() - 3600
    dates = {"Date": formatdate(its_now), "Retry-After": formatdate(its_now + 1)}
    site = serve({"/": in_turn(Reply(status=429, headers=dates), html("in"))})
    await skitter.fetch(site.url())
    assert site.hits[-1].time - site.hits[-2].time >= 1


RULES = b"User-agent: *\nDisallow: /no\n"


@pytest.mark.parametrize(
    "robots",
    [
        lambda: Reply(RULES + b"#" * 5000),
        lambda: Reply(itertools.chain([RULES], itertools.repeat(b"# padding\n" * 1000))),
        lambda: Reply(
            gzip.compress(RULES + b"\n" * 40_000_000), headers={"Content-Encoding": "gzip"}
        ),
    ],
    ids=["larger than a page may be", "endless", "packed"],
)
async def test_the_start_of_a_large_robots_txt_is_obeyed(serve, robots):
    site = serve({"/robots.txt": robots(), "*": html("page")})
    async with skitter.Http(max_bytes=1000) as http:
        results = await skitter.fetch_many([site.url("/yes"), site.url("/no")], fetcher=http)
    assert [result.error and result.error.cause for result in results] == [None, "robots.txt"]
    assert site.targets == ["/robots.txt", "/yes"]


async def test_the_rate_cap_of_a_crawler_spaces_its_requests(serve):
    site, began = serve(tree(4)), time.monotonic()
    crawler = Crawler(following(), max_requests_per_minute=600)
    await crawler.run(site.url("/0"))
    assert site.hits[-1].time - began >= 0.4
    with pytest.raises(AttributeError):
        crawler.concurrency_system = None


async def test_the_cache_serves_nothing_that_the_guard_would_refuse(serve, monkeypatch):
    fresh = Reply(html("inner"), headers={"Cache-Control": "max-age=600"})
    inner = serve({"/": fresh}, host="127.0.0.2")
    site = serve({"/": Reply(status=302, headers={"Location": inner.url()})})

    async def fetch(url, *networks):
        async with skitter.EgressGuard(networks) as guard:
            options = {"guard": guard if networks else None, "cache": "enabled"}
            [result] = await skitter.fetch_many(url, **options)
        return result.cache if result.ok else result.error.cause

    for networks in ((), ["127.0.0.0/8"]):
        assert [await fetch(inner.url(), *networks) for _ in "12"] == ["miss", "hit"]
    assert await fetch(inner.url(), "127.0.0.1") == "forbidden address"

    async def is_private(self, host):
        return False

    # As if the start URL were a public site.
    monkeypatch.setattr(skitter.EgressGuard, "is_private", is_private)
    assert await fetch(site.url()) == "forbidden address"
