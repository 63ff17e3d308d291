"""The sites that are crawled: real manuals on nginx, and generated slow or strict hosts."""

import gzip
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

import psutil

from bench.harness import WORK, Bench, BenchError, Command, Run, built_once
from bench.results import Row

MANUALS = {
    "python": Path("/usr/share/doc/python3.11/html"),
    "postgresql": Path("/usr/share/doc/postgresql-doc-15/html"),
}
CORPUS = WORK / "manuals"
# PostgreSQL's pages begin with one, and Crawl4AI then turns them into an error message.
XML_DECLARATION = re.compile(rb"\A<\?xml.*?>\s*")
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    access_log off; default_type text/html; charset utf-8;
    sendfile on; tcp_nopush on; gzip_static on; open_file_cache max=512;
    keepalive_requests 1000000; {headers}
    server {{ listen 127.0.0.1:{port} {listen}; {certificate} root {root}; }}
}}
"""


@dataclass
class Site:
    """A running server, the URLs to start from, and every page that they lead to."""

    bench: Bench
    origin: str
    starts: list[str]
    pages: list[str]
    server: psutil.Process
    certificate: Path | None = None

    def check(self, run: Run, output: str = "pages.jsonl", field: str = "title") -> int:
        """Count the records, which must be the site's pages, each once and with `field` filled."""
        found = Counter(record["url"] for record in run.records(output) if record.get(field))
        expected = Counter(self.pages)
        if found != expected:
            lost, extra = list(expected - found), list(found - expected)
            raise BenchError(
                f"{len(lost)} pages missing or without {field} {lost[:3]}, "
                f"{len(extra)} unexpected or repeated {extra[:3]}"
            )
        return len(self.pages)

    def crawl(
        self, command: Command, *, output: str = "pages.jsonl", field: str = "title", **options
    ) -> Row:
        """Measure a command that should write every page. `options` are those of `Bench.run`."""
        before = sum(self.server.cpu_times()[:2])
        run = self.bench.run(command, **options)
        busy = (sum(self.server.cpu_times()[:2]) - before) / run.seconds
        return run.row(self.check(run, output, field), {"Server busy": f"{busy:.0%}"})

    def crawls(self, commands: dict[str, Command]) -> dict[str, Callable[[], Row]]:
        """Contenders for `Bench.compare`."""
        return {name: partial(self.crawl, command) for name, command in commands.items()}

    def log(self) -> dict:
        """What generated hosts saw since the last call: times of pages `served`, and `refused`."""
        connection = http.client.HTTPConnection(self.origin.removeprefix("http://"))
        connection.request("GET", "/log")
        return json.load(connection.getresponse())


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port: int, server: subprocess.Popen, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise BenchError(f"{server.args[0]} did not start")


def linked_pages(manual: Path) -> set[str]:
    """The pages that links lead to from the index, found without any of the contenders."""
    found, waiting = {"index.html"}, ["index.html"]
    while waiting:
        page = waiting.pop()
        hrefs = re.findall(r'<a\s[^>]*?href="([^"#]+)', (manual / page).read_text("utf-8"))
        targets = {urljoin(page, href) for href in set(hrefs) if not href.startswith("/")} - found
        new = [name for name in targets if name.endswith(".html") and (manual / name).is_file()]
        found.update(new)
        waiting += new
    return found


def corpus() -> list[str]:
    """Copy the manuals' pages, with a gzipped twin of each, and return their relative paths."""
    if not all(manual.is_dir() for manual in MANUALS.values()):
        raise BenchError("the manuals are missing: apt install python3.11-doc postgresql-doc-15")
    versions = [(manual / "index.html").stat().st_mtime for manual in MANUALS.values()]
    with built_once("manuals", repr((versions, XML_DECLARATION))) as stale:
        if stale:
            shutil.rmtree(CORPUS, ignore_errors=True)
            for name, manual in MANUALS.items():
                for page in linked_pages(manual):
                    copy = CORPUS / name / page
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    html = XML_DECLARATION.sub(b"", (manual / page).read_bytes())
                    copy.write_bytes(html)
                    Path(f"{copy}.gz").write_bytes(gzip.compress(html, 6))
    return sorted(str(page.relative_to(CORPUS)) for page in CORPUS.rglob("*.html"))


def self_signed(folder: Path) -> tuple[Path, Path]:
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    return certificate, key


@contextmanager
def nginx(
    bench: Bench, root: Path, pages: list[str], *, listen: str = "", headers: str = ""
) -> Iterator[Site]:
    """Serve a folder, where "/" leads to the paths in `pages`. `listen`: "ssl" or "ssl http2"."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        raise BenchError("nginx is missing: apt install nginx-light")
    home, port = bench.folder(), free_port()
    certificate, key = self_signed(home) if listen else (None, None)
    tls = f'ssl_certificate "{certificate}"; ssl_certificate_key "{key}";' if listen else ""
    config = NGINX.format(
        port=port, listen=listen, certificate=tls, headers=headers, root=f'"{root}"'
    )
    (home / "nginx.conf").write_text(config)
    with bench.server([program, "-p", home, "-c", "nginx.conf"]) as server:
        wait_for_port(port, server)
        origin = f"{'https' if listen else 'http'}://127.0.0.1:{port}"
        urls = [origin + page for page in pages]
        yield Site(bench, origin, [f"{origin}/"], urls, psutil.Process(server.pid), certificate)


@contextmanager
def manuals(bench: Bench, copies: int, *, listen: str = "") -> Iterator[Site]:
    """Serve several copies of the Python and PostgreSQL manuals as one site."""
    pages, root = corpus(), bench.folder()
    for copy in range(copies):
        (root / str(copy)).symlink_to(CORPUS)
    links = "".join(
        f'<p><a href="/{copy}/{name}/index.html">The {name} manual, copy {copy}</a></p>'
        for copy in range(copies)
        for name in MANUALS
    )
    (root / "index.html").write_text(f"<!doctype html><title>Manuals</title><body>{links}")
    paths = ["/", *(f"/{copy}/{page}" for copy in range(copies) for page in pages)]
    with nginx(bench, root, paths, listen=listen) as site:
        yield site


@contextmanager
def generated(bench: Bench, *, hosts: int = 1, pages: int, **behaviour: float) -> Iterator[Site]:
    """Serve `pages` small pages on each of `hosts` loopback addresses.

    `behaviour`, such as `latency` or `rate`, is the options of drivers/hosts_server.py.
    """
    port = free_port()
    options = [f"--{name.replace('_', '-')}={value}" for name, value in behaviour.items()]
    with bench.server(bench.driver("hosts_server.py", port, pages, *options)) as server:
        wait_for_port(port, server)
        starts = [
            f"http://127.{n // 62_500}.{n // 250 % 250}.{n % 250 + 1}:{port}/" for n in range(hosts)
        ]
        urls = [f"{start}{page or ''}" for start in starts for page in range(pages)]
        yield Site(bench, starts[0].rstrip("/"), starts, urls, psutil.Process(server.pid))
