"""A second try neither repeats a result nor hides a page, on any backend."""

import asyncio
import random
from contextlib import suppress

import pytest

import skitter
from skitter import Crawler
from tests.crawls import QUICK, following, in_turn, titles, until
from tests.servers import Reply, html, redirect
from tests.storage.minimal_backend import MinimalStorage

built_in = pytest.mark.parametrize("backend", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres", "minimal"])
def backend(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return MinimalStorage() if request.param == "minimal" else "stored"


async def names(run, alias="further"):
    return sorted(item["name"] for item in await (await run.open_dataset(alias)).values())


async def resumed(router, backend, start):
    """The run that follows one which was cancelled while it handled its first page."""
    arrivals = []

    @router.use
    async def hang_at_first(ctx):
        arrivals.append(ctx.page.title)
        if len(arrivals) == 1:
            await asyncio.Event().wait()

    running = asyncio.create_task(Crawler(router, storage=backend).run(start))
    await until(lambda: arrivals)
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running
    return await Crawler(router, storage=backend).run(start)


async def test_a_page_is_reached_once_a_redirect_no_longer_leads_to_it(serve, backend):
    site = serve({"/random": in_turn(redirect("/1"), redirect("/2"))})
    site.routes |= {"/1": html("one"), "/2": html("two", "/1")}
    run = await resumed(following(), backend, site.url("/random"))
    assert (await titles(run), run.status, run.pending) == (["one", "two"], "finished", 0)


async def test_a_page_is_reached_when_a_retry_is_sent_elsewhere(serve, backend):
    site = serve({"/old": redirect("/1"), "/1": html("one"), "/2": html("two", "/1")})
    router = following()

    @router.use
    async def refuse_at_first(ctx):
        assert not ctx.request.url.endswith("/old")

    async def elsewhere(ctx, error):
        ctx.request.url = site.url("/2")

    crawler = Crawler(router, storage=backend, retry=QUICK, error_handler=elsewhere)
    assert await titles(await crawler.run(site.url("/old"))) == ["one", "two"]


async def test_a_page_is_reached_when_the_failure_that_led_to_it_is_mended(serve, backend):
    site = serve({"/a": in_turn(redirect("/b"), html("a", "/b")), "/b": html("b")})
    router, arrivals = following(), []

    @router.use
    async def fail_at_first(ctx):
        arrivals.append(ctx.page.title)
        if len(arrivals) == 1:
            raise skitter.NonRetryableError("not yet")

    crawler = Crawler(router, storage=backend)
    assert (await crawler.run(site.url("/a"))).statistics.failed == 1
    assert await titles(await crawler.run(site.url("/a"), retry_failed=True)) == ["a", "b"]


async def test_a_further_dataset_gets_the_items_of_the_successful_try_alone(serve, backend):
    site = serve({"/": html("start", "/a", "/never"), "/a": html("a"), "/never": html("never")})
    router, opened = following(), []

    @router.use
    async def note(ctx):
        # Every handler uses what the first has opened, from a task of its own.
        opened.append(await ctx.open_dataset("further"))
        await asyncio.gather(opened[0].push_data({"name": ctx.page.title}))
        assert ctx.request.retry_count
        assert ctx.page.title != "never"

    async def failed(ctx, error):
        await (await ctx.open_dataset("failed")).push_data({"name": ctx.page.title})

    crawler = Crawler(router, storage=backend, retry=QUICK, failed_request_handler=failed)
    run = await crawler.run(site.url())
    assert (await names(run), await names(run, "failed")) == (["a", "start"], ["never"])
    await opened[0].push_data({"name": "later"})
    assert await names(run) == ["a", "later", "start"]
    assert (await opened[0].get_metadata()).item_count == 3


async def test_a_task_that_outlives_its_handler_still_stores_its_items(serve, backend):
    router, tasks, is_over = following(), [], asyncio.Event()

    async def push_later(dataset):
        await is_over.wait()
        await dataset.push_data({"name": "late"})

    @router.use
    async def leave_a_task(ctx):
        tasks.append(asyncio.create_task(push_later(await ctx.open_dataset("further"))))

    async with Crawler(router, storage=backend) as crawler:
        run = await crawler.run(serve({"/": html("start")}).url())
        is_over.set()
        await asyncio.gather(*tasks)
        assert await names(run) == ["late"]


async def test_a_resumed_page_adds_to_a_further_dataset_once(serve, backend):
    site, router = serve({"/": html("start")}), following()

    @router.use
    async def note(ctx):
        await (await ctx.open_dataset("further")).push_data({"name": ctx.page.title})

    assert await names(await resumed(router, backend, site.url())) == ["start"]


@built_in
async def test_a_recrawl_updates_a_further_dataset(serve, backend):
    site = serve({f"/{name}": html(name, text=f"{name} 1") for name in "abcd"})
    starts, router = [site.url(target) for target in site.routes], following()

    @router.use
    async def note(ctx):
        if (text := ctx.page.css("p")[0].text) != "nothing":
            await (await ctx.open_dataset("further")).push_data({"name": text})

    crawler = Crawler(router, storage=backend)
    earlier = await crawler.run(starts, recrawl=True)
    await crawler.run(starts, recrawl=True, fresh=True)
    site.routes["/a"] = html("a", text="a 2")
    site.routes["/b"] += "<!-- Only this is new. -->"
    site.routes["/c"] = Reply(status=404)
    run = await crawler.run(starts, recrawl=True)
    assert await names(run) == ["a 2", "b 1", "d 1"]
    assert run.statistics.changes == {"changed": 1, "same": 2, "gone": 1}
    site.routes["/d"] = html("d", text="nothing")
    run = await crawler.run(starts, recrawl=True)
    assert await names(run) == ["a 2", "b 1"]
    assert (await (await run.open_dataset("further")).get_data()).total == 2
    assert await names(earlier) == ["a 1", "b 1", "c 1", "d 1"]


@pytest.mark.parametrize("seed", range(3))
async def test_every_page_has_one_record_however_redirects_shift(serve, backend, seed):
    dice = random.Random(seed)
    pages, pointers = [f"/{n}" for n in range(12)], [f"/to/{n}" for n in range(6)]
    # Each page has a way to it without a redirect, often found after the one with.
    routes = {
        page: html(page, *dice.sample(pointers, 2), *pages[n + 1 : n + 2])
        for n, page in enumerate(pages)
    }

    def shifting(targets):
        return lambda hit: redirect(dice.choice(targets), dice.choice([301, 302]))

    routes |= {pointer: shifting(pages + pointers[n + 1 :]) for n, pointer in enumerate(pointers)}
    site, router, troubles, stops = serve(routes), following(), set(), []

    @router.use
    async def trouble_once(ctx):
        await (await ctx.open_dataset("further")).push_data({"name": ctx.page.title})
        if ctx.request.url not in troubles and dice.random() < 0.6:
            troubles.add(ctx.request.url)
            if dice.random() < 0.5:
                raise RuntimeError("try again")
            stops.append(asyncio.create_task(crawler.teardown()))
            await asyncio.Event().wait()

    crawler = Crawler(router, storage=backend, retry=QUICK)
    recrawl = not isinstance(backend, MinimalStorage)
    for _ in range(3 if recrawl else 1):
        while (run := await crawler.run(site.url("/0"), recrawl=recrawl)).status != "finished":
            await asyncio.gather(*stops)
        assert await titles(run) == await names(run) == sorted(pages)
        assert (run.pending, run.statistics.failed) == (0, 0)
        troubles.clear()
        for page in dice.sample(pages, 6):
            routes[page] += "<!-- new -->"
