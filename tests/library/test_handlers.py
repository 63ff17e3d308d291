import asyncio
import json
import re
import typing
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import msgspec
import pydantic
import pytest

import skitter
from skitter import Context, Crawler, Request, RequestValidationError, Router
from tests.crawls import QUICK, following, in_turn, page_hits, slow, titles
from tests.servers import Reply, html, redirect


@dataclass
class AsDataclass:
    count: int
    day: date


class AsTypedDict(typing.TypedDict):
    count: int
    day: date


class AsModel(pydantic.BaseModel):
    count: int
    day: date


class AsStruct(msgspec.Struct):
    count: int
    day: date


@dataclass
class Constrained:
    count: Annotated[int, pydantic.Field(gt=0)]


def typed(schema, seen, **options):
    router = Router(**options)

    @router.route("ITEM")
    async def item(ctx: Context[schema]) -> None:
        seen.append(ctx.user_data)

    return router, item


@pytest.mark.parametrize("schema", [AsDataclass, AsTypedDict, AsModel, AsStruct])
async def test_user_data_is_coerced_and_mistakes_name_label_and_field(serve, schema):
    site, seen = serve({"/": html("x")}), []
    router, item = typed(schema, seen)
    await Crawler(router).run([item.request(site.url(), {"count": "3", "day": "2024-02-29"})])
    assert seen == [schema(count=3, day=date(2024, 2, 29))]
    for data, field in (({"count": "many", "day": "2024-02-29"}, "count"), ({"count": 1}, "day")):
        with pytest.raises(RequestValidationError) as raised:
            await Crawler(router).run([item.request(site.url(), data)])
        assert (raised.value.label, raised.value.field) == ("ITEM", field)


@pytest.mark.parametrize("data", [AsDataclass("many", date.min), Constrained(-1)])
async def test_existing_instances_are_checked_too(data):
    router, item = typed(type(data), [])
    with pytest.raises(RequestValidationError, match="'count'"):
        await Crawler(router).add_requests(item.request("http://127.0.0.1/", data))


async def test_without_validation_the_type_is_still_rebuilt(serve):
    site, seen = serve({"*": html("x")}), []
    router, item = typed(AsDataclass, seen, validate=False)
    sent = [AsDataclass(1, date.min), AsDataclass("many", None)]
    requests = [item.request(site.url(f"/{n}"), data) for n, data in enumerate(sent)]
    await Crawler(router, max_concurrency=1).run(requests)
    assert seen == sent


async def test_a_validator_function_and_annotations_as_text(serve):
    @dataclass
    class Local:
        name: str

    site, seen, router = serve({"*": html("x")}), [], Router()

    @router.default
    async def first(ctx: "Context[Local]") -> None:
        seen.append(ctx.user_data)
        await ctx.enqueue(second.request("/2", {"n": "4"}))
        with pytest.raises(RequestValidationError, match="field 'n'"):
            await ctx.enqueue(second.request("/3", {}))

    @router.route("SECOND", validate=lambda data: {"n": int(data["n"])})
    async def second(ctx) -> None:
        seen.append(ctx.user_data)

    await Crawler(router).run([Request(site.url(), user_data={"name": "a"})])
    assert seen == [Local("a"), {"n": 4}]


async def test_stored_data_that_does_not_fit_fails_without_retries(serve):
    site, seen = serve({"/": html("x")}), []
    queue = await skitter.RequestQueue.open()
    await queue.add_request(Request(site.url(), label="ITEM", user_data={"count": []}))
    run = await Crawler(typed(AsDataclass, seen)[0]).run(queue)
    [failure] = await run.failures()
    assert (failure.cause, failure.request.retry_count, seen) == ("invalid user data", 0, [])


async def test_labels_are_checked():
    router, item = typed(AsDataclass, [])
    with pytest.raises(ValueError, match="already has a route labelled 'ITEM'"):
        router.route("ITEM")(item.handler)
    with pytest.raises(TypeError, match="async function"):
        router.default(lambda ctx: None)
    with pytest.raises(RequestValidationError, match=r"'IETM'.*no such route"):
        await Crawler(router).run([Request("http://127.0.0.1/", label="IETM")])


async def test_middleware_runs_in_order_before_the_handler(serve):
    router, calls = Router(), []

    def step(name):
        async def call(ctx):
            calls.append(name)

        return call

    router.use(step("first"))
    router.default(step("handler"))
    router.use(step("second"))
    await Crawler(router).run(serve({"/": html("x")}).url())
    assert calls == ["first", "second", "handler"]


async def test_a_handler_that_raises_loses_only_its_own_writes(serve):
    site, router, events = serve({"*": lambda hit: html(hit.target)}), Router(), []

    @router.default
    async def page(ctx):
        name, tries = ctx.page.title, ctx.request.retry_count
        await ctx.push_data({"title": f"{name} {tries}"})
        await ctx.set_value(f"{name} {tries}", 1)
        if name in ("/flaky", "/broken"):
            await ctx.enqueue(f"{name}-child-{tries}")
        if name == "/broken" or (name == "/flaky" and tries < 2):
            raise KeyError("price")

    crawler = Crawler(router, retry=QUICK)

    @crawler.error_handler
    async def before_retry(ctx, error):
        events.append(("retry", ctx.page.title, type(error)))

    @crawler.failed_request_handler
    async def failed(ctx, error):
        events.append(("failed", ctx.page.title, type(error)))

    run = await crawler.run([site.url("/flaky"), site.url("/broken")])
    assert await titles(run) == await run.store.keys(prefix="/") == ["/flaky 2", "/flaky-child-2 0"]
    assert [event for event in events if event[1] == "/broken"] == [
        *[("retry", "/broken", KeyError)] * 3,
        ("failed", "/broken", KeyError),
    ]
    [failure] = await run.failures()
    assert (failure.cause, failure.request.errors) == ("KeyError", ("KeyError: 'price'",) * 4)
    assert run.statistics.retries == 5


async def test_what_is_retried_and_what_is_not(serve):
    routes = {
        "/404": Reply(status=404),
        "/500": Reply(status=500),
        "/reset": lambda hit: None,
        "/recovers": in_turn(Reply(status=502), html("recovers")),
        "/loop": redirect("/loop"),
        "/mailto": redirect("mailto:a@b.test"),
        "/give-up": html("give up"),
    }
    site, router = serve(routes), following()

    @router.use
    async def give_up(ctx):
        if ctx.page.title == "give up":
            raise skitter.NonRetryableError("sold out")

    run = await Crawler(router, retry=QUICK).run(list(map(site.url, routes)))
    failures = {
        f.url.rpartition("/")[2]: (f.cause, f.request.retry_count) for f in await run.failures()
    }
    assert failures == {
        "404": ("HTTP 404", 0),
        "500": ("HTTP 500", 3),
        "reset": ("connection reset", 3),
        "loop": ("redirect loop", 0),
        "mailto": ("bad redirect", 0),
        "give-up": ("not retryable", 0),
    }
    assert await titles(run) == ["recovers"]


async def test_an_error_handler_can_mend_the_request_or_give_up(serve):
    site = serve({"/": lambda hit: html("in") if hit.headers["X-Key"] else Reply(status=500)})
    site.routes["/hopeless"] = Reply(status=500)

    async def mend(ctx, error):
        if ctx.request.url.endswith("hopeless"):
            raise skitter.NonRetryableError
        ctx.request.headers = {"x-key": "1"}

    async def broken(ctx, error):
        raise RuntimeError("a bug in the error handler")

    crawler = Crawler(following(), retry=QUICK, error_handler=mend, failed_request_handler=broken)
    run = await crawler.run([site.url(), site.url("/hopeless")])
    assert (await titles(run), site.targets.count("/hopeless")) == (["in"], 1)


async def test_handler_timeouts(serve):
    site, router = serve({"*": lambda hit: html(hit.target), "/api": slow(0.9, "late")}), Router()

    @router.default(timeout=0.4)
    async def page(ctx):
        if ctx.page.title == "/extends":
            ctx.extend_timeout(60)
        if ctx.page.title == "/sends":
            await ctx.send("/api")
        else:
            await asyncio.sleep(0.9 if ctx.page.title == "/extends" else 60)
        await ctx.push_data({"title": ctx.page.title})

    crawler = Crawler(router, retry=skitter.Retry(max_retries=0))
    run = await crawler.run([site.url(path) for path in ("/hangs", "/extends", "/sends")])
    assert await titles(run) == ["/extends", "/sends"]
    assert run.statistics.errors == {"handler timeout": 1}


async def test_link_options_and_skips(serve):
    links = ["/a.html", "/b.html", "/c.pdf", "/drop.html", "http://127.0.0.2:9/", "mailto:x@y.test"]
    site, skips = serve({"/": html("start", *links), "*": lambda hit: html(hit.target)}), []

    def transform(request):
        request.url = request.url.replace("b.html", "b2.html")
        return "drop" not in request.url and request

    router = following(exclude=re.compile(r"\.pdf$"), transform=transform)
    run = await Crawler(router).run(site.url(), on_skip=lambda url, reason: skips.append(reason))
    assert await titles(run) == ["/a.html", "/b2.html", "start"]
    assert sorted(skips) == ["excluded", "not a web link", "out of scope", "transform"]
    assert run.statistics.skips == dict.fromkeys(skips, 1)
    limited = await Crawler(following(selector="li:not(:first-child) a", limit=1)).run(site.url())
    assert await titles(limited) == ["/b.html", "start"]


async def test_a_redirect_to_another_host_does_not_move_the_crawl(serve):
    home = serve({"/back": html("back")})
    away = serve({"/": html("away", "/deeper", home.url("/back"))}, host="127.0.0.2")
    home.routes["/"] = redirect(away.url())
    assert await titles(await Crawler(following()).run(home.url())) == ["away", "back"]
    assert "/deeper" not in away.targets


async def test_credentials_stay_with_their_origin_and_out_of_storage(serve, tmp_path):
    away = serve({"*": html("away")})
    home = serve({"/": html("start", "/inner", "/out", away.url("/linked")), "/inner": html("in")})
    home.routes["/out"] = redirect(away.url("/landed"))
    options = skitter.FetchOptions(headers={"X-Api-Key": "hunter2"})
    start = home.url().replace("://", "://ann:hunter2@")
    async with skitter.SqliteStorage() as storage:
        await Crawler(following(), storage=storage).run(start, options=options)
    assert all(hit.headers["X-Api-Key"] and hit.headers["Authorization"] for hit in home.hits)
    assert {"/linked", "/landed"} <= set(away.targets)
    await skitter.fetch(Request(home.url("/out"), headers={"Cookie": "a=b", "X-Api-Key": "k"}))
    for hit in away.hits:
        assert not {"x-api-key", "authorization", "cookie"} & {name.lower() for name in hit.headers}
    stored = (tmp_path / ".skitter/skitter.db").read_bytes()
    assert b"hunter2" not in stored
    assert home.hits[0].headers["Authorization"].split()[1].encode() not in stored


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (307, "POST", b"a=1")])
async def test_a_redirected_post(serve, status, method, body):
    site = serve({"/": redirect("/next", status), "/next": html("next")})
    await skitter.fetch(Request.post(site.url(), form={"a": "1"}))
    last = site.hits[-1]
    assert (last.method, last.body, "Content-Type" in last.headers) == (method, body, bool(body))


async def test_send_and_download_work_with_every_slot_taken(serve):
    content = bytes(range(256)) * 12_000
    site = serve(
        {
            "/": html("start"),
            "/robots.txt": Reply(
                "User-agent: *\nDisallow: /api\nDisallow: /private", type="text/plain"
            ),
            "/api": in_turn(Reply(status=500), Reply('{"n": 1}', type="application/json")),
            "/file.bin": in_turn(
                Reply(iter([b"broken off"]), headers={"Content-Length": "99"}),
                Reply(content, type="application/zip"),
            ),
        }
    )
    router = Router()

    @router.default
    async def page(ctx):
        answer = await ctx.send(Request.post("/api", json={"q": 1}))
        with pytest.raises(skitter.RequestError, match="robots"):
            await ctx.download("/private")
        await ctx.push_data(json.loads(answer.body) | {"key": await ctx.download("file.bin")})

    politeness = skitter.Politeness(max_per_host=1)
    run = await Crawler(router, max_concurrency=1, politeness=politeness, retry=QUICK).run(
        site.url()
    )
    assert await run.dataset.values() == [{"n": 1, "key": site.url("/file.bin")}]
    assert await run.store.get_value(site.url("/file.bin")) == content


async def test_links_to_other_types_are_skipped_but_requests_for_them_are_not(serve):
    image = Reply(b"\x89PNG", type="image/png")
    site, router = (
        serve({"/": html("start", "/linked"), "/linked": image, "/asked": image}),
        Router(),
    )

    @router.default
    async def page(ctx):
        await ctx.push_data({"title": ctx.response.media_type})
        if ctx.response.media_type == "text/html":
            await ctx.enqueue_links()
            await ctx.enqueue("/asked")

    run = await Crawler(router).run(site.url())
    assert await titles(run) == ["image/png", "text/html"]
    assert run.statistics.skips == {"not a page": 1}


async def test_a_page_served_as_plain_bytes_is_known_by_its_name(serve):
    untyped = Reply(html("untyped"), type="application/octet-stream")
    site = serve({"/": html("start", "/a.html", "/b.zip"), "/a.html": untyped, "/b.zip": untyped})
    assert await titles(await Crawler(following()).run(site.url())) == ["start", "untyped"]


async def test_a_login_survives_a_resume(serve):
    site = serve({"/": Reply(html("login", "/a"), headers={"Set-Cookie": "user=ann"})})
    site.routes["/a"] = lambda hit: html(hit.headers.get("Cookie", "nobody"))
    await Crawler(following()).run(site.url(), max_pages=1)
    assert await titles(await Crawler(following()).run(site.url())) == ["login", "user=ann"]
    assert page_hits(site) == ["/", "/a"]


async def test_a_blocked_session_is_replaced(serve):
    site = serve({"/": in_turn(Reply(status=403, headers={"Set-Cookie": "bot=1"}), html("in"))})
    crawler = Crawler(following(), sessions=skitter.Sessions(size=1), retry=QUICK)
    assert await titles(await crawler.run(site.url())) == ["in"]
    assert "Cookie" not in site.hits[-1].headers


async def test_state_that_cannot_be_saved_names_its_field_and_loses_no_item(serve):
    router = following()

    @router.use
    async def spoil(ctx):
        (await ctx.use_state())["handle"] = object()

    with pytest.raises(TypeError, match="field 'handle' of the state"):
        await Crawler(router).run(serve({"/": html("kept")}).url())
    assert await titles(await skitter.open_run()) == ["kept"]
