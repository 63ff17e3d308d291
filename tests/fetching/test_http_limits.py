"""What a fetcher costs its process when servers misbehave, measured in a process of its own."""

import gzip
import itertools
import json
import subprocess
import sys

import brotli
import pytest

from tests.conftest import missing
from tests.fetching.support import no_proxy_variables, zstd  # noqa: F401
from tests.servers import Reply

EIGHT_AT_ONCE = """
import asyncio, json, re, sys
from skitter.fetching.http import Http
from skitter.request import Request

async def main():
    http, causes = Http(timeout=100), {}
    for url in sys.argv[1:]:
        fetches = [http.fetch(Request(url)) for _ in range(8)]
        errors = await asyncio.gather(*fetches, return_exceptions=True)
        causes[url] = [error.cause for error in errors]
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
    print(json.dumps([causes, peak]))

asyncio.run(main())
"""


def coded(body, coding):
    return Reply(body, headers={"Content-Encoding": coding})


@pytest.mark.timeout(300)
def test_eight_bombs_at_once_stay_under_200_mb(serve):
    if sys.platform != "linux":
        missing("peak memory is read from Linux's /proc")
    megabyte = bytes(2**20)
    packer = brotli.Compressor(quality=2, lgwin=24)
    in_brotli = b"".join(packer.process(megabyte) for _ in range(256)) + packer.finish()
    in_gzip = gzip.compress(megabyte) * 1024
    site = serve(
        {
            "/gzip": coded(in_gzip, "gzip"),
            "/br": coded(in_brotli, "br"),
            "/zstd": coded(zstd.compress(megabyte * 64) * 16, "zstd"),
            "/twice": coded(gzip.compress(in_gzip), "gzip, gzip"),
            "/mixed": coded(zstd.compress(in_brotli), "br, zstd"),
            "/endless": Reply(itertools.repeat(megabyte)),
        }
    )
    command = [sys.executable, "-c", EIGHT_AT_ONCE, *map(site.url, site.routes)]
    causes, peak = json.loads(subprocess.check_output(command))
    assert list(causes.values()) == [["too large"] * 8] * len(site.routes)
    assert peak < 200
