"""A bounded cookie jar that follows RFC 6265 and trades cookies with a browser."""

import re
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from skitter import urls
from skitter.fetching.addresses import parse_address
from skitter.response import parse_date

_MOST_BYTES = 4096
_MOST_ATTRIBUTE_BYTES = 1024
_MOST_PER_SITE = 180
_LONGEST_LIFE = 400 * 86400
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SECONDS = re.compile(r"-?[0-9]+")
_SAME_SITE = {"strict": "Strict", "lax": "Lax", "none": "None"}


class _Cookie(msgspec.Struct, rename="camel"):
    """In Playwright's shape: a domain with a leading dot covers subdomains, -1 never expires."""

    name: str
    value: str
    domain: str
    path: str = "/"
    expires: float = -1
    http_only: bool = False
    secure: bool = False
    same_site: str = "Lax"

    def has_expired(self, now: float) -> bool:
        return self.expires != -1 and self.expires <= now

    def covers(self, host: str) -> bool:
        return host == self.domain or (self.domain[0] == "." and f".{host}".endswith(self.domain))

    def covers_path(self, path: str) -> bool:
        own = self.path
        return path.startswith(own) and (own[-1] == "/" or path[len(own) : len(own) + 1] in "/")


class _Site(msgspec.Struct):
    """The cookies under one registrable domain, oldest first."""

    cookies: dict[tuple[str, str, str], _Cookie] = {}
    writes: int = 0
    encoded: bytes | None = None

    def to_json(self) -> bytes:
        """The cookies, without the brackets around them."""
        if self.encoded is None:
            self.encoded = msgspec.json.encode(list(self.cookies.values()))[1:-1]
        return self.encoded


# Many sites send the same cookies with every page.
_registrable_domain = lru_cache(4096)(urls.registrable_domain)
_parse_date = lru_cache(256)(parse_date)


def _site_of(host: str) -> str:
    return _registrable_domain(host) or host


def _is_secure(url: str, host: str) -> bool:
    """Browsers count this machine as secure even without TLS."""
    if url.startswith("https") or host == "localhost" or host.endswith(".localhost"):
        return True
    address = parse_address(host)
    return address is not None and address.is_loopback


def _path_of(url: str) -> str:
    return urls.target(url).partition("?")[0]


def _parse(line: str, url: str, host: str, folder: str, now: float) -> _Cookie | None:
    pair, *attributes = line.split(";")
    name, equals, value = pair.partition("=")
    if not equals:
        name, value = "", name
    cookie = _Cookie(name.strip(" \t"), value.strip(" \t"), host, folder)
    max_age = None
    for attribute in attributes:
        key, _, text = attribute.partition("=")
        text = text.strip()
        if len(text) > _MOST_ATTRIBUTE_BYTES:
            continue
        match key.strip().lower():
            case "domain" if text:
                cookie.domain = "." + text.lower().removeprefix(".")
            case "path":
                cookie.path = text if text.startswith("/") else folder
            case "expires" if (date := _parse_date(text)) is not None:
                cookie.expires = max(date, 0)
            case "max-age" if _SECONDS.fullmatch(text):
                max_age = max(0, min(int(text), _LONGEST_LIFE))
            case "secure":
                cookie.secure = True
            case "httponly":
                cookie.http_only = True
            case "samesite":
                cookie.same_site = _SAME_SITE.get(text.lower(), "Lax")
    if max_age is not None:
        cookie.expires = now + max_age
    cookie.expires = min(cookie.expires, now + _LONGEST_LIFE)
    if cookie.domain == f".{host}" and _registrable_domain(host) is None:
        cookie.domain = host
    if cookie.same_site == "None" and not cookie.secure:
        cookie.same_site = "Lax"  # A browser would drop it, and a login with it.
    if not cookie.covers(host) or (cookie.secure and not _is_secure(url, host)):
        return None
    return cookie if _site_of(cookie.domain.removeprefix(".")) == _site_of(host) else None


def _is_acceptable(cookie: _Cookie) -> bool:
    text, name = cookie.name + cookie.value, cookie.name.lower()
    if not 0 < len(text) <= _MOST_BYTES or _CONTROL.search(text) or ";" in text or "=" in name:
        return False
    if not cookie.domain or not cookie.path.startswith("/"):
        return False
    has_subdomains = cookie.domain[0] == "."
    if has_subdomains and _registrable_domain(cookie.domain[1:]) is None:
        return False
    if name.startswith("__host-"):
        return cookie.secure and not has_subdomains and cookie.path == "/"
    return cookie.secure or not name.startswith("__secure-")


class CookieJar:
    """Holds about `capacity` cookies. When full, it forgets the site unused for longest."""

    def __init__(self, capacity: int = 10_000) -> None:
        self._capacity = capacity
        self._sites: OrderedDict[str, _Site] = OrderedDict()
        self._count = 0

    def header_for(self, url: str) -> str | None:
        """The Cookie header for a request to this URL."""
        if not self._count:
            return None
        host = urls.hostname(url)
        name = _site_of(host)
        if name not in self._sites:
            return None
        self._sites.move_to_end(name)
        path, now = _path_of(url), time.time()
        due = [
            cookie
            for cookie in self._sites[name].cookies.values()
            if cookie.covers(host)
            and cookie.covers_path(path)
            and not cookie.has_expired(now)
            and (not cookie.secure or _is_secure(url, host))
        ]
        due.sort(key=lambda cookie: -len(cookie.path))
        return "; ".join([f"{c.name}={c.value}" if c.name else c.value for c in due]) or None

    def receive(self, url: str, set_cookie: str) -> None:
        """Take in one response's Set-Cookie headers, one to a line."""
        if self._capacity:
            host, now = urls.hostname(url), time.time()
            folder = _path_of(url).rpartition("/")[0] or "/"
            parsed = [_parse(line, url, host, folder, now) for line in set_cookie.split("\n")]
            self._write(_site_of(host), [cookie for cookie in parsed if cookie])

    def export(self) -> list[dict[str, Any]]:
        """Every cookie, as Playwright's `add_cookies` takes them."""
        now = time.time()
        cookies = [cookie for site in self._sites.values() for cookie in site.cookies.values()]
        return [msgspec.to_builtins(cookie) for cookie in cookies if not cookie.has_expired(now)]

    def update(self, cookies: Iterable[Mapping[str, Any]]) -> None:
        """Add or replace cookies given in Playwright's shape. One that has expired is removed."""
        by_site: dict[str, list[_Cookie]] = {}
        for fields in cookies:
            cookie = _convert(fields)
            by_site.setdefault(_site_of(cookie.domain.removeprefix(".")), []).append(cookie)
        for name, batch in by_site.items():
            self._write(name, batch)

    def clear(self) -> None:
        self._sites.clear()
        self._count = 0

    def to_json(self) -> bytes:
        """What `update` takes, as JSON. Cheap enough to save with every commit."""
        return b"[%b]" % b",".join(
            [site.to_json() for site in self._sites.values() if site.cookies]
        )

    def site_state(self, url: str) -> tuple[list[tuple[str, ...]], int]:
        """All that the URL's site knows this jar by, and how often the site has written to it."""
        site = self._sites.get(_site_of(urls.hostname(url))) if self._sites else None
        if site is None:
            return [], 0
        now = time.time()
        live = [(*key, c.value) for key, c in site.cookies.items() if not c.has_expired(now)]
        return sorted(live), site.writes

    def _write(self, name: str, batch: list[_Cookie]) -> None:
        site = self._sites.setdefault(name, _Site())
        self._sites.move_to_end(name)
        site.writes += 1
        held, now = site.cookies, time.time()
        self._count -= len(held)
        held.update({(c.domain, c.path, c.name): c for c in batch if _is_acceptable(c)})
        live = [item for item in held.items() if not item[1].has_expired(now)]
        # As in Chromium, a flood pushes out plain cookies before those that may be a login.
        if len(live) > _MOST_PER_SITE:
            live.sort(key=lambda item: item[1].secure or item[1].http_only)
        site.cookies = dict(live[-_MOST_PER_SITE:])
        site.encoded = None
        self._count += len(site.cookies)
        while max(self._count, len(self._sites)) > self._capacity:
            self._count -= len(self._sites.popitem(last=False)[1].cookies)


def _convert(fields: Mapping[str, Any]) -> _Cookie:
    if "url" in fields:
        url = urls.normalise(fields["url"])
        folder = _path_of(url).rpartition("/")[0] + "/"
        implied = {"domain": urls.hostname(url), "path": folder, "secure": url.startswith("https")}
        fields = {**implied, **fields}
    try:
        cookie = msgspec.convert(fields, _Cookie)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a cookie: {error}") from None
    cookie.domain = cookie.domain.lower()
    return cookie
