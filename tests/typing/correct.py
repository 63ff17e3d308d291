"""Correct use of the public API, with the types that both checkers must infer. It is never run."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, assert_type

import msgspec
import pydantic

import skitter
from skitter import Context, Crawler, FetchOptions, Request, Route, Router

router = Router()


@dataclass
class Product:
    sku: str


class Category(TypedDict):
    name: str


class Review(pydantic.BaseModel):
    stars: int


class Seller(msgspec.Struct):
    number: int


@router.route("PRODUCT", timeout=5)
async def product(ctx: Context[Product]) -> None:
    assert_type(ctx.user_data, Product)
    assert_type(ctx.page.title, str | None)
    await ctx.push_data(ctx.user_data)
    await ctx.enqueue(review.request("reviews", Review(stars=5), priority=1))
    await ctx.enqueue_links(route=product, user_data=ctx.user_data)


@router.route("CATEGORY")
async def category(ctx: Context[Category]) -> None:
    assert_type(ctx.user_data["name"], str)


@router.route("REVIEW", validate=False)
async def review(ctx: Context[Review]) -> None:
    assert_type(ctx.user_data.stars, int)


@router.route("SELLER", validate=lambda data: Seller(int(data["number"])))
async def seller(ctx: Context[Seller | None]) -> None:
    assert_type(ctx.user_data, Seller | None)


@router.route("PLAIN")
async def plain(ctx: Context[None]) -> None:
    assert_type(await ctx.send(Request.post("/api", json={"a": 1})), skitter.Response)
    assert_type(await ctx.download("/file.zip"), str)


@router.default(timeout=10)
async def start(ctx: Context[None]) -> None:
    await ctx.enqueue([plain.request("/a"), category.request("/b", {"name": "tools"}), "/c"])
    await ctx.enqueue([seller.request("/d", None), seller.request("/e", Seller(1))])
    await ctx.enqueue(ctx.form_request("form", {"q": "valve"}, route=plain))
    await ctx.enqueue_links("a.next", plain, include=["/a/**", re.compile("b")], limit=3)
    await ctx.enqueue_links(route=category, user_data=Category(name="tools"))
    await ctx.enqueue_links(route=seller, user_data=Seller(1))
    await ctx.enqueue_links(strategy="same-domain", exclude=lambda url: "logout" in url)
    assert_type(await ctx.enqueue_links(transform=lambda link: link.depth < 3 and link), int)


@router.use
async def count(ctx: Context[Any]) -> None:
    assert_type(await ctx.use_state({"pages": 0}), dict[str, Any])


assert_type(product, Route[Product])
assert_type(start, Route[None])


async def runs(url: str) -> None:
    crawler = Crawler(router, storage=Path("crawls"), retry=skitter.Retry(max_retries=1))

    @crawler.failed_request_handler
    async def failed(ctx: Context[Any], error: Exception) -> None:
        await ctx.push_data({"url": ctx.request.url, "error": str(error)})

    run = await crawler.run([url, plain.request(url)], scope="host", on_progress=print)
    assert_type(await run.dataset.values(), list[dict[str, Any]])
    assert_type(await run.store.keys(prefix="a"), list[str])
    async for failure in run.failures():
        assert_type(failure, skitter.Failure)
    await crawler.run(skitter.SitemapLoader(url, route=plain))
    await crawler.run(await skitter.RequestQueue.open("todo", storage=crawler.storage))
    assert_type(await skitter.Dataset.open("items"), skitter.Dataset)
    assert_type(crawler.snapshot().statistics, skitter.Statistics)


async def batches(urls: AsyncIterator[str]) -> None:
    options = [FetchOptions(match="*.pdf", timeout=120), FetchOptions()]
    assert_type(await skitter.fetch_many(urls, options=options), list[skitter.Result])
    async with skitter.stream(urls, follow=True, max_pages=5, cache="enabled") as results:
        async for result in results:
            assert_type(result.page, skitter.Page)
            assert_type(result.error, skitter.RequestError | None)


async def collaborators() -> None:
    async with skitter.Http(timeout=5) as http, skitter.MemoryStorage() as storage:
        Crawler(fetcher=http, storage=storage, politeness=skitter.Politeness(delay=1))
        Crawler(fetcher=skitter.Adaptive(http=http), sessions=skitter.Sessions(size=2))
    async with skitter.ConcurrencySystem.for_http(load_signals={"cpu": False}) as budget:
        Crawler(concurrency_system=budget, task_loop_options={"is_finished": lambda: True})
