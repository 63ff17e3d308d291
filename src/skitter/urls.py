"""URLs as browsers read them, and the keys that identify them.

Apart from `normalise`, `resolve` and `from_user`, these functions take URLs that are already
normalised, which lets them slice instead of parse.
"""

import codecs
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote

import ada_url

from skitter.errors import InvalidUrlError

#: The base of a document that has no URL: only absolute links resolve against it.
NO_BASE = "about:blank"

_WEB = ("http://", "https://")
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+(?:[/?#]|$))", re.IGNORECASE)
_USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
# Python's codecs of these names lack characters that the web's encodings have.
_WEB_CODECS = {
    "shift_jis": "cp932",
    "euc-kr": "cp949",
    "big5": "big5hkscs",
    "windows-874": "cp874",
    "x-mac-cyrillic": "mac_cyrillic",
    "iso-8859-8-i": "iso8859_8",
}
_UTF8_QUERIES = {"utf-8", "utf-16le", "utf-16be", "replacement", "x-user-defined"}


def normalise(url: str) -> str:
    """The URL as a browser would request it. Raises InvalidUrlError."""
    try:
        href = ada_url.normalize_url(url)
    except ValueError:
        raise InvalidUrlError(f"not a valid URL: {redact(url)[:200]!r}") from None
    if not href.startswith(_WEB):
        raise InvalidUrlError(f"not an http or https URL: {redact(url)[:200]!r}")
    return href.partition("#")[0]


def from_user(text: str) -> str:
    """Normalise a URL that a person typed: a bare host gets https."""
    text = text.strip()
    if text.startswith("//"):
        text = f"https:{text}"
    elif not _HAS_SCHEME.match(text) and not text.startswith(("/", ".", "\\")):
        text = f"https://{text}"
    return normalise(text)


def join(base: str, href: str, encoding: str | None = None) -> str | None:
    """Resolve a reference of any scheme, keeping its fragment. None if it is malformed."""
    if encoding is not None and "?" in href and not href.isascii():
        href = _encode_query(href, encoding)
    try:
        return ada_url.join_url(base, href)
    except ValueError:
        return None


def resolve(base: str, href: str, encoding: str | None = None) -> str | None:
    """The http(s) URL that a link requests, without fragment or credentials, else None."""
    url = join(base, href, encoding)
    if url is None or not url.startswith(_WEB):
        return None
    url = url.partition("#")[0]
    return split_credentials(url)[0] if "@" in url else url


def codec_for(encoding: str) -> str:
    """The Python codec in which a page of this encoding writes queries and forms."""
    encoding = encoding.lower()
    if encoding in _UTF8_QUERIES:
        return "utf-8"
    return codecs.lookup(_WEB_CODECS.get(encoding, encoding)).name


def _encode_query(href: str, encoding: str) -> str:
    """Browsers write a query in the page's encoding, though the path is always UTF-8."""
    codec = codec_for(encoding)
    if codec == "utf-8":
        return href

    def escape(run: re.Match[str]) -> str:
        return quote(run[0].encode(codec, "xmlcharrefreplace"), safe="")

    target, hash_sign, fragment = href.partition("#")
    path, mark, query = target.partition("?")
    return f"{path}{mark}{_NON_ASCII.sub(escape, query)}{hash_sign}{fragment}"


def origin(url: str) -> str:
    """Scheme, host and port, such as "https://example.com"."""
    return url[: url.index("/", 8)]


def target(url: str) -> str:
    """Path and query, such as "/a/b?c"."""
    return url[url.index("/", 8) :]


def host_and_port(url: str) -> str:
    """The unit of politeness, such as "example.com:443"."""
    return _host_and_port(url[: url.index("/", 8)])


@lru_cache(4096)
def _host_and_port(origin: str) -> str:
    scheme, _, authority = origin.partition("://")
    if ":" in authority and not authority.endswith("]"):
        return authority
    return authority + (":443" if scheme == "https" else ":80")


def hostname(url: str) -> str:
    """The host alone. An IPv6 address keeps its brackets."""
    return host_and_port(url).rpartition(":")[0]


@cache
def _suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


def registrable_domain(host: str) -> str | None:
    """None for an address, a public suffix or a lone label: none of them has subdomains."""
    if "." not in host or ":" in host or host.rpartition(".")[2].isdigit():
        return None
    domain: str | None = _suffix_list().privatesuffix(host)
    return domain


def split_credentials(url: str) -> tuple[str, str | None]:
    """The URL without its credentials, and those as "user:password"."""
    scheme, _, authority = origin(url).partition("://")
    userinfo, at, host = authority.rpartition("@")
    if not at:
        return url, None
    user, _, password = userinfo.partition(":")
    return f"{scheme}://{host}{target(url)}", f"{unquote(user)}:{unquote(password)}"


def redact(text: str) -> str:
    """Remove the credentials of every URL in a message."""
    return _USERINFO.sub("", text)


def unique_key(url: str) -> str:
    """Equal for URLs that differ only in `utm_*` parameters or the order of parameters."""
    if "?" not in url:
        return url
    path, _, query = url.partition("?")
    kept = [part for part in query.split("&") if part and part[:4].lower() != "utm_"]
    # By name alone, and stable: the order of a repeated parameter's values carries meaning.
    kept.sort(key=lambda part: part.partition("=")[0])
    return f"{path}?{'&'.join(kept)}" if kept else path


def distinct_targets(hrefs: Iterable[str]) -> Iterable[str]:
    """Drop fragments, but not the "#": without it, a space before it would be trimmed."""
    return dict.fromkeys([href[: href.find("#") + 1] or href for href in hrefs])


def resolve_all(base: str, hrefs: Iterable[str], encoding: str | None = None) -> list[str]:
    """The distinct http(s) URLs that these links request, in order of first appearance."""
    urls = dict.fromkeys([resolve(base, href, encoding) for href in distinct_targets(hrefs)])
    return [url for url in urls if url is not None]
