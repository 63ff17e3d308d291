"""A worker process that another has started, and what the two say to each other.

The crawl itself is shared through storage. The pipe carries only orders and things to show.
"""

import asyncio
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from functools import partial
from logging.handlers import QueueHandler
from typing import TYPE_CHECKING, Any

from skitter.crawler.crawler import Crawler
from skitter.crawler.own_loop import own_runner
from skitter.crawler.running import LiveRun
from skitter.crawler.runs import Run, RunRecord
from skitter.engine.loop import Ending, Engine
from skitter.errors import SkitterError
from skitter.storage.basic_ledger import BasicLedger
from skitter.storage.contract import StorageBackend
from skitter.storage.sql.ledger import SqlLedger

if TYPE_CHECKING:
    if sys.platform == "win32":
        from multiprocessing.connection import PipeConnection as Connection
    else:
        from multiprocessing.connection import Connection

#: A `Crawler` is such a context manager itself.
MakeCrawler = Callable[[], AbstractAsyncContextManager[Crawler]]
#: How long a worker whose parent is gone may take to save its work.
_ORPHAN_SECONDS = 3.0


@dataclass
class Brief:
    """All that the first worker has learned from the start requests and from storage."""

    record: RunRecord
    #: The scope's places around the start URLs.
    scope: set[str]
    credentials: dict[str, str]
    sitemap_filters: tuple[Any, Any]
    #: This worker's number, and how many there are.
    part: tuple[int, int]
    observers: list[str]


class Link:
    """One end of the pipe. A thread reads it, and calls `receive` on the event loop."""

    def __init__(self, pipe: "Connection") -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def send(self, kind: str, *details: object) -> None:
        with self._lock, suppress(OSError):  # The reader finds out that the other end is gone.
            self._pipe.send((kind, *details))

    def listen(self, receive: Callable[..., None], at_end: Callable[[], object] = bool) -> None:
        loop = asyncio.get_running_loop()

        def read() -> None:
            # A RuntimeError says that the loop is closed.
            with suppress(EOFError, OSError, RuntimeError):
                while True:
                    loop.call_soon_threadsafe(receive, *self._pipe.recv())
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(receive, "gone")
            with self._lock:
                self._pipe.close()
            at_end()

        threading.Thread(target=read, name="skitter-workers", daemon=True).start()


class _Forwarder(QueueHandler):
    def __init__(self, link: Link) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._link = link

    def enqueue(self, record: logging.LogRecord) -> None:
        self._link.send("log", record)


class _FollowingRun(LiveRun):
    """Joins the run that it is given, and leaves its record and start requests to the first."""

    def __init__(self, brief: Brief, link: Link, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._record, self._link = brief.record, link
        self.plan.scope.widen(brief.scope)
        self.plan.credentials = brief.credentials
        self.plan.sitemap_filters = type(self.plan.sitemap_filters)(*brief.sitemap_filters)

    async def _begin_in_turn(self, storage: StorageBackend) -> tuple[Run, SqlLedger | BasicLedger]:
        return await self._join(storage, self._record)

    async def _feed(self, engine: Engine, run: Run) -> None: ...

    async def _save(self, run: Run) -> None: ...

    async def _drive(self, engine: Engine, run: Run) -> Ending:
        ending = await super()._drive(engine, run)
        self._link.send("ended", ending, engine.notices)
        return ending


def follow(pipe: "Connection", payload: bytes, log_level: int) -> None:
    """The main function of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and decides.
    link = Link(pipe)
    logger = logging.getLogger("skitter")
    logger.handlers, logger.propagate = [_Forwarder(link)], False
    logger.setLevel(log_level)
    try:
        make_crawler, call = pickle.loads(payload)
        with own_runner() as runner:
            runner.run(_work(link, make_crawler, call))
    except SkitterError as error:
        link.send("error", type(error) if len(error.args) == 1 else SkitterError, str(error), "")
    except Exception as error:
        link.send("error", SkitterError, f"a worker failed: {error!r}", traceback.format_exc())


async def _work(link: Link, make_crawler: MakeCrawler, call: Any) -> None:
    briefs: asyncio.Future[Brief | None] = asyncio.Future()
    endings: list[asyncio.Task[None]] = []

    def receive(kind: str, brief: Brief | None = None) -> None:
        if not briefs.done():
            briefs.set_result(brief)
        elif kind == "stop":
            asyncio.get_running_loop().call_soon(crawler.stop)  # Once the run has begun.
        else:
            endings.append(asyncio.create_task(crawler.teardown()))

    def exit_soon() -> None:
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)

    link.listen(receive, exit_soon)
    async with make_crawler() as crawler:
        link.send("ready")
        if (brief := await briefs) is None:
            return
        call |= {name: partial(link.send, name) for name in brief.observers}
        crawler._workshop.take_part(*brief.part)
        await crawler._run((), call, partial(_FollowingRun, brief, link))
