"""Pausing, limits, sessions and failures, through whole runs and streams."""

import asyncio
import re
import signal
import threading

import pytest

import skitter
from skitter import Crawler, FetchOptions, Sessions
from tests.crawls import (
    QUICK,
    cli,
    following,
    numbered,
    page_hits,
    posix,
    slow,
    start_and_wait,
    titles,
    titles_in,
    tree,
    until,
)
from tests.fetching.proxy_servers import Proxy, closed_port
from tests.fetching.support import no_proxy_variables  # noqa: F401
from tests.servers import Reply, html
from tests.storage.minimal_backend import MinimalStorage


async def test_a_pause_that_times_out_stays_paused_and_the_system_goes_on(serve):
    release = threading.Event()
    site = serve(tree(4) | {"/0": lambda hit: release.wait(30) and tree(4)["/0"]})
    crawler = Crawler(following())
    live = asyncio.create_task(crawler.run(site.url("/0")))
    await until(lambda: page_hits(site))
    with pytest.raises(TimeoutError):
        await crawler.pause(0.05)
    release.set()
    await until(lambda: crawler.snapshot().queued == 3)
    await asyncio.sleep(0.2)
    assert (page_hits(site), crawler.concurrency_system.is_running) == (["/0"], True)
    crawler.resume()
    assert await titles(await live) == numbered(4)


async def test_teardown_does_not_wait_for_a_request_in_flight(serve):
    release = threading.Event()
    site = serve({"/": lambda hit: release.wait(60) and html("held")})
    crawler = Crawler(following())
    live = asyncio.create_task(crawler.run(site.url()))
    await until(lambda: page_hits(site))
    await crawler.teardown()
    run = await live
    assert (run.status, run.pending, site.active) == ("stopped", 1, 1)
    release.set()


async def test_a_blocked_source_holds_up_no_pause_or_stop(serve):
    site = serve({"*": html("page")})

    async def source():
        yield site.url()
        await asyncio.Event().wait()

    crawler = Crawler(following())
    live = asyncio.create_task(crawler.run(source()))
    await until(lambda: crawler.snapshot().done)
    await crawler.pause(30)
    crawler.stop()
    assert await titles(await live) == ["page"]


async def test_the_depth_limit_and_the_statistics_hold_across_resumes(serve):
    site = serve(tree(121))
    del site.routes["/2"]
    for limit in (2, 5, None):
        run = await Crawler(following()).run(site.url("/0"), max_depth=2, max_pages=limit)
    assert await titles(run) == sorted(f"p{n}" for n in (0, 1, 3, 4, 5, 6, 10, 11, 12))
    stored = (await skitter.open_run(run.id)).statistics
    assert stored == run.statistics
    assert (stored.done, stored.statuses, stored.errors) == (9, {200: 9, 404: 1}, {"HTTP 404": 1})
    assert stored.bytes == sum(len(site.routes.get(path, "")) for path in page_hits(site))
    assert min(stored.seconds, stored.mean_fetch_seconds, stored.pages_per_second) > 0


async def test_fresh_starts_over_and_keeps_the_unfinished_runs_results(serve):
    site = serve(tree(6))
    first = await Crawler(following()).run(site.url("/0"), max_pages=2)
    second = await Crawler(following()).run(site.url("/0"), fresh=True)
    assert (second.is_resumed, await titles(second)) == (False, numbered(6))
    assert (len(await titles(first)), len(page_hits(site))) == (2, 8)


async def test_a_challenge_page_never_reaches_a_handler(serve):
    site = serve({"/": Reply(html("Just a moment..."), headers={"cf-mitigated": "challenge"})})
    run = await Crawler(following(), retry=QUICK).run(site.url())
    assert (await titles(run), run.statistics.errors) == ([], {"blocked": 1})


async def test_a_session_is_retired_by_use_and_takes_its_cookies_along(serve):
    def page(hit):
        return Reply(html(hit.headers.get("Cookie", "new")), headers={"Set-Cookie": "seen=1"})

    site = serve({"*": page})
    politeness = skitter.Politeness(max_per_host=1, obey_robots=False)
    urls = [site.url(f"/{n}") for n in range(6)]
    results = await skitter.fetch_many(urls, sessions=Sessions(max_uses=3), politeness=politeness)
    assert [result.page.title for result in results] == ["new", "seen=1", "seen=1"] * 2


async def test_proxies_take_turns_and_a_dead_one_costs_no_page(serve):
    site = serve(tree(40))
    with Proxy() as one, Proxy() as two, closed_port() as port:
        proxies = [f"http://127.0.0.1:{port}", one.url("socks5"), two.url("socks5")]
        crawler = Crawler(following(), sessions=Sessions(proxies=proxies), retry=QUICK)
        assert await titles(await crawler.run(site.url("/0"))) == numbered(40)
    assert min(len(one.asked), len(two.asked)) > 0
    assert len(one.asked) + len(two.asked) == site.connections


async def test_options_match_by_regular_expression_and_one_without_a_matcher_takes_the_rest(serve):
    site = serve({"*": lambda hit: html(hit.headers["X-Kind"])})
    options = [
        FetchOptions(match=re.compile(r"/\d+$"), headers={"X-Kind": "number"}),
        FetchOptions(headers={"X-Kind": "other"}),
        FetchOptions(match="/a", headers={"X-Kind": "never"}),
    ]
    results = await skitter.fetch_many(map(site.url, ("/12", "/a")), options=options)
    assert [result.page.title for result in results] == ["number", "other"]


async def test_a_stream_yields_results_as_they_finish_and_cleans_up_after_an_error(serve):
    release = threading.Event()
    site = serve({"/held": lambda hit: release.wait(30) and html("held"), "/quick": html("quick")})
    tasks = asyncio.all_tasks()

    async def read():
        async with crawler.stream([site.url("/held"), site.url("/quick")]) as results:
            raise LookupError((await anext(results)).page.title)

    async with skitter.ConcurrencySystem.fixed(2) as budget:
        crawler = Crawler(concurrency_system=budget)
        with pytest.raises(LookupError, match="quick"):
            await read()
        assert (budget.current_concurrency, asyncio.all_tasks()) == (0, tasks)
        release.set()
        assert (await crawler.fetch(site.url("/held"))).title == "held"


async def test_a_stream_keeps_to_its_scope(serve):
    site = serve({"*": lambda hit: html(hit.target), "/docs/": html("docs", "a", "/blog")})
    async with skitter.stream(site.url("/docs/"), follow=True, scope="path") as results:
        assert [result.page.title async for result in results] == ["docs", "/docs/a"]


async def test_a_failing_matcher_ends_the_call_with_its_error(serve):
    site = serve(tree(3))
    with pytest.raises(ZeroDivisionError):
        await skitter.fetch_many(site.url("/0"), options=FetchOptions(match=lambda url: 1 / 0))


async def test_extending_a_handlers_time_extends_its_lock(serve):
    router, extensions = skitter.Router(timeout=500), []

    @router.default
    async def page(ctx):
        ctx.extend_timeout(70)
        await until(lambda: extensions)

    async def extend(request_id, seconds):
        extensions.append((request_id, seconds))

    url = serve({"/": html("page")}).url()
    queue = await skitter.RequestQueue.open(storage=MinimalStorage())
    queue.backend.extend_request_processing_time = extend
    await queue.add_request(url)
    run = await Crawler(router, retry=skitter.Retry(max_retries=0)).run(queue)
    assert (run.statistics.done, extensions) == (1, [(url, 70)])


@pytest.mark.parametrize("fetcher", [skitter.Http, skitter.Adaptive])
async def test_crawls_that_are_mostly_http_get_the_http_preset(fetcher):
    async with fetcher() as given:
        crawler = Crawler(fetcher=given)
        await crawler.fetch_many([])
    preset = skitter.ConcurrencySystem.for_http()
    assert crawler.concurrency_system.max_concurrency == preset.max_concurrency
    assert crawler.concurrency_system.desired_concurrency == preset.desired_concurrency


@posix
def test_a_second_interrupt_loses_nothing(serve):
    site = serve({path: slow(0.02, page) for path, page in tree(150).items()})
    arguments = ["crawl", site.url("/0"), "-o", "out.jsonl"]
    process = start_and_wait(arguments, site, 60)
    # Both arrive before it can save. Two of a kind would be delivered as one.
    for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
        process.send_signal(number)
    message = process.communicate()[1]
    assert (process.returncode, "to continue" in message) == (130, False)
    cli(*arguments)
    assert titles_in("out.jsonl") == numbered(150)
