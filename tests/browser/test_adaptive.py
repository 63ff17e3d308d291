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
    idle = "box.innerHTML = location.pathname == '/more' ? 'More words' : '<a href=/help>Help</a>'"
    site = serve({"*": short(idle), "/thin": short(idle, PROSE[:90]), "/other": short("work()")})

    async def rendered(*targets):
        return [(await get(adaptive, site.url(target))).rendered for target in targets]

    assert await rendered(*(f"/{n}" for n in range(6))) == [True] * 4 + [False] * 2
    assert await rendered("/thin", "/other") == [True, True]
    assert await rendered(*["/more"] * 16) == [False] * 13 + [True] * 3


def with_data(source, found, nothing):
    return lambda hit: short(source.replace("DATA", found if "full" in hit.target else nothing))


def with_markup(source, found, nothing):
    return lambda hit: short(source).replace(
        '<div id="box">', found if "full" in hit.target else nothing
    )


FILL = "for (const name of names) box.append(name)"
LISTINGS = {
    "fetched": short(
        "fetch('/api' + location.pathname).then(r => r.text()).then(t => box.append(t))"
    ),
    "inline": with_data(f"names = DATA; {FILL}", "['Damson']", "[]"),
    "text": with_data('box.append("DATA")', "Damson", ""),
    "json": with_markup(
        f"names = JSON.parse(data.text); {FILL}",
        '<script id=data type=application/json>["Damson"]</script><div id="box">',
        '<script id=data type=application/json>[]</script><div id="box">',
    ),
    "attribute": with_markup(
        "box.append(box.dataset.name || '')", '<div id="box" data-name="Damson">', '<div id="box">'
    ),
    "query": short("if (location.search) box.append('Damson')"),
    "mount": short("if (location.pathname == '/full') app.append('Damson')").replace("box", "app"),
}


@pytest.mark.parametrize("kind", LISTINGS)
async def test_empty_listings_teach_nothing_about_a_full_one(adaptive, serve, kind):
    api = {f"/api/{n}": "" for n in range(4)} | {"/api/full": "Damson"}
    site = serve({"*": LISTINGS[kind]} | api)
    for n in range(4):
        await get(adaptive, site.url(f"/{n}"))
    response = await get(adaptive, site.url("/0?q=full" if kind == "query" else "/full"))
    assert response.rendered
    assert "Damson" in markup(response)


async def test_values_that_differ_on_every_page_do_not_hide_a_template(adaptive, serve):
    site = serve({"*": lambda hit: short(f"page = {{path: '{hit.target}', id: {hit.target[1:]}}}")})
    rendered = [(await get(adaptive, site.url(f"/{n}"))).rendered for n in range(1, 6)]
    assert rendered == [True] * 3 + [False] * 2


@pytest.mark.parametrize(
    "script",
    [
        "box.textContent = 'Always these words'",
        "box.innerHTML = `<a href=${location}0>Next</a>`",
        "box.innerHTML = `<nav><a href=${location}0>Next</a></nav>`",
        "box.innerHTML = `<a href='/list?after=${btoa(location.pathname)}'>Next</a>`",
        "box.innerHTML = `<img src=${location}.png>`",
    ],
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
