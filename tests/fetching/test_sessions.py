import os
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.errors import FetchError, StorageError
from skitter.fetching.http import Http
from skitter.fetching.proxies import EnvironmentProxies
from skitter.fetching.sessions import Sessions
from skitter.request import Request, Transfer
from tests.fetching.proxy_servers import Proxy, closed_port
from tests.fetching.support import (
    certificate,
    failure_of,
    get,
    no_proxy_variables,  # noqa: F401
)
from tests.servers import Reply

A, B, C = (f"http://me:secret@{name}.test:1" for name in "abc")
URL = "https://example.com/"


def test_the_default_is_one_session_that_lasts():
    pool = Sessions()
    first = pool.get(0)
    for now in range(0, 10**6, 1000):
        pool.report(first, now, failed=True, blocked=True)
        assert pool.get(now) is first
    first.retire()
    assert pool.get(10**6, first.id) is not first


def test_proxies_take_turns_and_a_request_can_be_pinned():
    pool = Sessions(proxies=[A, B, C])
    sessions = [pool.get(0) for _ in range(6)]
    assert [session.proxy for session in sessions] == [A, B, C, A, B, C]
    assert len(set(sessions)) == 3
    assert pool.get(0, sessions[1].id) is sessions[1]
    assert "secret" not in repr(sessions)


def test_retirement_by_use_and_age_moves_down_the_list():
    pool = Sessions(size=1, proxies=[A, B, C], max_uses=2, max_age=10)
    assert [pool.get(now).proxy for now in (0, 1, 2, 12, 21, 21)] == [A, A, B, C, C, A]


def test_only_errors_in_a_row_retire():
    pool = Sessions(size=1)
    session = pool.get(0)
    for failed in (True, True, False, True, True):
        pool.report(session, 0, failed=failed, blocked=False)
    assert not session.retired
    pool.report(session, 0, failed=True, blocked=False)
    assert pool.get(0, session.id) is not session


def test_a_blocked_proxy_rests_and_comes_back_without_its_cookies():
    pool = Sessions(proxies=[A, B])
    blocked = pool.get(0)
    blocked.cookies.receive(URL, "marked=1")
    for _ in range(2):
        pool.report(blocked, 0, failed=False, blocked=True)
    assert {pool.get(now).proxy for now in range(60)} == {B}
    back = pool.get(60)
    assert (back.proxy, back.cookies.export()) == (A, [])


def test_a_function_gives_each_new_session_its_proxy():
    pool = Sessions(size=2, proxies=lambda session_id: f"socks5h://{session_id}:x@gate.test")
    for session in (pool.get(0), pool.get(0)):
        assert session.proxy == f"socks5h://{session.id}:x@gate.test:1080"
    with pytest.raises(FetchError, match="proxies function"):
        Sessions(proxies=lambda _: "ftp://gate.test").get(0)


@given(st.integers(1, 5), st.lists(st.sampled_from(["fine", "fail", "block", "retire", "resume"])))
def test_the_pool_keeps_its_limits_through_anything(size, events):
    options = {"size": size, "proxies": [A, B, C], "max_uses": 3}
    pool, uses, current = Sessions(**options), Counter(), set()
    for now, event in enumerate(events):
        session = pool.get(now * 7)
        uses[session.id] += 1
        current.add(session)
        assert (session.retired, session.proxy in (A, B, C)) == (False, True)
        assert uses[session.id] <= 3
        assert sum(not each.retired for each in current) <= size
        pool.report(session, now * 7, failed=event == "fail", blocked=event == "block")
        if event == "retire":
            session.retire()
        elif event == "resume":
            dump, pool, current = pool.dump(), Sessions(**options), set()
            pool.load(dump)


def test_a_dump_keeps_logins_and_ages_but_no_proxy_password():
    proxies = ["http://one:secret@gate.test:1", "http://two:s@e@cret@gate.test:1", A]
    pool = Sessions(proxies=proxies, max_age=100)
    pool.get(1000).retire()
    session, unlisted = pool.get(1000), pool.get(1060)
    session.cookies.receive(URL, "login=1")
    session.user_data["user"] = "ada"
    assert b"cret" not in pool.dump()

    resumed = Sessions(proxies=proxies[:2], max_age=100)
    resumed.load(pool.dump())
    again = resumed.get(5, session.id)
    assert (again.id, again.proxy, again.user_data) == (session.id, proxies[1], {"user": "ada"})
    assert again.cookies.header_for(URL) == "login=1"
    assert resumed.get(5, unlisted.id).id != unlisted.id
    assert resumed.get(44, session.id) is again
    assert resumed.get(45, session.id) is not again


def test_use_alone_does_not_change_the_dump():
    pool = Sessions()
    pool.get(0).cookies.receive(URL, "a=1")
    before = pool.dump()
    pool.get(50).cookies.receive(URL, "a=1")
    assert pool.dump() == before


@pytest.mark.parametrize(
    ("data", "problem"), [(b"junk", "damaged"), (b'{"format": 2, "sessions": 1}', "newer")]
)
def test_a_dump_that_cannot_be_read(data, problem):
    with pytest.raises(StorageError, match=problem):
        Sessions().load(data)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"max_age": -1},
        {"max_uses": 1.5},
        {"cookies": {"a": "b"}},
        {"proxies": []},
        {"proxies": [5]},
        {"proxies": ["host:"]},
        {"proxies": ["host:0"]},
        {"proxies": {"http": A}},
        {"proxies": ["host:80:me:secret"]},
        {"proxies": ["http://me:secret/x@host"]},
        {"proxies": lambda: A},
    ],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))[:4]) as caught:
        Sessions(**options)
    assert "secret" not in str(caught.value)


async def test_cookies_belong_to_their_session(serve):
    cookie = "login=é".encode().decode("latin-1")  # The test server writes headers in Latin-1.
    site = serve({"/in": Reply(status=302, headers={"Set-Cookie": cookie}), "/": "ok"})
    http, pool = Http(), Sessions(size=2)
    mine, other, forgetful = pool.get(0), pool.get(0), Sessions(cookies=False).get(0)
    for session in (mine, forgetful):
        await get(site.url("/in"), http, session=session)
    for session in (mine, other, forgetful, None):
        await get(site.url(), http, session=session)
    assert [hit.headers["cookie"] for hit in site.hits[2:]] == [cookie, None, None, None]


async def test_a_cookie_header_is_merged_with_the_jar(serve):
    site, session = serve({"/": "ok"}), Sessions().get(0)
    session.cookies.receive(site.url(), "a=jar\nb=jar")
    request = Request(site.url(), headers={"Cookie": "a=own"}, transfer=Transfer(session=session))
    await Http().fetch(request)
    assert site.hits[0].headers.get_all("cookie") == ["a=own; b=jar"]


@pytest.mark.parametrize("scheme", ["http", "socks5h", "socks4a"])
@pytest.mark.parametrize("secure", [False, True])
async def test_through_real_proxies(serve, tmp_path, scheme, secure):
    context, ca_file = certificate(tmp_path, "far.localhost")
    site, http = serve({"/": "ok"}, tls=context if secure else None), Http(ca_file=ca_file)
    url = site.url().replace("127.0.0.1", "far.localhost")
    with Proxy("me:p@ss") as one, Proxy() as two:
        pool = Sessions(proxies=[one.url(scheme, "me:p%40ss"), two.url(scheme)])
        for _ in range(2):
            assert (await get(url, http, session=pool.get(0))).body == b"ok"
    assert one.asked == two.asked == [("far.localhost", site.port)]
    assert not any("proxy-authorization" in hit.headers for hit in site.hits)


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
@pytest.mark.parametrize("web", ["http", "https"])
async def test_a_failing_proxy_is_named_and_never_gone_around(serve, scheme, web):
    site = serve()
    with Proxy("me:right") as proxy, closed_port() as port:
        for address, problem in [
            (proxy.url(scheme, "me:secret"), "the proxy wants a valid user name and password"),
            (f"{scheme}://me:secret@127.0.0.1:{port}", "cannot connect to the proxy"),
        ]:
            session = Sessions(proxies=[address]).get(0)
            error = await failure_of(get(site.url().replace("http", web), session=session))
            assert (error.cause, error.retryable, str(error)) == ("proxy", True, problem)
    assert site.connections == 0


async def test_the_environments_proxy_yields_to_a_sessions(serve, monkeypatch):
    site = serve({"/": "ok"})
    with Proxy() as general, Proxy() as own:
        monkeypatch.setenv("HTTP_PROXY", general.url().removeprefix("http://"))
        await get(site.url())
        await get(site.url(), session=Sessions(proxies=[own.url()]).get(0))
        monkeypatch.setenv("HTTP_PROXY", "gopher://me:secret@nowhere")
        assert "environment's proxy" in str(await failure_of(get(site.url())))
    assert (len(general.asked), len(own.asked), len(site.hits)) == (1, 1, 2)


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("http://example.com/", A),
        ("https://example.com/", B),
        ("https://corp.test/", None),
        ("https://wiki.corp.test/", None),
        ("https://notcorp.test/", B),
        ("http://10.2.3.4/", None),
        ("http://[::1]:8/", None),
        ("http://one.test:8080/", None),
        ("http://one.test/", A),
    ],
)
def test_no_proxy(monkeypatch, url, proxy):
    exempt = ".corp.test, 10.0.0.0/8,::1,one.test:8080"
    monkeypatch.setattr(os, "environ", {"ALL_PROXY": A, "https_proxy": B, "NO_PROXY": exempt})
    assert EnvironmentProxies().for_url(url) == proxy
