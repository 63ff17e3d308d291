"""Fetching over HTTP/1.1 and HTTP/2."""

import asyncio
import hashlib
import os
import re
import ssl
import sys
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self

import wreq

from skitter.checks import check_count, check_number
from skitter.errors import FetchError
from skitter.fetching import failures
from skitter.fetching import headers as http_headers
from skitter.fetching.codings import ACCEPT_ENCODING, Decoder, too_large
from skitter.fetching.proxies import EnvironmentProxies
from skitter.fetching.spool import Spool
from skitter.request import Request, Transfer
from skitter.response import Response

USER_AGENT = "Mozilla/5.0 (compatible; skitter/0.1)"

_DEFAULT_HEADERS = {
    "user-agent": USER_AGENT,
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "accept-encoding": ACCEPT_ENCODING,
}
_METHODS = {
    name: getattr(wreq.Method, name)
    for name in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
}
_CLIENT_ERRORS = tuple(getattr(wreq, name) for name in wreq.exceptions.__all__)
_LONGEST_TIMEOUT = 365 * 86400
_MOST_IDLE_HOSTS = 1000
# Eight connections, each with two more files in the guard, and a margin.
_FILES_PER_IDLE_HOST = 32
_PIECES_PER_TURN = 256
_PLAIN = Transfer()


class Http:
    """Fetches one hop over HTTP. Redirects, retries and statuses are the engine's to judge.

    `timeout` covers a whole fetch and `max_bytes` its decoded body. `impersonate` names a browser
    whose TLS, HTTP/2 and headers to copy, such as "chrome" or "firefox147". `ca_file` holds the
    certificates to trust in place of the system's.
    """

    def __init__(
        self,
        *,
        timeout: float = 30,
        max_bytes: int = 32 * 2**20,
        user_agent: str | None = None,
        headers: Mapping[str, str] | None = None,
        impersonate: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if timeout is None or max_bytes is None:
            raise TypeError("timeout and max_bytes must be numbers, not None")
        check_number("timeout", timeout)
        check_count("max_bytes", max_bytes)
        if headers is not None and not isinstance(headers, Mapping):
            raise TypeError(f"headers must be a mapping, not a {type(headers).__name__}")
        self.timeout = timeout
        self.max_bytes = max_bytes
        self._profile = None if impersonate is None else _profile(impersonate)
        self.headers = {} if impersonate else dict(_DEFAULT_HEADERS)
        self.headers |= http_headers.checked(headers or {})
        if user_agent is not None:
            self.headers |= http_headers.checked({"User-Agent": user_agent})
        #: The name that robots.txt is read for. It stays skitter's while impersonating.
        self.user_agent = self.headers.get("user-agent", USER_AGENT)
        self.ca_file = None if ca_file is None else Path(ca_file).absolute()
        self._trusted = None if ca_file is None else _read_certificates(Path(ca_file))
        shape = (sorted(self.headers.items()), str(self._profile), max_bytes, str(ca_file))
        #: Differs between fetchers that could get different responses to one request.
        self.cache_identity = f"http:{hashlib.sha256(repr(shape).encode()).hexdigest()[:32]}"
        self._environment = EnvironmentProxies()
        self._client: wreq.Client | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Drop idle connections. Fetches in flight finish, and a later one starts afresh."""
        # Not Client.close(), which would raise CancelledError in tasks that nobody cancelled.
        self._client = None

    async def fetch(self, request: Request) -> Response:
        """Return the response whatever its status, or raise FetchError."""
        transfer = request.transfer or _PLAIN
        seconds = min(request.timeout or self.timeout, _LONGEST_TIMEOUT)
        url = request.url
        options = _options(request, transfer, self.headers)
        upstream = (transfer.session and transfer.session.proxy) or self._environment.for_url(url)
        proxy = upstream
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                if transfer.egress:
                    proxy = await transfer.egress.proxy_for(url, upstream)
                if proxy:
                    options["proxy"] = wreq.Proxy.all(proxy)
                client = self._client or self._open()
                async with client.request(_METHODS[request.method], url, **options) as reply:
                    response = Response(
                        url, reply.status.as_int(), http_headers.read(reply.headers)
                    )
                    if response.status == 407 and upstream:
                        raise failures.failure("proxy login", url)
                    if transfer.session and (cookies := response.headers.get("set-cookie")):
                        transfer.session.cookies.receive(url, cookies)
                    await self._read_body(reply, response, request, transfer)
                    return response
        except TimeoutError:
            if not deadline.expired():
                raise  # The sink's own.
            raise failures.timed_out(url, seconds) from None
        except _CLIENT_ERRORS as error:
            raise failures.explain(error, url, guarded=proxy != upstream) from None

    async def _read_body(
        self, reply: wreq.Response, response: Response, request: Request, transfer: Transfer
    ) -> None:
        success = 200 <= response.status < 300
        if success and transfer.wants and not transfer.wants(response.media_type):
            response.has_body = False
            return
        if request.method == "HEAD" or response.status in (204, 304):
            return
        limit = request.max_bytes or self.max_bytes
        coding = response.headers.get("content-encoding")
        if not coding and (reply.content_length or 0) > limit:
            raise too_large(limit)
        decoder = Decoder(coding, limit)
        if success and transfer.sink:
            response.has_body = False
            await _pour(reply, decoder, transfer.sink)
            return
        with Spool() as spool:
            await _pour(reply, decoder, spool.write)
            response.body = spool.read()

    def _open(self) -> wreq.Client:
        options: dict[str, Any] = {
            "headers": self.headers,
            "runtime": _runtime(),
            "tls_verify": self._trusted or _system_certificates(),
            "dns_options": wreq.DnsOptions(system_dns=True),
            "pool_max_size": _idle_hosts(),
            "pool_idle_timeout": timedelta(seconds=30),
            # Proxies are chosen for each request, where the guard has its say.
            "no_proxy": True,
            **dict.fromkeys(("gzip", "deflate", "brotli", "zstd"), False),
            # Browsers put up with all of these.
            "http1_options": wreq.Http1Options(
                max_headers=256,
                allow_spaces_after_header_name_in_responses=True,
                allow_obsolete_multiline_headers_in_responses=True,
                ignore_invalid_headers_in_responses=True,
            ),
        }
        if self._profile is None:
            options["http2_options"] = wreq.Http2Options(
                max_header_list_size=256 * 1024,
                initial_window_size=2 * 2**20,
                initial_connection_window_size=8 * 2**20,
                enable_push=False,
            )
        else:
            options["emulation"] = self._profile
        self._client = wreq.Client(**options)
        return self._client


def _runtime() -> wreq.Runtime:
    """One network thread. On a shared core it works in batches instead of interrupting Python."""
    start = partial(wreq.Runtime, workers=1, work_steal=False)
    if sys.platform != "linux":
        return start()

    def start_in_batch_mode() -> wreq.Runtime:
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        return start()

    # A thread inherits the mode of the one that starts it, and the caller's must not change.
    with ThreadPoolExecutor(1) as starter:
        return starter.submit(start_in_batch_mode).result()


async def _pour(
    reply: wreq.Response, decoder: Decoder, sink: Callable[[bytes], Awaitable[None]]
) -> None:
    try:
        async with reply.stream() as stream:
            async for chunk in stream:
                if isinstance(chunk, memoryview):  # Anything else is trailers.
                    for count, piece in enumerate(decoder.feed(bytes(chunk)), 1):
                        if piece:
                            await sink(piece)
                        # One chunk can unpack to gigabytes: let the deadline and others in.
                        if count % _PIECES_PER_TURN == 0:
                            await asyncio.sleep(0)
        decoder.finish()
    finally:
        decoder.close()


def _options(request: Request, transfer: Transfer, defaults: Mapping[str, str]) -> dict[str, Any]:
    try:
        headers = http_headers.checked(request.headers) if request.headers else {}
    except ValueError as error:
        raise FetchError(str(error), cause="invalid request", retryable=False) from None
    if transfer.session and (held := transfer.session.cookies.header_for(request.url)):
        given = headers.get("cookie", defaults.get("cookie"))
        headers["cookie"] = merge_cookies(given, held) if given else held
    options: dict[str, Any] = {"headers": headers} if headers else {}
    if request.payload:
        options["body"] = request.payload
    elif request.method in ("POST", "PUT", "PATCH"):
        options["headers"] = headers | {"content-length": "0"}
    return options


def merge_cookies(given: str, held: str) -> str:
    """A cookie that the caller wrote out wins over the jar's of that name."""
    names = {pair.partition("=")[0].strip() for pair in given.split(";")}
    others = [pair for pair in held.split("; ") if pair.partition("=")[0] not in names]
    return "; ".join([given, *others])


def _idle_hosts() -> int:
    """For how many hosts connections may stay open without using up the process's files."""
    if sys.platform == "win32":
        return _MOST_IDLE_HOSTS
    files = os.sysconf("SC_OPEN_MAX")
    return (
        min(_MOST_IDLE_HOSTS, files // _FILES_PER_IDLE_HOST + 1) if files > 0 else _MOST_IDLE_HOSTS
    )


def _profile(name: str) -> wreq.Profile:
    """A browser's name alone means its newest version."""
    versions = {
        (found[1].lower(), tuple(map(int, found[2].split("_")))): profile
        for profile in dir(wreq.Profile)
        if (found := re.fullmatch(r"([A-Za-z]+)(\d[\d_]*)", profile))
    }
    known = {family: profile for (family, _), profile in sorted(versions.items())}
    families = ", ".join(known)
    known |= {profile.lower(): profile for profile in versions.values()}
    if not isinstance(name, str) or name.lower() not in known:
        raise ValueError(
            f"impersonate must be one of {families}, or one with a version "
            f"such as {known['chrome'].lower()}, not {name!r}"
        )
    profile: wreq.Profile = getattr(wreq.Profile, known[name.lower()])
    return profile


def _read_certificates(path: Path) -> wreq.CertStore:
    try:
        pem = path.read_bytes()
        if b"-----BEGIN CERTIFICATE-----" in pem:
            return wreq.CertStore.from_pem_stack(pem)
    except OSError as error:
        raise ValueError(f"ca_file {str(path)!r} cannot be read: {error.strerror}") from None
    except _CLIENT_ERRORS:
        pass
    raise ValueError(f"ca_file {str(path)!r} does not hold certificates in PEM form")


def _system_certificates() -> wreq.CertStore | bool:
    """What Python itself trusts, SSL_CERT_FILE included. Without any, wreq's own roots."""
    paths = ssl.get_default_verify_paths()
    if paths.cafile or paths.capath:
        return wreq.CertStore(default_paths=True)
    return True
