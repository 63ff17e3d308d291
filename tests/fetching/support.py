"""Fixtures and short cuts for the tests of HTTP fetching."""

import os
import socket
import ssl
import struct
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
import trustme

from skitter.errors import FetchError
from skitter.fetching.http import Http
from skitter.request import Request, Transfer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd  # noqa: F401

# A label of over 63 letters cannot be put in a DNS query, so no look-up leaves the machine.
UNASKABLE = "a" * 70 + ".invalid"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


async def get(url, http=None, **transfer):
    return await (http or Http(timeout=20)).fetch(Request(url, transfer=Transfer(**transfer)))


async def failure_of(fetching):
    with pytest.raises(FetchError) as caught:
        await fetching
    assert "\n" not in str(caught.value)
    return caught.value


def certificate(folder, name="127.0.0.1", **options):
    """A server's TLS context, and the file of the authority that vouches for it."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name, **options).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context, folder / "ca.pem"


@contextmanager
def raw_server(reply, *, reset_after=None):
    """Answers one request with these exact bytes. Resets once `reset_after`, an Event, is set."""

    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(reply)
            if reset_after:
                reset_after.wait(20)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
