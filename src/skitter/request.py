"""A request: what to fetch, and what is known about it so far."""

import hashlib
import math
import os
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from copy import copy
from typing import Any, Protocol
from urllib.parse import urlencode

import msgspec

from skitter import urls
from skitter.checks import check_choice, check_count, check_number
from skitter.encoding import to_json
from skitter.rendering import Render

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_ABSOLUTE = re.compile(r"https?://", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
#: Marks a request whose response is a sitemap, which the engine reads itself.
SITEMAP_LABEL = "skitter:sitemap"


class Identity(Protocol):
    """What a fetcher needs of a session."""

    @property
    def id(self) -> str: ...

    @property
    def proxy(self) -> str | None: ...

    @property
    def cookies(self) -> Any: ...

    @property
    def retired(self) -> bool: ...


class Egress(Protocol):
    """Decides how traffic may leave."""

    async def proxy_for(self, url: str | None, upstream: str | None) -> str | None:
        """The proxy that traffic to `url` must use, or None to dial directly.

        A `url` of None stands for a browser, which may go anywhere. `upstream` is the session's
        own proxy.
        """

    def cache_scope(self, url: str) -> object:
        """Part of the cache's key: equal wherever the same traffic to `url` is allowed."""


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
    #: True if a handler is waiting for this fetch, which must then not wait for any handler.
    is_nested: bool = False
    #: To be entered while waiting for what handlers hold, such as a tab.
    stand_by: Callable[[], AbstractAsyncContextManager[None]] | None = None


class Request(msgspec.Struct, omit_defaults=True):
    """One thing to fetch.

    The URL may be relative until the request is enqueued from a page. Requests with equal
    `unique_key` are duplicates; by default it is made from the URL, method and payload.
    """

    url: str
    method: str = "GET"
    payload: bytes | None = None
    headers: Mapping[str, str] | None = None
    label: str | None = None
    user_data: Any = None
    unique_key: str = ""
    #: Higher goes first. A minute of waiting is worth one level.
    priority: float = 0
    depth: int = 0
    retry_count: int = 0
    errors: tuple[str, ...] = ()
    timeout: float | None = None
    max_bytes: int | None = None
    render: Render | None = None
    #: Sends the request through this session, for as long as the session lives.
    session_id: str | None = None
    #: The page on which the request was found, and the start URL from which that descends.
    referrer: str | None = None
    root: str | None = None
    #: True for a link that was discovered rather than asked for by name.
    is_link: bool = False
    transfer: Transfer | None = None

    def __post_init__(self) -> None:
        if not self.unique_key and isinstance(self.url, str) and _ABSOLUTE.match(self.url):
            self._complete(urls.normalise(self.url))

    @property
    def is_page(self) -> bool:
        """False for a sitemap, which no handler sees and no limit counts."""
        return self.label != SITEMAP_LABEL

    @classmethod
    def post(
        cls,
        url: str,
        *,
        form: Mapping[str, str | Sequence[str]] | None = None,
        json: object = None,
        **fields: Any,
    ) -> "Request":
        """A POST of form fields or of a JSON value."""
        if (form is None) == (json is None):
            raise ValueError("give either form or json")
        if form is None:
            payload, content_type = to_json(json, "json"), "application/json"
        else:
            payload = urlencode(form, doseq=True).encode()
            content_type = "application/x-www-form-urlencoded"
        given = {name.lower(): value for name, value in (fields.pop("headers", 0) or {}).items()}
        return cls(url, "POST", payload, {"content-type": content_type} | given, **fields)

    def always_enqueued(self) -> "Request":
        """A copy that is no duplicate of any other request."""
        return msgspec.structs.replace(self, unique_key=os.urandom(16).hex())

    def checked(self, base: str | None = None, encoding: str | None = None) -> "Request":
        """A copy with an absolute URL and a unique key. Raises if a field is wrong."""
        if not isinstance(self.url, str):
            raise TypeError(f"url must be text, not {self.url!r}")
        request = copy(self)
        if base is None:
            request._complete(urls.from_user(self.url))
        else:
            request._complete(urls.normalise(urls.join(base, self.url, encoding) or self.url))
        return request

    def _complete(self, url: str) -> None:
        self._check_fields()
        self.method = self.method.upper()
        if self.headers:
            self.headers = {name.lower(): value for name, value in self.headers.items()}
        if "@" in url:
            url, credentials = urls.split_credentials(url)
            if credentials is not None:
                basic = f"Basic {b64encode(credentials.encode()).decode()}"
                self.headers = {"authorization": basic, **(self.headers or {})}
        self.url = url
        if not self.unique_key:
            self.unique_key = urls.unique_key(url)
            if self.method != "GET" or self.payload:
                digest = hashlib.sha256(self.payload or b"").hexdigest()[:32]
                self.unique_key = f"{self.method} {digest} {self.unique_key}"

    def _check_fields(self) -> None:
        if self.method != "GET":
            check_choice("method", str(self.method).upper(), _METHODS)
        if not isinstance(self.payload, bytes | None):
            raise TypeError("payload must be bytes; Request.post encodes a form or JSON")
        if not isinstance(self.label, str | None):
            raise TypeError(f"label must be text, not {self.label!r}")
        if not isinstance(self.unique_key, str):
            raise TypeError(f"unique_key must be text, not {self.unique_key!r}")
        if not isinstance(self.priority, int | float) or not math.isfinite(self.priority):
            raise ValueError(f"priority must be a finite number, not {self.priority!r}")
        check_count("depth", self.depth, least=0)
        check_number("timeout", self.timeout)
        check_count("max_bytes", self.max_bytes)
        if self.headers:
            check_headers(self.headers)


def check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"headers: {name!r} is not a valid header name")
        if not isinstance(value, str) or _CONTROL.search(value):
            raise ValueError(f"headers: the value of {name!r} must be one line of text")


def as_request(source: "str | Request") -> Request:
    """The checked request for a start URL."""
    if isinstance(source, Request):
        return source.checked()
    if not isinstance(source, str):
        raise TypeError(f"expected a URL or a Request, not {source!r}")
    url = urls.from_user(source)
    return Request(url) if "@" in url else Request(url, unique_key=urls.unique_key(url))
