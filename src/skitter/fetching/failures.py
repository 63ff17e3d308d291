"""Turns the HTTP client's exceptions into errors that a person can read.

wreq gives only its Rust error's debug text, which also holds URLs and proxy credentials. That text
is matched here and never passed on.
"""

import re

from skitter import urls
from skitter.errors import FetchError

_URI = re.compile(r"uri: \S+")

# The first row with a sign in the error's text decides: signs, cause, retryable, message.
_KINDS = (
    (("dns error",), "unknown host", True, "cannot find the host {name}"),
    (("ConnectionRefused",), "connection refused", True, "{host} refused the connection"),
    (("Unreachable",), "unreachable", True, "no route to {host}"),
    (("TimedOut",), "timeout", True, "the connection to {host} timed out"),
    (
        ("CERTIFICATE_VERIFY_FAILED",),
        "bad certificate",
        False,
        "the TLS certificate of {host} is not trusted, has expired or is for another name",
    ),
    (("WRONG_VERSION_NUMBER",), "TLS", False, "{host} does not speak TLS: try http://"),
    (("Ssl(",), "TLS", True, "the TLS connection to {host} failed"),
    (("Parse(TooLarge",), "too large", False, "the headers from {host} are too large"),
    (("Parse(",), "bad response", True, "{host} did not answer with valid HTTP"),
    (("kind: Builder",), "invalid request", False, "the URL or a header cannot be sent"),
    (("kind: Decode", "kind: Body"), "truncated", True, "the response from {host} is cut short"),
    (
        ("Reset", "IncompleteMessage", "BrokenPipe", "Aborted", "GoAway", "Closed", "Canceled"),
        "connection reset",
        True,
        "{host} closed the connection without an answer",
    ),
)


def timed_out(url: str, seconds: float) -> FetchError:
    message = f"no complete response from {urls.host_and_port(url)} within {seconds:g} s"
    return FetchError(message, cause="timeout")


def explain(error: Exception, url: str) -> FetchError:
    text = _URI.sub("", str(error))
    host = urls.host_and_port(url)
    if "ProxyConnect" in text:
        return FetchError(f"cannot reach {host} through the proxy", cause="proxy")
    for signs, cause, retryable, message in _KINDS:
        if any(sign in text for sign in signs):
            message = message.format(host=host, name=urls.hostname(url))
            return FetchError(message, cause=cause, retryable=retryable)
    return FetchError(f"the connection to {host} failed", cause="network")
