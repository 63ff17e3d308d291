"""What tabs share, and what they must not."""

import asyncio

from skitter.fetching.browser import Browser
from skitter.fetching.cookies import CookieJar
from skitter.fetching.sessions import Session
from skitter.rendering import Click, Render
from tests.browser.helpers import (
    PROSE,
    alive,
    filled,
    get,
    module_loop,
    processes_of,
    request_for,
    session,
    shell,
    shown,
    until,
)
from tests.servers import Reply

pytestmark = module_loop

ROUTES = {
    "/write": shell(
        """document.cookie = 'who=ann'; localStorage.who = 'ann'; sessionStorage.who = 'ann';
        window.name = 'ann'; root.textContent = 'written'"""
    ),
    "/read": shell(
        """root.textContent =
        `[${document.cookie}|${localStorage.who}|${sessionStorage.who}|${name}]`"""
    ),
    "/who": lambda hit: Reply(hit.headers["Cookie"] or "nobody", type="text/plain"),
}
KEPT, NOTHING = "[who=ann|ann|undefined|]", "[|undefined|undefined|]"


async def test_a_tab_is_reused_and_reset_within_a_session(browser, serve):
    site, ann = serve(ROUTES), session("reuse")
    first = await get(browser, site.url("/write"), session=ann)
    second = await browser.fetch(request_for(site.url("/read"), session=ann))
    assert second.browser_page is first.browser_page
    assert KEPT in second.body.decode()
    assert await second.browser_page.evaluate("history.length") <= 2
    await second.release()


async def test_sessions_share_nothing(browser, serve):
    site = serve(ROUTES)
    await get(browser, site.url("/write"), session=session("ann"))
    for other in (session("bob"), session("ann"), None):
        assert NOTHING in await shown(browser, site.url("/read"), session=other)


async def test_closing_a_session_frees_its_context(browser, serve):
    site, ann = serve(ROUTES), session("closing")
    page = (await get(browser, site.url("/write"), session=ann)).browser_page
    await browser.close_session(ann.id)
    assert page.is_closed()
    ann.cookies.clear()
    busy = await browser.fetch(request_for(site.url("/read"), session=ann))
    assert NOTHING in busy.body.decode()
    await browser.close_session(ann.id)
    assert await busy.browser_page.title() == "App"
    await busy.release()
    assert busy.browser_page.context not in busy.browser_page.context.browser.contexts


async def test_what_a_handler_changes_in_a_tab_does_not_reach_the_next_page(browser, serve):
    site, ann = serve({"/": shell("root.textContent = 'width ' + innerWidth")}), session("changes")
    response = await browser.fetch(request_for(site.url(), session=ann))
    await response.browser_page.set_viewport_size({"width": 400, "height": 400})
    await response.release()
    assert "width 1280" in await shown(browser, site.url(), session=ann)


async def test_a_released_page_falls_silent(browser, serve):
    poll = "const poll = () => fetch('/poll').finally(poll); poll()"
    site = serve({"/": shell(poll, f"<p>{PROSE}</p>"), "/poll": ""})
    page = (await get(browser, site.url(), timeout=3)).browser_page
    await until(lambda: page.url == "about:blank")
    await asyncio.sleep(0.2)
    hits = len(site.hits)
    await asyncio.sleep(0.3)
    assert len(site.hits) == hits


async def test_a_login_in_the_browser_goes_on_over_http(browser, serve):
    def cookie(text):
        return Reply(filled("done"), headers={"Set-Cookie": f"{text}; HttpOnly"})

    form = '<form method="post" action="/login"><button>Log in</button></form>'
    site = serve(ROUTES | {"/": form, "/login": cookie("id=1"), "/out": cookie("id=; Max-Age=0")})
    ann = session("login")

    async def who():
        return await shown(browser, site.url("/who"), session=ann, render=Render(mode="never"))

    clicking = Render(actions=[Click("button")])
    response = await browser.fetch(request_for(site.url(), session=ann, render=clicking))
    assert await who() == "id=1"
    await response.browser_page.goto(site.url("/out"))
    assert await who() == "nobody"
    await response.browser_page.evaluate("document.cookie = 'id=2'")
    await response.release()
    assert await who() == "id=2"


async def test_cookies_from_http_reach_the_browser(browser, serve):
    site, ann = serve(ROUTES), session("from http")
    for header, expected in [("a=1", "[a=1|"), ("a=2", "[a=2|"), ("a=; Max-Age=0", "[|")]:
        site.routes["/set"] = Reply(headers={"Set-Cookie": header})
        await get(browser.http, site.url("/set"), session=ann)
        assert expected in await shown(browser, site.url("/read"), session=ann)


async def test_a_page_in_flight_does_not_undo_a_newer_cookie(browser, serve):
    site, ann = serve(ROUTES), session("newer")
    ann.cookies.receive(site.url(), "token=old")
    response = await browser.fetch(request_for(site.url("/read"), session=ann))
    ann.cookies.receive(site.url(), "token=new")
    await response.release()
    assert ann.cookies.header_for(site.url()) == "token=new"


async def test_a_session_without_cookies_has_none_in_the_browser(browser, serve):
    site, plain = serve(ROUTES), Session("plain", None, CookieJar(capacity=0))
    await get(browser, site.url("/write"), session=plain)
    assert "[|" in await shown(browser, site.url("/read"), session=plain)


async def test_a_session_keeps_its_state_in_the_next_browser(chromium, serve):
    site, ann = serve(ROUTES), session("ann")
    async with Browser(recycle_after=1) as own:
        await get(own, site.url("/write"), session=ann)
        first = processes_of(own)
        assert KEPT in await shown(own, site.url("/read"), session=ann)
        await until(lambda: not alive(first))
        picture = Render(screenshot="viewport")
        assert KEPT in await shown(own, site.url("/read"), session=ann, render=picture)
