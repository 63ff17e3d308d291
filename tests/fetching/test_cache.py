import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from skitter.fetching import freshness
from skitter.fetching.cache import Cache
from skitter.fetching.guard import EgressGuard
from skitter.fetching.http import Http
from skitter.fetching.sessions import Sessions
from skitter.rendering import Render
from skitter.request import Request, Transfer
from skitter.response import Response
from tests.fetching.support import no_proxy_variables  # noqa: F401
from tests.servers import Reply

URL = "https://example.com/"
START = 1_700_000_000
FRESH = {"cache-control": "max-age=100"}


class Store(dict):
    async def get(self, key):
        return super().get(key)

    async def put(self, key, value, max_bytes):
        self[key] = value


class Bench:
    """A cache, its store and its clock."""

    def __init__(self):
        self.cache, self.store, self.now = Cache(), Store(), START

    async def look(self, request=None, identity="http", **options):
        return await self.cache.lookup(self.store, request or Request(URL), identity, **options)

    async def keep(self, headers=FRESH, request=None, status=200, mode=None, **fields):
        response = Response(URL, status, headers, **{"body": b"body"} | fields)
        return await self.cache.update(self.store, await self.look(request, mode=mode), response)


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(time, "time", lambda: bench.now)
    return bench


def date(offset):
    return formatdate(START + offset, usegmt=True)


def sent_by(session, url=URL):
    return Request(url, transfer=Transfer(session=session))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"last-modified": date(-(10**8))}, 0),
        ({"cache-control": 'Public, MAX-AGE="60"'}, 60),
        ({"cache-control": "max-age=60, s-maxage=5, private"}, 60),
        ({"cache-control": "max-age=60", "age": "45"}, 15),
        ({"cache-control": "max-age=60", "date": date(-20)}, 40),
        ({"cache-control": "max-age=60", "expires": date(999)}, 60),
        ({"cache-control": "max-age=60, no-cache"}, 0),
        ({"cache-control": 'note="a, max-age=60"'}, 0),
        ({"cache-control": "max-age=soon", "expires": date(999)}, 0),
        ({"cache-control": "max-age=" + "9" * 5000}, 2**31),
        ({"expires": date(530), "date": date(500)}, 30),
        ({"expires": date(30)}, 30),
        ({"expires": date(30), "pragma": "no-cache"}, 0),
        ({"expires": "0"}, 0),
    ],
    ids=range(14),
)
async def test_fresh_for_exactly_as_long_as_the_headers_say(bench, headers, seconds):
    await bench.keep(headers)
    if seconds:
        bench.now = START + seconds - 0.5
        assert (await bench.look()).fresh
    bench.now = START + seconds
    entry = await bench.look()
    assert (entry.fresh, entry.response.body) == (False, b"body")


async def test_a_requests_own_max_age_shortens_freshness(bench):
    request = Request(URL, headers={"Cache-Control": "max-age=10"})
    await bench.keep(request=request)
    for age, is_fresh in ((9, True), (10, False)):
        bench.now = START + age
        assert (await bench.look(request)).fresh is is_fresh


@given(st.dictionaries(st.sampled_from(["cache-control", "age", "date", "expires"]), st.text()))
def test_any_headers_give_a_lifetime(headers):
    assert freshness.remaining(headers, START, shared=True) >= 0


@pytest.mark.parametrize(
    ("own", "call", "reads", "writes"),
    [
        ("enabled", None, True, True),
        ("read_only", None, True, False),
        ("write_only", None, False, True),
        ("bypass", None, False, False),
        ("enabled", "bypass", False, False),
        ("bypass", "enabled", True, True),
        ("disabled", "enabled", False, False),
    ],
)
async def test_modes(bench, own, call, reads, writes):
    await bench.keep()
    before, bench.cache = dict(bench.store), Cache(own)
    assert (await bench.look(mode=call)).fresh == reads
    await bench.keep(body=b"new", mode=call)
    assert (bench.store != before) == writes


@pytest.mark.parametrize(
    ("age", "options", "fresh"),
    [
        (150, {"max_age": 200}, True),
        (50, {"max_age": 10}, False),
        (0, {"max_age": 0}, False),
        (10**9, {"mode": "read_only"}, True),
        (50, {"fresh_within": 60}, True),
        (50, {"fresh_within": 40}, False),
        (150, {"fresh_within": 200}, False),
        (-500, {}, False),
    ],
)
async def test_explicit_ages(bench, age, options, fresh):
    await bench.keep()
    bench.now += age
    assert (await bench.look(**options)).fresh == fresh


async def test_a_304_renews_the_entry_and_its_headers(bench):
    old = {"etag": '"1"', "last-modified": date(-9), "age": "99", "date": date(0)}
    await bench.keep(FRESH | old | {"content-type": "text/html"})
    bench.now += 500
    assert (await bench.look()).validators == {
        "if-none-match": '"1"',
        "if-modified-since": date(-9),
    }
    news = {"cache-control": "max-age=50", "content-type": "text/plain"}
    response, state = await bench.keep(news, status=304, body=b"")
    assert (state, response.status, response.body) == ("revalidated", 200, b"body")
    assert response.media_type == "text/html"
    bench.now += 49
    assert (await bench.look()).fresh


@pytest.mark.parametrize("status", [206, 304, 403, 404, 429, 500])
async def test_a_failure_never_replaces_an_entry(bench, status):
    await bench.keep()
    response, state = await bench.keep(status=status, body=b"oops")
    assert (response.body, state) == (b"oops", "miss")
    assert (await bench.look()).response.body == b"body"


async def test_redirects_are_kept(bench):
    await bench.keep(FRESH | {"location": "/new"}, status=301)
    entry = await bench.look()
    assert (entry.fresh, entry.response.headers["location"]) == (True, "/new")


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, {"headers": {"cache-control": "no-store"}}),
        ({}, {"headers": {"vary": "accept, *"}}),
        ({}, {"has_body": False}),
        ({"max_bytes": 500}, {"body": bytes(500)}),
        ({"shared": True}, {"headers": {"cache-control": "private, max-age=9"}}),
        ({"shared": True}, {"headers": {"set-cookie": "a=1"}}),
    ],
)
async def test_what_cannot_be_kept_also_ends_the_older_entry(bench, options, fields):
    bench.cache = Cache(**options)
    await bench.keep(**fields)
    assert not bench.store
    for mode in ("enabled", "write_only"):
        await bench.keep()
        await bench.keep(mode=mode, **fields)
        assert (await bench.look(mode="read_only")).response is None


async def test_the_key_covers_all_that_changes_a_fetch(bench):
    logged_in = Sessions().get(0)
    logged_in.cookies.receive(URL, "login=secret")
    requests = [
        Request(URL),
        Request(URL + "?utm_source=a"),
        Request(URL, "POST", b"a"),
        Request(URL, "POST", b"b"),
        Request(URL, "PUT", b"b"),
        Request(URL, headers={"Accept-Language": "eo"}),
        Request(URL, headers={"Authorization": "secret"}),
        Request(URL, render=Render(mode="always")),
        Request(URL, transfer=Transfer(egress=EgressGuard())),
        sent_by(logged_in),
        sent_by(Sessions(proxies=["http://me:secret@proxy.test"]).get(0)),
    ]
    for request in requests:
        assert (await bench.look(request)).response is None
        await bench.keep(request=request)
        assert (await bench.look(request)).response is not None
    assert (await bench.look(identity="another fetcher")).response is None
    assert "secret" not in str(bench.store)
    unrelated = Sessions().get(0)
    unrelated.cookies.receive("https://other.com/", "a=1")
    assert (await bench.look(replace(sent_by(unrelated), label="x", depth=3, timeout=1))).fresh


@pytest.mark.parametrize("renews_login", [False, True])
async def test_a_login_while_the_request_waited_is_not_kept_for_strangers(bench, renews_login):
    session, headers = Sessions().get(0), dict(FRESH)
    entry = await bench.look(sent_by(session))
    session.cookies.receive(URL, "login=1")
    if renews_login:
        headers["set-cookie"] = "login=1"
        session.cookies.receive(URL, "login=1")
    await bench.cache.update(bench.store, entry, Response(URL, 200, headers, b"my account"))
    assert not bench.store


async def test_nothing_is_kept_in_the_name_of_a_session_that_was_replaced(bench):
    session = Sessions().get(0)
    entry = await bench.look(sent_by(session))
    session.retire()
    await bench.cache.update(bench.store, entry, Response(URL, 200, FRESH, b"another's account"))
    assert not bench.store


async def test_a_cookie_is_never_kept_and_each_session_is_sent_to_get_its_own(bench):
    session = Sessions().get(0)
    entry = await bench.look(sent_by(session))
    session.cookies.receive(URL, "visit=secret")
    response = Response(URL, 200, FRESH | {"set-cookie": "visit=secret"}, b"welcome")
    await bench.cache.update(bench.store, entry, response)
    assert "secret" not in str(bench.store)
    newcomer = sent_by(Sessions().get(0))
    assert not (await bench.look(newcomer)).fresh
    assert (await bench.look(newcomer, max_age=9)).fresh


@pytest.mark.parametrize(
    ("request_", "fields"),
    [
        (Request(URL, "POST", b"buy"), {}),
        (Request(URL), {"rendered": True, "artifacts": {"screenshot": b"png"}}),
    ],
)
async def test_posts_and_rendered_pages_are_served_only_when_asked_for(bench, request_, fields):
    response, _ = await bench.keep(FRESH | {"etag": "1"}, request_, **fields)
    entry = await bench.look(request_)
    assert (entry.fresh, entry.validators) == (False, {})
    entry = await bench.look(request_, max_age=9)
    assert (entry.fresh, entry.response) == (True, response)


async def test_a_hit_obeys_the_calls_own_limits(bench):
    await bench.keep()
    assert (await bench.look(Request(URL, max_bytes=3))).response is None
    declined = await bench.look(Request(URL, transfer=Transfer(wants=lambda _: False)))
    assert (declined.response.has_body, declined.response.body) == (False, b"")


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": {"If-None-Match": "1"}},
        {"headers": {"Range": "bytes=0-1"}},
        {"headers": {"Cache-Control": "no-store"}},
        {"transfer": Transfer(sink=print)},
    ],
)
async def test_requests_that_pass_the_cache_by(bench, fields):
    await bench.keep(request=Request(URL, **fields))
    assert not bench.store


async def test_a_damaged_or_foreign_entry_is_a_miss(bench):
    await bench.keep()
    ((key, value),) = bench.store.items()
    for broken in [b"\x02" + value[1:], *(value[:cut] for cut in range(len(value)))]:
        bench.store[key] = broken
        assert (await bench.look()).response is None


async def test_against_a_real_server(serve):
    version = "1"

    def page(hit):
        same = hit.headers["if-none-match"] == version
        return Reply("" if same else version, 304 if same else 200, {"ETag": version})

    request, cache, store, http = Request(serve({"/": page}).url()), Cache(), Store(), Http()
    seen = []
    for version in "1122":  # noqa: B007
        entry = await cache.lookup(store, request, http.cache_identity)
        answer = await http.fetch(replace(request, headers=entry.validators))
        response, state = await cache.update(store, entry, answer)
        seen.append(f"{response.body.decode()} {state}")
    assert seen == ["1 miss", "1 revalidated", "2 miss", "2 revalidated"]


@pytest.mark.parametrize("options", [{"mode": "on"}, {"max_age": -1}, {"max_bytes": None}])
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Cache(**options)
