"""Which bodies become pages, and what kind each one is."""

import re
from typing import Literal

from skitter.errors import ContentError

Kind = Literal["html", "xhtml", "pdf", "text", "markdown", "json", "xml"]

_BY_TYPE: dict[str, Kind] = {
    "text/html": "html",
    "application/xhtml+xml": "xhtml",
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
    "text/plain": "text",
    "text/markdown": "markdown",
    "text/x-markdown": "markdown",
    "application/json": "json",
    "text/json": "json",
    "application/rss+xml": "xml",
    "application/atom+xml": "xml",
    "application/rdf+xml": "xml",
    "application/xml": "xml",
    "text/xml": "xml",
}
_BY_NAME: dict[str, Kind] = {
    ".html": "html",
    ".htm": "html",
    ".pdf": "pdf",
    ".md": "markdown",
    ".markdown": "markdown",
    "/llms.txt": "markdown",
    "/llms-full.txt": "markdown",
}
_UNKNOWN = frozenset({"", "unknown/unknown", "application/unknown", "*/*"})
_BYTES = frozenset({"application/octet-stream", "binary/octet-stream"})
_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml|rss|feed)\s")
_TAG = re.compile(rb"(?:\xef\xbb\xbf)?\s*<[!a-zA-Z]")
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def is_page_type(media_type: str, url: str = "") -> bool:
    """Whether a body of this type is worth downloading as a page.

    Servers call any file they do not know "application/octet-stream". With `url`, such a file
    counts if it is named like a page.
    """
    if media_type in _BY_TYPE or media_type in _UNKNOWN or media_type.endswith("+json"):
        return True
    return media_type in _BYTES and _kind_by_name(url) is not None


def kind_of(media_type: str, url: str, body: bytes) -> Kind:
    """Raises ContentError for a body that cannot be a page."""
    kind = _BY_TYPE.get(media_type)
    if kind == "html":
        return "pdf" if body.startswith(b"%PDF-") else kind
    if media_type.endswith("+json"):
        return "json"
    if kind is None:
        kind = _sniff(media_type, body[:1024])
    return "markdown" if kind == "text" and _kind_by_name(url) == "markdown" else kind


def _sniff(media_type: str, start: bytes) -> Kind:
    if b"%PDF-" in start:
        return "pdf"
    if _BINARY.search(start) and not start.startswith(_UTF16_MARKS):
        raise ContentError(
            f"a binary body of type {media_type or 'unknown'!r} is not a page",
            cause="unsupported type",
        )
    if media_type not in _UNKNOWN and media_type not in _BYTES:
        return "text"
    if _XML.match(start):
        return "xml"
    return "html" if _TAG.match(start) or start.startswith(_UTF16_MARKS) else "text"


def _kind_by_name(url: str) -> Kind | None:
    path = url.partition("?")[0].lower()
    return next((kind for ending, kind in _BY_NAME.items() if path.endswith(ending)), None)
