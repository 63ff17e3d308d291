"""A real forward proxy on loopback that speaks HTTP, SOCKS4 and SOCKS5."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def closed_port():
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Proxy(socketserver.ThreadingTCPServer):
    """Records each (host, port) that it is asked for. Every name leads to 127.0.0.1."""

    daemon_threads = True

    def __init__(self, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.login = login
        self.asked = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, scheme="http", login=None):
        return f"{scheme}://{login + '@' if login else ''}127.0.0.1:{self.server_address[1]}"

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that hang up are routine here."""


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        first = self.rfile.read(1)
        {b"\x05": self.socks5, b"\x04": self.socks4}.get(first, lambda: self.http(first))()

    def counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def until_nul(self):
        return b"".join(iter(lambda: self.rfile.read(1) or b"\0", b"\0"))

    def socks5(self):
        self.counted()
        self.wfile.write(b"\x05\x02" if self.server.login else b"\x05\x00")
        if self.server.login:
            self.rfile.read(1)
            right = (self.counted() + b":" + self.counted()).decode() == self.server.login
            self.wfile.write(b"\x01\x00" if right else b"\x01\x01")
            if not right:
                return
        named = self.rfile.read(4)[3] == 3
        host = self.counted().decode() if named else socket.inet_ntoa(self.rfile.read(4))
        self.relay(host, int.from_bytes(self.rfile.read(2)), b"\x05\x00\x00\x01" + bytes(6))

    def socks4(self):
        head = self.rfile.read(7)
        self.until_nul()
        host = socket.inet_ntoa(head[3:]) if head[3] else self.until_nul().decode()
        self.relay(host, int.from_bytes(head[1:3]), b"\x00\x5a" + bytes(6))

    def http(self, first):
        method, target, _ = (first + self.rfile.readline()).decode().split(" ")
        lines = list(iter(lambda: self.rfile.readline().rstrip(b"\r\n"), b""))
        token = base64.b64encode((self.server.login or "").encode())
        if token and not any(line.endswith(b"Basic " + token) for line in lines):
            self.wfile.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        elif method == "CONNECT":
            host, _, port = target.rpartition(":")
            self.relay(host, int(port), b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            url = urlsplit(target)
            lines = [line for line in lines if not line.lower().startswith(b"proxy-")]
            head = [f"{method} {url.path} HTTP/1.1".encode(), *lines, b"Connection: close"]
            self.relay(url.hostname, url.port, opening=b"\r\n".join(head) + b"\r\n\r\n")

    def relay(self, host, port, greeting=b"", opening=b""):
        self.server.asked.append((host, port))
        address = "127.0.0.2" if host == "127.0.0.2" else "127.0.0.1"
        with suppress(OSError), socket.create_connection((address, port)) as remote:
            self.wfile.write(greeting)
            remote.sendall(opening)
            other = {remote: self.connection, self.connection: remote}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
