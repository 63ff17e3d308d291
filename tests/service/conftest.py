import ipaddress
import os
import socket

import pytest

from skitter.fetching import guard
from skitter.fetching.relay import Declined, Outcome
from tests.browser.conftest import chromium
from tests.postgres import postgres, postgres_url
from tests.service.support import Door, InProcess, InThread, orchard

__all__ = ["chromium", "postgres", "postgres_url"]


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """Generated input can spell a public address, and a client could report to its makers."""
    dial, look_up, looked_up = guard._dial, socket.getaddrinfo, []

    async def dial_loopback(destination, port, upstream):
        if not ipaddress.ip_address(destination).is_loopback:
            raise Declined(Outcome.UNREACHABLE)
        return await dial(destination, port, upstream)

    def look_up_loopback(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            looked_up.append(host)
            raise socket.gaierror("tests stay on loopback")
        return look_up(host, *args, **options)

    monkeypatch.setattr(guard, "_dial", dial_loopback)
    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("LANGSMITH", "LANGCHAIN", "OTEL")):
            monkeypatch.delenv(name)
    yield
    assert not looked_up


@pytest.fixture
def start(_loopback_only):
    """Start services in threads. Takes the limits as options."""
    started = []

    def start_one(**options):
        started.append(InThread(**options))
        return started[-1]

    yield start_one
    for each in started:
        each.close()


@pytest.fixture
def service(start):
    return start()


@pytest.fixture
def ann(service):
    return service.ann


@pytest.fixture
def spawn(tmp_path):
    """Start `skitter serve` processes. Call `wait()` on each."""
    started = []

    def spawn_one(*options, **more):
        started.append(InProcess(tmp_path / f"serve-{len(started)}.log", *options, **more))
        return started[-1]

    yield spawn_one
    for each in started:
        each.close()


@pytest.fixture
def site(serve):
    return orchard(serve)


@pytest.fixture
def door():
    closed = Door()
    yield closed
    closed.open()
