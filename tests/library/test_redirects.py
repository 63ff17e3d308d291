"""Redirects together with scope, limits, re-crawls and backends."""

import pytest

import skitter
from skitter import Crawler
from tests.crawls import QUICK, following, in_turn, page_hits, slow, titles
from tests.servers import Reply, html, redirect
from tests.storage.minimal_backend import MinimalStorage

backends = pytest.mark.parametrize("backend", [skitter.MemoryStorage, MinimalStorage])


@backends
async def test_a_redirect_costs_no_second_download_and_keeps_the_anchor(serve, backend):
    other = serve({"/": html("other", "/more"), "/more": html("more")}, host="127.0.0.2")
    site = serve({"/": html("start", "/out"), "/out": redirect(other.url())})
    run = await Crawler(following(), storage=backend()).run(site.url())
    assert (await titles(run), page_hits(other)) == (["other", "start"], ["/"])
    assert (run.status, run.pending, run.notices) == ("finished", 0, [])


@backends
async def test_a_redirected_page_is_no_duplicate_of_its_own_first_try(serve, backend):
    site = serve({"/a": redirect("/b"), "/b": html("b")})
    router = skitter.Router()

    @router.default
    async def page(ctx):
        assert ctx.request.retry_count
        await ctx.push_data({"title": ctx.page.title})

    crawler = Crawler(router, storage=backend(), retry=skitter.Retry(backoff=0))
    assert await titles(await crawler.run(site.url("/a"))) == ["b"]


async def test_a_start_url_that_leaves_its_hostname_says_so(serve):
    other = serve({"/": html("other", "/more")}, host="127.0.0.2")
    site = serve({"/": redirect(other.url())})
    [notice] = (await Crawler(following()).run(site.url())).notices
    assert f"Start from {other.url()}" in notice
    for router, call in (
        (following(strategy="all"), {}),
        (following(), {"max_depth": 0}),
        (following(), {"max_depth": 0, "scope": "host"}),
    ):
        assert (await Crawler(router).run(site.url(), **call)).notices == []


@pytest.mark.parametrize(
    ("starts", "limit"), [(["/"], 2), (["/short", "/long"], 1)], ids=["links", "start URLs"]
)
async def test_a_short_cut_by_redirect_sets_the_depth(serve, starts, limit):
    site = serve(
        {
            "/": html("start", "/short", "/long"),
            "/short": slow(0.5, redirect("/hub")),
            "/long": html("long", "/hub"),
            "/hub": html("hub", "/leaf"),
            "/leaf": html("leaf", "/beyond"),
        }
    )
    run = await Crawler(following()).run([site.url(each) for each in starts], max_depth=limit)
    assert set(await titles(run)) - {"start"} == {"hub", "leaf", "long"}


async def test_a_temporary_redirect_removes_no_record(serve):
    pages = {"/": html("start", "/a", "/b"), "/a": html("a"), "/b": html("b")}
    site = serve(dict(pages))
    crawler = Crawler(following())
    await crawler.run(site.url(), recrawl=True)
    site.routes = dict.fromkeys(pages, redirect("/closed")) | {"/closed": html("closed")}
    run = await crawler.run(site.url(), recrawl=True)
    assert await titles(run) == ["a", "b", "closed", "start"]
    assert run.statistics.skips == {"redirected for now": 3}
    site.routes = pages
    assert await titles(await crawler.run(site.url(), recrawl=True)) == ["a", "b", "start"]


async def test_a_recrawl_follows_a_pointer_to_its_new_target(serve):
    pointer = in_turn(redirect("/1"), redirect("/2"))
    site = serve({"/latest": pointer, "/1": html("one"), "/2": html("two")})
    crawler = Crawler(following())
    await crawler.run(site.url("/latest"), recrawl=True)
    del site.routes["/1"]
    assert await titles(await crawler.run(site.url("/latest"), recrawl=True)) == ["two"]


async def test_a_new_link_to_a_redirects_target_brings_it_nearer(serve):
    site = serve({"/": html("start", "/a"), "/a": html("a", "/old"), "/old": redirect("/new", 301)})
    site.routes |= {"/new": html("new", "/leaf"), "/leaf": html("leaf")}
    crawler = Crawler(following())
    await crawler.run(site.url(), recrawl=True, max_depth=2)
    site.routes["/"] = html("start", "/a", "/new")
    run = await crawler.run(site.url(), recrawl=True, max_depth=2)
    assert await titles(run) == ["a", "leaf", "new", "start"]


async def test_only_harmless_headers_follow_a_start_url_to_another_origin(serve):
    other = serve({"/": html("other")}, host="127.0.0.2")
    site = serve({"/": redirect(other.url())})
    options = skitter.FetchOptions(headers={"Cookie": "a=b", "Accept-Language": "de"})
    run = await Crawler(following()).run(site.url(), options=options, scope="all")
    headers = other.hits[-1].headers
    assert (headers["Cookie"], headers["Accept-Language"]) == (None, "de")
    [notice] = run.notices
    assert f"{other.port}, which is not sent cookie" in notice


@pytest.mark.parametrize(
    ("field", "value", "hits"),
    [
        ("headers", {"X-Try": "2"}, ["POST /form", "GET /done", "POST /form", "GET /done"]),
        ("url", "/done", ["POST /form", "GET /done", "POST /done"]),
        ("timeout", 5, ["POST /form", "GET /done", "GET /done"]),
        ("url", "mailto:x", ["POST /form", "GET /done", "GET /done"]),
        ("user_data", object(), ["POST /form", "GET /done", "GET /done"]),
        ("label", "NO ROUTE", ["POST /form", "GET /done", "GET /done"]),
        ("headers", ["X-Try"], ["POST /form", "GET /done", "GET /done"]),
    ],
)
async def test_an_error_handlers_edits_count_after_a_redirect(serve, field, value, hits):
    site = serve({"/form": redirect("/done", 303), "/done": in_turn(Reply(status=500), html("ok"))})

    async def edit(ctx, error):
        setattr(ctx.request, field, value)

    crawler = Crawler(following(), retry=QUICK, error_handler=edit)
    run = await crawler.run(skitter.Request.post(site.url("/form"), form={"a": "b"}))
    assert await titles(run) == ["ok"]
    assert [f"{hit.method} {hit.target}" for hit in site.hits[1:]] == hits


async def test_a_failed_page_that_redirects_lead_to_has_one_record_and_no_failure(serve):
    site = serve({"/page": in_turn(Reply(status=500), html("page"))})
    site.routes |= {alias: slow(0.3, redirect("/page")) for alias in ("/a", "/b")}
    crawler = Crawler(following(), retry=skitter.Retry(max_retries=0))
    starts = [site.url(target) for target in ("/page", "/a", "/b")]
    for again in (False, True):
        run = await crawler.run(starts, retry_failed=again)
        assert (await titles(run), await run.failures()) == (["page"], [])
        assert (run.statistics.failed, run.pending) == (0, 0)


async def test_a_recrawl_takes_a_short_cut_that_was_down_at_first(serve):
    site = serve({"/": html("start", "/a", "/short"), "/a": html("a", "/b")})
    site.routes |= {"/b": html("b", "/hub"), "/hub": html("hub", "/leaf"), "/leaf": html("leaf")}
    site.routes["/short"] = in_turn(Reply(status=500), html("short", "/hub"))
    crawler = Crawler(following(), retry=skitter.Retry(max_retries=0))
    for retry_failed in (False, True, False):
        run = await crawler.run(site.url(), max_depth=3, recrawl=True, retry_failed=retry_failed)
    assert "leaf" in await titles(run)
