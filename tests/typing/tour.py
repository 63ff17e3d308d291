"""The library at a glance. Both type checkers accept this file, and test_examples.py runs it."""

import asyncio
from dataclasses import dataclass
from typing import Any

import skitter
from skitter import Context, Crawler, Router


async def one_page(url: str) -> tuple[object, ...]:
    page = await skitter.fetch(url)
    return page.markdown, page.title, page.links, page.metadata, page.css("h1"), page.xpath("//h1")


def without_network(html: str, url: str) -> str:
    return skitter.Page.from_html(html, url=url).markdown


async def many_pages(urls: list[str]) -> list[skitter.Result]:
    async with skitter.Crawler() as crawler:
        batch = await crawler.fetch_many(urls)
        async with crawler.stream(urls) as results:
            async for result in results:
                print(result.url, result.page.title if result.ok else result.error)
    return batch


@dataclass
class Product:
    sku: str


router = Router()


@router.default
async def listing(ctx: Context[None]) -> None:
    for card in ctx.page.css("a.card"):
        await ctx.enqueue(product.request(card.attrs["href"], Product(sku=card.text)))
    await ctx.enqueue_links(selector="a.next")


@router.route("PRODUCT")
async def product(ctx: Context[Product]) -> None:
    await ctx.push_data({"sku": ctx.user_data.sku, "name": ctx.page.title})


async def typed_routes(url: str) -> list[dict[str, Any]]:
    run = await Crawler(router, max_concurrency=50).run([url], max_pages=1000)
    items = await run.dataset.values()
    await run.dataset.export("products.csv")
    return items


async def one_budget(
    shop: Router, shop_urls: list[str], blog: Router, blog_urls: list[str]
) -> tuple[skitter.Run, skitter.Run]:
    async with skitter.ConcurrencySystem(max_concurrency=20) as budget:
        a = Crawler(shop, concurrency_system=budget)
        b = Crawler(blog, concurrency_system=budget, fetcher=skitter.Browser())
        return await asyncio.gather(a.run(shop_urls), b.run(blog_urls))
