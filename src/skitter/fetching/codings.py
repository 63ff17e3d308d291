"""Undoes content codings piece by piece, so that no input can unpack into a large allocation."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Protocol

# The same API as the standard library's, at twice the speed. isal is quicker still, but misreads
# a gzip header that arrives in pieces.
from zlib_ng import zlib_ng as zlib

from skitter.errors import FetchError

ACCEPT_ENCODING = "gzip, deflate, br, zstd"
_PIECE = 256 * 1024
_MOST_CODINGS = 5
_FREE_PIECES = 4096
_GZIP_MAGIC = b"\x1f\x8b"
# RFC 9659 limits the window of zstd on the web to 8 MiB.
_ZSTD_WINDOW_LOG = 23


class _Coding(Protocol):
    @property
    def complete(self) -> bool:
        """Whether the input so far is a whole stream."""

    def feed(self, data: bytes) -> Iterator[bytes]: ...


def too_large(limit: int) -> FetchError:
    message = f"the response is larger than the limit of {limit:,} bytes"
    return FetchError(message, cause="too large", retryable=False)


def _damaged(problem: str) -> FetchError:
    return FetchError(f"the response's {problem}", cause="bad encoding", retryable=False)


class _Deflate:
    def __init__(self) -> None:
        self._stream: Any = None
        self._held = b""

    @property
    def complete(self) -> bool:
        return self._stream is not None and self._stream.eof

    def _open(self, start: bytes) -> Any:
        if self._stream is not None:
            return None
        # "deflate" means a zlib stream, but many servers leave out its header.
        wrapped = start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0
        return zlib.decompressobj(15 if wrapped else -15)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._stream is None or self._stream.eof:
                data, self._held = self._held + data, b""
                if len(data) < 2:
                    self._held = data
                    return
                stream = self._open(data)
                if stream is None:  # Browsers ignore what follows the end.
                    self._held = data[:2]
                    return
                self._stream = stream
            stream = self._stream
            try:
                piece = stream.decompress(data, _PIECE)
                yield piece
                while len(piece) == _PIECE and not stream.eof:
                    piece = stream.decompress(stream.unconsumed_tail, _PIECE)
                    yield piece
            except zlib.error:  # type: ignore[misc]
                raise _damaged("gzip or deflate data is damaged") from None
            data = stream.unused_data


class _Gzip(_Deflate):
    def _open(self, start: bytes) -> Any:
        if self._stream is None or start.startswith(_GZIP_MAGIC):
            return zlib.decompressobj(31)
        return None


class _Brotli:
    def __init__(self) -> None:
        import brotli  # type: ignore[import-untyped]

        self._error = brotli.error
        self._stream = brotli.Decompressor()

    @property
    def complete(self) -> bool:
        return bool(self._stream.is_finished())

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            while not self.complete:
                piece = self._stream.process(data, output_buffer_limit=_PIECE)
                if not piece:
                    return
                yield piece
                data = b""
        except self._error:
            raise _damaged("brotli data is damaged") from None


class _Zstd:
    def __init__(self) -> None:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self._zstd = zstd
        self._stream = self._open()

    @property
    def complete(self) -> bool:
        return bool(self._stream.eof)

    def _open(self) -> Any:
        window = self._zstd.DecompressionParameter.window_log_max
        return self._zstd.ZstdDecompressor(options={window: _ZSTD_WINDOW_LOG})

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            while data:
                if self._stream.eof:
                    self._stream = self._open()
                stream = self._stream
                yield stream.decompress(data, _PIECE)
                while not stream.eof and not stream.needs_input:
                    yield stream.decompress(b"", _PIECE)
                data = stream.unused_data
        except self._zstd.ZstdError:
            raise _damaged("zstd data is damaged or needs a window over 8 MiB") from None


_CODINGS: dict[str, type[_Coding]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Deflate,
    "br": _Brotli,
    "zstd": _Zstd,
}


@lru_cache(16)
def _codings_in(content_encoding: str) -> list[type[_Coding]]:
    """Outermost first. Like a browser, pass over names such as "utf-8" that servers put here."""
    names = [name.strip() for name in content_encoding.lower().split(",")]
    known = [_CODINGS[name] for name in reversed(names) if name in _CODINGS]
    if len(known) > _MOST_CODINGS:
        raise _damaged(f"body is compressed more than {_MOST_CODINGS} times")
    return known


class Decoder:
    """Decodes one body. The limit holds for the input, the output and every layer between."""

    def __init__(self, content_encoding: str | None, limit: int) -> None:
        self._limit = limit
        self._layers = [coding() for coding in _codings_in(content_encoding or "")]
        self._extra_pieces = 0
        self._sizes = [0] * (len(self._layers) + 1)

    def feed(self, data: bytes, depth: int = 0) -> Iterator[bytes]:
        self._sizes[depth] += len(data)
        if depth == len(self._layers):
            if self._sizes[depth] > self._limit:
                raise too_large(self._limit)
            yield data
            return
        # Packing adds a little to data that does not shrink.
        if self._sizes[depth] > self._limit * 1.01 + 1024:
            raise too_large(self._limit)
        for index, piece in enumerate(self._layers[depth].feed(data)):
            # Every stream costs time to open, however little it holds.
            self._extra_pieces += index > 0
            if self._extra_pieces > _FREE_PIECES + self._sizes[-1] // 256:
                raise _damaged("body is a flood of tiny compressed streams")
            yield from self.feed(piece, depth + 1)

    def finish(self) -> None:
        """Raise if the body stopped short of its end."""
        for layer, received in zip(self._layers, self._sizes, strict=False):
            if received and not layer.complete:
                raise FetchError("the response's compressed body is cut short", cause="truncated")

    def close(self) -> None:
        """Free the codings' windows, which an error's traceback would keep alive."""
        self._layers.clear()
