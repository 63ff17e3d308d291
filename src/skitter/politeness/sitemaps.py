"""Sitemaps, read as they arrive: XML, indexes, text, RSS and Atom, each perhaps gzipped."""

import codecs
import re
import zlib
from collections.abc import Callable

from skitter import urls
from skitter.errors import ContentError
from skitter.politeness.sitemap_xml import XmlLocations

# The protocol allows 50 MiB and 50,000 URLs. Real sitemaps overstep both.
_MAX_BYTES = 64 * 2**20
_MAX_URLS = 500_000
_MAX_URL_LENGTH = 8192
_PIECE = 64 * 1024
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_URL_LINE = re.compile(r"\n[ \t]*+(https?://\S++(?: ++\S++)*+)[ \t]*+(?=\n)", re.IGNORECASE)


class SitemapParser:
    """Feed it the body of the sitemap at `url`, then close it.

    Normalised URLs collect in `pages` and `sitemaps`, which may be emptied between calls. What is
    not a sitemap gives nothing. ContentError is raised for damaged gzip, entity definitions and
    excess; what was read until then, or until the body broke off, stays in the lists.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.pages: list[str] = []
        self.sitemaps: list[str] = []
        self._undecided: bytes | None = b""  # too few bytes yet to tell gzip from text
        self._gzip: zlib._Decompress | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._reader: XmlLocations | _TextLocations | None = None
        self._received = self._unpacked = self._found = self._found_length = 0

    def feed(self, chunk: bytes) -> None:
        self._received += len(chunk)
        _check_size(self._received)
        for offset in range(0, len(chunk), _PIECE):
            self._unpack(chunk[offset : offset + _PIECE])

    def close(self) -> None:
        """Take a last line without a break, unless it may have been cut short."""
        if isinstance(self._reader, _TextLocations) and (self._gzip is None or self._gzip.eof):
            self._reader.feed("\n")

    def _unpack(self, data: bytes) -> None:
        while data:
            if self._undecided is not None:
                data, self._undecided = self._undecided + data, None
                if len(data) < len(_GZIP_MAGIC):
                    self._undecided = data
                    return
                if data.startswith(_GZIP_MAGIC):
                    self._gzip = zlib.decompressobj(_GZIP_FORMAT)
            if self._gzip is None:
                self._read(data)
                return
            if self._gzip.eof:
                return  # padding or a stray comment after the last member
            data = self._inflate(self._gzip, data)

    def _inflate(self, member: "zlib._Decompress", data: bytes) -> bytes:
        """Unpack piece by piece, and return the bytes that follow the end of this member."""
        while True:
            try:
                piece = member.decompress(data, _PIECE)
            except zlib.error:
                raise ContentError("the sitemap's gzip data is damaged") from None
            self._read(piece)
            if member.eof:
                self._undecided = b""
                return member.unused_data
            data = member.unconsumed_tail
            if not data and len(piece) < _PIECE:
                return b""

    def _read(self, data: bytes) -> None:
        self._unpacked += len(data)
        _check_size(self._unpacked)
        text = self._decoder.decode(data)
        if self._reader is None:
            text = text.lstrip("\ufeff \t\r\n")
            if not text:
                return
            self._reader = XmlLocations(self._add) if text[0] == "<" else _TextLocations(self._add)
        self._reader.feed(text)

    def _add(self, location: str, is_sitemap: bool) -> None:
        self._found += 1
        if self._found > _MAX_URLS:
            raise ContentError(f"the sitemap has over {_MAX_URLS:,} URLs", cause="too large")
        if len(location) <= _MAX_URL_LENGTH and (url := urls.resolve(self.url, location)):
            # Relative and non-ASCII locations grow when they are resolved.
            self._found_length += len(url)
            _check_size(self._found_length)
            (self.sitemaps if is_sitemap else self.pages).append(url)


class _TextLocations:
    """One absolute URL on each line."""

    def __init__(self, add: Callable[[str, bool], None]) -> None:
        self._add = add
        self._line = "\n"  # the unfinished line, from the break before it

    def feed(self, text: str) -> None:
        text = self._line + text.replace("\r", "\n")
        last_break = text.rfind("\n")
        self._line = text[last_break:] if 0 <= last_break >= len(text) - _MAX_URL_LENGTH else ""
        for location in _URL_LINE.findall(text):
            self._add(location, False)


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ContentError(f"the sitemap is over {_MAX_BYTES >> 20} MiB", cause="too large")
