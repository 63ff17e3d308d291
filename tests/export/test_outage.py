"""A re-crawl's output is whole in every format, whatever the site is doing."""

import gzip
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.crawls import cli
from tests.servers import Reply, html

READERS = {
    "out.json": Path.read_text,
    "out.csv": Path.read_text,
    "llms.txt": Path.read_text,
    "out.parquet": lambda path: str(pyarrow.parquet.read_table(path).to_pylist()),
    "out.warc.gz": lambda path: gzip.decompress(path.read_bytes()).decode(),
}


@pytest.mark.parametrize("name", READERS)
def test_a_page_keeps_its_record_until_the_site_says_that_it_is_gone(serve, name):
    pages = {"/": html("Home", "/down", "/gone"), "/down": html("Kept"), "/gone": html("Dropped")}
    site = serve({"*": lambda hit: pages.get(hit.target, Reply(status=404))})
    command = ("crawl", site.url(), "-o", name, "--retries", 0)
    assert cli(*command).returncode == 0
    before = READERS[name](Path(name))
    assert "Kept" in before
    assert "Dropped" in before
    pages["/down"], pages["/gone"] = Reply(status=500), Reply(status=410)
    assert cli(*command).returncode == 1
    after = READERS[name](Path(name))
    assert (after.count("Kept"), after.count("Dropped")) == (before.count("Kept"), 0)
