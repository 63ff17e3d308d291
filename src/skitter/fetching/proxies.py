"""Proxy addresses, as users give them and as the environment does."""

import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit

from skitter import urls
from skitter.errors import FetchError
from skitter.fetching.addresses import Network, parse_address

_DEFAULT_PORTS = {"http": 80, "https": 443} | dict.fromkeys(
    ("socks4", "socks4a", "socks5", "socks5h"), 1080
)


def normalise_proxy(proxy: str) -> str:
    """The proxy's URL with its scheme and port. A bare `host:port` is an HTTP proxy."""
    if not isinstance(proxy, str):
        raise TypeError(f"a proxy must be a URL, not a {type(proxy).__name__}")
    text = proxy.strip()
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        bare = parts.path in ("", "/") and not parts.query and not parts.fragment
        is_whole = parts.hostname and parts.port != 0 and not parts.netloc.endswith(":")
        if parts.scheme in _DEFAULT_PORTS and is_whole and bare and " " not in text:
            port = "" if parts.port else f":{_DEFAULT_PORTS[parts.scheme]}"
            return f"{parts.scheme}://{parts.netloc}{port}"
    # The text is not quoted: where a malformed URL keeps its password cannot be known.
    raise ValueError(
        "a proxy must look like scheme://user:password@host:port, with special characters "
        f"percent-encoded and one of the schemes {', '.join(_DEFAULT_PORTS)}"
    )


def _variable(name: str) -> str:
    # Under CGI, a visitor's Proxy header arrives as HTTP_PROXY.
    forgeable = name == "http_proxy" and "REQUEST_METHOD" in os.environ
    return os.environ.get(name, "" if forgeable else os.environ.get(name.upper(), "")).strip()


class EnvironmentProxies:
    """HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, as they were when this was built."""

    def __init__(self) -> None:
        self._plain = _variable("http_proxy") or _variable("all_proxy")
        self._secure = _variable("https_proxy") or _variable("all_proxy")
        self._exempt_names: set[str] = set()
        self._exempt_networks: list[Network] = []
        for entry in _variable("no_proxy").lower().replace(",", " ").split():
            try:
                self._exempt_networks.append(ipaddress.ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self._exempt_names.add(entry.removeprefix("*.").lstrip("."))

    def for_url(self, url: str) -> str | None:
        proxy = self._secure if url.startswith("https") else self._plain
        if not proxy or self._is_exempt(url):
            return None
        try:
            return normalise_proxy(proxy)
        except ValueError as error:
            message = f"the environment's proxy setting is not usable: {error}"
            raise FetchError(message, cause="proxy", retryable=False) from None

    def _is_exempt(self, url: str) -> bool:
        host, _, port = urls.host_and_port(url).rpartition(":")
        address = parse_address(host)
        if address and any(address in network for network in self._exempt_networks):
            return True
        labels = host.rstrip(".").split(".")
        names = [host] if address else [".".join(labels[i:]) for i in range(len(labels))]
        return not self._exempt_names.isdisjoint(["*", *names, *(f"{n}:{port}" for n in names)])
