"""Two crawlers share one budget, and slow down while an indexer behind them is busy.

python examples/shared_budget.py [URL URL]     without URLs, it crawls the example site
"""

import asyncio
import sys
import time

import skitter


class BacklogSignal:
    """A load signal that is overloaded while a queue is longer than `limit`."""

    name = "backlog"
    overloaded_ratio = 0.2

    def __init__(self, queue: asyncio.Queue[str], limit: int) -> None:
        self.queue = queue
        self.limit = limit
        self.snapshots = skitter.SnapshotStore[skitter.LoadSnapshot]()

    async def start(self, context: skitter.LoadSignalContext) -> None:
        self.snapshots.clear()
        self.snapshots.use_sample_window(context.max_sample_window)
        self.watcher = asyncio.create_task(self.watch())

    async def stop(self) -> None:
        self.watcher.cancel()

    async def watch(self) -> None:
        while True:
            is_overloaded = self.queue.qsize() > self.limit
            self.snapshots.push(skitter.LoadSnapshot(time.monotonic(), is_overloaded))
            await asyncio.sleep(0.02)

    def get_sample(self, duration: float | None = None) -> list[skitter.LoadSnapshot]:
        return self.snapshots.get_sample(duration)


async def index(backlog: asyncio.Queue[str]) -> None:
    """Stands for something slow downstream, such as a search index."""
    while True:
        title = await backlog.get()
        await asyncio.sleep(0.03)
        print(f"Indexed {title}")
        backlog.task_done()


async def main(first_url: str, second_url: str) -> None:
    backlog: asyncio.Queue[str] = asyncio.Queue()
    router = skitter.Router()

    @router.default
    async def page(ctx: skitter.Context[None]) -> None:
        await ctx.push_data({"url": ctx.page.url, "markdown": ctx.page.markdown})
        await ctx.enqueue_links()
        backlog.put_nowait(ctx.page.title or ctx.page.url)

    indexer = asyncio.create_task(index(backlog))
    signal = BacklogSignal(backlog, limit=3)
    # At most four requests at once for both crawlers together, and one while the signal is up.
    async with skitter.ConcurrencySystem(
        max_concurrency=4, desired_concurrency=4, load_signals={"custom": [signal]}
    ) as budget:
        first = skitter.Crawler(router, concurrency_system=budget)
        second = skitter.Crawler(router, concurrency_system=budget)
        runs = await asyncio.gather(
            first.run([first_url], scope="path"), second.run([second_url], scope="path")
        )
        await backlog.join()
        load = budget.get_current_status().signals["backlog"]
    indexer.cancel()
    for url, run in zip((first_url, second_url), runs, strict=True):
        print(f"{url}: {run.statistics.done} pages, {run.statistics.failed} failed")
    print(f"The indexer was behind for {load.actual_ratio:.0%} of the last seconds")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(main(*sys.argv[1:]))
    else:
        from demo_site import serve

        with serve() as origin:
            asyncio.run(main(f"{origin}/guide/", f"{origin}/shop/"))
