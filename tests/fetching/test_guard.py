import asyncio
import itertools
import os
import random
import socket
import threading
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.fetching import relay
from skitter.fetching.addresses import is_global, parse_address
from skitter.fetching.cookies import CookieJar
from skitter.fetching.guard import EgressGuard
from skitter.fetching.http import Http
from skitter.fetching.sessions import Session
from tests.conftest import missing
from tests.fetching.proxy_servers import Proxy, closed_port
from tests.fetching.support import (
    UNASKABLE,
    certificate,
    failure_of,
    get,
    no_proxy_variables,  # noqa: F401
    raw_server,
)
from tests.servers import Reply

NAMES = {
    "open.test": ["127.0.0.1"],
    "inner.test": ["127.0.0.2"],
    "both.test": ["127.0.0.2", "127.0.0.1"],
    "mapped.test": ["::ffff:127.0.0.2"],
}


async def resolve(name):
    return NAMES[name]


@pytest.fixture
async def guard():
    async with EgressGuard(["127.0.0.1/32"], resolve) as guard:
        yield guard


@pytest.fixture
def inner(serve):
    """A site at an address that the guard does not allow."""
    try:
        return serve({"/": "inner"}, host="127.0.0.2")
    except OSError:
        missing("this machine has no second loopback address")


def behind(proxy):
    return Session("id", proxy, CookieJar())


async def as_browser(proxy, host, port):
    """Fetch as Chromium does: with SOCKS5, by name and without credentials."""
    end = await relay.tunnel(proxy, host, port)
    end.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    status = await end.read(12)
    end.transport.abort()
    return status


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.9.9.9 169.254.169.254 172.16.0.1
    172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1
    240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:a00:1:: 3fff::1 fc00::1
    fd00:ec2::254 fe80::1%eth0 fec0::1 ff0e::1""".split(),  # noqa: SIM905
)
def test_addresses_that_are_not_public(address):
    assert not is_global(ip_address(address))
    assert not is_global(parse_address(f"[{address}]"))


@pytest.mark.parametrize(
    "address", ["1.1.1.1", "100.128.0.0", "172.32.0.0", "2606:4700::1", "64:ff9b::1.1.1.1"]
)
def test_public_addresses(address):
    assert is_global(ip_address(address))


@given(st.ip_addresses())
def test_never_laxer_than_the_standard_library(address):
    plain = parse_address(str(address))
    assert not is_global(address) or (plain.is_global and not plain.is_multicast)


@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_changes_nothing(address: IPv4Address):
    for prefix in ("::ffff:", "64:ff9b::"):
        assert is_global(IPv6Address(f"{prefix}{address}")) == is_global(address)


@pytest.mark.parametrize("host", ["127.0.0.2", "[::ffff:7f00:2]", "inner.test", "mapped.test"])
async def test_a_forbidden_address_is_never_dialled(guard, inner, host):
    error = await failure_of(get(f"http://{host}:{inner.port}/", egress=guard))
    assert (error.cause, error.retryable, inner.connections) == ("forbidden address", False, 0)
    assert "127" not in str(error)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "app.localhost."])
async def test_loopback_is_closed_by_default(serve, host):
    site = serve()
    async with EgressGuard() as guard:
        error = await failure_of(get(f"http://{host}:{site.port}/", egress=guard))
    assert (error.cause, site.connections) == ("forbidden address", 0)


async def test_of_several_addresses_only_allowed_ones_are_tried(guard, serve):
    site = serve({"/": "open"})
    with socket.create_server(("127.0.0.2", site.port)) as decoy:
        assert (await get(f"http://both.test:{site.port}/", egress=guard)).body == b"open"
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()


async def test_a_dead_address_gives_way_to_the_next(serve):
    site = serve({"/": "open"})
    async with EgressGuard(["127.0.0.0/8"], resolve) as guard:
        assert (await get(f"http://both.test:{site.port}/", egress=guard)).body == b"open"


async def test_a_name_that_changes_is_checked_for_each_connection(inner):
    answers = iter(["127.0.0.1", "127.0.0.2"])

    async def shifting(name):
        return [next(answers)]

    url = f"http://shifty.test:{inner.port}/"
    with socket.socket() as held:
        held.bind(("127.0.0.1", inner.port))
        async with EgressGuard(["127.0.0.1"], shifting) as guard:
            causes = [(await failure_of(get(url, egress=guard))).cause for _ in range(2)]
    assert (causes, inner.connections) == (["connection refused", "forbidden address"], 0)


async def test_an_open_connection_from_an_unguarded_fetch_is_not_reused(guard, inner):
    http = Http()
    await get(inner.url(), http)
    async with EgressGuard(["127.0.0.2"]) as lenient:
        await get(inner.url(), http, egress=lenient)
        assert (await failure_of(get(inner.url(), http, egress=guard))).cause == "forbidden address"
    assert len(inner.hits) == 2


async def test_other_failures_read_as_they_do_without_the_guard(serve, tmp_path):
    untrusted = serve(tls=certificate(tmp_path)[0]).url()
    dropped = serve({"/": lambda _: None}).url()
    async with EgressGuard(["127.0.0.1"]) as guard:
        with closed_port() as port:
            for url in (f"http://127.0.0.1:{port}/", f"http://{UNASKABLE}/", untrusted, dropped):
                direct, guarded = [await failure_of(get(url, egress=way)) for way in (None, guard)]
                assert (str(guarded), vars(guarded)) == (str(direct), vars(direct))


async def test_a_reset_is_not_passed_on_as_the_end_of_the_body(guard):
    arrived = threading.Event()

    async def sink(piece):
        arrived.set()

    with raw_server(b"HTTP/1.1 200 OK\r\n\r\nhalf", reset_after=arrived) as url:
        assert (await failure_of(get(url, egress=guard, sink=sink))).cause == "truncated"


async def test_tls_and_large_bodies_pass_intact(guard, serve, tmp_path):
    context, ca_file = certificate(tmp_path, "open.test")
    body = random.Random(0).randbytes(6_000_000)
    secure, plain = serve({"/": body}, tls=context), serve({"/": Reply([body])})
    http = Http(ca_file=ca_file)
    assert (await get(f"https://open.test:{secure.port}/", http, egress=guard)).body == body
    assert (await get(plain.url(), http, egress=guard)).body == body


async def test_a_stalled_reader_stalls_the_server(guard, serve):
    sent = itertools.count()
    site = serve({"/": Reply(bytes(2**20) for _ in zip(range(300), sent, strict=False))})
    stalled = get(site.url(), Http(timeout=1), egress=guard, sink=lambda _: asyncio.sleep(9))
    assert (await failure_of(stalled)).cause == "timeout"
    assert next(sent) < 100


async def test_a_trusted_host_is_exempt(guard, inner):
    guard.trust("Inner.Test.")
    assert await guard.proxy_for("http://inner.test:1/", None) is None
    assert await guard.proxy_for("https://inner.test/", "http://own:1") == "http://own:1"
    proxy = await guard.proxy_for(None, None)
    assert proxy.startswith("socks5://127.0.0.1:")
    assert await as_browser(proxy, "inner.test", inner.port) == b"HTTP/1.1 200"
    for other in ("127.0.0.2", "mapped.test"):
        with pytest.raises(relay.Declined):
            await as_browser(proxy, other, inner.port)
    assert inner.connections == 1


async def test_is_private_asks_once_and_never_raises():
    asked = []

    async def resolver(name):
        asked.append(name)
        await asyncio.sleep(0)
        return {"in.test": ["10.0.0.1"], "out.test": ["1.1.1.1"], "mixed.test": ["::1", "1.1.1.1"]}[
            name
        ]

    expected = {"in.test": True, "[::1]": True, "localhost": True, "10.1.1.1": True}
    expected |= dict.fromkeys(["out.test", "mixed.test", "absent.test", "", "a b"], False)
    async with EgressGuard(["10.0.0.0/8"], resolver) as guard:
        for _ in range(2):
            answers = await asyncio.gather(*map(guard.is_private, [*expected] * 2))
            assert answers == [*expected.values()] * 2
    assert sorted(asked) == ["absent.test", "in.test", "mixed.test", "out.test"]


@pytest.mark.parametrize("scheme", ["http", "socks5", "socks5h", "socks4"])
async def test_an_upstream_proxy_is_asked_for_the_checked_address(guard, serve, inner, scheme):
    site = serve({"/": "open"})
    with Proxy("me:p@ss") as proxy:
        way = {"egress": guard, "session": behind(proxy.url(scheme, "me:p%40ss"))}
        assert (await get(f"http://open.test:{site.port}/", **way)).body == b"open"
        error = await failure_of(get(f"http://inner.test:{inner.port}/", **way))
        for_browser = await guard.proxy_for(None, way["session"].proxy)
        assert await as_browser(for_browser, "open.test", site.port) == b"HTTP/1.1 200"
    assert (error.cause, proxy.asked) == ("forbidden address", [("127.0.0.1", site.port)] * 2)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_failing_upstream_is_never_gone_around(guard, serve, scheme):
    site = serve()
    with Proxy("me:right") as proxy, closed_port() as port:
        for upstream in (proxy.url(scheme, "me:wrong"), f"{scheme}://127.0.0.1:{port}"):
            error = await failure_of(get(site.url(), egress=guard, session=behind(upstream)))
            assert error.cause == "proxy"
    assert site.connections == 0


async def test_a_zone_cannot_carry_text_to_an_upstream_proxy(serve):
    name = b"::1%a\r\nX: y"
    request = b"\x05\x01\x00\x03" + bytes([len(name)]) + name + serve().port.to_bytes(2)
    with Proxy() as proxy:
        async with EgressGuard(["::1"], resolve) as guard:
            port = urlsplit(await guard.proxy_for(None, proxy.url())).port
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"\x05\x01\x00" + request)
            assert (await reader.readexactly(12))[3] == relay.Outcome.UNKNOWN_HOST
            writer.close()


@pytest.mark.parametrize("no_proxy", ["", "*"])
async def test_the_environment_cannot_bypass_the_guard(serve, inner, monkeypatch, no_proxy):
    site = serve({"/": "open"})
    with Proxy() as proxy:
        monkeypatch.setattr(os, "environ", {"ALL_PROXY": proxy.url(), "NO_PROXY": no_proxy})
        async with EgressGuard(["127.0.0.1"], resolve) as guard:
            assert (await failure_of(get(inner.url(), egress=guard))).cause == "forbidden address"
            assert (await get(site.url(), egress=guard)).body == b"open"
            await as_browser(await guard.proxy_for(None, None), "open.test", site.port)
    assert proxy.asked == ([] if no_proxy else [("127.0.0.1", site.port)] * 2)
    assert inner.connections == 0


async def test_proxy_dns_passes_names_that_it_finds_no_fault_with(serve):
    site = serve({"/": "open"})
    with Proxy() as proxy:
        async with EgressGuard(["127.0.0.1"], resolve, proxy_dns=True) as guard:
            way = {"egress": guard, "session": behind(proxy.url())}
            assert (await get(f"http://elsewhere.test:{site.port}/", **way)).body == b"open"
            for host in ("inner.test", "both.test", "127.0.0.2", "wiki", "db.internal"):
                error = await failure_of(get(f"http://{host}:{site.port}/", **way))
                assert error.cause == "forbidden address"
    assert proxy.asked == [("elsewhere.test", site.port)]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"\x05\xff"),
        (b"\x05\x01\x02", b"\x05\xff"),
        (b"\x05\x01\x00\x05\x03\x00\x01\x7f\x00\x00\x01\x00\x00", b"\x05\x00\x05\x07"),  # UDP
        (b"\x05\x01\x00\x05\x01\x00\x09", b"\x05\x00\x05\x07"),
        (b"\x05\x01\x00\x05\x01\x00\x03\x03\xff\x00\n\x00\x00", b"\x05\x00\x05\x04"),
        (b"\x05\x01\x00\x05\x01\x00\x03\x00\x00\x00", b"\x05\x00\x05\x04"),
    ],
)
async def test_anything_but_a_tcp_connection_is_declined(guard, sent, answer):
    port = urlsplit(await guard.proxy_for(None, None)).port
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(sent)
    assert (await reader.read()).startswith(answer)
    writer.close()


async def test_closing_leaves_nothing_running_and_the_guard_usable(serve):
    site, asked = serve({"/": "open"}), asyncio.Event()

    async def stuck(name):
        asked.set()
        await asyncio.Event().wait()

    before, http = asyncio.all_tasks(), Http()
    guard = EgressGuard(["127.0.0.1"], stuck)
    await get(site.url(), http, egress=guard)
    waiting = asyncio.create_task(failure_of(get("http://slow.test/", http, egress=guard)))
    await asked.wait()
    judging = asyncio.create_task(guard.is_private("slow.test"))
    await asyncio.sleep(0)
    await guard.close()
    assert (await waiting).retryable
    assert await judging is False
    assert asyncio.all_tasks() == before
    assert (await get(site.url(), http, egress=guard)).body == b"open"
    await guard.close()


def test_one_guard_serves_one_event_loop_after_another(serve):
    site, guard, http = serve({"/": "open"}), EgressGuard(["127.0.0.1"]), Http(timeout=20)
    for _ in range(2):
        assert asyncio.run(get(site.url(), http, egress=guard)).body == b"open"
    asyncio.run(guard.close())


def test_it_works_under_uvloop(serve, inner):
    uvloop = pytest.importorskip("uvloop")
    site = serve({"/": Reply([bytes(3_000_000)])})

    async def both():
        async with EgressGuard(["127.0.0.1"]) as guard:
            response = await get(site.url(), egress=guard)
            return len(response.body), (await failure_of(get(inner.url(), egress=guard))).cause

    assert uvloop.run(both()) == (3_000_000, "forbidden address")


@pytest.mark.parametrize("networks", [["intranet"], ["10.0.0.0/33"], "10.0.0.0/8", [5]])
def test_bad_networks(networks):
    with pytest.raises((TypeError, ValueError), match="allow_networks"):
        EgressGuard(networks)
