"""The event loop of a process that is ours alone: the command line's, or a worker's."""

import asyncio
import gc
import sys


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def own_runner() -> asyncio.Runner:
    # A crawl makes few cycles, and the default thresholds would keep rescanning what is imported.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    # Freeing one large block, never touched, stops glibc from returning each page's tree to the
    # system and faulting it in again for the next.
    bytes(31 << 20)
    return asyncio.Runner(loop_factory=_new_loop)
