"""Crawlers that other processes can build, and a network that can fail."""

import asyncio
import logging
import os
import socket
import threading
import time
from contextlib import suppress

import skitter


def marking(**options):
    """A crawler whose items say which process and which crawler made them."""
    router = skitter.Router()

    @router.default
    async def page(ctx: skitter.Context[None]) -> None:
        title = ctx.page.title
        await ctx.push_data({"title": title, "pid": os.getpid(), "by": id(router)})
        await ctx.enqueue_links()

    return skitter.Crawler(router, **options)


def talkative(leader):
    """In any process but `leader`, it logs, and then stops the crawl."""
    router = skitter.Router()

    @router.default
    async def page(ctx: skitter.Context[None]) -> None:
        await ctx.enqueue_links()
        if os.getpid() != leader:
            logging.getLogger("skitter").warning("a word from %s", "afar")
            ctx.stop()

    return skitter.Crawler(router)


def broken_elsewhere(leader):
    if os.getpid() != leader:
        raise KeyError("no such setting")
    return marking()


async def together(crawlers, starts, **call):
    """They wait for each other, because one that came after the end would begin another run."""
    joined = asyncio.Barrier(len(crawlers))
    call |= {"worker": True, "on_start": lambda run: joined.wait()}
    return await asyncio.gather(*(each.run(starts, **call) for each in crawlers))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Relay:
    """Passes connections on to a port, and breaks the one on which `fault` says so.

    `fault` sees what a client sends, and may answer "before" or "after" the server gets it.
    """

    def __init__(self, port, fault):
        self._target, self._fault = port, fault
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                for ends in ((client, server, self._fault), (server, client, lambda data: None)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, fault):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if (when := fault(data)) is not None:
                    source.shutdown(socket.SHUT_RDWR)
                if when != "before":
                    sink.sendall(data)
                if when is not None:
                    break
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
