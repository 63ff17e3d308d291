"""Declarative actions, captures and the live page."""

import re
import struct

import pytest

from skitter.fetching.browser import Browser
from skitter.rendering import Click, InfiniteScroll, Press, Render, Scroll, Type, Wait
from tests.browser.helpers import (
    PROSE,
    failure,
    filled,
    get,
    markup,
    module_loop,
    request_for,
    shell,
    shown,
)

pytestmark = module_loop


def doing(*actions):
    return Render(actions=actions)


async def test_wait_for_outlasts_the_default_wait(browser, serve):
    late = "setTimeout(() => root.innerHTML = '<b class=late>here</b>', 2600)"
    site = serve({"/": shell(late, f"<p>{PROSE}</p><div id=root></div>")})
    assert "here" not in await shown(browser, site.url())
    for render in (Render(wait_for="b.late"), Render(wait=2.7), doing(Wait("b.late"))):
        assert "here" in await shown(browser, site.url(), render=render)


async def test_typing_and_pressing_submit_a_form(browser, serve):
    form = '<form action="/found"><input name="q" value="old"><input name="r"></form>'
    site = serve({"/": form.replace("</form>", "<button>Go</button></form>"), "*": filled("done")})
    steps = doing(Type("[name=q]", "');pear"), Press("Tab"), Type(None, "x"), Press("Enter"))
    response = await get(browser, site.url(), render=steps)
    assert response.url == site.url("/found?q=%27%29%3Bpear&r=x")
    assert "done" in markup(response)


async def test_a_click_is_followed_by_a_wait_for_its_effects(browser, serve):
    more = "more.onclick = async () => root.append(await (await fetch('/more')).text())"
    page = shell(more, "<button hidden>x</button><button id=more>More</button><p id=root>Hi</p>")
    site = serve({"/": page, "/more": "[row]"})
    steps = doing(Click(".cookie-notice", optional=True), Click("button"), Click("button"))
    assert (await shown(browser, site.url(), render=steps)).count("[row]") == 2


FEED = """let page = 0;
    new IntersectionObserver(async ([end]) => {
        if (!end.isIntersecting || page == 4) return;
        const text = await (await fetch('/rows')).text();
        root.insertAdjacentHTML('beforeend', `<p style="height: 1500px">${text} ${++page}</p>`);
    }).observe(sentinel)"""
FEED_BODY = '<div id=root></div><div id=sentinel>.</div><footer style="height: 2000px"></footer>'
PANE = '<div style="height: 500px; overflow: auto">{}</div>'


@pytest.mark.parametrize("body", [FEED_BODY, PANE.format(FEED_BODY)], ids=["page", "pane"])
async def test_infinite_scroll_goes_on_until_nothing_more_comes(browser, serve, body):
    site = serve({"/": shell(FEED, body), "/rows": "rows"})
    assert (await shown(browser, site.url())).count("rows") == 1
    assert (await shown(browser, site.url(), render=doing(InfiniteScroll()))).count("rows") == 4


ENDLESS = """const more = () =>
        root.insertAdjacentHTML('beforeend', '<p style="height: 900px">row');
    more(); onscroll = () => { if (scrollY + innerHeight > root.offsetHeight - 5) more() }"""


@pytest.mark.parametrize(
    "redraw",
    [
        "root.replaceChildren(...wanted.map(row))",
        """for (const old of [...root.children]) if (!wanted.includes(+old.id)) old.remove();
        for (const n of wanted) if (!document.getElementById(n)) root.append(row(n))""",
    ],
    ids=["all at once", "row by row"],
)
async def test_infinite_scroll_keeps_the_rows_that_a_list_removes(browser, serve, redraw):
    page = shell(
        f"""const row = n => Object.assign(document.createElement('p'), {{
          id: n, textContent: `Row ${{n}}.`, style: `position: absolute; top: ${{n * 50}}px` }});
        (onscroll = () => {{
          const first = Math.floor(scrollY / 50);
          const wanted = [...Array(200).keys()].slice(first, first + 20);
          {redraw};
          note.innerHTML = `<b>At ${{scrollY}}</b>`;
        }})()""",
        '<div id="note"></div><div id="root" style="height: 10000px"></div>',
    )
    text = await shown(browser, serve({"/": page}).url(), render=Render(actions=[InfiniteScroll()]))
    assert re.findall(r"Row (\d+)\.", text) == [str(number) for number in range(200)]
    assert text.count("At ") == 1


async def test_an_endless_feed_is_cut_off_by_count_or_deadline(browser, serve):
    url = serve({"/": shell(ENDLESS)}).url()
    assert (await shown(browser, url, render=doing(InfiniteScroll(3)))).count("row") == 4
    assert (await shown(browser, url, render=doing(InfiniteScroll(9999)), timeout=5)).count(
        "row"
    ) > 4


async def test_scroll_moves_by_pixels_or_a_screen(browser, serve):
    page = shell("onscroll = () => root.textContent = 'at ' + scrollY", "<p id=root>.</p>")
    url = serve({"/": page + '<p style="height: 9000px">'}).url()
    assert "at 700<" in await shown(browser, url, render=doing(Scroll(), Scroll("up", 100)))


@pytest.mark.parametrize(
    "selector", ["a[", "xpath=//p", "p >> internal:control=enter-frame", "');window.ran=1;('"]
)
async def test_a_selector_is_css_and_nothing_else(browser, serve, selector):
    site = serve({"/": filled("page")})
    error = await failure(browser, site.url(), render=doing(Click(selector)))
    assert (error.cause, error.retryable) == ("invalid selector", False)
    assert site.targets == []


async def test_a_failed_step_is_named_without_what_was_typed(browser, serve):
    url = serve({"/": filled("page")}).url()
    error = await failure(browser, url, render=doing(Type("#pass", "hunter2")), timeout=3)
    assert str(error) == "could not type in '#pass' within 3 s"
    for action in (Press("NoSuchKey"), Type("#root", "hunter2")):
        error = await failure(browser, url, render=doing(action))
        assert (error.cause, error.retryable) == ("invalid action", False)
        assert "hunter2" not in str(error)


async def test_screenshots_and_pdfs_load_images(browser, serve):
    tall = '<!doctype html><body style="margin: 0; height: {}px"><img src="/photo">Tall'
    site = serve({"/": tall.format(3000), "/huge": tall.format(900_000)})

    async def size(target, area):
        response = await get(browser, site.url(target), render=Render(screenshot=area))
        return struct.unpack(">II", response.artifacts["screenshot"][16:24])

    assert await size("/", "viewport") == (1280, 800)
    assert await size("/", "full_page") == (1280, 3000)
    assert await size("/huge", "full_page") == (1280, 16_384)
    assert "/photo" in site.targets
    response = await get(browser, site.url(), render=Render(pdf=True))
    assert list(response.artifacts) == ["pdf"]
    assert response.artifacts["pdf"].startswith(b"%PDF-")


async def test_the_page_is_live_until_it_is_released(browser, serve):
    site = serve({"/": '<a href="/next">Next</a>', "/next": filled("second")})
    response = await browser.fetch(request_for(site.url()))
    page = response.browser_page
    await page.click("a")
    await page.wait_for_url("**/next")
    assert "second" in await page.inner_text("#root")
    await response.release()
    await response.release()
    assert browser.stats()["busy_tabs"] == 0


async def test_hooks_run_before_and_after_navigation(chromium, serve):
    site = serve({"/": shell("root.textContent = window.greeting"), "/bad": filled("bad")})

    async def before(page, request):
        await page.add_init_script("window.greeting = (window.greeting ?? '') + 'hello'")

    async def afterwards(page, request):
        if request.url.endswith("/bad"):
            raise TimeoutError("the hook's own")
        await page.evaluate("root.append(' again')")

    async with Browser(before_navigation=before, after_navigation=afterwards) as hooked:
        with pytest.raises(TimeoutError, match="the hook's own"):
            await get(hooked, site.url("/bad"))
        for _ in range(2):
            assert ">hello again<" in await shown(hooked, site.url())
        assert hooked.cache_identity != Browser().cache_identity
