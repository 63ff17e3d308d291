import asyncio
import collections
import gzip
import itertools
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skitter
from skitter import ConcurrencySystem, Crawler, Politeness
from tests.crawls import QUICK, following, in_turn, numbered, page_hits, slow, titles, tree, until
from tests.servers import Reply, html, redirect


def text(body):
    return Reply(body, type="text/plain")


def sitemap(*urls, tag="url"):
    kind = "urlset" if tag == "url" else "sitemapindex"
    entries = "".join(f"<{tag}><loc>{url}</loc></{tag}>" for url in urls)
    return Reply(f"<{kind}>{entries}</{kind}>", type="application/xml")


class Counting:
    """A fetcher that notes how many requests run at once, and sometimes redirects or fails."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.active, self.peak = collections.Counter(), collections.Counter()

    async def fetch(self, request):
        keys = ("all", request.url.split("/")[2])
        self.active.update(keys)
        self.peak |= self.active
        await asyncio.sleep(self.random.choice([0, 0.001, 0.003]))
        self.active.subtract(keys)
        if self.random.random() < 0.1:
            return skitter.Response(request.url, 302, {"location": "http://127.0.0.1/moved"})
        status = self.random.choice([200] * 8 + [404, 500])
        return skitter.Response(request.url, status, {"content-type": "text/html"}, b"page")


@settings(max_examples=20)
@given(st.integers(1, 9), st.integers(1, 4), st.integers())
def test_no_limit_is_exceeded_by_calls_side_by_side(budget, per_host, seed):
    fetcher = Counting(seed)
    urls = [f"http://127.0.0.{n % 3 + 1}/{n}" for n in range(25)]

    async def crawl():
        async with ConcurrencySystem.fixed(budget) as system:
            shared = {"politeness": Politeness(per_host), "retry": skitter.Retry(backoff=0)}
            crawlers = [Crawler(fetcher=fetcher, concurrency_system=system, **shared) for _ in "ab"]
            done = await asyncio.gather(*(c.fetch_many(urls) for c in crawlers * 2))
            assert system.current_concurrency == 0
        return done

    assert [len(results) for results in asyncio.run(crawl())] == [25] * 4
    assert fetcher.peak.pop("all") <= budget
    assert max(fetcher.peak.values()) <= per_host


async def test_another_governor_can_stand_in(serve):
    class OneAtATime:
        desired_concurrency, current_concurrency, is_running = 1, 0, True

        def has_capacity_for_task(self, consumer):
            return not self.current_concurrency

        def try_register_task_start(self, consumer):
            is_free = self.has_capacity_for_task(consumer)
            self.current_concurrency += is_free
            return is_free

        def register_task_end(self, consumer):
            self.current_concurrency -= 1

    site, governor = serve(tree(20)), OneAtATime()
    crawlers = [Crawler(following(), concurrency_system=governor) for _ in "ab"]
    runs = await asyncio.gather(*(c.run(site.url("/0"), name=str(id(c))) for c in crawlers))
    assert ([run.statistics.done for run in runs], site.peak) == ([20, 20], 1)


async def test_who_starts_and_stops_a_system(serve):
    site = serve(tree(1))
    with pytest.raises(RuntimeError, match="not been started"):
        await Crawler(following(), concurrency_system=ConcurrencySystem()).run(site.url("/0"))
    crawler = Crawler(following(), max_concurrency=3)
    assert crawler.concurrency_system is None
    await crawler.run(site.url("/0"))
    first = crawler.concurrency_system
    await crawler.run(site.url("/0"))
    assert (first.max_concurrency, first.is_running) == (3, False)
    assert crawler.concurrency_system is not first


async def test_a_slow_host_queued_first_holds_up_no_other(serve):
    sluggish = serve({"*": slow(3, html("slow")), "/robots.txt": Reply(status=404)})
    fast = serve(tree(100))
    crawler = Crawler(following())
    starts = [sluggish.url(f"/{n}") for n in range(5000)] + [fast.url("/0")]
    live = asyncio.create_task(crawler.run(starts))
    await until(lambda: len(page_hits(fast)) == 100)
    await crawler.teardown()
    await live
    assert len(page_hits(sluggish)) <= 8 * 4


async def test_calls_take_turns_at_a_host_with_a_delay():
    starts = []

    class Noting:
        async def fetch(self, request):
            starts.append((request.url[17], time.monotonic()))
            return skitter.Response(request.url, 200, {})

    crawler = Crawler(fetcher=Noting(), politeness=Politeness(delay=0.05, obey_robots=False))
    await asyncio.gather(
        *(crawler.fetch_many([f"http://127.0.0.1/{name}{n}" for n in range(4)]) for name in "ab")
    )
    assert "".join(name for name, _ in starts[:5]).count("b") >= 2
    assert starts[-1][1] - starts[0][1] > 0.3


async def test_retry_after_pauses_the_whole_host_and_costs_no_retry(serve):
    refusal = Reply(status=429, headers={"Retry-After": "1"})
    site = serve(tree(6) | {"/1": in_turn(refusal, tree(6)["/1"])})
    crawler = Crawler(following(), politeness=Politeness(1), retry=skitter.Retry(max_retries=0))
    run = await crawler.run(site.url("/0"))
    refused = site.targets.index("/1")
    assert site.hits[refused + 1].time - site.hits[refused].time >= 1
    assert (await titles(run), run.statistics.throttled) == (numbered(6), 1)


async def test_a_rate_limit_loses_no_page(serve):
    recent, pages = collections.deque(), tree(90)

    def limited(hit):
        while recent and recent[0] < hit.time - 0.25:
            recent.popleft()
        if len(recent) >= 15:
            return Reply(status=429)
        recent.append(hit.time)
        return pages.get(hit.target, Reply(status=404))

    run = await Crawler(following()).run(serve({"*": limited}).url("/0"))
    assert await titles(run) == numbered(90)


async def test_a_lone_503_is_given_up(serve):
    site = serve(tree(10) | {"/9": Reply(status=503)})
    run = await Crawler(following(), retry=QUICK).run(site.url("/0"))
    assert (run.statistics.errors, site.targets.count("/9")) == ({"HTTP 503": 1}, 4)


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "86400"}])
async def test_a_stalled_host_is_reported_and_stays_resumable(serve, headers):
    stuck = serve({"*": Reply(status=429, headers=headers), "/robots.txt": Reply(status=404)})
    fine = serve(tree(5))
    starts = [*(stuck.url(f"/{n}") for n in range(40)), fine.url("/0")]

    def crawler():
        return Crawler(following(), politeness=Politeness(stall_timeout=0.5))

    run = await crawler().run(starts)
    assert (run.status, run.pending, run.statistics.failed) == ("stalled", 40, 0)
    assert f"127.0.0.1:{stuck.port} keeps refusing" in run.notices[0]
    results = await crawler().fetch_many(starts[:20])
    assert {result.error.cause for result in results} == {"host stalled"}
    stuck.routes["*"] = html("back")
    # The pause that a host has asked for holds for later runs too.
    assert (await crawler().run(starts)).statistics.done == (5 if headers else 45)


async def test_robots_is_fetched_once_and_covers_redirect_targets(serve):
    other = serve({"/robots.txt": text("User-agent: skitter\nDisallow: /"), "*": html("other")})
    site = serve({"/robots.txt": slow(0.1, text("User-agent: *\nDisallow: /no")), "*": html("x")})
    site.routes |= {"/a": redirect("/no"), "/b": redirect(other.url("/page"))}
    async with Crawler() as crawler:
        calls = [crawler.fetch_many([site.url(path)]) for path in ("/a", "/b", "/no", "/yes")]
        results = list(itertools.chain(*await asyncio.gather(*calls)))
    assert [r.error and r.error.cause for r in results] == ["robots.txt"] * 3 + [None]
    assert (sorted(site.targets), other.targets) == (
        ["/a", "/b", "/robots.txt", "/yes"],
        ["/robots.txt"],
    )
    assert "skitter" in site.hits[0].headers["User-Agent"]


async def test_unreadable_robots_forbids_all_until_a_later_run(serve):
    site = serve(tree(3) | {"/robots.txt": Reply(status=500)})
    crawler = Crawler(following(), retry=QUICK)
    starts = [site.url("/1"), site.url("/2")]
    run = await crawler.run(starts)
    assert (run.statistics.errors, site.targets) == (
        {"robots.txt unavailable": 2},
        ["/robots.txt"] * 4,
    )
    del site.routes["/robots.txt"]
    assert await titles(await crawler.run(starts)) == numbered(3)


async def test_crawl_delay_spaces_requests(serve):
    site = serve(tree(4) | {"/robots.txt": text("User-agent: *\nCrawl-delay: 0.2")})
    await Crawler(following()).run(site.url("/0"))
    assert site.hits[-1].time - site.hits[0].time >= 0.8


@pytest.mark.parametrize("obey", [True, False])
async def test_sitemaps_are_read_once_and_pass_the_scope(serve, obey):
    site = serve({"*": lambda hit: html(hit.target), "/docs": redirect("/docs/")})
    site.routes |= {
        "/robots.txt": text(f"Sitemap: {site.url('/index.xml')}"),
        "/index.xml": sitemap(*map(site.url, ("/index.xml", "/a.gz", "/lost.xml")), tag="sitemap"),
        "/a.gz": Reply(
            gzip.compress(sitemap(site.url("/docs/a"), site.url("/blog")).body.encode())
        ),
        "/sitemap.xml": text(f"{site.url('/docs/b')}\n{site.url('/docs/')}\n"),
        "/lost.xml": Reply(status=404),
    }
    crawler = Crawler(following(), politeness=Politeness(obey_robots=obey))
    run = await crawler.run(site.url("/docs"), scope="path", sitemaps=True)
    assert await titles(run) == ["/docs/", "/docs/a", "/docs/b"]
    assert max(collections.Counter(site.targets).values()) == 1
    assert [failure.url for failure in await run.failures()] == [site.url("/lost.xml")]
    assert (run.statistics.done, run.statistics.failed) == (3, 0)


async def test_the_sitemap_loader_reads_on_demand_and_resumes(serve):
    site = serve({"*": lambda hit: html(f"p{hit.target[1:]}"), "/robots.txt": Reply(status=404)})
    parts = {
        f"/{p}.xml": sitemap(*(site.url(f"/{n}") for n in range(p, 400, 40))) for p in range(40)
    }
    site.routes |= parts | {"/sitemap.xml": sitemap(*map(site.url, parts), tag="sitemap")}
    loader = skitter.SitemapLoader(site.url(), exclude="/399")
    await Crawler(following()).run(loader, max_pages=15)
    assert sum(target in parts for target in site.targets) < 30
    assert await loader.check_readiness() == "ready"
    assert await titles(await Crawler(following()).run(loader)) == numbered(399)
    assert await loader.check_readiness() == "finished"


async def test_traps_end_and_are_reported(serve):
    site = serve({"*": lambda hit: html("deep", "more/"), "/grow": html("grow", "?" + "x" * 5000)})
    run = await Crawler(following()).run([site.url(), site.url("/grow")])
    assert run.statistics.skips == {"repeating path": 1, "URL too long": 1}


async def test_hosts_that_the_user_did_not_name_are_guarded(serve, monkeypatch):
    inner = serve({"*": html("inner")}, host="127.0.0.2")
    site = serve({"/": html("start", inner.url("/link"), "/hop"), "/hop": redirect(inner.url())})
    run = await Crawler(following(), retry=QUICK).run(site.url(), scope="all")
    assert await titles(run) == ["inner", "inner", "start"]

    async def is_private(self, host):
        return False

    # As if the start URL were a public site.
    monkeypatch.setattr(skitter.EgressGuard, "is_private", is_private)
    connections = inner.connections
    run = await Crawler(following(), retry=QUICK).run(site.url(), scope="all")
    assert (await titles(run), run.statistics.errors) == (["start"], {"forbidden address": 2})
    assert inner.connections == connections


class Pressed(ConcurrencySystem):
    critical_readings = 0

    @property
    def memory_critical(self):
        self.critical_readings -= 1
        return self.critical_readings >= 0


async def test_critical_memory_requeues_without_a_retry(serve):
    site = serve(tree(5))
    async with Pressed() as system:
        system.critical_readings = 3
        run = await Crawler(following(), concurrency_system=system).run(site.url("/0"))
    assert (run.statistics.requeues, run.statistics.retries, len(page_hits(site))) == (3, 0, 5)


async def test_lasting_memory_pressure_saves_and_raises(serve):
    site = serve(tree(5))
    options = {"load_signals": {"memory": {"limit": 1 << 20}}, "memory_pressure_timeout": 0.3}
    site.routes["/0"] = slow(0.5, site.routes["/0"])
    async with ConcurrencySystem(**options) as system:
        with pytest.raises(skitter.MemoryPressureError):
            await Crawler(following(), concurrency_system=system).run(site.url("/0"))
    run = await Crawler(following()).run(site.url("/0"))
    assert (run.is_resumed, await titles(run)) == (True, numbered(5))


async def test_snapshots_add_up_and_a_failing_observer_is_harmless(serve):
    site, seen = serve({path: slow(0.1, page) for path, page in tree(40).items()}), []
    del site.routes["/39"]

    def observe(now):
        seen.append(now)
        raise RuntimeError("a bug in the observer")

    await Crawler(following(), politeness=Politeness(4)).run(site.url("/0"), on_progress=observe)
    busy = [now for now in seen if now.limited_by == "host" and now.rate and now.queued]
    assert busy[0].hosts[0].host == f"127.0.0.1:{site.port}"
    assert busy[0].seconds_left > 0
    assert all(now.running <= 4 and now.total <= 40 for now in seen)
    assert (seen[-1].done, seen[-1].failed, seen[-1].total) == (39, 1, 40)
