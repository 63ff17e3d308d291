"""Running a command: the event loop, signals, messages and exit statuses."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from skitter import urls
from skitter.crawler.own_loop import own_runner
from skitter.errors import InvalidUrlError, OutputError, SkitterError

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


def printable(text: str) -> str:
    """Text from a page must not steer the terminal."""
    return "".join(c if c.isprintable() else "?" for c in urls.redact(text))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def fail(message: object, status: int = FAILED) -> NoReturn:
    say(f"skitter: {message}")
    sys.exit(status)


@contextmanager
def checking_usage() -> Iterator[None]:
    """The library checks its options itself. Here its complaints become usage errors."""
    try:
        yield
    except (InvalidUrlError, ValueError, TypeError) as error:
        fail(error, BAD_USAGE)
    except SkitterError as error:
        fail(error)


async def write_out(data: bytes) -> None:
    """In a thread, because a slow reader must not hold up the event loop."""

    def write() -> None:
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            _drop_standard_output()
            raise OutputError(f"cannot write standard output: {error.strerror}") from error

    await asyncio.to_thread(write)


def _drop_standard_output() -> None:
    """Python flushes it once more on exit, and would complain again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(command: Callable[[], Coroutine[Any, Any, int]]) -> NoReturn:
    """Exit with the command's status. One Ctrl-C cancels it, and a second exits at once."""
    with own_runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(command())

        def interrupt(*_: object) -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, _exit_at_once)
            loop.call_soon_threadsafe(task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        try:
            status = loop.run_until_complete(task)
        except asyncio.CancelledError:
            status = INTERRUPTED
        except BrokenPipeError:
            _drop_standard_output()  # A reader such as `head` has seen enough.
            status = 0
        except SkitterError as error:
            fail(error)
    sys.exit(status)


def _exit_at_once(*_: object) -> NoReturn:
    if sys.stderr.isatty():
        os.write(2, b"\x1b[?25h\n")  # The live display hides the cursor.
    os._exit(INTERRUPTED)
