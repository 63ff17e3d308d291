import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from skitter.errors import MissingExtraError, OutputError
from skitter.storage.export import check_target, export, format_of, required_fields
from tests.conftest import ROOT
from tests.export.sources import files, listed, markdown_files, page, source

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
TARGETS = ["out/a.jsonl", "out/a.json", "out/a.csv", "out/a.parquet", "out/a.warc", "out/llms.txt"]


def captures(count, text="old"):
    response = {"headers": [], "body": "YWJj" * len(text)}
    more = {"status": 200, "fetched_at": "2025-01-01T00:00:00Z", "response": response}
    return [page(f"/{n % 2}/{n}", f"{text} {n}", **more) for n in range(count)]


def in_child(code):
    prelude = (
        f"import asyncio, os, sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.export.test_targets import *\n"
    )
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("a.JSONL", "jsonl"),
        ("-", "jsonl"),
        (Path("x/a.json"), "json"),
        ("a.csv", "csv"),
        ("a.parquet", "parquet"),
        ("a.Warc.gz", "warc"),
        ("x/llms.txt", "llms"),
        *[(name, "folder") for name in ("out", ".", "docs.example.com", "v1.2", "a.csv/", "a.md/")],
    ],
)
def test_the_name_gives_the_format(target, expected):
    assert format_of(target) == expected


@pytest.mark.parametrize("target", ["a.xlsx", "a.XML", "a.jsonl.gz", "a.md"])
def test_an_unsupported_ending_lists_the_choices(target):
    with pytest.raises(ValueError, match=r"\.jsonl, \.json, \.csv"):
        format_of(target)


async def test_bad_options_and_records_name_the_cause():
    assert required_fields("folder") == ("url", "title", "markdown")
    with pytest.raises(ValueError, match="format must be one of"):
        await export(source([]), "a", format="xml")
    with pytest.raises(ValueError, match="fields must be a list"):
        await export(source([]), "a.csv", fields="url")
    with pytest.raises(OutputError, match="missing required field `markdown`"):
        await export(source([page("/"), {"url": "https://a.test/b"}]), "out")
    with pytest.raises(OutputError, match="not an http or https URL"):
        await export(source([page("file:///etc/x")]), "out")
    with pytest.raises(OutputError, match="missing required field `fetched_at`"):
        await export(source([page("/")]), "out/a.warc.gz")
    assert files() == {}


def test_a_check_finds_trouble_and_leaves_nothing():
    Path("file").touch()
    Path("folder.csv").mkdir()
    for target, cause in [
        ("file", "is a file"),
        ("file/deep/a.csv", "is a file"),
        ("folder.csv", "is a folder"),
        ("x" * 300 + ".csv", "cannot write"),
    ]:
        with pytest.raises(OutputError, match=cause):
            check_target(target)
    check_target("new/deep/a.csv")
    check_target("new/")
    assert sorted(path.name for path in Path().iterdir()) == ["file", "folder.csv"]


def test_a_check_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "skitter.storage.export.parquet", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingExtraError, match=r'pip install.* "pyarrow>=\d+"$'):
        check_target("a.parquet")


async def test_standard_output(capfdbinary):
    await export(source([{"a": "é"}]), "-")
    assert capfdbinary.readouterr().out == '{"a":"é"}\n'.encode()


@pytest.mark.parametrize("target", [*TARGETS, "out"])
async def test_a_cancelled_export_changes_nothing(target):
    await export(source(captures(4)), target)
    before, started = files(), asyncio.Event()

    async def stuck():
        async for batch in source(captures(4, "new"))():
            yield batch
        started.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(export(stuck, target))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert files() == before


@posix
@pytest.mark.parametrize("target", [*TARGETS, "out"])
async def test_running_out_of_room_is_one_line_and_keeps_the_old_output(target):
    import resource

    await export(source(captures(4)), target)
    before = files()
    records = source(captures(4, os.urandom(1 << 20).hex()))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, limits[1]))
    try:
        with pytest.raises(OutputError, match=r"\Acannot write 'out.*': .*too large\Z"):
            await export(records, target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files() == before


@pytest.mark.parametrize("target", ["out/a.jsonl", "out"])
async def test_exports_to_one_target_take_turns(target):
    await asyncio.gather(*(export(source(captures(9, text)), target) for text in "abc"))
    records = listed(name="pages.jsonl" if target == "out" else "a.jsonl")
    assert len(records) == 9
    assert len({record["markdown"][0] for record in records}) == 1
    assert not [name for name in files() if name.endswith(".tmp")]


@posix
async def test_permissions_links_and_pipes_are_respected():
    await export(source([]), "new.jsonl")
    Path("plain").touch()
    assert Path("new.jsonl").stat().st_mode == Path("plain").stat().st_mode
    Path("plain").chmod(0o600)
    Path("link.jsonl").symlink_to("plain")
    await export(source([{}]), "link.jsonl")
    assert Path("link.jsonl").is_symlink()
    assert (Path("plain").read_text(), Path("plain").stat().st_mode & 0o777) == ("{}\n", 0o600)
    os.mkfifo("pipe.jsonl")
    read = asyncio.to_thread(Path("pipe.jsonl").read_text)
    assert (await asyncio.gather(read, export(source([{}]), "pipe.jsonl")))[0] == "{}\n"


DIE_AT_A_RENAME = """
renames, replace = [], os.replace
def dying(*paths):
    renames.append(paths)
    if len(renames) > {survived}:
        os._exit(9)
    replace(*paths)
os.replace = dying
asyncio.run(export(source(captures(4, "new")), {target!r}))
"""


async def test_the_next_export_clears_up_after_a_killed_one():
    await export(source(captures(2)), "out/a.jsonl")
    before = files()["a.jsonl"]
    assert in_child(DIE_AT_A_RENAME.format(survived=0, target="out/a.jsonl")).returncode == 9
    assert files()["a.jsonl"] == before
    await export(source(captures(2)), "out/a.jsonl")
    assert files() == {"a.jsonl": before}


@pytest.mark.parametrize("survived", [0, 1, 3, 4, 5, 7])
async def test_a_folder_recovers_from_a_kill_at_any_step(survived):
    await export(source(captures(2)), "out")
    assert in_child(DIE_AT_A_RENAME.format(survived=survived, target="out")).returncode == 9
    with Path("out/.skitter-manifest").open("ab") as manifest:
        manifest.write(b'["half a line \xc3')
    final = source(captures(3, "final"))
    assert (await export(final, "out")).edited == 0
    await export(final, "fresh")
    assert markdown_files() == ["0/0.md", "0/2.md", "1/1.md"]
    assert files() == files("fresh")
