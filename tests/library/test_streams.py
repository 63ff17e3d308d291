import asyncio
import itertools
import threading

import pytest

import skitter
from skitter import Crawler, FetchOptions
from tests.crawls import QUICK, numbered, page_hits, slow, tree, until
from tests.servers import Reply, html, redirect


async def test_one_result_for_each_input_in_order_and_no_files(serve, tmp_path):
    site = serve({"/slow": slow(0.2, html("slow")), "/a": html("a"), "/to-a": redirect("/a")})
    site.routes["/robots.txt"] = Reply("User-agent: *\nDisallow: /no", type="text/plain")
    site.routes["/bad.pdf"] = Reply(b"%PDF-1.7 and nothing more", type="application/pdf")
    urls = [*map(site.url, ("/slow", "/a", "/a", "/to-a", "/gone", "/no", "/bad.pdf")), "http://["]
    results = await skitter.fetch_many(urls)
    assert [result.url for result in results] == urls
    assert [result.page.title for result in results[:4]] == ["slow", "a", "a", "a"]
    causes = [result.error.cause for result in results[4:]]
    assert causes[:2] + causes[3:] == ["HTTP 404", "robots.txt", "invalid URL"]
    assert isinstance(results[6].error, skitter.ContentError)
    with pytest.raises(skitter.FetchError, match="404"):
        await skitter.fetch(site.url("/gone"))
    assert await skitter.fetch_many([]) == []
    assert not list(tmp_path.iterdir())


async def test_the_first_matching_options_win(serve):
    page = "<title>t</title><nav>menu</nav><main><p>story</p><p class=x>extra</p></main>"
    site = serve({"*": page})
    options = [
        FetchOptions(match="/docs/full", content=skitter.ContentOptions(full_page=True)),
        FetchOptions(match=lambda url: "/docs/" in url, content=skitter.ContentOptions(keep=".x")),
    ]
    urls = map(site.url, ("/docs/full", "/docs/part", "/other"))
    full, part, other = await skitter.fetch_many(urls, options=options)
    assert ("menu" in full.page.markdown, part.page.markdown.strip()) == (True, "extra")
    assert other.error.cause == "no options match"
    assert "/other" not in site.targets


async def test_a_stalled_reader_stalls_admission_and_holds_no_slot(serve):
    site, taken = serve({"*": html("page")}), itertools.count()
    endless = (site.url(f"/{next(taken)}") for _ in itertools.count())
    async with Crawler() as crawler, crawler.stream(endless) as results:
        await anext(results)
        await until(lambda: crawler.snapshot().limited_by == "reader" and not site.active)
        await until(lambda: crawler.concurrency_system.current_concurrency == 0)
        fetched = len(site.hits)
        await asyncio.sleep(0.3)
        assert len(site.hits) == fetched < 60
        assert next(taken) < 1100
        assert (await crawler.fetch(site.url("/other"))).title == "page"
        for _ in range(1500):
            await anext(results)
    now = crawler.snapshot()
    assert now.cancelled > 0
    assert now.total == now.done + now.cancelled


async def test_results_arrive_while_async_input_is_waiting(serve):
    site, answered = serve({"*": html("page")}), asyncio.Event()

    async def urls():
        yield site.url("/1")
        await answered.wait()
        yield site.url("/2")
        raise LookupError("the input broke")

    async with skitter.stream(urls()) as results:
        assert (await anext(results)).index == 0
        answered.set()
        with pytest.raises(LookupError, match="input broke"):
            async for _ in results:
                pass


@pytest.mark.parametrize("kind", ["list", "follow", "run"])
async def test_cancelling_at_any_await_leaves_nothing_behind(kind):
    class Instant:
        held = 0

        async def fetch(self, request):
            await asyncio.sleep(0)
            self.held += 1
            body = html("page", "/0", "/1", "/2").encode()
            headers = {"content-type": "text/html"}
            return skitter.Response(request.url, 200, headers, body, release=self.release)

        async def release(self):
            self.held -= 1

    router, fetcher, politeness = skitter.Router(), Instant(), skitter.Politeness()

    @router.default
    async def page(ctx):
        await ctx.send("/api")
        await ctx.enqueue_links()

    async def work():
        urls = [f"http://127.0.0.{n}/0" for n in (1, 2)]
        if kind == "run":
            return await crawler.run(urls, fresh=True)
        async with crawler.stream(urls, follow=kind == "follow") as results:
            return [result async for result in results]

    storage = skitter.MemoryStorage()
    crawler = Crawler(router, fetcher=fetcher, politeness=politeness, storage=storage)
    tasks = asyncio.all_tasks()
    for turns in itertools.count():
        politeness._robots.clear()
        task = asyncio.create_task(work())
        for _ in range(turns):
            await asyncio.sleep(0)
        if task.done():
            break
        while not task.done():  # Again and again, so that the clean-up is cancelled as well.
            task.cancel()
            await asyncio.sleep(0)
        assert task.cancelled()
        assert asyncio.all_tasks() == tasks
        assert fetcher.held == 0
        assert not any(p.active or p.users or p.waiters for p in politeness.hosts())
        if (system := crawler.concurrency_system) is not None:
            assert (system.current_concurrency, system.is_running) == (0, False)
    assert turns > 10
    assert task.result()


async def test_leaving_a_stream_drops_its_work_and_spares_other_calls(serve):
    release = threading.Event()
    site = serve({"/quick": html("quick"), "*": lambda hit: release.wait(30) and html("held")})
    site.routes["/robots.txt"] = Reply(status=404)
    async with Crawler() as crawler:
        other = asyncio.create_task(crawler.fetch(site.url("/other")))
        async with crawler.stream(
            [site.url("/quick"), *(site.url(f"/{n}") for n in range(50))]
        ) as results:
            assert (await anext(results)).page.title == "quick"
        release.set()
        assert (await other).title == "held"
    assert len(page_hits(site)) <= 10


@pytest.mark.parametrize(
    ("call", "order"),
    [
        ({"follow": True}, [0, 1, 2, 3, 4, 5, 6]),
        ({"follow": "depth-first"}, [0, 1, 3, 4, 2, 5, 6]),
        ({"follow": True, "scorer": lambda url: int(url[-1])}, [0, 2, 6, 5, 1, 4, 3]),
        ({"follow": True, "max_depth": 1}, [0, 1, 2]),
        ({"follow": True, "max_pages": 4, "exclude": "/2"}, [0, 1, 3, 4]),
    ],
)
async def test_following_links(serve, tmp_path, call, order):
    site = serve(tree(7, fan=2))
    async with skitter.stream(site.url("/0"), max_concurrency=1, **call) as results:
        assert [result.page.title async for result in results] == [f"p{n}" for n in order]
    assert not list(tmp_path.iterdir())


async def test_a_query_steers_a_stream(serve):
    routes = {f"/{name}": html(name) for name in ("cooking", "sailing-knots", "gardens")}
    site = serve({"/": html("start", *routes)} | routes)
    scorer = skitter.Relevance("knots for sailing")
    async with skitter.stream(site.url(), follow=True, scorer=scorer, max_pages=2) as results:
        assert [result.page.title async for result in results] == ["start", "sailing-knots"]


async def test_a_large_stream_that_follows_links(serve):
    site = serve(tree(400))
    async with skitter.stream(site.url("/0"), follow=True, retry=QUICK) as results:
        assert sorted([result.page.title async for result in results]) == numbered(400)


def test_link_options_need_follow():
    with pytest.raises(ValueError, match="max_depth applies to links"):
        skitter.stream([], max_depth=0)


async def test_the_cache_serves_hits_without_waiting_for_the_host(serve):
    def tagged(hit):
        return (
            Reply(status=304)
            if hit.headers["If-None-Match"]
            else Reply(html("tagged"), headers={"ETag": '"1"'})
        )

    site = serve(
        {
            "/fresh": Reply(html("fresh"), headers={"Cache-Control": "max-age=600"}),
            "/tagged": tagged,
        }
    )
    urls = [site.url("/fresh"), site.url("/tagged")]
    for expected in (["miss", "miss"], ["hit", "revalidated"]):
        results = await skitter.fetch_many(urls, cache="enabled")
        assert [(r.cache, r.page.title) for r in results] == list(
            zip(expected, ["fresh", "tagged"], strict=True)
        )
    asked = len(site.hits)
    results = await skitter.fetch_many(
        urls * 3, cache="read_only", politeness=skitter.Politeness(delay=600)
    )
    assert ({result.cache for result in results}, len(site.hits)) == ({"hit"}, asked)
    [result] = await skitter.fetch_many(
        urls[:1], cache="disabled", options=FetchOptions(cache="enabled")
    )
    assert result.cache is None


async def test_a_stopped_call_still_answers_every_input(serve):
    site, crawler = serve(tree(3)), Crawler(politeness=skitter.Politeness(max_per_host=1))
    stop_at = skitter.FetchOptions(match=lambda url: crawler.stop() or True)
    urls = [site.url(f"/{n}") for n in range(3)]
    results = await crawler.fetch_many(urls, options=stop_at)
    assert [(result.url, result.error.cause) for result in results] == [
        (url, "cancelled") for url in urls
    ]
    with pytest.raises(skitter.RequestError, match="stopped"):
        await crawler.fetch(urls[0], options=stop_at)


async def test_a_sitemap_loader_is_refused_instead_of_giving_nothing(serve):
    with pytest.raises(TypeError, match="needs run"):
        await skitter.fetch_many(skitter.SitemapLoader(serve().url()))
