"""The browser keeps the promises of the fetcher seam."""

import asyncio
import gzip
import ssl
from datetime import datetime

import pytest
import trustme

from skitter.errors import FetchError
from skitter.fetching.browser import Browser
from skitter.fetching.http import USER_AGENT, Http
from skitter.rendering import Render
from skitter.request import Request, Transfer
from tests.browser.helpers import (
    PROSE,
    after,
    failure,
    filled,
    get,
    markup,
    module_loop,
    request_for,
    session,
    shell,
    shown,
)
from tests.servers import Reply, redirect

pytestmark = module_loop

REDIRECTS = {
    "http": lambda url: redirect(url),
    "script": lambda url: shell(f"setTimeout(() => location.href = '{url}', 50)"),
    "meta": lambda url: f'<meta http-equiv="refresh" content="1; url={url}"><p>{PROSE}</p>',
}


def sent(site, target, header):
    return [hit.headers[header] for hit in site.hits if hit.target == target]


@pytest.mark.parametrize("how", REDIRECTS)
async def test_redirects_are_checked_and_followed(browser, serve, how):
    site = serve({"/": REDIRECTS[how]("/end"), "/end": filled("arrived")})
    checked = []

    async def check(url):
        checked.append(url)

    response = await get(browser, site.url(), check_redirect=check)
    assert (response.url, response.status) == (site.url("/end"), 200)
    assert "arrived" in markup(response)
    assert checked == [site.url("/end")]


@pytest.mark.parametrize("how", REDIRECTS)
async def test_a_forbidden_redirect_is_never_requested(browser, serve, how):
    site = serve({"/": REDIRECTS[how]("/private")})

    async def forbid(url):
        raise FetchError("robots.txt forbids it", cause="robots", retryable=False)

    assert (await failure(browser, site.url(), check_redirect=forbid)).cause == "robots"
    assert site.targets == ["/"]


@pytest.mark.parametrize("page", [redirect("/"), shell("location.reload()")])
async def test_endless_redirects_end(browser, serve, page):
    error = await failure(browser, serve({"/": page}).url())
    assert (error.cause, error.retryable) == ("too many redirects", False)


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500])
@pytest.mark.parametrize("body", ["", "<h1>Sorry</h1>"])
async def test_an_error_status_is_returned_without_waiting_for_selectors(
    browser, serve, status, body
):
    headers = {"Retry-After": "7", "WWW-Authenticate": 'Basic realm="x"'}
    site = serve({"/": Reply(body, status, headers)})
    response = await get(browser, site.url(), render=Render(wait_for=".absent"))
    assert (response.status, response.headers["retry-after"]) == (status, "7")


async def test_ca_file_adds_authorities_and_skips_no_check(chromium, serve, tmp_path):
    def site_with(certificate):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(context)
        return serve({"/": filled("Trusted")}, tls=context).url()

    ours, stranger = trustme.CA(), trustme.CA()
    (tmp_path / "ca.pem").write_bytes(trustme.CA().cert_pem.bytes() + ours.cert_pem.bytes())
    async with Browser(http=Http(ca_file=tmp_path / "ca.pem")) as browser:
        assert "Trusted" in await shown(browser, site_with(ours.issue_cert("127.0.0.1")))
        for bad in (
            ours.issue_cert("another.test"),
            ours.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1)),
            stranger.issue_cert("127.0.0.1"),
        ):
            assert (await failure(browser, site_with(bad))).cause == "bad certificate"


async def test_network_errors_name_their_cause(browser, serve):
    closed = serve()
    closed.close()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    cut = Reply([f"<p>{PROSE}".encode()], headers={"Content-Length": "99999"})
    site = serve({"/reset": lambda hit: None, "/cut": cut, "/slow": after(20, "")})
    causes = {
        closed.url(): "connection refused",
        serve({"/": "secret"}, tls=context).url(): "bad certificate",
        site.url("/reset"): "connection reset",
        site.url("/cut"): "truncated",
    }
    assert {url: (await failure(browser, url)).cause for url in causes} == causes
    assert (await failure(browser, site.url("/slow"), timeout=0.5)).cause == "timeout"


@pytest.mark.parametrize(
    "page",
    [
        "x" * 200_000,
        Reply(gzip.compress(b"x" * 200_000), headers={"Content-Encoding": "gzip"}),
        shell("root.textContent = 'x'.repeat(200000)"),
        shell("root.title = 'x'.repeat(200000)"),
        shell("root.textContent = 'é'.repeat(60000)"),
    ],
    ids=["plain", "gzip", "text", "markup", "bytes"],
)
async def test_the_size_cap_holds(browser, serve, page):
    error = await failure(browser, serve({"/": page}).url(), max_bytes=100_000)
    assert (error.cause, error.retryable) == ("too large", False)


async def test_headers_go_to_the_own_origin_only(browser, serve):
    other = serve({"*": Reply(PROSE, headers={"Access-Control-Allow-Origin": "*"})})
    calls = f"fetch('/api'); fetch('/hop'); fetch('{other.url('/api')}')"
    site = serve(
        {
            "/": redirect("/app"),
            "/app": shell(calls, f'<p>{PROSE}</p><iframe src="{other.url("/frame")}"></iframe>'),
            "/api": "",
            "/hop": redirect(other.url("/hopped")),
            "/away": redirect(other.url("/page")),
            "/file": redirect(other.url("/report")),
        }
    )
    other.routes["/report"] = Reply(b"%PDF-", type="application/pdf")
    headers = {"Authorization": "Bearer key", "X-Key": "key", "Cookie": "key=1"}
    for target in ("/", "/away", "/file"):
        await get(browser, site.url(target), headers=headers)
    assert set(other.targets) == {"/api", "/hopped", "/frame", "/page", "/report"}
    for name, value in headers.items():
        assert {hit.headers[name] for hit in site.hits} == {value}
        assert {hit.headers[name] for hit in other.hits} == {None}
    await get(browser, site.url("/app"))
    assert sent(site, "/api", "Authorization") == ["Bearer key", None]


async def test_a_cookie_header_joins_the_sessions_cookies(browser, serve):
    site, visitor = serve({"/": filled("page")}), session("cookie header")
    visitor.cookies.receive(site.url(), "held=1\nboth=jar")
    await get(browser, site.url(), session=visitor, headers={"Cookie": "given=2; both=header"})
    await get(browser, site.url(), session=visitor)
    assert [set(cookies.split("; ")) for cookies in sent(site, "/", "Cookie")] == [
        {"held=1", "given=2", "both=header"},
        {"held=1", "both=jar"},
    ]


async def test_the_user_agent_and_default_headers_are_those_of_http(browser, serve):
    site = serve({"/": filled("page")})
    await get(browser, site.url())
    for http in (Http(user_agent="mine", headers={"X-Team": "a"}), Http(impersonate="chrome")):
        async with Browser(http=http) as own:
            await get(own, site.url())
    default, mine, disguised = sent(site, "/", "User-Agent")
    assert (default, mine) == (USER_AGENT, "mine")
    assert " Chrome/" in disguised
    assert sent(site, "/", "X-Team") == [None, "a", None]


async def test_a_post_is_sent_once_and_its_answer_rendered(browser, serve):
    site = serve({"/search": lambda hit: filled(f"{hit.method} {hit.body.decode()}")})
    assert "POST q=pear" in await shown(
        browser, site.url("/search"), method="POST", payload=b"q=pear"
    )
    assert site.targets == ["/search"]


async def test_a_shells_validators_and_freshness_are_not_trusted(browser, serve):
    caching = {"ETag": '"1"', "Last-Modified": "Fri, 01 Jan 2021 00:00:00 GMT"}
    caching["Cache-Control"] = "private, max-age=600"
    site = serve({"/": Reply(filled("old"), headers=caching)})
    response = await get(browser, site.url(), headers={"If-None-Match": '"1"'})
    assert sent(site, "/", "If-None-Match") == [None]
    assert not {"etag", "last-modified", "content-length"} & set(response.headers)
    assert response.headers["cache-control"] == "private"
    site.routes["/"] = filled("new")
    assert "new" in await shown(browser, site.url())


@pytest.mark.parametrize("target", ["/report", "/moved", "/download", "/empty", "/untyped"])
async def test_what_is_not_a_page_comes_as_it_is(browser, serve, target):
    pdf = Reply(b"%PDF-\xff", type="application/pdf")
    attachment = Reply(filled("saved"), headers={"Content-Disposition": "attachment"})
    routes = {"/report": pdf, "/download": attachment, "/empty": Reply(status=204)}
    routes["/untyped"] = Reply(b"\x00\x01\xff", type=None)
    site = serve(routes | {"/moved": redirect("/report")})
    response = await get(browser, site.url(target))
    final = "/report" if target == "/moved" else target
    body = routes[final].body
    assert (response.url, response.rendered) == (site.url(final), False)
    assert response.body == (body.encode() if isinstance(body, str) else body)
    assert browser.stats()["busy_tabs"] == 0


async def test_a_download_that_a_page_starts_leaves_the_page(browser, serve):
    file = Reply(b"PK", type="application/zip", headers={"Content-Disposition": "attachment"})
    site = serve(
        {"/": shell("onload = () => location = '/file'", f"<p>{PROSE}</p>"), "/file": file}
    )
    response = await get(browser, site.url())
    assert (response.url, PROSE in markup(response)) == (site.url(), True)


async def test_plain_requests_start_no_browser(serve):
    site, pieces = serve({"/": filled("page"), "/a.pdf": Reply("%PDF", type="application/pdf")}), []

    async def sink(piece):
        pieces.append(piece)

    async with Browser() as unused:
        assert not (await get(unused, site.url(), render=Render(mode="never"))).rendered
        assert (await get(unused, site.url("/a.pdf"))).body == b"%PDF"
        assert (await get(unused, site.url(), method="HEAD")).status == 200
        await unused.fetch(Request(site.url(), transfer=Transfer(sink=sink)))
        assert b"".join(pieces) == filled("page").encode()
        assert unused._pool is None


async def test_waiting_for_a_tab_is_outside_the_deadline_and_the_latency(browser, serve):
    site = serve({"*": filled("page"), "/slow": after(0.3, filled("page"))})
    held = [await browser.fetch(request_for(site.url())) for _ in range(browser.max_tabs)]
    clock = asyncio.get_running_loop().time
    started = clock()
    waiting = asyncio.create_task(browser.fetch(request_for(site.url("/slow"), timeout=4)))
    await asyncio.sleep(4.1)
    assert "/slow" not in site.targets
    for response in held:
        await response.release()
    response = await waiting
    assert 4 < response.waited <= clock() - started - 0.29
    await response.release()
