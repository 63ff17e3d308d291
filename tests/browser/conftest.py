import shutil
import subprocess
import tarfile

import pytest
import pytest_asyncio

from skitter.fetching.browser import Browser
from tests.browser.helpers import browser_program
from tests.conftest import ROOT, missing


@pytest.fixture(scope="session")
def chromium():
    """For tests that start a browser of their own."""
    pytest.importorskip("playwright")
    if not browser_program():
        missing("no Chromium on PATH")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(chromium):
    """One browser for a whole module, whose tests must then run in the module's loop."""
    async with Browser(max_tabs=4) as shared_browser:
        yield shared_browser


@pytest.fixture(scope="session")
def npm_file(tmp_path_factory):
    """Read one file of a package from npm, which is fetched once into an ignored folder."""

    def read(package, path):
        archive = ROOT / ".npm_cache" / f"{package.replace('@', '-')}.tgz"
        if not archive.exists():
            folder, npm = tmp_path_factory.mktemp("npm"), shutil.which("npm")
            if not npm or subprocess.run([npm, "pack", "--silent", package], cwd=folder).returncode:
                missing(f"npm is needed to get {package}")
            archive.parent.mkdir(exist_ok=True)
            # Moved in two steps, so that another test process never sees half a file.
            partial = archive.with_suffix(f".{folder.parent.name}")
            shutil.move(folder / archive.name, partial)
            partial.replace(archive)
        with tarfile.open(archive) as files:
            return files.extractfile(f"package/{path}").read()

    return read
