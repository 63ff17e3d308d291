import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import Site

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def missing(what):
    """Skip for want of a program, unless this run has promised to install them all."""
    if os.environ.get("SKITTER_TEST_ALL"):
        pytest.fail(f"{what}, but SKITTER_TEST_ALL allows no skip")
    pytest.skip(what)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve():
    """Start sites that stop when the test ends."""
    sites = []

    def start(routes=None, **options):
        sites.append(Site(routes, **options))
        return sites[-1]

    yield start
    for site in sites:
        site.close()


@pytest.fixture(scope="session")
def shared():
    """The folder of public test data, which is not part of the project."""
    folder = Path(os.environ.get("SKITTER_SHARED", ROOT.parent / "shared"))
    if not (folder / "conformance").is_dir():
        pytest.skip("public test data not found: set SKITTER_SHARED to its folder")
    return folder
