"""A request: what to fetch, and what is known about it so far."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import msgspec

from skitter.rendering import Render


class Identity(Protocol):
    """What a fetcher needs of a session."""

    @property
    def id(self) -> str: ...

    @property
    def proxy(self) -> str | None: ...

    @property
    def cookies(self) -> Any: ...


class Egress(Protocol):
    """Decides how traffic may leave."""

    async def proxy_for(self, url: str | None, upstream: str | None) -> str | None:
        """The proxy that traffic to `url` must use, or None to dial directly.

        A `url` of None stands for a browser, which may go anywhere. `upstream` is the session's
        own proxy.
        """


class Transfer(msgspec.Struct, kw_only=True):
    """How the engine wants one fetch carried out. It is never stored."""

    session: Identity | None = None
    egress: Egress | None = None
    #: Given a successful response's media type, says whether to download its body.
    wants: Callable[[str], bool] | None = None
    #: Receives a successful response's body piece by piece, in place of `Response.body`.
    sink: Callable[[bytes], Awaitable[None]] | None = None
    #: For fetchers that follow redirects themselves: raises if the URL may not be visited.
    check_redirect: Callable[[str], Awaitable[None]] | None = None


class Request(msgspec.Struct, omit_defaults=True):
    """One thing to fetch."""

    url: str
    method: str = "GET"
    payload: bytes | None = None
    headers: Mapping[str, str] | None = None
    label: str | None = None
    user_data: Any = None
    unique_key: str = ""
    priority: float = 0
    depth: int = 0
    retry_count: int = 0
    errors: tuple[str, ...] = ()
    timeout: float | None = None
    max_bytes: int | None = None
    render: Render | None = None
    transfer: Transfer | None = None
