"""Telling, in a re-crawl, whether a page has changed since its items were stored."""

import hashlib

import msgspec

from skitter.request import Request
from skitter.response import Response
from skitter.storage.ledger import Writes


class Memo(msgspec.Struct, array_like=True, gc=False):
    """What is kept with a request whose page succeeded."""

    url: str
    depth: int
    etag: str | None
    last_modified: str | None
    #: Only where there are no validators.
    body_digest: bytes | None
    #: Of what the handler cares about.
    digest: bytes


encode_memo = msgspec.msgpack.Encoder().encode
decode_memo = msgspec.msgpack.Decoder(Memo).decode


def digest_of(content: bytes) -> bytes:
    return hashlib.sha1(content, usedforsecurity=False).digest()


def digest_of_items(writes: Writes) -> bytes:
    further = (dataset.id.encode() + item for dataset, item in writes.further)
    return digest_of(b"".join([*writes.items, *further]))


def memo_of(response: Response, depth: int) -> Memo:
    headers = response.headers
    etag, last_modified = headers.get("etag"), headers.get("last-modified")
    # A page modified in the very second of its download can change again under the same date.
    if last_modified is not None and last_modified == headers.get("date"):
        last_modified = None
    body_digest = None if etag or last_modified else digest_of(response.body)
    return Memo(response.url, depth, etag, last_modified, body_digest, b"")


def still_applies(memo: Memo, url: str, depth: int) -> bool:
    """A page that is now nearer the start may lead to links that were too deep before."""
    return memo.url == url and memo.depth <= depth


def add_validators(memo: Memo, outgoing: Request) -> None:
    if memo.etag is not None:
        outgoing.headers = {**(outgoing.headers or {}), "if-none-match": memo.etag}
    elif memo.last_modified is not None:
        outgoing.headers = {**(outgoing.headers or {}), "if-modified-since": memo.last_modified}
