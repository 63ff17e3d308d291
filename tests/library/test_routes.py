"""Each way by which a request reaches a route, and the ways of writing a handler."""

import asyncio
import functools
import re
from dataclasses import dataclass

import pytest

import skitter
from skitter import Context, Crawler, Request, RequestValidationError, Router
from tests.crawls import QUICK, following, page_hits, titles, until
from tests.servers import Reply, html, redirect


@dataclass
class Item:
    count: int


def shop(add):
    """The default route calls `add(ctx, item_route)`."""
    router = Router()

    @router.route("ITEM")
    async def item(ctx: Context[Item]) -> None:
        await ctx.push_data({"title": repr(ctx.user_data)})

    @router.default
    async def listing(ctx: Context[None]) -> None:
        await add(ctx, item)

    return router, item


ADDITIONS = {
    "enqueue": lambda data: lambda ctx, item: ctx.enqueue(item.request("/item", data)),
    "links": lambda data: lambda ctx, item: ctx.enqueue_links(route=item, user_data=data),
    "transform": lambda data: (
        lambda ctx, item: ctx.enqueue_links(transform=lambda link: item.request(link.url, data))
    ),
}


@pytest.mark.parametrize("way", ADDITIONS)
async def test_a_handlers_requests_are_validated_and_a_mismatch_is_not_retried(serve, way):
    site = serve({"/": html("start", "/item"), "/item": html("item")})
    run = await Crawler(shop(ADDITIONS[way]({"count": "x"}))[0], retry=QUICK).run(site.url())
    [failure] = await run.failures()
    assert (failure.cause, page_hits(site)) == ("invalid user data", ["/"])
    assert "route 'ITEM', field 'count'" in failure.message
    run = await Crawler(shop(ADDITIONS[way]({"count": "3"}))[0]).run(site.url())
    assert await titles(run) == ["Item(count=3)"]


async def test_requests_added_from_outside_are_validated(serve):
    site, runs = serve({"*": html("page")}), asyncio.Queue()
    router, item = shop(None)
    wrong, stray = item.request(site.url(), {"count": "x"}), Request(site.url(), label="STRAY")
    crawler = Crawler(router)
    with pytest.raises(RequestValidationError, match="'count'"):
        await crawler.run(iter([wrong]))
    live = asyncio.create_task(crawler.run(keep_alive=True, on_start=runs.put))
    run = await runs.get()
    for add in (crawler.add_requests, run.queue.add_requests):
        for request, problem in ((wrong, "'count'"), (stray, "no such route")):
            with pytest.raises(RequestValidationError, match=problem):
                await add([request])
    await run.queue.add_request(item.request(site.url(), {"count": "3"}))
    await until(lambda: crawler.snapshot().done)
    crawler.stop()
    assert await titles(await live) == ["Item(count=3)"]


async def test_a_label_without_a_route_raises_in_the_handler_that_enqueues_it(serve):
    async def add(ctx, item):
        with pytest.raises(RequestValidationError, match="no such route"):
            await ctx.enqueue(Request("/item", label="STRAY"))
        await ctx.push_data({"title": "raised"})

    assert await titles(await Crawler(shop(add)[0]).run(serve({"/": "x"}).url())) == ["raised"]


async def test_a_sitemaps_pages_cannot_go_to_a_route_that_they_do_not_fit(serve):
    site = serve({"*": html("page")})
    site.routes["/map.txt"] = site.url("/page")
    router, item = shop(None)
    with pytest.raises(RequestValidationError, match="route 'ITEM'"):
        await Crawler(router).run(skitter.SitemapLoader(site.url("/map.txt"), route=item))
    with pytest.raises(RequestValidationError, match="no such route"):
        await Crawler(following()).run(skitter.SitemapLoader(site.url("/map.txt"), route=item))
    assert not site.hits


async def test_a_sitemap_loader_uses_its_credentials_and_reports_what_is_no_sitemap(serve):
    def private(hit):
        body = site.url("/page") if hit.target == "/map.txt" else html(hit.target)
        return body if hit.headers["Authorization"] else Reply(status=401)

    site = serve({"*": private})
    origin = site.origin.replace("://", "://ann:secret@")
    loader = skitter.SitemapLoader([f"{origin}/map.txt", f"{origin}/docs/"])
    run = await Crawler(following()).run(loader)
    assert await titles(run) == ["/page"]
    assert run.notices == [f"{site.url('/docs/')} is not a sitemap, or lists nothing."]


def module_with(annotation):
    """A module that imports nothing at run time."""
    names = {"Item": Item}
    source = f"""
async def plain(ctx: {annotation!r}, extra=None): ...
class Object:
    async def __call__(self, ctx: {annotation!r}): ...
"""
    exec(source, names)
    return names


@pytest.mark.parametrize("annotation", ["Context[Item]", "skitter.Context[Item]"])
@pytest.mark.parametrize(
    "handler",
    [
        lambda m: m["plain"],
        lambda m: functools.partial(m["plain"], extra=1),
        lambda m: m["Object"](),
    ],
    ids=["function", "partial", "object"],
)
def test_annotations_as_text_need_no_import_of_the_context(annotation, handler):
    route = Router().default(handler(module_with(annotation)))
    assert route.user_data_of(Request("/", user_data={"count": "3"})) == Item(3)


def test_an_annotation_that_cannot_be_read_is_named_unless_validation_is_off():
    handler, request = module_with("Context[Unknown]")["plain"], Request("/", user_data=1)
    with pytest.raises(NameError, match=r"annotation of <function plain.*'Unknown'"):
        Router().default(handler).check(request)
    assert Router(validate=False).default(handler).user_data_of(request) == 1


async def no_argument(): ...


async def later(value): ...


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda: Router(timeout=None), "timeout"),
        (lambda: Router(validate="no"), "validate"),
        (lambda: Router().route("A", validate=later), "validate"),
        (lambda: Router().default(no_argument), "one argument"),
        (lambda: Router().use(no_argument), "one argument"),
        (lambda: skitter.FetchOptions(match=later), "plain function"),
        (lambda: skitter.FetchOptions(match=re.compile(b"a")), "match"),
    ],
)
def test_a_mistake_raises_where_it_is_made(mistake, named):
    with pytest.raises((TypeError, ValueError), match=named):
        mistake()


async def test_a_routes_own_timeout_outranks_the_routers(serve):
    site, router = serve({"*": html("page")}), Router(timeout=0.05)

    async def slow(ctx):
        await asyncio.sleep(0.8)

    starts = [
        router.default(slow).request(site.url("/hurried")),
        router.route("PATIENT", timeout=60)(slow).request(site.url("/patient")),
    ]
    run = await Crawler(router, retry=skitter.Retry(max_retries=0)).run(starts)
    assert [(f.url, f.cause) for f in await run.failures()] == [(starts[0].url, "handler timeout")]


async def test_keys_decide_what_is_a_duplicate(serve):
    site = serve({"*": html("page")})
    page = site.url("/p?b=2&a=1")
    starts = [
        *(page, site.url("/p?a=1&utm_source=x&b=2#top")),
        *(Request(page, unique_key="own"), Request(site.url("/same-key"), unique_key="own")),
        *(Request(page).always_enqueued() for _ in range(2)),
        *(Request.post(page, json=body) for body in (1, 1, 2)),
    ]
    run = await Crawler(following()).run(starts)
    assert (run.statistics.done, page_hits(site)) == (6, ["/p?b=2&a=1"] * 6)


async def test_links_resolve_against_the_base_else_the_loaded_url(serve):
    site = serve({"*": lambda hit: html(hit.target), "/": redirect("/loaded/")})
    site.routes["/loaded/"] = html("loaded", "http://[", "javascript:go()", "ftp://x/", "based")
    site.routes["/loaded/based"] = '<title>based</title><base href="/other/"><a href="leaf">x</a>'
    run = await Crawler(following()).run(site.url())
    assert await titles(run) == ["/other/leaf", "based", "loaded"]


@pytest.mark.parametrize("nothing", [None, False, 0, ""])
async def test_a_transform_skips_with_anything_falsy(serve, nothing):
    site = serve({"*": html("start", "/a")})
    run = await Crawler(following(transform=lambda link: nothing)).run(site.url())
    assert (page_hits(site), run.statistics.skips) == (["/"], {"transform": 1})


LINKS = {
    "same-origin": ["http://shop.co.uk/a"],
    "same-hostname": ["https://shop.co.uk/a", "http://www.shop.co.uk/a"],
    "same-domain": ["http://docs.shop.co.uk/a"],
    "all": ["http://other.co.uk/a"],
}


@pytest.mark.parametrize("strategy", [*LINKS, None])
async def test_each_strategy_follows_more_than_the_one_before(strategy):
    links = [link for group in LINKS.values() for link in group]

    class Web:
        async def fetch(self, request):
            body = html(request.url, *(links if request.url.endswith("/") else ())).encode()
            return skitter.Response(request.url, 200, {"content-type": "text/html"}, body)

    run = await Crawler(following(strategy=strategy), fetcher=Web()).run("http://shop.co.uk/")
    expected = links[: links.index(LINKS[strategy or "same-hostname"][-1]) + 1]
    assert await titles(run) == sorted(["http://shop.co.uk/", *expected])


async def test_the_scope_filters_links_but_not_what_a_handler_enqueues(serve):
    site = serve({"*": lambda hit: html(hit.target), "/docs/": html("docs", "/linked", "x.old")})
    router = following()

    @router.use
    async def ask(ctx):
        await ctx.enqueue(["/asked", "/docs/asked.old"])

    run = await Crawler(router).run(site.url("/docs/"), scope="path", exclude="*.old")
    assert await titles(run) == ["/asked", "/docs/asked.old", "docs"]
