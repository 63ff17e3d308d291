"""With 127.0.0.1 alone allowed, a server on 127.0.0.2 sees no connection by any path."""

import asyncio
import select
import socket

import pytest

import skitter
from tests.browser.helpers import script, shell
from tests.browser.test_egress import REACH_OUT, WORKER
from tests.servers import Reply, html, redirect
from tests.service.support import sitemap, text, until, urls_of

REFUSAL = {
    "success": False,
    "code": "FORBIDDEN_ADDRESS",
    "error": "the host is not on the public internet",
}


@pytest.fixture
def inner(serve):
    server = serve({"*": html("Secret")}, host="127.0.0.2")
    yield server
    assert server.connections == 0


@pytest.fixture
def service(start, inner):
    return start(names={"inner.test": ["127.0.0.2"]})


def test_a_page_however_its_host_is_spelt(ann, inner):
    for host in (
        "127.0.0.2",
        "inner.test",
        "INNER.test.",
        "2130706434",
        "0x7f.2",
        "[::ffff:7f00:2]",
    ):
        for path in ("/", "/paper.pdf"):
            reply = ann.scrape(f"http://{host}:{inner.port}{path}")
            assert (reply.status_code, reply.json()) == (403, REFUSAL)
    assert ann.post("/v2/map", json={"url": inner.url()}).json() == REFUSAL
    assert ann.crawl(inner.url())["error"] == REFUSAL["error"]
    assert ann.crawl([inner.url()])["data"] == []


def test_loopback_is_closed_unless_it_is_allowed(start, site):
    assert start(allow=()).ann.scrape(site.url()).json() == REFUSAL
    assert site.connections == 0


def test_redirects(ann, serve, inner):
    site = serve({"/1": redirect("/2"), "/2": redirect(inner.url()), "/f": redirect("file:///a")})
    assert ann.scrape(site.url("/1")).json() == REFUSAL
    assert ann.scrape(site.url("/f")).json()["code"] == "BAD_REDIRECT"


def test_links_sitemaps_and_robots(ann, serve, inner):
    moved = serve({"/robots.txt": redirect(inner.url("/robots.txt")), "/": html("Moved")})
    assert ann.scrape(moved.url()).json() == REFUSAL
    site = serve(
        {
            "/": html("Home", inner.url("/link")),
            "/robots.txt": text(f"Sitemap: {inner.url('/sitemap.xml')}"),
            "/sitemap.xml": sitemap(inner.url("/listed")),
        }
    )
    job = ann.start(site.url(), allowExternalLinks=True)
    assert urls_of(ann.finish(job)) == [site.url()]
    refused = {error["url"] for error in ann.get(f"{job}/errors").json()["errors"]}
    assert refused == set(map(inner.url, ("/link", "/sitemap.xml", "/listed")))


def test_a_name_that_moves_before_a_revalidation(start, serve):
    address = ["127.0.0.1"]
    closing = {"Connection": "close"}
    site = serve(
        {"/": Reply(html("Page"), headers={"ETag": '"1"', **closing}), "*": Reply(headers=closing)}
    )
    with socket.create_server(("127.0.0.2", site.port)) as twin:
        ann = start(names={"moving.test": lambda: list(address)}).ann
        assert ann.document(f"http://moving.test:{site.port}/")["markdown"]
        address[0] = "127.0.0.2"
        assert ann.scrape(f"http://moving.test:{site.port}/").json() == REFUSAL
        assert not select.select([twin], [], [], 0)[0]


def test_webhooks(service, site, serve, inner):
    bouncing = serve({"/": redirect(inner.url(), 307)})
    for url in (inner.url(), f"http://inner.test:{inner.port}/", bouncing.url()):
        service.ann.crawl([site.url()], webhook=url)
    rows = service.service.commons.storage.database
    until(lambda: not asyncio.run(rows.read(lambda tx: tx.rows("SELECT 1 FROM service_orders"))))
    assert len(bouncing.hits) == 3


def test_all_that_a_browser_sends(chromium, ann, serve, inner):
    allowed = serve({"*": ""})
    targets = [inner.url(), f"http://inner.test:{inner.port}/", allowed.url()]
    page = shell(
        REACH_OUT.replace("TARGETS", repr(targets)) + f"; new Image().src = '{inner.url()}'"
    )
    leaving = shell(f"location = {inner.url()!r}")
    site = serve({"/": page, "/worker.js": script(WORKER), "/leave": leaving})
    wait = {"type": "wait", "selector": "#root:not(:empty)"}
    document = ann.document(site.url(), formats=["markdown", "screenshot"], actions=[wait])
    assert "all tried" in document["markdown"]
    assert {"/fetch", "/socket", "/script", "/frame", "/worker"} <= set(allowed.targets)
    assert ann.scrape(site.url("/leave")).status_code == 403
    assert ann.scrape(inner.url(), waitFor=1).json() == REFUSAL


async def test_what_others_have_cached_in_the_storage_is_not_served(start, serve, tmp_path):
    page = Reply(html("Secret"), headers={"Cache-Control": "max-age=600"})
    private = serve({"/": page}, host="127.0.0.2")
    async with skitter.Adaptive() as fetcher:
        await skitter.fetch(private.url(), fetcher=fetcher, cache="enabled", storage=tmp_path)
    lax = start(storage=skitter.SqliteStorage(tmp_path), allow=["127.0.0.2/32"])
    assert lax.ann.document(private.url())["metadata"]["cacheState"] == "miss"
    assert (
        start(storage=skitter.SqliteStorage(tmp_path)).ann.scrape(private.url()).json() == REFUSAL
    )
