"""Fixtures for PostgreSQL on loopback.

A conftest.py gets them with `from tests.postgres import postgres, postgres_url`.
"""

import pytest

from tests.conftest import missing
from tests.postgres_server import PASSWORD, Server, programs, query

__all__ = ["PASSWORD", "postgres", "postgres_url", "query"]


def _server():
    try:
        import psycopg  # noqa: F401
    except ImportError:
        missing("the postgres extra is not installed")
    if not programs():
        missing("PostgreSQL is not installed")
    server = Server("fsync=off", "shared_buffers=32MB")
    yield server
    server.close()


#: One server for all tests. A test that stops it starts it again.
postgres = pytest.fixture(_server, scope="session", name="postgres")


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    url = postgres.new_database()
    yield url
    query(postgres.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
