"""Chromium's network errors, in the same words as those of HTTP fetching."""

from skitter import urls
from skitter.errors import FetchError
from skitter.fetching import failures

# The first sign found in the error's name decides.
_SIGNS = {
    "PROXY_CONNECTION_FAILED": "proxy down",
    **dict.fromkeys(("SOCKS", "PROXY", "TUNNEL"), "proxy failed"),
    "NAME_NOT_RESOLVED": "unknown host",
    "CONNECTION_REFUSED": "refused",
    "UNREACHABLE": "unreachable",
    "TIMED_OUT": "timed out",
    "ERR_CERT_": "certificate",
    "ERR_SSL_": "tls",
    "HEADERS_TOO_BIG": "long headers",
    "INVALID_HTTP_RESPONSE": "not http",
    **dict.fromkeys(("MISMATCH", "INCOMPLETE"), "truncated"),
    **dict.fromkeys(("RESET", "CLOSED", "EMPTY"), "reset"),
}


def explain(name: str, url: str) -> FetchError:
    """The error for a name such as "net::ERR_CONNECTION_REFUSED"."""
    if "TOO_MANY_REDIRECTS" in name:
        return endless_redirects()
    if "UNSAFE_REDIRECT" in name or not url.startswith(("http://", "https://")):
        return off_the_web()
    if "UNSAFE_PORT" in name:
        message = "browsers refuse to connect to this port, which another protocol uses"
        return FetchError(message, cause="unsafe port", retryable=False)
    kind = next((kind for sign, kind in _SIGNS.items() if sign in name), "network")
    return failures.failure(kind, urls.redact(url))


def endless_redirects() -> FetchError:
    return FetchError("the page redirects without end", cause="too many redirects", retryable=False)


def off_the_web() -> FetchError:
    message = "the page redirects to something other than an http or https URL"
    return FetchError(message, cause="bad redirect", retryable=False)


def crashed() -> FetchError:
    return FetchError("the browser or its tab crashed or closed", cause="browser crash")
