import gzip
import random
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.errors import FetchError
from skitter.fetching.codings import Decoder
from tests.fetching.support import zstd

PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}
stacks = st.lists(st.sampled_from(list(PACKERS)), min_size=1, max_size=3)


def pack(data, stack):
    for name in stack:
        data = PACKERS[name](data)
    return data


def decode(data, coding, limit=2**30, step=2**30):
    decoder = Decoder(coding, limit)
    chunks = [data[i : i + step] for i in range(0, len(data), step)]
    body = b"".join(piece for chunk in chunks for piece in decoder.feed(chunk))
    decoder.finish()
    return body


@given(st.binary(max_size=300), st.sampled_from([1, 5000]), stacks, st.integers(1, 400))
def test_any_stack_is_undone_however_it_is_cut_up(seed, times, stack, step):
    body = seed * times
    assert decode(pack(body, stack), ", ".join(stack).upper(), step=step) == body


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("size", [2**18 - 1, 2**18, 2**18 + 1, 2**20])
def test_the_limit_is_exact(name, size):
    for body in (bytes(size), random.Random(0).randbytes(size)):
        packed = pack(body, [name])
        assert decode(packed, name, limit=size) == body
        with pytest.raises(FetchError, match="larger than"):
            decode(packed, name, limit=size - 1)


@given(st.binary(min_size=1, max_size=300), stacks, st.data())
def test_a_stream_cut_anywhere_is_an_error(body, stack, data):
    packed = pack(body, stack)
    cut = data.draw(st.integers(1, len(packed) - 1))
    with pytest.raises(FetchError) as caught:
        decode(packed[:cut], ",".join(stack))
    assert caught.value.cause == "truncated"


@given(st.binary(max_size=200), stacks, st.integers(1, 50))
def test_noise_raises_only_fetch_errors(noise, stack, step):
    try:
        assert len(decode(noise, ",".join(stack), limit=1000, step=step)) <= 1000
    except FetchError as error:
        assert error.cause in ("truncated", "bad encoding", "too large")


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize(
    ("data", "coding"),
    [
        (zlib.compress(b"ab", wbits=-15), "deflate"),
        (gzip.compress(b"a", mtime=0) + gzip.compress(b"b", mtime=0), "gzip"),
        (gzip.compress(b"ab", mtime=0) + b"\n<!-- cached -->", "x-gzip"),
        (zstd.compress(b"a") + zstd.compress(b"b"), "zstd"),
        (b"ab", "UTF-8"),
        (gzip.compress(b"ab", mtime=0), "identity, gzip"),
    ],
)
def test_what_real_servers_send(data, coding, step):
    assert decode(data, coding, step=step) == b"ab"


def test_bombs_that_yield_nothing_are_stopped():
    padded = gzip.compress(b"") + bytes(100_000)
    with pytest.raises(FetchError, match="larger than"):
        decode(gzip.compress(padded), "gzip, gzip", limit=10_000)
    for name in ("gzip", "zstd"):
        with pytest.raises(FetchError, match="flood"):
            decode(pack(b"", [name]) * 5000, name)


def test_a_tower_of_codings_is_refused():
    with pytest.raises(FetchError, match="more than 5 times"):
        Decoder(",".join(["gzip"] * 6), 100)
