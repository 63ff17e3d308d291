"""The browser under the engine and the command line."""

import asyncio
import json
import subprocess
import sys
import threading
import time

import pytest

import skitter
from tests.browser.helpers import PROSE, alive, filled, processes_of, shell, until
from tests.servers import Reply, html, redirect

pytestmark = pytest.mark.usefixtures("chromium")


def crawl_command(url, *options):
    command = [sys.executable, "-m", "skitter", "crawl", url, "-o", "-", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    return {record["url"]: record for record in map(json.loads, done.stdout.splitlines())}, done


def test_the_command_line_renders_what_needs_it_and_keeps_to_robots_txt(serve):
    links = "".join(f"<a href=/{name}>{name}</a> " for name in ("static", "leaves", "challenge"))
    site = serve(
        {
            "/robots.txt": Reply("User-agent: *\nDisallow: /private", type="text/plain"),
            "/": shell(f"root.innerHTML = '<p>{PROSE}</p>{links}'"),
            "/static": html("Static"),
            "/leaves": shell("location = '/private'"),
            "/challenge": Reply("<title>Just a moment...</title>", 403),
        }
    )
    records, done = crawl_command(site.url())
    assert set(records) == {site.url(), site.url("/static")}
    assert PROSE.strip() in records[site.url()]["markdown"]
    assert "/private" not in site.targets
    assert site.targets.count("/") == 1
    assert "blocked" in done.stderr


def test_a_recrawl_sees_new_content_behind_an_unchanged_shell(serve):
    page = shell("fetch('/data').then(r => r.text()).then(text => root.textContent = text)")

    def unchanged(hit):
        return (
            Reply(status=304) if hit.headers["If-None-Match"] else Reply(page, 200, {"ETag": "1"})
        )

    site = serve({"/": unchanged})
    for text, change in (("Pears", "new"), ("Plums", "changed")):
        site.routes["/data"] = f"{text}. {PROSE}"
        record = crawl_command(site.url())[0][site.url()]
        assert (record["markdown"][:5], record["change"]) == (text, change)


async def test_killing_the_browser_loses_no_page_and_repeats_no_handler(serve):
    site, router, handled = serve({"*": filled("page")}), skitter.Router(), []
    urls = [site.url(f"/{number}") for number in range(16)]

    @router.default
    async def page(ctx):
        handled.append(ctx.request.url)
        if len(handled) in (2, 8):
            for process in alive(processes_of(browser))[:1]:
                process.kill()
        await ctx.push_data({"complete": PROSE.strip() in ctx.page.markdown})

    async with skitter.Browser(max_tabs=3) as browser:
        run = await skitter.Crawler(router, fetcher=browser).run(urls)
    assert sorted(handled) == sorted(urls)
    assert await run.dataset.values() == [{"complete": True}] * 16
    assert run.statistics.retries > 0


async def test_leaving_a_stream_frees_its_tabs(serve):
    site = serve({"*": filled("page")})
    async with skitter.Browser(max_tabs=3) as browser, skitter.Crawler(fetcher=browser) as crawler:
        async with crawler.stream([site.url(f"/{number}") for number in range(50)]) as results:
            assert (await anext(results)).ok
        assert browser.stats()["busy_tabs"] == 0
        assert (await crawler.fetch_many([site.url()]))[0].ok


@pytest.mark.parametrize("fetcher", ["Browser", "Adaptive"])
@pytest.mark.parametrize("mode", ["never", "always"])
async def test_handlers_that_hold_every_tab_can_send_within_the_hosts_limit(serve, fetcher, mode):
    at_host, crowded = threading.Lock(), []

    def answer(hit):
        if at_host.acquire(blocking=False):
            time.sleep(0.02)
            at_host.release()
        else:
            crowded.append(hit.target)
        return filled(hit.target)

    site, router = serve({"/robots.txt": Reply(status=404), "*": answer}), skitter.Router()

    @router.default
    async def page(ctx):
        await asyncio.sleep(0.3)  # Meanwhile the next page takes the host, and waits for a tab.
        reply = await ctx.send(skitter.Request(site.url("/more"), render=skitter.Render(mode=mode)))
        await ctx.push_data({"rendered": reply.rendered, "title": await ctx.browser_page.title()})

    async with skitter.Browser(max_tabs=2) as browser, asyncio.timeout(60):
        run = await skitter.Crawler(
            router,
            fetcher=browser if fetcher == "Browser" else skitter.Adaptive(browser=browser),
            politeness=skitter.Politeness(max_per_host=1),
        ).run([site.url(f"/{number}") for number in range(6)])
    assert await run.dataset.values() == [{"rendered": mode == "always", "title": "App"}] * 6
    assert not crowded


async def test_a_redirect_that_may_not_be_followed_is_a_skip_as_over_http(serve):
    elsewhere = serve({"/": html("Elsewhere")}, host="127.0.0.2")
    site = serve(
        {
            "/robots.txt": Reply("User-agent: *\nDisallow: /private", type="text/plain"),
            "/": html("Home", "/away", "/banned"),
            "/away": redirect(elsewhere.url()),
            "/banned": redirect("/private"),
        }
    )
    router = skitter.Router()

    @router.default
    async def page(ctx):
        await ctx.enqueue_links()

    for fetcher in (skitter.Http(), skitter.Browser()):
        async with fetcher:
            run = await skitter.Crawler(router, fetcher=fetcher).run([site.url()], scope="path")
        assert run.statistics.skips == {"redirected out of scope": 1, "robots.txt": 1}
        assert (run.statistics.done, run.statistics.failed) == (1, 0)
    assert not elsewhere.hits


async def test_a_retired_session_leaves_no_context_behind(serve):
    site, router, contexts = serve({"*": filled("page")}), skitter.Router(), []

    @router.default
    async def page(ctx):
        contexts.append(ctx.browser_page.context)
        ctx.session.retire()

    async with skitter.Browser() as browser:
        crawler = skitter.Crawler(router, fetcher=browser, max_concurrency=1)
        await crawler.run([site.url(f"/{number}") for number in range(3)])
        assert len(set(contexts)) == 3
        await until(lambda: not contexts[0].browser.contexts, timeout=10)
        assert browser.stats() == {"browsers": 1, "tabs": 0, "busy_tabs": 0}
