"""WARC 1.1: a warcinfo record, then a response record for each page."""

import base64
import hashlib
import re
import uuid
from datetime import UTC, datetime
from http.client import responses
from typing import BinaryIO

import msgspec
from zlib_ng import zlib_ng

from skitter import urls
from skitter.storage.export.records import Selection

# These describe the bytes on the wire, and the stored body has been decoded since.
_WIRE_HEADERS = {"content-encoding", "content-length", "transfer-encoding", "trailer"}
_DIGEST_HEADERS = {"content-md5", "digest", "content-digest", "repr-digest"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_GZIP = 31


class _Response(msgspec.Struct):
    headers: list[tuple[str, str]]
    body: bytes


class _Capture(msgspec.Struct):
    url: str
    fetched_at: datetime
    status: int
    response: _Response


async def write_warc(selection: Selection, file: BinaryIO, *, compress: bool) -> int:
    def write(record: bytes) -> None:
        # One gzip member a record lets an index seek to it.
        file.write(zlib_ng.compress(record, wbits=_GZIP) if compress else record)

    about = b"software: skitter\r\nformat: WARC File Format 1.1\r\n"
    write(_record("warcinfo", datetime.now(UTC), "application/warc-fields", about, {}))
    decode = msgspec.json.Decoder(_Capture).decode
    count = 0
    async for batch in selection.kept():
        for item in batch:
            write(_response_record(decode(item)))
        count += len(batch)
    return count


def _response_record(capture: _Capture) -> bytes:
    body = capture.response.body
    return _record(
        "response",
        capture.fetched_at,
        "application/http; msgtype=response",
        _http_head(capture) + body,
        {"WARC-Target-URI": urls.normalise(capture.url), "WARC-Payload-Digest": _digest(body)},
    )


def _http_head(capture: _Capture) -> bytes:
    headers = capture.response.headers
    was_encoded = any(name.lower() == "content-encoding" for name, _ in headers)
    untrue = _WIRE_HEADERS | _DIGEST_HEADERS if was_encoded else _WIRE_HEADERS
    lines = [f"HTTP/1.1 {capture.status} {responses.get(capture.status, '')}"]
    for name, value in headers:
        if _HEADER_NAME.fullmatch(name):
            prefix = "X-Archive-Orig-" if name.lower() in untrue else ""
            one_line = value.replace("\r", " ").replace("\n", " ")
            lines.append(f"{prefix}{name}: {one_line}")
    lines.append(f"Content-Length: {len(capture.response.body)}\r\n\r\n")
    return "\r\n".join(lines).encode()


def _record(
    kind: str, time: datetime, content_type: str, block: bytes, more: dict[str, str]
) -> bytes:
    if time.tzinfo is not None:
        time = time.astimezone(UTC).replace(tzinfo=None)
    fields = {
        "WARC-Type": kind,
        "WARC-Record-ID": f"<{uuid.uuid4().urn}>",
        "WARC-Date": f"{time.isoformat()}Z",
        **more,
        "WARC-Block-Digest": _digest(block),
        "Content-Type": content_type,
        "Content-Length": len(block),
    }
    head = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
    return b"WARC/1.1\r\n%b\r\n%b\r\n\r\n" % (head.encode(), block)


def _digest(data: bytes) -> str:
    return "sha1:" + base64.b32encode(hashlib.sha1(data, usedforsecurity=False).digest()).decode()
