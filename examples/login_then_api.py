"""Log in through a form, then read a paged JSON API into orders.jsonl.

python examples/login_then_api.py [LOGIN_URL]     without a URL, it uses the example site

The account is in the environment variables SHOP_USER and SHOP_PASSWORD.
"""

import asyncio
import os
import sys

from skitter import Context, Crawler, Router

router = Router()


@router.route("ORDERS")
async def orders(ctx: Context[None]) -> None:
    answer = ctx.page.json()
    await ctx.push_data(answer["orders"])
    if answer["next"]:
        await ctx.enqueue(orders.request(answer["next"]))


@router.default
async def login(ctx: Context[None]) -> None:
    account = {
        "user": os.environ.get("SHOP_USER", "demo"),
        "password": os.environ.get("SHOP_PASSWORD", "demo"),
    }
    # The form's hidden token is filled in for us. Sent at once, not enqueued, the password never
    # reaches the storage. A refused login raises, and the session keeps the cookie of a good one.
    await ctx.send(ctx.form_request("form", account))
    await ctx.enqueue(orders.request("/api/orders?page=1"))


async def main(login_url: str) -> int:
    run = await Crawler(router).run([login_url])
    failures = await run.failures()
    for failure in failures:
        print(f"Failed: {failure.url}: {failure.message}", file=sys.stderr)
    if failures:
        return 1
    count = await run.dataset.export("orders.jsonl")
    print(f"Wrote {count} orders to orders.jsonl")
    return 0


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(asyncio.run(main(sys.argv[1])))
    else:
        from demo_site import serve

        with serve() as origin:
            sys.exit(asyncio.run(main(f"{origin}/login")))
