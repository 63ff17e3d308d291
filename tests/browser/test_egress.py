"""Proxies, and the guard's hold on everything that a page can send."""

import asyncio
import base64
import os
import socket

import psutil
import pytest
import pytest_asyncio

from skitter.fetching.browser import Browser
from skitter.fetching.guard import EgressGuard
from tests.browser.helpers import (
    PROSE,
    failure,
    filled,
    get,
    module_loop,
    processes_of,
    script,
    session,
    shell,
    shown,
)
from tests.servers import Reply, redirect

pytestmark = module_loop


@pytest_asyncio.fixture(loop_scope="module")
async def guard():
    """Lets traffic out to 127.0.0.2 alone."""

    async def resolve(name):
        return {"site.test": ["127.0.0.2"], "inner.test": ["127.0.0.1"]}[name]

    async with EgressGuard(["127.0.0.2/32"], resolve) as own:
        yield own


REACH_OUT = """
    const tried = promise => promise.catch(() => {});
    const socket = url => new Promise(done => { new WebSocket(url).onclose = done });
    const add = (tag, fields) => new Promise(done => document.body.append(
        Object.assign(document.createElement(tag), {onload: done, onerror: done}, fields)));
    const worker = url => new Promise(done => {
        const own = new Worker('/worker.js'); own.onmessage = done; own.postMessage(url) });
    Promise.all(TARGETS.flatMap(url => [
        tried(fetch(url + 'fetch')), socket(url.replace('http', 'ws') + 'socket'),
        add('script', {src: url + 'script'}), add('iframe', {src: url + 'frame'}),
        add('link', {rel: 'stylesheet', href: url + 'style'}), worker(url + 'worker'),
        navigator.sendBeacon(url + 'beacon'),
    ])).then(() => {
        TARGETS.forEach(url => open(url + 'popup'));
        setTimeout(() => root.textContent = 'all tried', 300);
    })"""
WORKER = "onmessage = event => fetch(event.data).catch(() => {}).then(() => postMessage(0))"


async def test_nothing_that_a_page_sends_gets_past_the_guard(browser, serve, guard):
    inner, allowed = serve({"*": "secret"}), serve({"*": ""}, host="127.0.0.2")
    targets = [f"http://{host}:{inner.port}/" for host in ("127.0.0.1", "localhost", "inner.test")]
    page = shell(REACH_OUT.replace("TARGETS", repr([*targets, allowed.url()])))
    site = serve({"/": page, "/worker.js": script(WORKER)}, host="127.0.0.2")
    assert "all tried" in await shown(browser, f"http://site.test:{site.port}/", egress=guard)
    assert {"/fetch", "/socket", "/script", "/frame", "/style", "/worker"} <= set(allowed.targets)
    assert inner.connections == 0


@pytest.mark.parametrize("page", [redirect, lambda url: shell(f"location = '{url}'")])
async def test_a_navigation_that_the_guard_refuses_fails_for_good(browser, serve, guard, page):
    inner = serve({"*": "secret"})
    site = serve({"/": page(inner.url())}, host="127.0.0.2")
    error = await failure(browser, site.url(), egress=guard)
    assert (error.cause, error.retryable) == ("forbidden address", False)
    assert inner.connections == 0


async def test_a_page_sends_no_udp(browser, serve, guard):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        page = shell(f"""
            const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:{address}'}}]}});
            peer.createDataChannel('x'); peer.setLocalDescription();
            new WebTransport('https://{address}/').ready.catch(() => {{}});
            setTimeout(() => root.textContent = 'all tried', 1000)""")
        site = serve({"/": page}, host="127.0.0.2")
        assert "all tried" in await shown(browser, site.url(), egress=guard)
        with pytest.raises(BlockingIOError):
            listener.recv(1)


async def test_a_page_cannot_read_files(browser, serve, tmp_path):
    (tmp_path / "note.html").write_text("secret")
    file = (tmp_path / "note.html").as_uri()
    page = shell(f"location = '{file}'", f'<p>{PROSE}</p><iframe src="{file}"></iframe>')
    site = serve({"/": page, "/moved": redirect(file)})
    assert "secret" not in await shown(browser, site.url())
    assert (await failure(browser, site.url("/moved"))).cause == "bad redirect"


async def test_a_sessions_proxy_is_used_with_its_login(browser, serve):
    login = "Basic " + base64.b64encode(b"ann:p@ss").decode()

    def relay(hit):
        if hit.headers["Proxy-Authorization"] != login:
            return Reply(status=407, headers={"Proxy-Authenticate": 'Basic realm="proxy"'})
        if hit.target.endswith("/asks"):
            return Reply("Who?", 401, {"WWW-Authenticate": 'Basic realm="site"'})
        return filled("by proxy")

    proxy, site = serve({"*": relay}), serve()
    ann = session("proxied", f"http://ann:p%40ss@127.0.0.1:{proxy.port}")
    assert "by proxy" in await shown(browser, site.url(), session=ann)
    assert (await get(browser, site.url("/asks"), session=ann)).status == 401
    assert not any(hit.headers["Authorization"] for hit in proxy.hits)
    assert site.connections == 0
    wrong = session("wrong login", f"http://ann:no@127.0.0.1:{proxy.port}")
    assert (await failure(browser, site.url(), session=wrong)).cause == "proxy"


async def test_the_environments_proxy_is_used(chromium, serve, monkeypatch):
    proxy, site = serve({"*": filled("by proxy")}), serve()
    monkeypatch.setenv("http_proxy", proxy.origin)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    async with Browser() as own:
        assert "by proxy" in await shown(own, site.url())
        await asyncio.sleep(1.5)
    assert proxy.targets == [site.url()]  # and nothing of the browser's own


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's process arguments")
async def test_the_sandbox_is_on_unless_root(browser, serve):
    await get(browser, serve({"/": filled("page")}).url())
    assert ("--no-sandbox" in " ".join(processes_of(browser)[0].cmdline())) == (os.geteuid() == 0)
