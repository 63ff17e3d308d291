"""Deliberate mistakes. Both type checkers must reject each marked line, and no other."""

from dataclasses import dataclass
from typing import TypedDict

import skitter
from skitter import Context, Crawler, Router

router = Router()


@dataclass
class Product:
    sku: str


@dataclass
class Review:
    stars: int


class Category(TypedDict):
    name: str


@router.route("PRODUCT")
async def product(ctx: Context[Product]) -> None:
    print(ctx.user_data.skew)  # wrong: no such field
    print(ctx.user_data.sku + 1)  # wrong: the field's type
    print(ctx.page.title.upper())  # wrong: a title may be None


@router.route("CATEGORY")
async def category(ctx: Context[Category]) -> None:
    print(ctx.user_data["title"])  # wrong: no such key


@router.route("PLAIN")
async def plain(ctx: Context[None]) -> None:
    print(ctx.user_data.sku)  # wrong: this route has no data


@router.route("SYNC")  # wrong: a handler must be async
def not_async(ctx: Context[None]) -> None: ...


@router.route("BARE")  # wrong: a handler takes a context
async def no_context(page: skitter.Page) -> None: ...


@router.default
async def start(ctx: Context[None]) -> None:
    await ctx.enqueue(prodcut.request("/", Product("a")))  # wrong: no such route  # noqa: F821
    await ctx.enqueue(product.request("/", Review(5)))  # wrong: another route's data
    await ctx.enqueue(product.request("/"))  # wrong: missing data
    await ctx.enqueue(product.request("/", None))  # wrong: None for data
    await ctx.enqueue(product.request("/", {"sku": "a"}))  # wrong: a dict for a dataclass
    await ctx.enqueue(product.request("/", Product(sku=1)))  # wrong: the field's type
    await ctx.enqueue(category.request("/", {"title": "a"}))  # wrong: no such key
    await ctx.enqueue(category.request("/", {"name": 1}))  # wrong: the key's type
    await ctx.enqueue(plain.request("/", Product("a")))  # wrong: data for a route without
    await ctx.enqueue(plain.request("/", priorty=1))  # wrong: no such request field
    await ctx.enqueue(product)  # wrong: a route for a request
    await ctx.enqueue_links(route=product)  # wrong: missing data
    await ctx.enqueue_links(route=product, user_data=Review(5))  # wrong: another route's data
    await ctx.enqueue_links(route=category, user_data=Product("a"))  # wrong: the same
    await ctx.enqueue_links(user_data=Product("a"))  # wrong: data without a route
    await ctx.enqueue_links(route="PRODUCT")  # wrong: a label for a route
    await ctx.enqueue_links(strategy="same-host")  # wrong: no such strategy
    await ctx.enqueue_links(globs=["/a/**"])  # wrong: no such option
    await ctx.enqueue(ctx.form_request(route=product))  # wrong: missing data
    ctx.push_data({"a": 1})  # wrong: not awaited


async def calls(url: str) -> None:
    Crawler(router, max_concurency=5)  # wrong: no such option
    Crawler(router, max_concurrency="5")  # wrong: the option's type
    Crawler(router, max_pages=5)  # wrong: a limit belongs to the call
    Crawler(router, fetcher=skitter.Http)  # wrong: a class for an instance
    Crawler(router, cache="on")  # wrong: no such mode
    Crawler(product)  # wrong: a route for a router
    crawler = Crawler(router)
    await crawler.run([url], max_page=5)  # wrong: no such option
    await crawler.run([url], scope="site")  # wrong: no such scope
    await crawler.run(skitter.SitemapLoader(url, route=product))  # wrong: missing data
    await crawler.fetch_many([url], follow=True)  # wrong: only a stream follows links
    crawler.stream([url], follow="random")  # wrong: no such order
    await skitter.fetch(url, timeout=5)  # wrong: an option of FetchOptions
    skitter.ConcurrencySystem(load_signals={"disk": False})  # wrong: no such signal
    print((await skitter.fetch_many([url]))[0].markdown)  # wrong: that is on the result's page
    async for result in crawler.stream([url]):  # wrong: a stream needs `async with`
        print(result)
