"""The response cache's rules: what is kept, under which key, and when it may be served."""

import hashlib
import time
from collections.abc import Mapping
from typing import Literal, Protocol, get_args

import msgspec

from skitter.checks import check_choice, check_count, check_number
from skitter.fetching import freshness
from skitter.request import Request, Transfer
from skitter.response import Response

CacheMode = Literal["enabled", "read_only", "write_only", "bypass", "disabled"]
CACHE_MODES: tuple[CacheMode, ...] = get_args(CacheMode)

_FORMAT = b"\x01"
_KEPT_STATUSES = (200, 301, 302, 303, 307, 308)
# A request with one of these wants the server's own answer to it.
_OWN_QUESTIONS = ("if-none-match", "if-modified-since", "if-match", "if-unmodified-since", "range")
# A 304 has no body, so it cannot describe the stored one.
_OF_THE_BODY = ("content-length", "content-encoding", "content-type", "transfer-encoding")
_PLAIN = Transfer()


class CacheStore(Protocol):
    """Where entries live."""

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes, max_bytes: int) -> None:
        """Store the value, and evict others until all of them fit in `max_bytes`."""


class _Stored(msgspec.Struct, array_like=True):
    received: float
    url: str
    status: int
    headers: dict[str, str]
    set_cookies: bool
    rendered: bool
    artifacts: dict[str, bytes] | None
    body: bytes


_decode = msgspec.msgpack.Decoder(_Stored).decode


class CacheEntry(msgspec.Struct):
    """What the cache knows about one request."""

    request: Request
    #: Where the answer is to be written. None if it is not to be.
    key: str | None = None
    #: The stored response, or None on a miss.
    response: Response | None = None
    #: Whether `response` may be served without asking the server.
    fresh: bool = False
    #: Headers to add to the request, so that the server can answer 304.
    validators: dict[str, str] = {}
    #: The session's cookies for the site when the key was made.
    cookies: tuple[list[tuple[str, ...]], int] = ([], 0)


class Cache:
    """Keeps responses, so that a page is not downloaded again while it is fresh or unchanged.

    `max_age` replaces the lifetime that a response's headers give it. A `shared` cache serves
    several people: it keeps nothing that is marked private or sets a cookie.
    """

    def __init__(
        self,
        mode: CacheMode = "enabled",
        *,
        max_age: float | None = None,
        max_bytes: int = 2**30,
        shared: bool = False,
    ) -> None:
        check_choice("mode", mode, CACHE_MODES)
        check_number("max_age", max_age, zero=True)
        check_count("max_bytes", max_bytes, required=True)
        if not isinstance(shared, bool):
            raise TypeError(f"shared must be True or False, not {shared!r}")
        self.mode = mode
        self.max_age = max_age
        self.max_bytes = max_bytes
        self.shared = shared

    async def lookup(
        self,
        store: CacheStore,
        request: Request,
        identity: str,
        mode: CacheMode | None = None,
        max_age: float | None = None,
        *,
        fresh_within: float | None = None,
    ) -> CacheEntry:
        """Find the request's entry. `identity` is the fetcher's.

        `mode` and `max_age` replace the cache's own. `fresh_within` can only shorten freshness.
        """
        mode = self.mode if mode is None or self.mode == "disabled" else mode
        check_choice("mode", mode, CACHE_MODES)
        transfer = request.transfer or _PLAIN
        headers = {name.lower(): value for name, value in (request.headers or {}).items()}
        asked = freshness.directives(headers)
        if (
            mode in ("bypass", "disabled")
            or transfer.sink
            or "no-store" in asked
            or not headers.keys().isdisjoint(_OWN_QUESTIONS)
        ):
            return CacheEntry(request)
        cookies = _cookies_of(request)
        key = _key(request, identity, headers, cookies[0])
        entry = CacheEntry(request, None if mode == "read_only" else key, cookies=cookies)
        stored = None if mode == "write_only" else _read(await store.get(key))
        if stored is None or (request.max_bytes and len(stored.body) > request.max_bytes):
            return entry

        entry.response = response = _response(stored, transfer)
        # Headers speak for a plain GET alone: not for what scripts loaded or a POST would do.
        plain = request.method in ("GET", "HEAD") and not stored.rendered
        if max_age is None:
            max_age = self.max_age
        if mode == "read_only":
            lifetime = float("inf")
        elif max_age is not None:
            lifetime = max_age
        elif not plain or "no-cache" in asked or (stored.set_cookies and transfer.session):
            lifetime = 0
        else:
            lifetime = freshness.remaining(stored.headers, stored.received, shared=self.shared)
            if "max-age" in asked:
                lifetime = min(lifetime, freshness.seconds(asked["max-age"]))
        if fresh_within is not None:
            lifetime = min(fresh_within, lifetime)
        # An entry from the future has no known age, so only a replay may use it.
        age = time.time() - stored.received
        entry.fresh = lifetime == float("inf") or 0 <= age < lifetime
        if plain and not entry.fresh and response.status == 200:
            entry.validators = freshness.validators(stored.headers)
        return entry

    async def update(
        self, store: CacheStore, entry: CacheEntry, response: Response
    ) -> tuple[Response, Literal["revalidated", "miss"]]:
        """Take in the server's answer, and return the response to go on with."""
        if response.status == 304 and entry.validators and entry.response:
            response = _refreshed(entry.response, response.headers)
            if response.has_body:
                await self._keep(store, entry, response)
            return response, "revalidated"
        await self._keep(store, entry, response)
        return response, "miss"

    async def _keep(self, store: CacheStore, entry: CacheEntry, response: Response) -> None:
        if entry.key is None or response.status not in _KEPT_STATUSES:
            return
        if not _went_as_keyed(entry, response):
            return
        value = b""
        if response.has_body and freshness.may_store(response.headers, shared=self.shared):
            value = _encode(response)
        if 0 < len(value) <= self.max_bytes:
            await store.put(entry.key, value, self.max_bytes)
        elif await store.get(entry.key):
            # The page has moved on, so what is stored must not be served again.
            await store.put(entry.key, b"", self.max_bytes)


def _cookies_of(request: Request) -> tuple[list[tuple[str, ...]], int]:
    session = request.transfer and request.transfer.session
    return session.cookies.site_state(request.url) if session else ([], 0)


def _key(request: Request, identity: str, headers: Mapping[str, str], cookies: object) -> str:
    """Covers every header that is sent, which meets any Vary, and so every credential too."""
    transfer = request.transfer or _PLAIN
    parts = (
        identity,
        request.method,
        request.url,
        request.payload,
        sorted(headers.items()),
        request.render,
        cookies,
        transfer.session.proxy if transfer.session else None,
        # What was fetched without the guard may be something that the guard would refuse.
        transfer.egress is None or transfer.egress.cache_scope(request.url),
    )
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


def _went_as_keyed(entry: CacheEntry, response: Response) -> bool:
    """False if the session changed while the request waited: the page may be a login's."""
    session = entry.request.transfer and entry.request.transfer.session
    if getattr(session, "retired", False):  # Another one may have gone in its place.
        return False
    (before, writes_before), (after, writes) = entry.cookies, _cookies_of(entry.request)
    only_its_own = "set-cookie" in response.headers and writes == writes_before + 1
    return before == after or only_its_own


def _encode(response: Response) -> bytes:
    stored = _Stored(
        time.time(),
        response.url,
        response.status,
        {name: value for name, value in response.headers.items() if name != "set-cookie"},
        "set-cookie" in response.headers,
        response.rendered,
        dict(response.artifacts) if response.artifacts else None,
        response.body,
    )
    return _FORMAT + msgspec.msgpack.encode(stored)


def _read(value: bytes | None) -> _Stored | None:
    """An entry that is damaged or in another format is a miss: the page can be fetched again."""
    if not value or not value.startswith(_FORMAT):
        return None
    try:
        return _decode(memoryview(value)[1:])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _response(stored: _Stored, transfer: Transfer) -> Response:
    response = Response(
        stored.url,
        stored.status,
        stored.headers,
        stored.body,
        rendered=stored.rendered,
        artifacts=stored.artifacts,
    )
    if stored.status == 200 and transfer.wants and not transfer.wants(response.media_type):
        response.body, response.has_body = b"", False
    return response


def _refreshed(stored: Response, news: Mapping[str, str]) -> Response:
    # The old Date and Age would make the confirmed response look as old as before.
    headers = {name: value for name, value in stored.headers.items() if name not in ("age", "date")}
    headers |= {name: value for name, value in news.items() if name not in _OF_THE_BODY}
    return msgspec.structs.replace(stored, headers=headers)
