"""Crawl a shop's listings and product pages into products.csv.

python examples/shop_to_csv.py [URL]     without a URL, it crawls the example site
"""

import asyncio
import sys
from dataclasses import dataclass

from skitter import Context, Crawler, NonRetryableError, Router

router = Router()


@dataclass
class Listed:
    """What a listing knows of a product. It travels with the request."""

    sku: str


@router.default
async def listing(ctx: Context[None]) -> None:
    for card in ctx.page.css("a.card"):
        await ctx.enqueue(product.request(card.attrs["href"], Listed(sku=card.text)))
    await ctx.enqueue_links("a.next")


@router.route("PRODUCT")
async def product(ctx: Context[Listed]) -> None:
    prices = ctx.page.css(".price")
    if not prices:
        raise NonRetryableError("the page shows no price", cause="no price")
    await ctx.push_data(
        {
            "sku": ctx.user_data.sku,
            "name": ctx.page.title,
            "price": float(prices[0].text.removeprefix("$")),
            "url": ctx.page.url,
        }
    )


async def main(shop_url: str) -> None:
    # Progress is kept in .skitter/, so after Ctrl-C or a crash the same call continues.
    run = await Crawler(router).run([shop_url], max_pages=1000)
    count = await run.dataset.export("products.csv")
    print(f"Wrote {count} products to products.csv")
    async for failure in run.failures():
        print(f"Failed: {failure.url}: {failure.message}")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(main(sys.argv[1]))
    else:
        from demo_site import serve

        with serve() as origin:
            asyncio.run(main(f"{origin}/shop/"))
