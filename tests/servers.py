"""A small real HTTP server on loopback that records what it is asked."""

import socket
import ssl
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Hit:
    method: str
    target: str
    headers: Message
    body: bytes
    time: float


@dataclass
class Reply:
    """An iterable body is streamed and ends by closing the connection."""

    body: str | bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    type: str | None = "text/html; charset=utf-8"


def redirect(location, status=302):
    return Reply(status=status, headers={"Location": location})


def html(title, *links, text=None):
    anchors = "".join(f'<li><a href="{link}">{link}</a></li>' for link in links)
    text = text or f"This page is called {title}, and it has a sentence to read."
    return (
        f"<!doctype html><title>{title}</title>"
        f"<main><h1>{title}</h1><p>{text}</p><ul>{anchors}</ul></main>"
    )


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients that hang up are routine here."""


class Site:
    """Serves `routes`: request target -> HTML, a Reply, or a function from a Hit to either.

    The route "*" answers all other targets. A function that returns None drops the connection.
    """

    def __init__(self, routes=None, *, host="127.0.0.1", tls: ssl.SSLContext | None = None):
        self.routes = {} if routes is None else routes
        self.hits: list[Hit] = []
        self.connections = 0
        self.active = 0
        self.peak = 0
        self._lock = threading.Lock()
        self._server = _Server((host, 0), self._handler())
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.origin = f"{'https' if tls else 'http'}://{host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, target="/"):
        return self.origin + target

    @property
    def targets(self):
        return [hit.target for hit in self.hits]

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _reply_to(self, hit):
        with self._lock:
            self.hits.append(hit)
            self.active += 1
            self.peak = max(self.peak, self.active)
        try:
            route = self.routes.get(hit.target, self.routes.get("*", Reply(status=404)))
            reply = route(hit) if callable(route) else route
            return Reply(reply) if isinstance(reply, str | bytes) else reply
        finally:
            with self._lock:
                self.active -= 1

    def _handler(self):
        site = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def setup(self):
                super().setup()
                self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with site._lock:
                    site.connections += 1

            def log_message(self, *args):
                pass

            def answer(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                target = self.requestline.split(" ")[1]
                hit = Hit(self.command, target, self.headers, sent, time.monotonic())
                reply = site._reply_to(hit)
                if reply is None:
                    self.close_connection = True
                    return
                body = reply.body.encode() if isinstance(reply.body, str) else reply.body
                headers = {"Content-Type": reply.type} if reply.type else {}
                if isinstance(body, bytes):
                    headers["Content-Length"] = str(len(body))
                    body = [body]
                else:
                    headers["Connection"] = "close"
                self.send_response_only(reply.status)
                for name, value in (headers | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    for chunk in body:
                        self.wfile.write(chunk)

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        return Handler
