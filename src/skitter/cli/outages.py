"""Telling the user why a crawl stands still while its database is away."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from skitter.cli.process import say


class _Teller(logging.Handler):
    _last = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        # Every worker reports it, each with the reason that it happened to get.
        if (news := message.partition(": ")[0]) != self._last:
            self._last = news
            say(f"skitter: {message}")


@contextmanager
def telling_of_outages() -> Iterator[None]:
    logger, teller = logging.getLogger("skitter.storage.sql"), _Teller(logging.WARNING)
    logger.addHandler(teller)
    try:
        yield
    finally:
        logger.removeHandler(teller)
