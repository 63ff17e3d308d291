"""The browser under the engine and the command line."""

import json
import subprocess
import sys

import pytest

import skitter
from tests.browser.helpers import PROSE, alive, filled, processes_of, shell
from tests.servers import Reply, html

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
