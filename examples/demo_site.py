"""A small example site on loopback, for the demo and for the examples in the docs.

Run `python examples/demo_site.py [PORT]`, or use `with serve() as origin:`.
"""

import hashlib
import json
import struct
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

GUIDE = {
    "index.html": "Fernlight manual",
    "install.html": "Installation",
    "quickstart.html": "Quick start",
    "configuration.html": "Configuration",
    "sensors.html": "Sensors",
    "schedules.html": "Watering schedules",
    "api.html": "Python API",
    "troubleshooting.html": "Troubleshooting",
}
PRODUCTS = {
    "FL-100": ("Controller", 149.00),
    "FL-110": ("Soil sensor", 19.50),
    "FL-120": ("Air sensor", 14.00),
    "FL-130": ("Light sensor", 12.25),
    "FL-200": ("Water valve", 24.90),
    "FL-210": ("Pump relay", 17.00),
    "FL-220": ("Drip hose", 8.75),
    "FL-230": ("Water filter", 6.40),
    "FL-300": ("Solar panel", 59.00),
}
ORDERS = [
    {"id": number, "sku": sku, "total": price}
    for number, (sku, (_, price)) in enumerate(PRODUCTS.items(), start=1001)
]
PAGE_SIZE = 3
FORM_TOKEN = "f3a9c1d7"
SESSION_COOKIE = "session=5e8b20aa"

HOME = """<h1>Fernlight</h1>
<p>Fernlight is an imaginary greenhouse controller, and this site is here to be crawled. It has a
<a href="/guide/">manual</a>, a <a href="/shop/">shop</a> and a <a href="/login">login form</a>.</p>
<p><img src="/files/logo.png" alt="The Fernlight logo"></p>"""

LOGIN = f"""<h1>Log in</h1>
<p>The user is <code>demo</code>, and so is the password.</p>
<form method="post" action="/login">
<input type="hidden" name="token" value="{FORM_TOKEN}">
<label>User <input name="user"></label>
<label>Password <input name="password" type="password"></label>
<button>Log in</button>
</form>"""

ACCOUNT = """<h1>Your account</h1>
<p>You are logged in as demo, and can read <a href="/api/orders?page=1">your orders</a>.</p>"""

APP = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Live readings</title>
<body><div id="root"></div><noscript>This page needs JavaScript.</noscript>
<script src="/app/main.js"></script></body></html>"""

APP_SCRIPT = """document.getElementById("root").innerHTML = `<main><h1>Live readings</h1>
<p>A script wrote these readings, so only a browser sees them. Every bed has enough water.</p>
<ul id="readings"><li class="reading">Tomatoes: 61 %</li><li class="reading">Basil: 54 %</li></ul>
<button id="more">More</button></main>`;
document.getElementById("more").onclick = () => document.getElementById("readings")
  .insertAdjacentHTML("beforeend", '<li class="reading">Peppers: 58 %</li>');"""


@dataclass
class Reply:
    body: bytes = b""
    type: str = "text/html; charset=utf-8"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def page(title: str, content: str, sidebar: str = "", status: int = 200) -> Reply:
    document = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<meta name="description" content="{title}, on the Fernlight example site."></head>
<body><header><nav><a href="/">Home</a> <a href="/guide/">Manual</a> <a href="/shop/">Shop</a>
</nav></header>{sidebar}
<main>{content}</main>
<footer><p>Fernlight is an example. Nothing here is for sale.</p></footer></body></html>"""
    return Reply(document.encode(), status=status)


def as_json(value: object, status: int = 200) -> Reply:
    return Reply(json.dumps(value).encode(), "application/json", status)


def guide_pages() -> dict[str, Reply]:
    paths = {name: f"/guide/{name.removesuffix('index.html')}" for name in GUIDE}
    items = "".join(f'<li><a href="{paths[name]}">{GUIDE[name]}</a></li>' for name in GUIDE)
    sidebar = f'<nav class="sidebar"><ul>{items}</ul></nav>'
    folder = Path(__file__).with_name("demo_guide")
    return {
        paths[name]: page(title, (folder / name).read_text("utf-8"), sidebar)
        for name, title in GUIDE.items()
    }


def shop_pages() -> dict[str, Reply]:
    pages = {}
    skus = list(PRODUCTS)
    for number, start in enumerate(range(0, len(skus), PAGE_SIZE), start=1):
        cards = "".join(
            f'<li><a class="card" href="/shop/products/{sku}">{sku}</a> {PRODUCTS[sku][0]}</li>'
            for sku in skus[start : start + PAGE_SIZE]
        )
        content = f"<h1>Shop</h1><p>Parts for your greenhouse.</p><ul>{cards}</ul>"
        if start + PAGE_SIZE < len(skus):
            content += f'<a class="next" href="/shop/page/{number + 1}">Next page</a>'
        pages[f"/shop/page/{number}" if start else "/shop/"] = page(f"Shop, page {number}", content)
    for sku, (name, price) in PRODUCTS.items():
        pages[f"/shop/products/{sku}"] = page(
            name,
            f'<h1>{name}</h1><p class="price">${price:.2f}</p>'
            f'<p class="description">The {name.lower()} fits every Fernlight greenhouse, and has '
            f'two years of warranty.</p><p>SKU: <span class="sku">{sku}</span></p>',
        )
    return pages


def logo(size: int = 32) -> bytes:
    """A green square as a PNG."""

    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\x2e\x8b\x57" * size) * size)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def fixed_replies(origin: str) -> dict[str, Reply]:
    listed = {"/": page("Fernlight", HOME), **guide_pages(), **shop_pages()}
    entries = "".join(f"<url><loc>{origin}{path}</loc></url>" for path in listed)
    sitemap = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</urlset>'
    robots = f"User-agent: *\nDisallow: /private/\n\nSitemap: {origin}/sitemap.xml\n"
    return listed | {
        "/robots.txt": Reply(robots.encode(), "text/plain"),
        "/sitemap.xml": Reply(sitemap.encode(), "application/xml"),
        "/guide": Reply(status=301, headers={"Location": "/guide/"}),
        "/shop": Reply(status=301, headers={"Location": "/shop/"}),
        "/login": page("Log in", LOGIN),
        "/files/logo.png": Reply(logo(), "image/png"),
        "/app/": Reply(APP.encode()),
        "/app/main.js": Reply(APP_SCRIPT.encode(), "text/javascript"),
    }


def log_in(form: dict[str, str]) -> Reply:
    if (form.get("user"), form.get("password"), form.get("token")) != ("demo", "demo", FORM_TOKEN):
        return page("Log in", f"{LOGIN}<p>Wrong user, password or token.</p>", status=401)
    cookie = f"{SESSION_COOKIE}; Path=/; HttpOnly"
    return Reply(status=303, headers={"Location": "/account", "Set-Cookie": cookie})


def orders(query: dict[str, str]) -> Reply:
    number = int(query.get("page", "1"))
    end = number * PAGE_SIZE
    following = f"/api/orders?page={number + 1}" if end < len(ORDERS) else None
    return as_json({"orders": ORDERS[end - PAGE_SIZE : end], "next": following})


def placeholder(schema: dict, root: dict) -> object:
    """A value of the shape that a JSON Schema asks for."""
    if "$ref" in schema:
        return placeholder(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return placeholder(schema["anyOf"][0], root)
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {key: placeholder(part, root) for key, part in schema.get("properties", {}).items()}
    if kind == "array":
        return [placeholder(schema.get("items", {}), root)]
    return {"string": "example", "integer": 1, "number": 1.0, "boolean": True}.get(kind)


def completion(request: dict) -> Reply:
    """A mock of an OpenAI-compatible endpoint: no model, only placeholders of the right shape."""
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema", {})
    answer = json.dumps(placeholder(schema, schema))
    asked, answered = len(json.dumps(request["messages"]).split()), len(answer.split())
    message = {"role": "assistant", "content": answer}
    usage = {"prompt_tokens": asked, "completion_tokens": answered}
    return as_json(
        {
            "object": "chat.completion",
            "model": request.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": usage | {"total_tokens": asked + answered},
        }
    )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def route(self, body: bytes) -> Reply:
        target = urlsplit(self.path)
        logged_in = SESSION_COOKIE in self.headers.get("Cookie", "").split("; ")
        match self.command, target.path:
            case "POST", "/login":
                return log_in(dict(parse_qsl(body.decode())))
            case "POST", "/v1/chat/completions":
                return completion(json.loads(body))
            case "POST", _:
                return Reply(status=405, headers={"Allow": "GET, HEAD"})
            case _, "/account" if logged_in:
                return page("Your account", ACCOUNT)
            case _, "/account":
                return Reply(status=302, headers={"Location": "/login"})
            case _, "/api/orders" if logged_in:
                return orders(dict(parse_qsl(target.query)))
            case _, "/api/orders":
                return as_json({"error": "Log in first."}, status=401)
        found = self.server.replies.get(target.path)
        return found or page("Not found", "<h1>Not found</h1>", status=404)

    def answer(self) -> None:
        try:
            reply = self.route(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except (ValueError, KeyError) as error:
            reply = as_json({"error": f"Bad request: {error}"}, status=400)
        status, body = reply.status, reply.body
        headers = {"Content-Type": reply.type, "Content-Length": str(len(body))} | reply.headers
        if status == 200 and self.command != "POST":
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
            if self.headers.get("If-None-Match") == headers["ETag"]:
                status, body = 304, b""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = answer

    def handle(self) -> None:
        with suppress(ConnectionError):  # A crawler that stops early hangs up.
            super().handle()

    def log_message(self, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.replies = fixed_replies(self.origin)


@contextmanager
def serve(port: int = 0) -> Iterator[str]:
    """Serve the site from a thread, on a free port unless given one, and yield its origin."""
    with Server(port) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.origin
        finally:
            server.shutdown()


if __name__ == "__main__":
    with Server(int(sys.argv[1]) if sys.argv[1:] else 8000) as site, suppress(KeyboardInterrupt):
        print(f"Serving {site.origin}/ until Ctrl-C", flush=True)
        site.serve_forever()
