"""Running services, in a thread or as `skitter serve`, and a small site for them to read."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import threading
import time

import httpx

from skitter.service.core import Service
from skitter.service.server import serve
from skitter.service.settings import Limits, Settings
from skitter.storage.sql.backend import MemoryStorage
from tests.servers import Reply, html

TOKENS = {"operator": "operator-token", "ann": "ann-token", "bob": "bob-token"}
PATIENCE = 60


def until(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return value


class Api(httpx.Client):
    """One caller's client."""

    def __init__(self, url, token):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=PATIENCE, verify=False)

    def scrape(self, url, **fields):
        return self.post("/v2/scrape", json={"url": url, **fields})

    def document(self, url, **fields):
        reply = self.scrape(url, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def start(self, url, **fields):
        """The path of a new crawl or, given a list, a new batch."""
        is_batch = isinstance(url, list)
        path = "/v2/batch/scrape" if is_batch else "/v2/crawl"
        reply = self.post(path, json={"urls" if is_batch else "url": url, **fields})
        assert reply.status_code == 200, reply.text
        return f"{path}/{reply.json()['id']}"

    def finish(self, path):
        """A job's last status, with all its documents."""
        until(lambda: self.get(path, params={"limit": 1}).json()["status"] != "scraping")
        status = page = self.get(path).json()
        while "next" in page:
            page = self.get(page["next"]).json()
            status["data"] += page["data"]
        return status

    def crawl(self, url, **fields):
        return self.finish(self.start(url, **fields))

    def figures(self):
        return self.get("/monitor").json()["figures"]


def urls_of(status):
    return sorted(document["metadata"]["url"] for document in status["data"])


class Running:
    url: str

    def connect(self):
        self.operator, self.ann, self.bob = (Api(self.url, token) for token in TOKENS.values())
        self.stranger = Api(self.url, None)

    def disconnect(self):
        for client in (self.operator, self.ann, self.bob, self.stranger):
            client.close()


class InThread(Running):
    """Reaches 127.0.0.1 alone. `names` has the addresses of a name, or a function for them."""

    def __init__(self, names=None, storage=None, allow=("127.0.0.1/32",), settings=None, **limits):
        async def resolve(name):
            found = (names or {})[name]
            return found() if callable(found) else found

        chosen = Settings(
            tokens=TOKENS,
            limits=Limits(**{"drain_timeout": 0.2} | limits),
            allow_networks=allow,
            **settings or {},
        )
        listener, ready = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

        async def run():
            self.service = Service(chosen, storage or MemoryStorage(), resolve)
            self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
            await serve(self.service, listener, ready.set)

        self._thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
        self._thread.start()
        assert ready.wait(PATIENCE)
        self.connect()

    def close(self):
        self.disconnect()
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join(PATIENCE)
        assert not self._thread.is_alive()


class InProcess(Running):
    def __init__(self, log, *options, env=None):
        callers = f"ann={TOKENS['ann']},bob={TOKENS['bob']}"
        tokens = {"SKITTER_TOKEN": TOKENS["operator"], "SKITTER_CALLERS": callers}
        command = ["serve", "--port=0", "--allow-network=127.0.0.1/32", *options]
        self.log = log
        with log.open("wb") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "skitter", *command],
                env=os.environ | (tokens if env is None else env),
                stderr=errors,
            )

    def wait(self):
        def announced():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"Listening on (\S+)\n", self.log.read_text())

        self.url = until(announced)[1]
        self.connect()
        return self

    def close(self):
        self.process.kill()
        self.process.wait()


class Door:
    """A route whose answers wait until it is opened."""

    def __init__(self, reply=None):
        self.arrived, self._opened = threading.Semaphore(0), threading.Event()
        self._reply = reply or html("Late")

    def __call__(self, hit):
        self.arrived.release()
        self._opened.wait(PATIENCE)
        return self._reply

    def wait(self, count=1):
        for _ in range(count):
            assert self.arrived.acquire(timeout=PATIENCE)

    def open(self):
        self._opened.set()


def text(body):
    return Reply(body, type="text/plain")


def sitemap(*urls):
    entries = "".join(f"<url><loc>{url}</loc></url>" for url in urls)
    namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return Reply(f'<urlset xmlns="{namespace}">{entries}</urlset>', type="application/xml")


def numbered(count):
    """Routes for an index and this many pages."""
    pages = {f"/{number}": html(f"Page {number}") for number in range(count)}
    return {"/": html("Index", *pages), **pages}


ARTICLE = """<!doctype html><html lang="en"><title>Pruning</title>
<meta name="description" content="When to cut."><meta property="og:site_name" content="Orchard">
<nav><a href="/">Home</a> <a href="/about">About the orchard</a></nav>
<main><h1>Pruning</h1><p>Apple trees are pruned in late winter, before the buds begin to swell,
so that the cuts heal quickly. See also <a href="grafting">grafting</a> in spring.</p>
<img src="saw.png" alt="A saw"><p class="tip">Clean the saw between trees, since canker spreads on
its teeth and can kill a young tree within two seasons.</p><script>track()</script></main>
<footer>Copyright of the orchard</footer>"""
GUIDE = ["/guide/", "/guide/grafting", "/guide/pruning", "/guide/unlinked"]


def orchard(serve):
    site = serve(
        {
            "/": html("Home", "/guide/", "/about"),
            "/about": html("About"),
            "/guide/": html("Guide", "pruning", "grafting", "gone", "private", "/about"),
            "/guide/pruning": ARTICLE,
            "/guide/grafting": html("Grafting"),
            "/guide/unlinked": html("Unlinked"),
            "/guide/private": html("Private"),
            "/robots.txt": text("User-agent: *\nDisallow: /guide/private"),
        }
    )
    site.routes["/sitemap.xml"] = sitemap(site.url("/guide/unlinked"))
    return site
