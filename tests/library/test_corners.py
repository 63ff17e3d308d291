"""Features that each work alone, used together."""

import asyncio
import base64
import threading

import skitter
from skitter import Crawler
from tests.crawls import QUICK, following, page_hits, slow, titles, tree, until
from tests.servers import Reply, html, redirect
from tests.storage.minimal_backend import MinimalStorage


def user_of(hit):
    return base64.b64decode(hit.headers.get("Authorization", "Basic ")[6:]).decode() or "nobody"


def test_a_crawler_serves_one_event_loop_after_another(serve):
    site = serve(tree(5))
    crawler = Crawler(following(), cache="enabled")

    async def use():
        url = site.url("/0")
        run, _ = await asyncio.gather(crawler.run(url), crawler.fetch(url))
        return run.statistics.done

    assert [asyncio.run(use()) for _ in range(3)] == [5, 5, 5]


async def test_each_input_has_its_own_credentials(serve):
    site = serve({"/me": lambda hit: html(user_of(hit))})
    urls = [site.url("/me").replace("//", f"//{user}") for user in ("ann:1@", "bob:2@", "")]
    results = await skitter.fetch_many(urls)
    assert [result.page.title for result in results] == ["ann:1", "bob:2", "nobody"]


async def test_credentials_of_requests_added_early_serve_their_origin(serve):
    site = serve({"*": lambda hit: html(user_of(hit), "/next")})
    crawler = Crawler(following())
    await crawler.add_requests(site.url().replace("//", "//ann:1@"))
    run = await crawler.run()
    assert await titles(run) == ["ann:1", "ann:1"]
    assert not (await run.queue.get_request(site.url())).headers


async def test_credentials_follow_the_upgrade_to_https():
    class Upgrading:
        async def fetch(self, request):
            if request.url.startswith("http:"):
                return skitter.Response(request.url, 301, {"location": f"https{request.url[4:]}"})
            status = 200 if "authorization" in (request.headers or {}) else 401
            body = html("inside", "/next").encode()
            return skitter.Response(request.url, status, {"content-type": "text/html"}, body)

    run = await Crawler(following(), fetcher=Upgrading()).run("http://ann:1@site.test/")
    assert await titles(run) == ["inside", "inside"]


async def test_cache_misses_keep_their_order(serve):
    links = [f"/{n}" for n in range(6)]
    site = serve({"/": html("start", *links), "*": html("page")})
    crawler = Crawler(following(), cache="enabled", politeness=skitter.Politeness(1))
    await crawler.run(site.url(), max_pages=4)
    assert page_hits(site) == ["/", *links[:3]]


async def test_a_sitemap_serves_every_start_url_of_its_site(serve):
    site = serve({name: html(name) for name in ("/a/intro", "/a/x", "/b/x", "/c/x")})
    site.routes["/b/intro"] = slow(0.5, html("/b/intro"))
    listed = "\n".join(site.url(f"/{folder}/x") for folder in "abc")
    site.routes["/sitemap.xml"] = Reply(listed, type="text/plain")
    starts = [site.url("/a/intro"), site.url("/b/intro")]
    run = await Crawler(following()).run(starts, scope="path", sitemaps=True)
    assert await titles(run) == ["/a/intro", "/a/x", "/b/intro", "/b/x"]
    assert site.targets.count("/sitemap.xml") == 1


async def test_a_404_inside_a_handler_does_not_make_its_page_gone(serve):
    site = serve({"/": html("old"), "/api": "{}"})
    router = skitter.Router()

    @router.default
    async def page(ctx):
        await ctx.send("/api")
        await ctx.push_data({"title": ctx.page.title})

    await Crawler(router).run(site.url(), recrawl=True)
    site.routes = {"/": html("new")}
    run = await Crawler(router).run(site.url(), recrawl=True)
    assert (await titles(run), [failure.gone for failure in await run.failures()]) == (
        ["old"],
        [False],
    )


async def test_a_page_that_comes_nearer_while_it_is_checked_does_not_fail(serve):
    def far(hit):
        if hit.headers["If-None-Match"]:
            return slow(0.7, Reply(status=304))(hit)
        return Reply(html("far", "/beyond"), headers={"ETag": '"1"'})

    site = serve({"/": html("start", "/a"), "/a": html("a", "/far"), "/far": far})
    site.routes["/beyond"] = html("beyond")
    crawler = Crawler(following(), retry=QUICK)
    await crawler.run(site.url(), recrawl=True, max_depth=2)
    site.routes["/"] = slow(0.2, html("start", "/a", "/far"))
    run = await crawler.run(site.url(), recrawl=True, max_depth=2, max_pages=10)
    assert (await titles(run), run.statistics.failed) == (["a", "beyond", "far", "start"], 0)


async def test_a_limited_recrawl_of_a_stalled_host_ends(serve):
    site = serve(tree(20))
    crawler = Crawler(following())
    await crawler.run(site.url("/0"), recrawl=True, max_pages=3)
    site.routes = {"*": Reply(status=429, headers={"Retry-After": "86400"})}
    async with asyncio.timeout(10):
        run = await crawler.run(site.url("/0"), recrawl=True, max_pages=3)
    assert (run.status, len(await titles(run))) == ("stalled", 3)


async def test_a_limit_that_was_lowered_can_be_raised_again(serve):
    site = serve(tree(12))
    crawler = Crawler(following())

    @crawler.router.use
    async def stop_early(ctx):
        if ctx.request.url.endswith("/1"):
            ctx.stop()

    first = await crawler.run(site.url("/0"))
    await crawler.run(site.url("/0"), max_pages=1)
    last = await crawler.run(site.url("/0"))
    assert (last.id, last.status, len(page_hits(site))) == (first.id, "finished", 12)


async def test_a_resumed_run_counts_once_in_its_crawlers_snapshot(serve):
    site = serve(tree(12))
    crawler = Crawler(following())
    for limit in (4, 8, 12):
        await crawler.run(site.url("/0"), max_pages=limit)
        assert crawler.snapshot().done == limit


async def test_a_stalled_reader_does_not_keep_robots_txt_from_other_calls(serve):
    busy = serve({"*": html("page")})
    crawler, is_full = Crawler(), threading.Event()
    other = serve({"/": html("other")})
    other.routes["/robots.txt"] = lambda hit: is_full.wait(30) and redirect("/rules")
    async with crawler.stream([other.url(), *(busy.url(f"/{n}") for n in range(80))]):
        await until(lambda: crawler.snapshot().done >= 32)
        is_full.set()
        async with asyncio.timeout(10):
            assert (await crawler.fetch(other.url())).title == "other"


async def test_two_crawlers_work_on_one_queue(serve):
    site = serve(tree(20))
    storage = MinimalStorage()
    queue = await skitter.RequestQueue.open("shared", storage=storage)
    await queue.add_request(site.url("/0"))
    runs = await asyncio.gather(
        *(Crawler(following(), storage=storage).run(queue, name=name) for name in "ab")
    )
    assert sum(run.statistics.done for run in runs) == 20


async def test_a_lock_that_expires_while_its_request_waits_gives_no_duplicate(serve):
    storage = MinimalStorage()
    queue = await skitter.RequestQueue.open("brief", storage=storage)
    backend, site = queue.backend, serve({"/": slow(0.8, html("page"))})
    await queue.add_request(site.url())
    running = asyncio.create_task(Crawler(following(), storage=storage).run(queue))
    await until(lambda: page_hits(site))
    await backend.reclaim_request(await queue.get_request(site.url()), False)
    assert await titles(await running) == ["page"]


async def test_a_recrawl_finds_what_a_new_short_cut_brings_within_the_depth_limit(serve):
    chain = {"/": html("start", "/a"), "/a": html("a", "/far"), "/far": html("far", "/beyond")}
    site = serve(chain | {"/beyond": html("beyond")})
    crawler = Crawler(following())
    await crawler.run(site.url(), recrawl=True, max_depth=2)
    site.routes["/"] = slow(0.5, html("start", "/a", "/far"))
    run = await crawler.run(site.url(), recrawl=True, max_depth=2)
    assert await titles(run) == ["a", "beyond", "far", "start"]


async def test_a_recrawl_with_a_depth_limit_can_be_resumed_under_a_page_limit(serve):
    site = serve(tree(40) | {"/2": Reply(status=404)})
    crawler, call = Crawler(following()), {"recrawl": True, "max_depth": 3}
    pages = len(await titles(await crawler.run(site.url("/0"), **call)))

    async def stop(run):
        crawler.stop()

    assert (await crawler.run(site.url("/0"), on_start=stop, **call)).status == "stopped"
    for limit in (pages, 10**30):
        async with asyncio.timeout(30):
            run = await crawler.run(site.url("/0"), max_pages=limit, **call)
        assert run.statistics.changes == {"same": pages}


async def test_an_idle_run_does_not_keep_writing():
    surveys = []
    storage = MinimalStorage()
    queue = await skitter.RequestQueue.open("idle", storage=storage)

    async def is_finished():
        surveys.append(crawler.snapshot().statistics.seconds)  # Each commit raises it.
        return True

    queue.backend.is_finished = is_finished
    crawler = Crawler(following(), storage=storage)
    running = asyncio.create_task(crawler.run(queue, keep_alive=True))
    await until(lambda: len(surveys) >= 8)
    crawler.stop()
    await running
    assert len(set(surveys)) <= len(surveys) // 2


async def test_skimming_changes_nothing_but_the_work(serve, monkeypatch):
    decoys = '<!-- <a href="/old"> --><i title=\'<a href="/tip">\'></i>'
    text = "A page long enough to be skimmed. " * 100
    pages = {f"/{n}": html(f"p{n}", "/0", f"/{n // 2}", text=text) for n in range(1, 40)}
    pages["/0"] = html("p0", *pages, text=text)
    pages["/7"] += decoys
    pages["/8"] += "<A HREF = /40>"
    pages["/40"] = html("p40", text=text) + '<base href="/deep/"><a href="0">'
    pages["/deep/0"] = html("p41", text=text)
    site, parsed, parse = serve(pages), [], skitter.Page._parse
    monkeypatch.setattr(skitter.Page, "_parse", lambda page: parsed.append(page.url) or parse(page))

    run = await Crawler(following()).run(site.url("/0"))

    assert await titles(run) == sorted(f"p{n}" for n in range(42))
    assert sorted(page_hits(site)) == sorted(pages)
    assert sorted(parsed) == [site.url(path) for path in ("/0", "/40", "/7", "/8")]
