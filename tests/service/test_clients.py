"""Other people's clients, unmodified."""

import sys

import httpx2
import pytest
from firecrawl import AsyncFirecrawl, Firecrawl
from firecrawl.v2.types import PaginationConfig, ScrapeOptions
from firecrawl.v2.utils.error_handler import BadRequestError, UnauthorizedError
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.servers import html
from tests.service.support import GUIDE, TOKENS, numbered


@pytest.fixture
def firecrawl(service):
    return Firecrawl(api_key=TOKENS["ann"], api_url=service.url)


def addresses(job):
    return sorted(document.metadata.url for document in job.data)


def test_scrape(firecrawl, site):
    url = site.url("/guide/pruning")
    page = firecrawl.scrape(url, formats=["markdown", "html", "raw_html", "links", "images"])
    assert "pruned in late winter" in page.markdown
    assert "Copyright" not in page.markdown + page.html
    assert f'href="{site.url("/guide/grafting")}"' in page.html
    assert "track()" not in page.html
    assert "track()" in page.raw_html
    assert site.url("/about") in page.links
    assert page.images == [site.url("/guide/saw.png")]
    about = page.metadata
    assert (about.title, about.description, about.language) == ("Pruning", "When to cut.", "en")
    assert (about.source_url, about.status_code, about.og_site_name) == (url, 200, "Orchard")


def test_crawl_with_its_errors_and_credits(firecrawl, site):
    before = firecrawl.get_credit_usage().remaining_credits
    options = ScrapeOptions(formats=["markdown"])
    job = firecrawl.crawl(site.url("/guide/"), limit=50, scrape_options=options, poll_interval=0.1)
    assert (job.status, job.completed, job.total) == ("completed", 4, 4)
    assert addresses(job) == [site.url(path) for path in GUIDE]
    errors = firecrawl.get_crawl_errors(job.id)
    assert [(each.url, each.code) for each in errors.errors] == [
        (site.url("/guide/gone"), "HTTP_404")
    ]
    assert errors.robots_blocked == [site.url("/guide/private")]
    assert before - firecrawl.get_credit_usage().remaining_credits == job.credits_used == 5


def test_results_come_in_pages(firecrawl, serve):
    long = html("Long", text="A sentence of some length. " * 20_000)
    site = serve({"*": long})
    urls = [site.url(f"/{number}") for number in range(10)]
    started = firecrawl.start_batch_scrape(urls, formats=["raw_html"])
    job = firecrawl.batch_scrape(urls, formats=["raw_html"], poll_interval=0.1)
    assert addresses(job) == urls
    while firecrawl.get_batch_scrape_status(started.id).status == "scraping":
        pass
    first = firecrawl.get_batch_scrape_status(started.id, PaginationConfig(auto_paginate=False))
    assert 0 < len(first.data) < 10
    assert first.next == f"{started.url}?skip={len(first.data)}"


def test_map_and_cancel(firecrawl, site, door):
    assert {link.url for link in firecrawl.map(site.url("/guide/")).links} == set(
        map(site.url, GUIDE)
    )
    site.routes["/"] = door
    crawl, batch = firecrawl.start_crawl(site.url()), firecrawl.start_batch_scrape([site.url()])
    assert [each.id for each in firecrawl.get_active_crawls().crawls] == [crawl.id]
    assert firecrawl.cancel_crawl(crawl.id)
    assert firecrawl.cancel_batch_scrape(batch.id)
    assert firecrawl.get_crawl_status(crawl.id).status == "cancelled"


def test_refusals_become_the_clients_own_errors(firecrawl, service, site):
    with pytest.raises(BadRequestError, match="'summary' is not supported"):
        firecrawl.scrape(site.url(), formats=["summary"])
    with pytest.raises(UnauthorizedError):
        Firecrawl(api_key="wrong", api_url=service.url).scrape(site.url())


async def test_the_async_client(service, site):
    client = AsyncFirecrawl(api_key=TOKENS["ann"], api_url=service.url)
    assert (await client.scrape(site.url("/about"), formats=["markdown"])).metadata.title == "About"
    job = await client.crawl(url=site.url("/guide/"), limit=50, poll_interval=0.1)
    assert addresses(job) == [site.url(path) for path in GUIDE]
    batch = await client.batch_scrape([site.url(), site.url("/about")], poll_interval=0.1)
    assert addresses(batch) == [site.url(), site.url("/about")]
    assert len((await client.map(site.url(), limit=2)).links) == 2
    assert (await client.get_credit_usage()).plan_credits == 1_000_000


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_langchains_loader(service, site):
    from langchain_community.document_loaders.firecrawl import FireCrawlLoader

    def load(path, mode):
        return FireCrawlLoader(
            site.url(path), api_key="ann-token", api_url=service.url, mode=mode
        ).load()

    [page] = load("/guide/pruning", "scrape")
    assert "late winter" in page.page_content
    assert page.metadata["title"] == "Pruning"
    expected = [site.url(path) for path in GUIDE]
    assert sorted(page.metadata["url"] for page in load("/guide/", "crawl")) == expected
    assert sorted(page.page_content for page in load("/guide/", "map")) == expected


async def use_the_tools(client, site, inner):
    async def call(name, is_error=False, **arguments):
        result = await client.call_tool(name, arguments)
        assert result.is_error == is_error, result
        return [part.text for part in result.content]

    assert [tool.name for tool in (await client.list_tools()).tools] == ["fetch", "map", "crawl"]
    url = site.url("/guide/pruning")
    [whole] = await call("fetch", url=url)
    [first] = await call("fetch", url=url, max_chars=50)
    [rest] = await call("fetch", url=url, start=50)
    assert first.endswith("start=50]")
    assert "late winter" in whole
    assert whole.endswith(rest.split("\n\n", 1)[1])
    assert await call("map", url=site.url(), search="pruning") == [f"{url} Pruning"]
    assert len(await call("crawl", url=site.url("/guide/"), limit=3)) == 3
    for name in ("fetch", "map", "crawl"):
        assert await call(name, True, url=inner.url()) == ["the host is not on the public internet"]
        assert (await call(name, True, url=url, proxy="x"))[0].startswith("proxy:")
        assert (await call(name, True, url="file:///notes.txt"))[0].startswith("url:")
    assert inner.connections == 0


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_over_http(service, site, serve, mode):
    async with (
        httpx2.AsyncClient(headers={"authorization": "Bearer bob-token"}, timeout=60) as http,
        Client(streamable_http_client(f"{service.url}/mcp", http_client=http), mode=mode) as client,
    ):
        await use_the_tools(client, site, serve(numbered(1), host="127.0.0.2"))
    spent = [
        usage["planCredits"] - usage["remainingCredits"]
        for caller in (service.operator, service.bob)
        for usage in [caller.get("/v2/team/credit-usage").json()["data"]]
    ]
    assert spent[0] == 0 < spent[1]


async def test_mcp_over_standard_streams(site, serve, tmp_path):
    arguments = ["-m", "skitter", "mcp", "--allow-network", "127.0.0.1/32"]
    command = StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path)
    async with Client(command) as client:
        await use_the_tools(client, site, serve(numbered(1), host="127.0.0.2"))
    assert not list(tmp_path.iterdir())
