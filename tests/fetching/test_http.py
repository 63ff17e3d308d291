import asyncio
import datetime
import gzip
import hashlib
import itertools
import random
import shutil
import subprocess
import threading
import time

import pytest
import trustme

from skitter import urls
from skitter.fetching import spool
from skitter.fetching.http import Http
from skitter.request import Request, Transfer
from tests.conftest import missing
from tests.fetching.proxy_servers import closed_port
from tests.fetching.support import (
    UNASKABLE,
    certificate,
    failure_of,
    get,
    no_proxy_variables,  # noqa: F401
    raw_server,
)
from tests.servers import Reply, redirect

OK = b"HTTP/1.1 200 OK\r\n"


async def test_one_hop_whatever_the_status(serve):
    site = serve({"/": "hello", "/moved": redirect("/"), "/down": Reply("sorry", 503)})
    page, moved, down = [await get(site.url(path)) for path in ("/", "/moved", "/down")]
    assert (page.status, page.body, page.media_type) == (200, b"hello", "text/html")
    assert (moved.status, moved.headers["location"]) == (302, "/")
    assert (down.status, down.body) == (503, b"sorry")
    assert site.targets == ["/", "/moved", "/down"]
    assert "skitter" in site.hits[0].headers["user-agent"]


async def test_method_payload_and_headers(serve):
    site = serve({"/": "ok"})
    http = Http(user_agent="mine/1", headers={"X-A": "default", "X-B": "default"})
    headers = {"x-b": "own", "Content-Length": "99"}
    await http.fetch(Request(site.url(), "PUT", b"\0data", headers))
    await http.fetch(Request(site.url(), "POST"))
    put, post = site.hits
    assert (put.method, put.body) == ("PUT", b"\0data")
    sent = [put.headers.get_all(name) for name in ("user-agent", "x-a", "x-b")]
    assert sent == [["mine/1"], ["default"], ["own"]]
    assert post.headers.get_all("content-length") == ["0"]


async def test_head_is_not_judged_by_the_length_it_names(serve):
    site = serve({"/": "x" * 100})
    assert (await Http(max_bytes=10).fetch(Request(site.url(), "HEAD"))).body == b""


async def test_urls_go_out_as_a_browser_writes_them(serve):
    site, http = serve({"*": "ok"}), Http()
    odd = [chr(code) for code in range(0x20, 0x7F)] + ["é", "%zz", "%2F", "//", "??", "%00"]
    for target in [form.format(text) for text in odd for form in ("/a{}b", "/?a{}b")] + ["/a?"]:
        url = urls.normalise(site.url(target))
        await get(url, http)
        assert site.targets[-1] == urls.target(url)


async def test_credentials_in_a_url_become_a_header(serve):
    site = serve({"/": "ok"})
    response = await get(site.url().replace("//", "//me:p%40ss@"))
    assert site.hits[0].headers["authorization"] == "Basic bWU6cEBzcw=="
    assert response.url == site.url()


@pytest.mark.parametrize(
    ("lines", "name", "value"),
    [
        ("Location: /café".encode(), "location", "/café"),
        (b"Location: /caf\xe9?a=%20", "location", "/caf%E9?a=%20"),
        (b"Location: /a\r\nLocation: /b", "location", "/a"),
        (b"X: caf\xe9", "x", "café"),
        (b"X: a\r\nx: b", "x", "a, b"),
        (b"Set-Cookie: a=1\r\nSet-Cookie: b=2", "set-cookie", "a=1\nb=2"),
        (b"X: " + b"a" * 100_000, "x", "a" * 100_000),
        (b"".join(b"X%d: 1\r\n" % i for i in range(200)) + b"Y: 2", "y", "2"),
        (b"no colon here\r\nX : a", "x", "a"),
    ],
    ids=range(9),
)
async def test_response_headers(lines, name, value):
    with raw_server(OK + lines + b"\r\n\r\nbody") as url:
        response = await get(url)
    assert (response.headers[name], response.body) == (value, b"body")


async def test_stacked_codings(serve):
    body = gzip.compress(gzip.compress(b"twice"))
    site = serve({"/": Reply(body, headers={"Content-Encoding": "gzip, gzip"})})
    assert (await get(site.url())).body == b"twice"


@pytest.mark.parametrize(
    ("reply", "cause", "retryable"),
    [
        (b"", "connection reset", True),
        (b"SSH-2.0-OpenSSH\r\n", "bad response", True),
        (OK + b"Content-Length: 10\r\n\r\nhalf", "truncated", True),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "truncated", True),
        (OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"x" * 99)[:15], "truncated", True),
        (OK + b"Content-Encoding: gzip\r\n\r\n<html>not gzip</html>", "bad encoding", False),
        (OK + b"Content-Length: 9999999999\r\n\r\n", "too large", False),
        (OK + b"X: " + b"a" * 2**21 + b"\r\n\r\n", "too large", False),
    ],
    ids=range(8),
)
async def test_broken_replies(reply, cause, retryable):
    with raw_server(reply) as url:
        error = await failure_of(get(url))
    assert (error.cause, error.retryable) == (cause, retryable)


async def test_refusal_names_the_host_and_no_credentials():
    with closed_port() as port:
        error = await failure_of(get(f"http://me:secret@127.0.0.1:{port}/TimedOut/ProxyConnect"))
    assert (error.cause, error.retryable) == ("connection refused", True)
    assert str(error) == f"127.0.0.1:{port} refused the connection"


async def test_unknown_host():
    error = await failure_of(get(f"http://{UNASKABLE}/"))
    assert (error.cause, str(error)) == ("unknown host", f"cannot find the host {UNASKABLE}")


@pytest.mark.parametrize(
    ("target", "headers"),
    [("/", {"x": "secret\r\ny: b"}), ("/" + "a" * 70_000, None)],
    ids=range(2),
)
async def test_a_request_that_cannot_be_sent(serve, target, headers):
    site = serve()
    request = Request(site.url(target))
    request.headers = headers
    error = await failure_of(Http().fetch(request))
    assert (error.cause, error.retryable, site.hits) == ("invalid request", False, [])
    assert "secret" not in str(error)


def drip():
    while True:
        yield b"x"
        time.sleep(0.02)


async def test_slow_and_endless_bodies_fail_alone(serve):
    endless = Reply(itertools.repeat(bytes(65536)))
    site = serve({"/slow": Reply(drip()), "/endless": endless, "/": "fine"})
    http = Http(max_bytes=5_000_000)
    slow, large, fine = await asyncio.gather(
        failure_of(http.fetch(Request(site.url("/slow"), timeout=0.3))),
        failure_of(get(site.url("/endless"), http)),
        get(site.url(), http),
    )
    assert (slow.cause, slow.retryable, large.cause) == ("timeout", True, "too large")
    assert "0.3 s" in str(slow)
    assert fine.body == b"fine"


@pytest.mark.parametrize("disk", [True, False])
async def test_a_large_body_arrives_whole_with_or_without_a_disk(serve, monkeypatch, disk):
    if not disk:
        monkeypatch.setattr("tempfile.tempdir", "no such folder")
    body = random.Random(0).randbytes(3 * spool._MOST_IN_MEMORY + 5)
    assert (await get(serve({"/": body}).url())).body == body


async def test_an_unwanted_body_is_not_downloaded(serve):
    video = Reply(itertools.repeat(bytes(65536)), type="Video/MP4; a=b")
    site = serve({"/": video, "/gone": Reply("why", 404, type="video/mp4")})
    response = await get(site.url(), wants=lambda media_type: media_type != "video/mp4")
    assert (response.status, response.has_body, response.body) == (200, False, b"")
    assert (await get(site.url("/gone"), wants=lambda _: False)).body == b"why"


async def test_a_sink_gets_successful_bodies_under_the_requests_own_cap(serve):
    body = random.Random(0).randbytes(1000) * 3000
    packed = Reply(gzip.compress(body), headers={"Content-Encoding": "gzip"})
    site = serve({"/": packed, "/gone": Reply("why", 404)})
    digest = hashlib.sha256()

    async def sink(piece):
        assert 0 < len(piece) < 2**20
        digest.update(piece)

    http, transfer = Http(max_bytes=100), Transfer(sink=sink)
    response = await http.fetch(Request(site.url(), max_bytes=len(body), transfer=transfer))
    assert (await get(site.url("/gone"), http, sink=sink)).body == b"why"
    assert (response.has_body, digest.digest()) == (False, hashlib.sha256(body).digest())
    capped = http.fetch(Request(site.url(), max_bytes=len(body) - 1, transfer=transfer))
    assert (await failure_of(capped)).cause == "too large"


async def test_a_sink_keeps_its_own_errors_and_is_held_to_the_deadline(serve):
    site = serve({"/": "body"})

    async def broken(piece):
        raise TimeoutError("the disk")

    with pytest.raises(TimeoutError, match="the disk"):
        await get(site.url(), sink=broken)
    stuck = get(site.url(), Http(timeout=0.2), sink=lambda _: asyncio.Event().wait())
    assert (await failure_of(stuck)).cause == "timeout"


async def test_connections_are_reused_until_closed(serve):
    site = serve({"/": "ok", "/empty": Reply(status=304), "/moved": redirect("/")})
    async with Http() as http:
        for path in ["/", "/empty", "/moved"] * 10:
            await get(site.url(path), http)
    # The next request can start just before a connection is back in the pool.
    assert (before := site.connections) <= 5
    assert (await get(site.url(), http)).body == b"ok"
    assert site.connections == before + 1


async def test_cancelling_hangs_up_and_closing_lets_a_fetch_finish(serve):
    hung_up, go_on = threading.Event(), threading.Event()

    def watched():
        try:
            yield from drip()
        finally:
            hung_up.set()

    site = serve({"/": lambda _: Reply(watched()), "/held": lambda _: go_on.wait(20) and "late"})
    http = Http()
    cancelled, held = (asyncio.create_task(get(site.url(path), http)) for path in ("/", "/held"))
    while len(site.hits) < 2:
        await asyncio.sleep(0.01)
    cancelled.cancel()
    assert await asyncio.to_thread(hung_up.wait, 20)
    await http.close()
    go_on.set()
    assert (await held).body == b"late"


def test_one_fetcher_serves_one_event_loop_after_another(serve):
    site, http = serve({"/": "ok"}), Http()
    assert [asyncio.run(get(site.url(), http)).body for _ in range(2)] == [b"ok", b"ok"]


@pytest.mark.parametrize("impersonate", [None, "chrome"])
async def test_tls_is_verified(serve, tmp_path, monkeypatch, impersonate):
    context, ca_file = certificate(tmp_path)
    url = serve({"/": "secure"}, tls=context).url()
    error = await failure_of(get(url, Http(impersonate=impersonate)))
    assert (error.cause, error.retryable) == ("bad certificate", False)
    assert (await get(url, Http(impersonate=impersonate, ca_file=ca_file))).body == b"secure"
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    assert (await get(url, Http(impersonate=impersonate))).body == b"secure"


@pytest.mark.parametrize(
    "flaw", [{"name": "other.test"}, {"not_after": datetime.datetime(2020, 1, 1)}]
)
async def test_a_trusted_authority_does_not_excuse_a_flaw(serve, tmp_path, flaw):
    context, ca_file = certificate(tmp_path, **flaw)
    error = await failure_of(get(serve(tls=context).url(), Http(ca_file=ca_file)))
    assert error.cause == "bad certificate"


async def test_https_to_a_plain_port_suggests_http():
    with raw_server(b"HTTP/1.1 400 Bad Request\r\n\r\n") as url:
        assert "try http://" in str(await failure_of(get(url.replace("http", "https"))))


@pytest.mark.parametrize(
    ("name", "sign"), [("chrome", "Chrome/"), ("Firefox147", "Firefox/147"), ("safari", "Safari/")]
)
async def test_impersonation(serve, name, sign):
    site = serve({"/": Reply(gzip.compress(b"ok"), headers={"Content-Encoding": "gzip"})})
    assert (await get(site.url(), Http(impersonate=name))).body == b"ok"
    await get(site.url(), Http(impersonate=name, headers={"Accept-Language": "eo"}))
    plain, tuned = (hit.headers for hit in site.hits)
    assert sign in plain["user-agent"]
    assert "gzip" in plain["accept-encoding"]
    assert tuned.get_all("accept-language") == ["eo"]
    assert tuned["user-agent"] == plain["user-agent"]


def test_identity_follows_what_changes_a_response():
    options = [{}, {"user_agent": "a"}, {"headers": {"Cookie": "secret"}}, {"impersonate": "edge"}]
    options += [{"impersonate": "chrome"}, {"max_bytes": 5}]
    identities = {Http(**each).cache_identity for each in options}
    assert len(identities) == len(options)
    assert Http(timeout=1).cache_identity in identities
    assert "secret" not in str(identities)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"timeout": 0}, "timeout"),
        ({"timeout": None}, "timeout"),
        ({"max_bytes": 1.5}, "max_bytes"),
        ({"user_agent": "a\nb"}, "User-Agent"),
        ({"headers": ["a"]}, "headers"),
        ({"impersonate": "netscape"}, "chrome"),
        ({"ca_file": "absent.pem"}, "absent.pem"),
        ({"ca_file": __file__}, "PEM"),
    ],
)
def test_bad_options(options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        Http(**options)


async def test_http2(tmp_path):
    if not (nginx := shutil.which("nginx")):
        missing("nginx is not installed")
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("site.pem")
    folders = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with closed_port() as port:
        (tmp_path / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid pid; error_log log; events {{}}
            http {{ access_log off; {"".join(f"{name}_temp_path temp;" for name in folders)}
              server {{ listen 127.0.0.1:{port} ssl http2;
                {f"add_header Policy {'b' * 4000};" * 12}
                ssl_certificate site.pem; ssl_certificate_key site.pem;
                return 200 $server_protocol; }} }}"""
        )
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "log"]) as server:
        try:
            while server.poll() is None and not (tmp_path / "pid").exists():
                await asyncio.sleep(0.01)
            http = Http(ca_file="ca.pem", headers={"Connection": "keep-alive"})
            fetches = [get(f"https://127.0.0.1:{port}/", http) for _ in range(20)]
            responses = await asyncio.gather(*fetches)
        finally:
            server.kill()
    assert {response.body for response in responses} == {b"HTTP/2.0"}
    assert len(responses[0].headers["policy"]) > 48_000
