"""Turns the HTTP client's exceptions into errors that a person can read.

wreq gives only its Rust error's debug text, which also holds URLs and proxy credentials. That text
is matched here and never passed on.
"""

import re

from skitter import urls
from skitter.errors import FetchError
from skitter.fetching.relay import Outcome

_NOT_THE_CAUSE = re.compile(r"uri: \S+|connect_info: .*")

# By name: cause, whether to retry, message.
_FAILURES = {
    "unknown host": ("unknown host", True, "cannot find the host {name}"),
    "refused": ("connection refused", True, "{host} refused the connection"),
    "unreachable": ("unreachable", True, "no route to {host}"),
    "timed out": ("timeout", True, "the connection to {host} timed out"),
    "no files": ("too many open files", True, "too many open files to connect to {host}"),
    "certificate": (
        "bad certificate",
        False,
        "the TLS certificate of {host} is not trusted, has expired or is for another name",
    ),
    "not tls": ("TLS", False, "{host} does not speak TLS: try http://"),
    "tls": ("TLS", True, "the TLS connection to {host} failed"),
    "long headers": ("too large", False, "the response headers of {host} are too large"),
    "not http": ("bad response", True, "{host} did not answer with valid HTTP"),
    "unsendable": ("invalid request", False, "the URL is too long or cannot be sent"),
    "truncated": ("truncated", True, "the response from {host} is cut short"),
    "reset": ("connection reset", True, "{host} closed the connection without an answer"),
    "network": ("network", True, "the connection to {host} failed"),
    "forbidden": ("forbidden address", False, "the host is not on the public internet"),
    "proxy login": ("proxy", True, "the proxy wants a valid user name and password"),
    "proxy down": ("proxy", True, "cannot connect to the proxy"),
    "proxy failed": ("proxy", True, "the proxy did not connect to {host}"),
}

# In each of these, the first sign found in the error's text decides.
_SIGNS = {
    "Too many open files": "no files",
    "dns error": "unknown host",
    "ConnectionRefused": "refused",
    "Unreachable": "unreachable",
    "TimedOut": "timed out",
    "CERTIFICATE_VERIFY_FAILED": "certificate",
    "WRONG_VERSION_NUMBER": "not tls",
    "kind: Decode": "truncated",
    "kind: Body": "truncated",
    "Ssl(": "tls",
    "Parse(TooLarge": "long headers",
    "Parse(": "not http",
    "kind: Builder": "unsendable",
    **dict.fromkeys(
        ("Reset", "IncompleteMessage", "BrokenPipe", "Aborted", "GoAway", "Closed", "Canceled"),
        "reset",
    ),
    "SYSCALL": "reset",
}
_PROXY_SIGNS = {"Auth": "proxy login", "ConnectError(": "proxy down"}
_GUARD_SIGNS = {
    "NotAllowed": "forbidden",
    "HostUnreachable": "unknown host",
    "NetworkUnreachable": "unreachable",
    "ConnectError(": "network",
    "ConnectionRefused": "refused",
    "TtlExpired": "timed out",
}


def failure(name: str, url: str) -> FetchError:
    cause, retryable, message = _FAILURES[name]
    message = message.format(host=urls.host_and_port(url), name=urls.hostname(url))
    return FetchError(message, cause=cause, retryable=retryable)


def timed_out(url: str, seconds: float) -> FetchError:
    message = f"no complete response from {urls.host_and_port(url)} within {seconds:g} s"
    return FetchError(message, cause="timeout")


def declined(outcome: Outcome, url: str) -> FetchError:
    """The error for a host that the guard will not dial."""
    return failure("forbidden" if outcome == Outcome.FORBIDDEN else "unknown host", url)


def explain(error: Exception, url: str, *, guarded: bool) -> FetchError:
    """`guarded` says that the proxy in use was the egress guard, whose replies have meanings."""
    text = _NOT_THE_CAUSE.sub("", str(error))
    signs, otherwise = _SIGNS, "network"
    if "ProxyConnect" in text:
        signs, otherwise = _GUARD_SIGNS if guarded else _PROXY_SIGNS, "proxy failed"
    return failure(next((name for sign, name in signs.items() if sign in text), otherwise), url)
