import re
import subprocess
import sys

import pytest

from skitter.fetching.adaptive import Adaptive
from skitter.fetching.browser import Browser
from skitter.fetching.http import Http
from skitter.rendering import Render
from tests.browser.helpers import (
    PROSE,
    failure,
    filled,
    get,
    markup,
    module_loop,
    session,
    shell,
    shown,
)
from tests.servers import Reply, html

pytestmark = module_loop


@pytest.fixture
def adaptive(browser):
    return Adaptive(browser=browser)


def by_browser(site):
    return [hit.target for hit in site.hits if hit.headers["Sec-Fetch-Mode"] == "navigate"]


async def test_a_shell_is_rendered_without_being_fetched_again(adaptive, serve):
    page = shell("fetch('/data').then(r => r.text()).then(text => root.textContent = text)")
    site = serve(
        {
            "/": Reply(page, headers={"Set-Cookie": "id=7", "ETag": '"1"'}),
            "/data": lambda hit: f"{hit.headers['Cookie']} {hit.headers['X-Key']}",
        }
    )
    for visitor in (session("adaptive"), None):
        site.hits.clear()
        response = await get(adaptive, site.url(), session=visitor, headers={"X-Key": "k"})
        assert "id=7 k" in markup(response)
        assert "etag" not in response.headers
        assert site.targets == ["/", "/data"]


async def test_the_mode_and_steps_overrule_the_guess(adaptive, serve):
    site = serve({"/static": html("Static"), "/app": filled("app")})
    assert not (await get(adaptive, site.url("/static"))).rendered
    assert not (await get(adaptive, site.url("/app"), render=Render(mode="never"))).rendered
    for render in (Render(mode="always"), Render(wait_for="h1")):
        assert (await get(adaptive, site.url("/static"), render=render)).rendered


async def test_errors_challenges_and_files_are_not_rendered(adaptive, serve):
    routes = {
        "/gone": Reply(filled("gone"), 404),
        "/challenge": "<title>Just a moment...</title><script>window._cf_chl_opt = {}</script>",
        "/source": Reply(filled("source"), type="text/plain"),
    }
    site = serve(routes)
    assert not any([(await get(adaptive, site.url(target))).rendered for target in routes])


async def test_similar_urls_go_straight_to_the_browser_until_one_is_static(adaptive, serve):
    site = serve({"*": filled("item"), "/about/us": html("About")})
    for number in range(5):
        assert "item" in await shown(adaptive, site.url(f"/shop/{number}/item"))
    assert by_browser(site) == ["/shop/3/item", "/shop/4/item"]
    assert not (await get(adaptive, site.url("/about/us"))).rendered
    site.routes["*"] = html("Static now")
    rendered = [(await get(adaptive, site.url(f"/shop/{n}/other"))).rendered for n in range(12)]
    assert rendered == [True] * 5 + [False] * 7


async def test_static_pages_among_shells_are_never_rendered(adaptive, serve):
    site = serve({"*": html("Static")} | {f"/p/{n}": filled("app") for n in (1, 2, 3, 4)})
    rendered = [(await get(adaptive, site.url(f"/p/{n}"))).rendered for n in range(7)]
    assert rendered == [False, True, True, True, True, False, False]


def short(script, text=PROSE[:300]):
    return shell(script, f'<h1>Note</h1><p>{text}</p><div id="box"></div>')


async def test_pages_that_gain_nothing_stop_going_to_the_browser(adaptive, serve):
    idle = "if (location.search) box.textContent = 'More words'; else box.innerHTML = menu"
    idle = f"menu = '<a href=/help>Help</a><nav><a href=/' + Math.random() + '>x</a></nav>'; {idle}"
    site = serve({"*": short(idle), "/thin": short(idle, PROSE[:90]), "/other": short("work()")})

    async def rendered(*targets):
        return [(await get(adaptive, site.url(target))).rendered for target in targets]

    assert await rendered(*(f"/{n}" for n in range(6))) == [True] * 4 + [False] * 2
    assert await rendered("/thin", "/other") == [True, True]
    assert await rendered(*["/0?more"] * 16) == [False] * 13 + [True] * 3


@pytest.mark.parametrize(
    "script",
    ["box.textContent = 'Always these words'", "box.innerHTML = `<a href=${location}0>Next</a>`"],
)
async def test_pages_that_gain_words_or_links_always_go_to_the_browser(adaptive, serve, script):
    site = serve({"*": short(script)})
    assert all([(await get(adaptive, site.url(f"/{n}"))).rendered for n in range(6)])


async def test_without_a_browser_a_shell_fails_with_the_command(
    chromium, serve, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    monkeypatch.delenv("SKITTER_BROWSER", raising=False)
    partial = shell("", f'<p>{PROSE[:150]}</p><div id="comments"></div>')
    site = serve({"/": filled("app"), "/partial": partial})
    async with Adaptive() as own:
        for _ in range(2):
            error = await failure(own, site.url())
            assert not error.retryable
            assert str(error).endswith("run playwright install --only-shell chromium")
        assert (await get(own, site.url("/partial"))).body.decode() == partial


PROGRAM = """
import asyncio, sys
from skitter.fetching.adaptive import Adaptive
from skitter.request import Request

async def main():
    async with Adaptive() as adaptive:
        await adaptive.fetch(Request(sys.argv[1] + "static"))
        print([name for name in sys.modules if name.startswith("playwright")])
        sys.modules["playwright"] = sys.modules["playwright.async_api"] = None
        await adaptive.fetch(Request(sys.argv[1] + "app"))

asyncio.run(main())
"""


async def test_playwright_is_imported_only_for_a_shell(serve):
    site = serve({"/static": html("Static"), "/app": filled("app")})
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM, site.url()], capture_output=True, text=True
    )
    assert run.stdout.strip() == "[]"
    assert re.search(r'pip install.* "playwright>=[\d.]+" && playwright install', run.stderr)


async def test_two_different_http_fetchers_are_refused():
    with pytest.raises(ValueError, match="give http to the browser"):
        Adaptive(http=Http(), browser=Browser())
