"""Showing a crawl's progress: live on a terminal, else as an occasional line."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from skitter import Snapshot
from skitter.cli.process import say
from skitter.cli.summary import duration

_LINE_SECONDS = 10.0
_LIMITS = {
    "host": "the hosts' pace",
    "cpu": "the processor",
    "ceiling": "--max-concurrency",
    "scaling": "concurrency, still rising",
    "page limit": "--max-pages",
    "storage_backend": "storage",
}


def counts_of(now: Snapshot) -> str:
    return (
        f"{now.done:,} done, {now.failed:,} failed, {now.running:,} running, {now.queued:,} queued"
    )


def pace_of(now: Snapshot) -> str:
    left = "" if now.seconds_left is None else f", {duration(now.seconds_left)} left"
    return f"{now.rate:,.{0 if now.rate >= 10 else 1}f} pages/s{left}"


def limit_of(now: Snapshot) -> str:
    return _LIMITS.get(now.limited_by or "", now.limited_by or "nothing")


@contextmanager
def progress_display(
    *, quiet: bool, shares_screen: bool
) -> Iterator[Callable[[Snapshot], None] | None]:
    if quiet:
        yield None
    elif sys.stderr.isatty() and not shares_screen:
        from skitter.cli.terminal import live_display

        with live_display() as show:
            yield show
    else:
        said_at = time.monotonic()

        def line(now: Snapshot) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= _LINE_SECONDS:
                said_at = time.monotonic()
                say(f"{counts_of(now)}; {pace_of(now)}; limited by {limit_of(now)}")

        yield line
