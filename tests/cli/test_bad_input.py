import itertools
import socket
import ssl
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest
import trustme

from tests.crawls import COMMAND, cli, numbered, posix, titles_in, tree
from tests.servers import Reply, html


def assert_one_line(done, status, cause):
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1), done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["http://["], "not a valid URL"),
        (["ftp://127.0.0.1/"], "not an http or https URL"),
        ([], "give a URL"),
        (["--urls-from", "absent.txt"], "absent.txt"),
        (["127.0.0.1:9", "--fields", "url,body"], "unknown field 'body'"),
        (["127.0.0.1:9", "-o", "out.xlsx"], "out.xlsx"),
        (["127.0.0.1:9", "--keep", "p["], "keep"),
        (["127.0.0.1:9", "--delay", "nan"], "delay"),
        (["127.0.0.1:9", "--include", "\udcff"], "not a glob"),
        (["127.0.0.1:9", "--name", "a/b"], "name"),
        (["127.0.0.1:9", "-H", "X-A: b\nc"], "one line"),
        (["127.0.0.1:9", "--schema", "absent.json"], "absent.json"),
        (["127.0.0.1:9", "--max-pages", "-1"], "--max-pages: must be at least 1"),
        (["127.0.0.1:9", "--max-pages", "1e3"], "must be a whole number, not '1e3'"),
        (["127.0.0.1:9", "--scope", "site"], "--scope: invalid choice"),
        (["127.0.0.1:9", "--max-page", "3"], "unrecognized arguments: --max-page"),
        (["127.0.0.1:9", "--fields", "-x"], "unknown field '-x'"),
        (["127.0.0.1:9", "--fresh", "http://["], "not a valid URL"),
        (["127.0.0.1:9", "--delay"], "--delay: expected one argument"),
        (["127.0.0.1:9", "--max-pages", "--"], "must be a whole number, not '--'"),
        (["127.0.0.1:9", "--render=--"], "invalid choice: '--'"),
    ],
)
def test_bad_usage(arguments, cause):
    assert_one_line(cli("crawl", *arguments), 2, cause)
    assert not list(Path().iterdir())


def test_nothing_after_two_dashes_is_a_flag(serve):
    site = serve(tree(1))
    for name in ("kept", "--all"):
        assert cli("crawl", "--name", name, "-o-", "--", site.url("/0")).returncode == 0
    assert cli("clean", "--", "--all").returncode == 0
    assert [line.split()[0] for line in cli("status").stdout.splitlines()[1:]] == ["kept.1"]


@pytest.mark.parametrize("command", ["crawl", "fetch", "map"])
def test_unreachable_sites(serve, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"http://ann:secret@127.0.0.1:{unused.getsockname()[1]}/"
        done = cli(command, closed, "--retries", 0)
    assert_one_line(done, 1, "refused")
    assert "secret" not in done.stderr
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    assert_one_line(cli(command, serve(tree(1), tls=context).url("/0")), 1, "certificate")
    # No name server is asked about a label that is too long for DNS.
    assert_one_line(cli(command, f"{'x' * 70}.invalid", "--retries", 0), 1, "cannot find the host")
    assert not Path("out").exists()


def test_unwritable_places_are_found_before_crawling(serve):
    site = serve(tree(3))
    Path("file").touch()
    assert_one_line(cli("crawl", site.url("/0"), "-o", "file/out.jsonl"), 1, "file/out.jsonl")
    assert_one_line(cli("crawl", site.url("/0"), "--storage", "file/state"), 1, "file/state")
    assert not site.hits


@posix
def test_a_full_disk_loses_nothing(serve):
    import resource

    site = serve({path: page + f"<p>{'word ' * 2000}" for path, page in tree(600).items()})
    arguments = ["crawl", site.url("/0"), "-o", "out.jsonl", "--full-page", "-q"]

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    assert_one_line(cli(*arguments, preexec_fn=limit), 1, "skitter.db")
    cli(*arguments)
    assert titles_in("out.jsonl") == numbered(600)
    assert_one_line(cli("export", "-o", "out.jsonl", preexec_fn=limit), 1, "out.jsonl")
    assert titles_in("out.jsonl") == numbered(600)
    if Path("/dev/full").exists():
        for command in (["export"], ["fetch", site.url("/0")]):
            with Path("/dev/full").open("wb") as full:
                done = subprocess.run(
                    [*COMMAND, *command], stdout=full, stderr=subprocess.PIPE, text=True
                )
            assert_one_line(done, 1, "No space left")


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's unit")
def test_hostile_bodies_fail_alone_in_little_memory(serve):
    def bomb(hit):
        packer, block = zlib.compressobj(1, wbits=31), b" " * (1 << 20)
        pieces = itertools.chain((packer.compress(block) for _ in range(1024)), [b""])
        return Reply(pieces, headers={"Content-Encoding": "gzip"})

    def trickle(hit):
        return Reply(time.sleep(1) or b"x" for _ in range(100))

    def endless(hit):
        return Reply(itertools.repeat(b"<p>more</p>" * 5000))

    bad = {"/bomb": bomb, "/trickle": trickle, "/endless": endless}
    site = serve({"/": html("start", *bad, "/fine"), "/fine": html("fine")} | bad)
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    options = ["-o", "out.jsonl", "--timeout", "5", "--retries", "0"]
    command = [sys.executable, "-c", measure, *COMMAND, "crawl", site.url(), *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert titles_in("out.jsonl") == ["fine", "start"]
    assert "too large (2), timeout (1)" in done.stderr
    assert int(done.stdout) < 200_000
