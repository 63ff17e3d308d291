"""The HTTP server: its socket, its patience with clients, its log and its drain."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from skitter.service.app import application
from skitter.service.core import Service
from skitter.service.refusals import logger

_HEAD_SECONDS, _HEAD_BYTES = 20.0, 1 << 16
_ACCEPTS_PER_TURN = 1024


class _Protocol(HttpToolsProtocol):
    """uvicorn would wait for a request's head for ever, and take one of any size."""

    _head_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget_head()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.cycle is not None and self.cycle.response_complete:
            self._expect_head()  # Also bounds the time for the rest of a refused body.
        super().data_received(data)
        if self._head_timer is not None and not (self.cycle and self.cycle.more_body):
            self._head_bytes += len(data)
            if self._head_bytes > _HEAD_BYTES:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        self._forget_head()
        super().on_headers_complete()

    def _expect_head(self) -> None:
        if self._head_timer is None:
            self._head_bytes = 0
            self._head_timer = self.loop.call_later(_HEAD_SECONDS, self.transport.abort)

    def _forget_head(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Whoever runs `serve` turns signals into a cancellation.


async def _accept(listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
    """uvloop takes one connection a turn, so a busy service could not even refuse the others."""
    loop = asyncio.get_running_loop()
    opening: set[asyncio.Task[None]] = set()

    async def open_(client: socket.socket) -> None:
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.connect_accepted_socket(protocol, client)
        except OSError:
            client.close()

    with listener:
        listener.setblocking(False)
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
                for left in reversed(range(_ACCEPTS_PER_TURN)):
                    opening.add(task := asyncio.create_task(open_(client)))
                    task.add_done_callback(opening.discard)
                    if left:
                        client, _ = listener.accept()
                await asyncio.sleep(0)
            except (BlockingIOError, ConnectionError):
                pass
            except OSError:  # Out of files, until some connection closes.
                await asyncio.sleep(0.1)


async def serve(service: Service, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Answer on a socket until cancelled, then drain and return."""
    async with application(service) as app:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=65,
            timeout_graceful_shutdown=service.limits.drain_timeout,  # type: ignore[arg-type]
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([]))
        protocol = partial(_Protocol, config, server.server_state, {})
        accepting = asyncio.create_task(_accept(listener, protocol))
        on_ready()
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            logger.info("draining: requests in flight finish, and jobs resume at the next start")
            service.drain()
            accepting.cancel()
            await asyncio.wait([accepting])
            server.should_exit = True
            await serving
            if late := server.server_state.tasks:  # They have been cancelled, and will say so.
                await asyncio.wait(late, timeout=5)
