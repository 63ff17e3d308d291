"""Serve a tree of small pages on every loopback address, so that each address is a host."""

import argparse
import asyncio
import json
import resource
import socket
import time
from collections import deque
from functools import lru_cache

import uvloop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("port", type=int)
parser.add_argument("pages", type=int, help="pages on each host: /, /1, /2 and so on")
parser.add_argument("--latency", type=float, default=0, help="seconds before each answer")
parser.add_argument("--robots-latency", type=float, help="the same for robots.txt, if it differs")
parser.add_argument("--rate", type=int, help="pages allowed in any one second; the rest get 429")
parser.add_argument("--retry-after", type=int, help="seconds that a 429 asks for")
args = parser.parse_args()

PARAGRAPH = "<p>A small page with a little text, so that waiting costs more than parsing.</p>"
log = {"served": [], "refused": 0}
allowed = deque(maxlen=args.rate or 0)


def response(status: str, body: str = "", headers: str = "") -> bytes:
    head = f"Content-Type: text/html; charset=utf-8\r\nContent-Length: {len(body)}\r\n{headers}"
    return f"HTTP/1.1 {status}\r\n{head}\r\n{body}".encode()


@lru_cache(maxsize=1000)
def page(number: int) -> bytes:
    children = range(number * 10 + 1, min(number * 10 + 11, args.pages))
    links = "".join(f'<a href="/{child}">Page {child}</a> ' for child in ["", *children])
    head = f"<!doctype html><html><head><title>Page {number}</title></head>"
    return response("200 OK", f"{head}<body><nav>{links}</nav>{PARAGRAPH * 25}</body></html>")


def answer(name: bytes) -> bytes:
    if name and not (name.isdigit() and int(name) < args.pages):
        return response("404 Not Found")
    now = time.monotonic()
    if len(allowed) == args.rate and now - allowed[0] < 1:
        log["refused"] += 1
        wait = f"Retry-After: {args.retry_after}\r\n" if args.retry_after else ""
        return response("429 Too Many Requests", headers=wait)
    allowed.append(now)
    log["served"].append(now)
    return page(int(name or 0))


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.received = b""

    def data_received(self, data):
        *requests, self.received = (self.received + data).split(b"\r\n\r\n")
        for request in requests:
            name = request.split(b" ", 2)[1][1:]
            if name == b"log":
                self.send(response("200 OK", json.dumps(log)))
                log.update(served=[], refused=0)
                allowed.clear()
                continue
            differs = name == b"robots.txt" and args.robots_latency is not None
            latency = args.robots_latency if differs else args.latency
            asyncio.get_running_loop().call_later(latency, self.send, answer(name))

    def send(self, reply):
        if not self.transport.is_closing():
            self.transport.write(reply)


async def main():
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    listener = socket.socket()
    # All addresses, but of the loopback device alone.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("", args.port))
    server = await asyncio.get_running_loop().create_server(Connection, sock=listener, backlog=4096)
    await server.serve_forever()


uvloop.run(main())
