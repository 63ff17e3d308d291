"""`skitter crawl` and `skitter map`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Annotated

import skitter
from skitter.cli import process, summary
from skitter.cli.arguments import Option
from skitter.cli.options import Bounds, Content, Network, Quiet, Starts, Storage
from skitter.cli.outages import telling_of_outages
from skitter.cli.outputs import FileOutput, Output, StreamOutput, UrlOutput
from skitter.cli.progress import progress_display
from skitter.crawler.running import RunOptions
from skitter.crawler.workers import lead
from skitter.storage.export import format_of, required_fields
from skitter.storage.sql.backend import DEFAULT_FOLDER


def crawl(
    starts: Starts,
    bounds: Bounds,
    content: Content,
    network: Network,
    output: Annotated[
        str,
        Option(
            short="-o",
            metavar="OUT",
            help="A folder of Markdown; a .jsonl, .json, .csv, .parquet or .warc.gz file; "
            "llms.txt; or - for JSON Lines on standard output.",
        ),
    ] = "out/",
    changed_only: Annotated[bool, Option(help="Write only new and changed pages.")] = False,
    best_first: Annotated[
        str | None, Option(metavar="WORDS", help="Follow links about these words first.")
    ] = None,
    storage: Storage = DEFAULT_FOLDER,
    name: Annotated[
        str | None,
        Option(metavar="NAME", help="Name the crawl, instead of knowing it by its options."),
    ] = None,
    fresh: Annotated[bool, Option(help="Start over.")] = False,
    workers: Annotated[int, Option(least=1, help="Processes on this machine.")] = 1,
    quiet: Quiet = False,
) -> None:
    """Crawl a site. Run it again to resume, or to fetch only what has changed."""
    with process.checking_usage():
        shown = content.shown_fields()
        read = [*shown, *required_fields(format_of(output))]
        if content.llm is not None:
            shown.append("tokens")
        kind = StreamOutput if output == "-" else FileOutput
        job = _Job(
            partial(_page_router, content, read, best_first),
            network,
            storage,
            kind(output, shown, changed_only=changed_only),
            quiet=quiet,
            workers=workers,
        )
        call: RunOptions = {**bounds.call(), "options": network.options(content.options())}  # type: ignore[typeddict-item]
        call |= {"name": name, "fresh": fresh, "recrawl": True}
    process.run(lambda: job.run(starts, call))


def map_site(starts: Starts, bounds: Bounds, network: Network, quiet: Quiet = False) -> None:
    """List a site's pages, found through its sitemaps and links."""
    with process.checking_usage():
        router = partial(skitter.PageRouter, skitter.PageReader(["url"]))
        job = _Job(router, network, skitter.MemoryStorage(), UrlOutput("-", ["url"]), quiet=quiet)
        call: RunOptions = {**bounds.call(), "options": network.options()}  # type: ignore[typeddict-item]
    process.run(lambda: job.run(starts, call))


def _page_router(content: Content, fields: list[str], best_first: str | None) -> skitter.Router:
    reader = content.reader(fields)
    scorer = None if best_first is None else skitter.Relevance(best_first)
    return skitter.PageRouter(reader, scorer=scorer)


class _Equipment:
    """A crawler with its fetcher. Each worker builds its own from the same arguments."""

    def __init__(
        self,
        make_router: Callable[[], skitter.Router],
        network: Network,
        storage: str | skitter.StorageBackend,
    ) -> None:
        router, self._fetcher = make_router(), network.fetcher()
        self.crawler = skitter.Crawler(
            router, **network.collaborators() | {"fetcher": self._fetcher, "storage": storage}
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[skitter.Crawler]:
        async with self._fetcher, self.crawler:
            yield self.crawler


def _open_crawler(make: Callable[[], _Equipment]) -> AbstractAsyncContextManager[skitter.Crawler]:
    return make().opened()


class _Job:
    def __init__(
        self,
        make_router: Callable[[], skitter.Router],
        network: Network,
        storage: str | skitter.StorageBackend,
        output: Output,
        *,
        quiet: bool,
        workers: int = 1,
    ) -> None:
        equip = partial(_Equipment, make_router, network, storage)
        self._equipment = equip()
        self._crawler = self._equipment.crawler
        self._make_crawler, self._workers = partial(_open_crawler, equip), workers
        self._is_kept = isinstance(storage, str)
        self._output = output
        self._quiet = quiet
        self._run: skitter.Run | None = None

    async def run(self, starts: Starts, call: RunOptions) -> int:
        began = time.monotonic()
        async with self._equipment.opened():
            try:
                with (
                    telling_of_outages(),
                    progress_display(
                        quiet=self._quiet, shares_screen=self._output.is_on_screen
                    ) as show,
                ):
                    call |= {
                        "on_progress": show,
                        "on_start": self._start,
                        "on_end": self._output.finish,
                    }
                    run = await lead(self._crawler, self._make_crawler, starts, self._workers, call)
            except asyncio.CancelledError:
                try:
                    await self._save_interrupted()
                except skitter.StorageError as error:
                    process.say(f"Interrupted; {error}. Run the same command to continue.")
                raise
            except ValueError as error:
                process.say(f"skitter: {error}")
                return process.BAD_USAGE
            finally:
                await self._output.close()
            return await summary.conclude(
                run,
                self._output.outcome,
                time.monotonic() - began,
                quiet=self._quiet,
                is_kept=self._is_kept,
            )

    async def _start(self, run: skitter.Run) -> None:
        self._run = run
        if not self._quiet and run.is_resumed:
            done = summary.count(run.statistics.done, "page")
            process.say(f"Resuming {run.id}: {done} done, {run.pending:,} queued.")
        elif not self._quiet and run.record.recrawls:
            process.say(f"Checking {run.id} for changes.")
        self._output.start(run, self._crawler.stop)

    async def _save_interrupted(self) -> None:
        if (run := self._run) is not None and self._is_kept:
            await run.refresh()
            process.say(
                f"Interrupted with {summary.count(run.statistics.done, 'page')} saved and "
                f"{run.pending:,} queued. Run the same command to continue."
            )
            await self._output.finish(run)
