import asyncio
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skitter
from skitter import Crawler, Request, Router
from tests.crawls import QUICK, following, in_turn, numbered, page_hits, slow, titles, tree, until
from tests.servers import Reply, html, redirect
from tests.storage.minimal_backend import MinimalStorage


@pytest.fixture(params=[skitter.MemoryStorage, skitter.SqliteStorage, MinimalStorage])
async def storage(request):
    async with request.param() as storage:
        yield storage


class Graph:
    """A fetcher for pages that answer after random pauses."""

    def __init__(self, links, seed):
        self.links, self.random, self.fetched = links, random.Random(seed), []

    async def fetch(self, request):
        name = request.url.rpartition("/")[2]
        if not name.isdigit():
            return skitter.Response(request.url, 404, {})
        self.fetched.append(int(name))
        await asyncio.sleep(self.random.choice([0, 0, 0.001, 0.01]))
        body = html(name, *(f"/{n}" for n in self.links[int(name)])).encode()
        return skitter.Response(request.url, 200, {"content-type": "text/html"}, body)


graphs = st.lists(st.lists(st.integers(0, 24), min_size=1, max_size=3), min_size=25, max_size=25)


async def test_every_page_once_on_every_backend(serve, storage):
    site = serve(tree(120))
    run = await Crawler(following(), storage=storage).run([site.url("/0")])
    assert await titles(run) == numbered(120)
    assert len(page_hits(site)) == 120
    assert site.targets.count("/robots.txt") == 1
    assert (run.status, run.statistics.done, run.statistics.statuses) == (
        "finished",
        120,
        {200: 120},
    )


async def test_raising_the_page_limit_continues(serve, storage):
    site = serve(tree(60))
    crawler = Crawler(following(), storage=storage)
    first = await crawler.run(site.url("/0"), max_pages=17)
    assert (first.status, len(await titles(first)), len(page_hits(site))) == ("limited", 17, 17)
    second = await crawler.run(site.url("/0"))
    assert (second.id, second.is_resumed, second.statistics.done) == (first.id, True, 60)
    assert await titles(second) == numbered(60)
    assert len(page_hits(site)) == 60


async def test_failures_do_not_use_up_the_page_limit(serve):
    links = [f"/{n}" for n in range(40)]
    site = serve({"/": html("start", *links)} | {link: html(link) for link in links[1::2]})
    run = await Crawler(following()).run(site.url(), max_pages=12)
    assert len(await titles(run)) == 12


@settings(max_examples=25)
@given(graphs, st.integers(0, 5), st.integers())
def test_the_depth_limit_is_exact_whatever_the_timing(links, limit, seed):
    depths, level = {0: 0}, [0]
    for depth in range(1, limit + 1):
        level = list({n for page in level for n in links[page]} - depths.keys())
        depths |= dict.fromkeys(level, depth)

    async def crawl():
        crawler = Crawler(following(), fetcher=Graph(links, seed), storage=skitter.MemoryStorage())
        run = await crawler.run("http://127.0.0.1/0", max_depth=limit)
        return {int(item["title"]): item["depth"] for item in await run.dataset.values()}

    assert asyncio.run(crawl()) == depths


async def test_a_slow_short_cut_still_sets_the_depth(serve):
    site = serve(
        {"/": html("0", "/slow", "/a"), "/slow": slow(0.5, html("slow", "/c"))}
        | {
            "/a": html("a", "/b"),
            "/b": html("b", "/c"),
            "/c": html("c", "/d"),
            "/d": html("d", "/e"),
        }
    )
    run = await Crawler(following()).run(site.url(), max_depth=3)
    depths = {item["title"]: item["depth"] for item in await run.dataset.values()}
    assert depths == {"0": 0, "slow": 1, "a": 1, "b": 2, "c": 2, "d": 3}
    assert run.statistics.skips == {"too deep": 1}


async def test_a_finished_crawl_runs_anew_and_keeps_the_old_results(serve, storage):
    site = serve(tree(4))
    crawler = Crawler(following(), storage=storage)
    first, second = await crawler.run(site.url("/0")), await crawler.run(site.url("/0"))
    assert (first.name, second.is_resumed) == (second.name, False)
    assert await titles(first) == await titles(second) == numbered(4)
    assert [run.id for run in await skitter.list_runs(storage)] == [first.id, second.id]
    await first.remove()
    assert (await skitter.open_run(first.name, storage)).id == second.id
    assert len(await skitter.list_runs(storage)) == 1


async def test_what_shapes_the_results_names_the_crawl(serve):
    site = serve(tree(9))
    starts = [site.url("/1"), site.url("/2")]

    async def name(urls=starts, router=None, **call):
        return (await Crawler(router or following()).run(urls, max_pages=1, **call)).name

    other = following()
    other.version = 2
    assert await name() == await name(starts[::-1]) == await name(fresh=True)
    calls = [{}, {"exclude": "/3"}, {"scope": "host"}, {"max_depth": 1}, {"router": other}]
    assert len({await name(**call) for call in calls} | {await name(starts[:1])}) == 6


async def test_a_second_live_run_is_refused(serve):
    site = serve({"/": slow(0.3, html("only"))})
    live = asyncio.create_task(Crawler(following()).run(site.url()))
    await until(lambda: "/" in site.targets)
    for call in ({}, {"fresh": True}):
        with pytest.raises(skitter.CrawlInUseError):
            await Crawler(following()).run(site.url(), **call)
    assert await titles(await live) == ["only"]


@pytest.mark.parametrize("way", ["stop", "teardown", "cancel"])
async def test_state_and_statistics_survive_a_resume(serve, storage, way):
    site = serve({path: slow(0.01, page) for path, page in tree(80).items()})
    router = Router()

    @router.default
    async def page(ctx):
        await ctx.push_data({"title": ctx.page.title})
        await ctx.enqueue_links()
        (await ctx.use_state({"count": 0}))["count"] += 1

    crawler = Crawler(router, storage=storage)
    live = asyncio.create_task(crawler.run(site.url("/0")))
    await until(lambda: len(site.hits) > 20)
    if way == "stop":
        crawler.stop()
        assert (await live).statistics.done == len(page_hits(site)) < 80
    elif way == "teardown":
        await crawler.teardown()
        assert (await live).status == "stopped"
    else:
        live.cancel()
        await asyncio.wait([live])
    run = await Crawler(router, storage=storage).run(site.url("/0"))
    assert (run.is_resumed, run.statistics.done) == (True, 80)
    assert await titles(run) == numbered(80)
    assert await run.store.get_value("skitter:state") == {"count": 80}


async def test_pause_settles_and_leaves_the_run_pending(serve):
    site = serve({path: slow(0.02, page) for path, page in tree(60).items()})
    crawler = Crawler(following())
    live = asyncio.create_task(crawler.run(site.url("/0")))
    await until(lambda: len(site.hits) > 10)
    await crawler.pause(30)
    now, fetched = crawler.snapshot(), len(page_hits(site))
    assert (now.done, now.running, now.limited_by) == (fetched, 0, "paused")
    await asyncio.sleep(0.3)
    assert (len(page_hits(site)), live.done()) == (fetched, False)
    crawler.resume()
    assert await titles(await live) == numbered(60)


async def test_keep_alive_waits_for_added_requests(serve):
    site = serve({"*": lambda hit: html(hit.target)})
    crawler = Crawler(following())
    await crawler.add_requests(site.url("/early"))
    live = asyncio.create_task(crawler.run(keep_alive=True))
    await until(lambda: crawler.snapshot().done == 1)
    await asyncio.sleep(0.2)
    await crawler.add_requests([site.url("/late"), site.url("/early")])
    await until(lambda: crawler.snapshot().done == 2)
    crawler.stop()
    assert await titles(await live) == ["/early", "/late"]


async def test_task_loop_options_hold_starts_and_the_end(serve):
    site, gates = serve(tree(3)), {"ready": False, "finished": False}

    async def is_finished():
        return gates["finished"]

    options = {"is_task_ready": lambda: gates["ready"], "is_finished": is_finished}
    crawler = Crawler(following(), task_loop_options=options)
    live = asyncio.create_task(crawler.run(site.url("/0")))
    await asyncio.sleep(0.3)
    assert not site.hits
    gates["ready"] = True
    await until(lambda: crawler.snapshot().done == 3)
    await asyncio.sleep(0.3)
    assert not live.done()
    gates["finished"] = True
    assert (await live).status == "finished"


async def test_a_supplied_queue(serve, storage):
    site = serve(tree(13))
    for home in (storage, skitter.MemoryStorage()):
        queue = await skitter.RequestQueue.open("mine", storage=home)
        await queue.add_request(site.url("/0"))
        run = await Crawler(following(), storage=storage).run(queue, fresh=True)
        assert await titles(run) == numbered(13)
        assert await queue.check_readiness() == "finished"


async def test_a_named_generator_resumes(serve):
    site = serve({"*": lambda hit: html(f"p{hit.target[1:]}")})

    async def generate():
        for n in range(30):
            yield site.url(f"/{n}")

    for limit in (10, None):
        source = skitter.RequestList(generate(), name="numbers")
        assert await source.check_readiness() == "ready"
        run = await Crawler(following()).run(source, max_pages=limit)
    assert await titles(run) == numbered(30)
    assert len(page_hits(site)) == 30
    assert await source.check_readiness() == "finished"


async def test_priorities_and_the_forefront_overtake_leased_requests(serve):
    site = serve({"*": lambda hit: html(hit.target)})
    router = Router()

    @router.default
    async def page(ctx):
        if ctx.page.title == "/a":
            await ctx.enqueue([Request("/last", priority=-1), Request("/urgent", priority=5)])
            await ctx.enqueue("/front", forefront=True)

    await Crawler(router, max_concurrency=1).run([site.url(f"/{name}") for name in "abc"])
    assert page_hits(site) == ["/a", "/front", "/urgent", "/b", "/c", "/last"]


async def test_urls_that_end_at_one_page_give_one_record(serve, storage):
    moved = {f"/old{n}": redirect("/new", 301) for n in range(6)}
    site = serve({"/": html("start", *moved, "/other"), "/new": html("new"), **moved})
    site.routes["/other"] = slow(0.2, html("other", "/new"))
    run = await Crawler(following(), storage=storage).run(site.url())
    assert await titles(run) == ["new", "other", "start"]
    assert (run.status, run.pending, run.statistics.failed) == ("finished", 0, 0)


async def test_pages_that_bounce_through_one_url_are_all_kept(serve):
    def page(hit):
        if hit.target[1:] in hit.headers.get("Cookie", ""):
            return html(hit.target)
        waiting.append(hit.target)
        return redirect("/gate")

    def gate(hit):
        target = waiting.pop()
        return Reply(status=302, headers={"Location": target, "Set-Cookie": f"seen={target[1:]}"})

    waiting = []
    site = serve({"/one": page, "/two": page, "/gate": gate})
    run = await Crawler(following(), max_concurrency=1).run([site.url("/one"), site.url("/two")])
    assert await titles(run) == ["/one", "/two"]


async def test_failed_requests_can_be_queued_again(serve, storage):
    site = serve({"/": html("start", "/flaky", "/missing"), "/flaky": Reply(status=500)})
    crawler = Crawler(following(), storage=storage, retry=QUICK)
    run = await crawler.run(site.url())
    assert run.statistics.errors == {"HTTP 404": 1, "HTTP 500": 1}
    site.routes["/flaky"] = html("flaky")
    again = await crawler.run(site.url(), retry_failed=True)
    assert (again.id, await titles(again)) == (run.id, ["flaky", "start"])
    assert [failure.url for failure in await again.failures()] == [site.url("/missing")]
    assert (again.statistics.failed, again.statistics.errors) == (1, {"HTTP 404": 1})


async def test_a_resume_retries_what_an_outage_cost(serve):
    site = serve(tree(10) | {"/1": in_turn(*[Reply(status=502)] * 4, html("p1", "/4", "/5", "/6"))})
    router = following()

    async def stop(ctx, error):
        ctx.stop()

    await Crawler(router, retry=QUICK, failed_request_handler=stop).run(site.url("/0"))
    run = await Crawler(router).run(site.url("/0"))
    assert (await titles(run), await run.failures()) == (numbered(10), [])


async def test_results_that_could_not_be_delivered_are_not_crawled_again(serve):
    site = serve(tree(5))

    async def deliver(run):
        raise OSError("no room")

    with pytest.raises(OSError, match="no room"):
        await Crawler(following()).run(site.url("/0"), on_end=deliver)
    assert await titles(await Crawler(following()).run(site.url("/0"))) == numbered(5)
    assert len(page_hits(site)) == 5


@pytest.mark.parametrize(
    ("crawler", "call", "named"),
    [
        ({"max_concurency": 5}, {}, "max_concurency"),
        ({"max_concurrency": 0}, {}, "max_concurrency"),
        ({"politeness": 3}, {}, "politeness"),
        ({"fetcher": skitter.Http}, {}, "fetcher"),
        ({"storage": "ftp://x"}, {}, "storage"),
        ({"cache": "on"}, {}, "mode"),
        ({"task_loop_options": {"tick": 1}}, {}, "tick"),
        ({"concurrency_system": skitter.ConcurrencySystem(), "max_concurrency": 2}, {}, "combined"),
        ({}, {"max_pages": 0}, "max_pages"),
        ({}, {"max_page": 1}, "max_page"),
        ({}, {"scope": "site"}, "scope"),
        ({}, {"include": [3]}, "include"),
        ({}, {"name": "a/b"}, "name"),
        ({}, {"options": {"timeout": 1}}, "options"),
    ],
)
async def test_a_wrong_option_is_named_before_anything_is_stored(crawler, call, named, tmp_path):
    with pytest.raises((TypeError, ValueError), match=named):
        await Crawler(following(), **crawler).run("http://127.0.0.1:9/", **call)
    assert not list(tmp_path.iterdir())


async def test_a_named_crawl_starts_over_when_its_router_has_a_new_version(serve):
    site, router = serve(tree(5)), following()
    first = await Crawler(router).run([site.url("/0")], name="mine", max_pages=2)
    router.version = 2
    second = await Crawler(router).run([site.url("/0")], name="mine")
    assert (first.id, second.id, second.is_resumed) == ("mine.1", "mine.2", False)
    assert await titles(second) == numbered(5)


async def test_removing_a_run_spares_a_supplied_queue(serve):
    site = serve(tree(5))
    queue = await skitter.RequestQueue.open("mine", storage="elsewhere")
    await queue.add_request(site.url("/0"))
    run = await Crawler(following(), storage="elsewhere").run(queue, max_pages=1)
    await run.remove()
    assert (await queue.get_metadata()).pending_request_count == 3
