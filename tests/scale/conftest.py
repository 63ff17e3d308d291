import subprocess

import psutil
import pytest

import skitter
from tests.crawls import COMMAND
from tests.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture
async def storage(postgres_url):  # noqa: F811
    async with skitter.PostgresStorage(postgres_url) as storage:
        yield storage


@pytest.fixture(params=["sqlite", "postgres"])
def place(request):
    """What `storage` may be given for a crawl that workers share."""
    return "shared" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def launch():
    """Start commands that do not outlast the test."""
    started = []

    def start(*arguments):
        command = [*COMMAND, *map(str, arguments)]
        # A suspended member of our own process group would get it a SIGHUP, were it orphaned.
        options = {"start_new_session": True}
        started.append(psutil.Popen(command, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.stderr.close()
        process.wait()
