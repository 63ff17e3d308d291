"""Checks the headers that go out and reads the ones that come in."""

from collections.abc import Iterable, Mapping
from urllib.parse import quote_from_bytes

from skitter.request import check_headers

_PRINTABLE = bytes(range(0x20, 0x7F))
# The client frames the payload itself. A length copied from elsewhere would corrupt the request.
_FRAMING = ("content-length", "transfer-encoding")
_FIRST_WINS = ("location", "content-length", "etag", "last-modified", "date", "retry-after")


def checked(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers to send, with lower-case names. Raises ValueError."""
    check_headers(headers)
    lowered = {name.lower(): value.strip(" \t") for name, value in headers.items()}
    return {name: value for name, value in lowered.items() if name not in _FRAMING}


def read(fields: Iterable[tuple[memoryview, memoryview]]) -> dict[str, str]:
    """Repeated headers are joined by commas, except Set-Cookie, which has one to a line."""
    headers: dict[str, str] = {}
    for raw_name, raw in fields:
        name = str(raw_name, "ascii")
        try:
            value = str(raw, "utf-8")
        except UnicodeDecodeError:
            # A redirect has to ask for the very bytes that the server named.
            as_url = name == "location"
            value = quote_from_bytes(bytes(raw), _PRINTABLE) if as_url else str(raw, "latin-1")
        if name not in headers or name == "content-type":
            headers[name] = value
        elif name not in _FIRST_WINS:
            headers[name] += ("\n" if name == "set-cookie" else ", ") + value
    return headers
