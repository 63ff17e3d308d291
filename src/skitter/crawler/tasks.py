"""Running an engine so that nothing outlives the call, however the call ends."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from skitter.engine.loop import Ending, Engine
from skitter.request import Request
from skitter.routing.loaders import RequestList
from skitter.storage.sql.hurry import hurry_when, is_hurried

T = TypeVar("T")
_SEED_BATCH = 5000


async def shielded(work: Coroutine[Any, Any, T], on_cancel: Callable[[], object] = bool) -> T:
    """Await `work` to its end even if cancelled, and only then pass the cancellation on."""
    cancellation, was_hurried = None, is_hurried()
    with hurry_when(lambda: was_hurried or cancellation):
        task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
            on_cancel()
    if cancellation is not None:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


async def drive(engine: Engine, feed: Callable[[], Coroutine[Any, Any, None]]) -> Ending:
    """Run the engine while `feed` adds its requests. Cancelling tears it down."""

    async def feed_engine() -> None:
        try:
            await feed()
        except Exception as error:
            engine.abort(error)
        finally:
            engine.feeders -= 1
            engine.attend()

    async def run() -> Ending:
        try:
            return await engine.run()
        finally:
            if feeder.cancel():
                await asyncio.wait([feeder])

    with hurry_when(lambda: engine.is_torn_down):
        # The feeder goes first, so that the first commit has something to lease.
        engine.feeders += 1
        feeder = asyncio.create_task(feed_engine())
        return await shielded(run(), lambda: engine.stop(at_once=True))


async def load(
    engine: Engine,
    source: RequestList,
    prepare: Callable[[str | Request], Request | None],
    is_full: Callable[[], bool],
) -> None:
    """Queue a collection whole before anything starts, and a lazy source as there is room."""
    if source.is_lazy:
        async for given in _each(source):
            if (request := prepare(given)) is not None:
                engine.frontier.add([request])
                engine.dispatcher.wake()
            while is_full():
                await engine.progress()
    else:
        engine.seeders += 1
        batch: list[Request] = []
        async for given in _each(source):
            if (request := prepare(given)) is not None:
                batch.append(request)
            if len(batch) == _SEED_BATCH:
                engine.frontier.add(batch)
                batch = []
                await engine.committed()
        engine.frontier.add(batch)
        engine.seeders -= 1
    source.is_loaded = await engine.committed()


async def _each(source: RequestList) -> AsyncIterator[str | Request]:
    if isinstance(source.requests, AsyncIterable):
        async for given in source.requests:
            yield given
    else:
        for number, given in enumerate(source.requests, 1):
            yield given
            if source.is_lazy and number % 256 == 0:
                await asyncio.sleep(0)
