"""A response: what one fetch brought back."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC
from functools import lru_cache
from typing import Any

import msgspec


class Response(msgspec.Struct):
    """One HTTP response with its body decoded from any content coding.

    Header names are lower case.
    """

    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes = b""
    #: False if the body was declined or sent to a sink.
    has_body: bool = True
    #: True if a browser produced the body, which is then UTF-8 HTML.
    rendered: bool = False
    #: Screenshots and PDFs that the request asked for, by name.
    artifacts: Mapping[str, bytes] | None = None
    #: The live Playwright page, until `release` is awaited.
    browser_page: Any = None
    #: Frees what the response holds. The engine awaits it once the handler has ended.
    release: Callable[[], Awaitable[None]] | None = None
    #: Seconds of the fetch that say nothing about the host, such as waiting for a tab or rendering.
    waited: float = 0.0

    @property
    def media_type(self) -> str:
        """The content type without parameters, such as "text/html". Empty if there is none."""
        return media_type_of(self.headers.get("content-type", ""))


@lru_cache(256)
def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def parse_date(text: str | None) -> float | None:
    """An HTTP date as seconds since 1970, or None if it is not one."""
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        date = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
