"""TCP connections that first talk to a proxy or its client, then pass bytes to each other."""

import asyncio
import base64
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from ipaddress import ip_address
from typing import cast
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from skitter.fetching.addresses import parse_address

_MOST_UNREAD = 64 * 1024
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_IPV4, _NAME, _IPV6 = 1, 3, 4
_CONNECT = b"\x05\x01\x00"


class Outcome(IntEnum):
    """SOCKS5 reply codes (RFC 1928), named for what the guard means by them."""

    CONNECTED = 0
    PROXY_FAILED = 1
    FORBIDDEN = 2
    UNREACHABLE = 3
    UNKNOWN_HOST = 4
    REFUSED = 5
    TIMED_OUT = 6
    UNSUPPORTED = 7


class Declined(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class End(asyncio.Protocol):
    """One connection. It is read with `read` until `join` gives it a peer."""

    transport: asyncio.Transport

    def __init__(self, on_open: Callable[["End"], None] | None = None) -> None:
        self.closed = asyncio.Event()
        self._on_open = on_open
        self._peer: asyncio.Transport | None = None
        self._unread = bytearray()
        self._news = asyncio.Event()
        #: Called when the connection is lost.
        self.on_close: Callable[[], object] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        if self._peer is None:
            self._unread += data
            self._news.set()
            if len(self._unread) > _MOST_UNREAD:
                self.transport.abort()
        elif not self._peer.is_closing():
            self._peer.write(data)

    def pause_writing(self) -> None:
        if self._peer and not self._peer.is_closing():
            self._peer.pause_reading()

    def resume_writing(self) -> None:
        if self._peer and not self._peer.is_closing():
            self._peer.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._news.set()
        if self._peer and not self._peer.is_closing():
            if exc is not None:
                # Passed on as a clean end, a reset would make half a body look whole.
                with suppress(OSError):
                    raw = self._peer.get_extra_info("socket")
                    raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self._peer.close()
        if self.on_close:
            self.on_close()

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def read(self, count: int) -> bytes:
        while len(self._unread) < count:
            if self.closed.is_set():
                raise ConnectionResetError
            self._news.clear()
            await self._news.wait()
        data = bytes(self._unread[:count])
        del self._unread[:count]
        return data

    def join(self, other: "End") -> None:
        self._peer, other._peer = other.transport, self.transport
        for end in (self, other):
            early, end._unread = end._unread, bytearray()
            if early:
                end.data_received(bytes(early))
        if self.closed.is_set() or other.closed.is_set():
            self.transport.close()
            other.transport.close()


async def _read_destination(end: End) -> tuple[str, int]:
    (kind,) = await end.read(1)
    if kind == _NAME:
        (length,) = await end.read(1)
        host = (await end.read(length)).decode("latin-1")
    elif kind in (_IPV4, _IPV6):
        host = str(ip_address(await end.read(4 if kind == _IPV4 else 16)))
    else:
        raise Declined(Outcome.UNSUPPORTED)
    return host, int.from_bytes(await end.read(2))


async def read_request(client: End) -> tuple[str, int]:
    """Greet a SOCKS5 client and return the host and port that it wants a TCP connection to."""
    version, count = await client.read(2)
    if version != 5 or 0 not in await client.read(count):
        client.write(b"\x05\xff")
        raise ConnectionAbortedError
    client.write(b"\x05\x00")
    command = await client.read(3)
    destination = await _read_destination(client)
    if command != _CONNECT:
        raise Declined(Outcome.UNSUPPORTED)
    return destination


def answer(client: End, outcome: Outcome) -> None:
    client.write(bytes([5, outcome, 0, _IPV4]) + bytes(6))


async def tunnel(proxy: str, host: str, port: int) -> End:
    """Connect to a host through an HTTP or SOCKS proxy."""
    parts = urlsplit(proxy)
    end = End()
    handshake = {"socks5": _ask_socks5, "socks4": _ask_socks4}.get(parts.scheme[:6], _ask_http)
    try:
        await asyncio.get_running_loop().create_connection(
            lambda: end, parts.hostname or "", parts.port or 0, ssl=parts.scheme == "https" or None
        )
        try:
            if not await handshake(end, parts, host, port):
                raise ConnectionRefusedError
        except BaseException:
            end.transport.abort()
            raise
    except (OSError, ValueError):
        raise Declined(Outcome.PROXY_FAILED) from None
    return end


def _credentials(proxy: SplitResult) -> tuple[bytes, bytes]:
    return unquote_to_bytes(proxy.username or ""), unquote_to_bytes(proxy.password or "")


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data


async def _ask_http(end: End, proxy: SplitResult, host: str, port: int) -> bool:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode()
    if proxy.username is not None:
        token = base64.b64encode(b":".join(_credentials(proxy)))
        head += b"Proxy-Authorization: Basic " + token + b"\r\n"
    end.write(head + b"\r\n")
    reply = bytearray()
    while not reply.endswith((b"\n\r\n", b"\n\n")):
        if len(reply) > _MOST_UNREAD:
            return False
        reply += await end.read(1)
    return reply.startswith((b"HTTP/1.1 2", b"HTTP/1.0 2"))


async def _ask_socks5(end: End, proxy: SplitResult, host: str, port: int) -> bool:
    end.write(b"\x05" + _counted(b"\x00" if proxy.username is None else b"\x00\x02"))
    _, method = await end.read(2)
    if method == 2:
        end.write(b"\x01" + b"".join(map(_counted, _credentials(proxy))))
        _, method = await end.read(2)
    if method != 0:
        return False
    if address := parse_address(host):
        destination = bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
    else:
        destination = bytes([_NAME]) + _counted(host.encode())
    end.write(_CONNECT + destination + port.to_bytes(2))
    _, outcome, _ = await end.read(3)
    await _read_destination(end)
    return outcome == Outcome.CONNECTED


async def _ask_socks4(end: End, proxy: SplitResult, host: str, port: int) -> bool:
    address, user = parse_address(host), _credentials(proxy)[0] + b"\x00"
    if address and address.version == 4:
        destination = address.packed + user
    else:
        destination = b"\x00\x00\x00\x01" + user + host.encode() + b"\x00"
    end.write(b"\x04\x01" + port.to_bytes(2) + destination)
    return (await end.read(8))[1] == 0x5A
