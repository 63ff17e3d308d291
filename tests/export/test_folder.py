import json
import os
import re
import tempfile
import unicodedata
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from skitter.errors import OutputError
from skitter.storage.export import ExportResult, check_target, export
from skitter.urls import normalise
from tests.export.sources import body, files, listed, markdown_files, names, page, source


async def write(*pages, folder="out", **options):
    records = [page(one) if isinstance(one, str) else one for one in pages]
    return await export(source(records), folder, **options)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/", "index.md"),
        ("/guide/", "guide/index.md"),
        ("/guide/intro.html", "guide/intro.md"),
        ("/v1.2/paper.pdf", "v1.2/paper.pdf.md"),
        ("/list?page=2&utm_source=x", "list_page=2.md"),
        ("/caf%C3%A9/%FF", "café/%FF.md"),
        ("/a.md/b", "a.md_/b.md"),
        ("/pages.jsonl/b", "pages.jsonl_/b.md"),
        ("/con/NUL.txt", "con_/NUL_.txt.md"),
        ("/.git/..%2F..%2Fx", "_git/_._.._x.md"),
    ],
)
async def test_names_mirror_paths(path, name):
    assert await write(path) == ExportResult(1, written=1)
    assert listed() == [page(path) | {"file": name}]
    assert body(name) == page(path)["markdown"]


awkward = st.sampled_from(
    [
        "a",
        "A",
        "a.md",
        "a.html",
        "index",
        "é",
        "é",
        "ß",
        "ss",
        "aux",
        "COM1",
        "..",
        "a.",
        " ",
        "",
        "a/b",
        "a\\b",
        "C:",
        "\x00",
        "\n",
        "長" * 100,
        "x" * 300,
        "pages.jsonl",
        ".skitter-manifest",
    ]
)
paths = st.builds(
    lambda segments, query: "/" + "/".join(quote(s, safe="") for s in segments) + query,
    st.lists(awkward | st.text(max_size=3), max_size=5),
    st.sampled_from(["", "", "?a=1", "?A=1", "?" + "q" * 500]),
)


@settings(max_examples=40)
@given(st.lists(paths, max_size=15, unique=True))
async def test_names_are_safe_and_do_not_depend_on_order(paths):
    pages = list(dict.fromkeys(normalise(page(path)["url"]) for path in paths))
    one, other = (tempfile.mkdtemp(dir=".") for _ in range(2))
    await write(*pages, folder=one)
    await write(*reversed(pages), folder=other)
    assert names(one) == names(other)
    assert files(one)["llms-full.txt"] == files(other)["llms-full.txt"]
    folded = {unicodedata.normalize("NFC", name).casefold() for name in markdown_files(one)}
    assert len(folded) == len(pages)
    for url, name in names(one).items():
        assert body(name, one) == f"Text of {url}\n"
        assert len(name.encode()) < 400
        for part in name.split("/"):
            assert len(part.encode()) <= 143  # eCryptfs has the lowest limit.
            assert not re.search(r'[<>:"\\|?*\x00-\x1f]|\A\.|[. ]\Z', part)
            assert not re.fullmatch(r"aux|com1", PureWindowsPath(part).stem, re.IGNORECASE)


@settings(max_examples=40)
@given(st.text(min_size=1))
async def test_front_matter_is_yaml_whatever_the_title(text):
    title = f"{text}\n---\n\x85\u2028\x7f: \"'"
    await write(page("/", title=title, metadata={"description": text}, fetched_at="now"))
    matter = Path("out/index.md").read_bytes().decode().split("\n---\n")[0]
    assert yaml.safe_load(matter) == {"title": title, "url": "https://a.test/", "description": text}


async def test_hosts_get_folders_only_when_there_are_several():
    await write("/a", "http://a.test/b")
    assert markdown_files() == ["a.md", "b.md"]
    await write("/a", "http://b.test:8080/a")
    assert markdown_files() == ["a.test/a.md", "b.test_8080/a.md"]
    await write("/a", partial=True)
    assert markdown_files() == ["a.test/a.md", "b.test_8080/a.md"]


async def test_only_changed_files_are_written_again():
    await write("/a", "/b", "/gone/c")
    before = Path("out/a.md").stat()
    later = page("/a", change="same", fetched_at="later"), page("/b", "Edited"), "/d"
    assert await write(*later) == ExportResult(3, written=2, unchanged=1, removed=1)
    after = Path("out/a.md").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert not Path("out/gone").exists()
    await write(*later, folder="fresh")
    assert files() == files("fresh")


async def test_a_page_keeps_its_name_when_a_rival_comes_or_goes():
    await write("/a.html")
    await write("/a.html", "/a")
    both = names()
    assert both["https://a.test/a.html"] == "a.md"
    await write("/a")
    assert markdown_files() == [both["https://a.test/a"]]


async def test_a_moved_page_takes_over_the_name():
    await write("/d/a.html")
    await write("/d/a")
    assert (markdown_files(), body("d/a.md")) == (["d/a.md"], "Text of https://a.test/d/a\n")


async def test_records_with_one_url_each_get_a_file():
    await write(*(page("/a", f"{n}\n") for n in range(5)))
    assert [body(record["file"]) for record in listed()] == [f"{n}\n" for n in range(5)]
    assert (await write(*(page("/a", f"{n}\n") for n in range(5)))).unchanged == 5
    assert [body(record["file"]) for record in listed()] == [f"{n}\n" for n in range(5)]


async def test_a_partial_export_removes_nothing():
    await write("/a", "/b")
    assert (await write("/c", partial=True)).removed == 0
    assert markdown_files() == sorted(names().values()) == ["a.md", "b.md", "c.md"]
    assert (await write("/c")).removed == 2


async def test_crawls_that_share_a_folder_keep_each_other_s_pages():
    await write("/one", "/both", owner="1")
    await write("/two", "/both", owner="2")
    await write("https://b.test/one", owner="3")
    await write("/one", owner="1")
    everything = ["b.test/one.md", "both.md", "one.md", "two.md"]
    assert markdown_files() == sorted(record["file"] for record in listed()) == everything
    assert b"Text of https://b.test/one" in files()["llms-full.txt"]
    await write("/two", owner="2")
    assert markdown_files() == ["b.test/one.md", "one.md", "two.md"]


async def test_the_user_s_own_files_are_never_touched():
    own = {"a.md": b"mine", "empty.md": b"", "pages.jsonl": b"mine", "llms.txt": b"x", "d": b"x"}
    Path("out/e.md").mkdir(parents=True)
    for name, content in own.items():
        Path("out", name).write_bytes(content)
    await write("/a", "/empty", "/d/b", "/e")
    assert (await write("/a", "/empty", "/d/b", "/e")).unchanged == 4
    for record in listed(name="pages-2.jsonl"):
        assert body(record["file"]) == record["markdown"]
    await write()
    assert files().items() >= own.items()
    assert markdown_files() == ["a.md", "empty.md"]


async def test_edited_files_become_the_user_s(caplog):
    await write("/a", "/gone")
    for name in ("a.md", "gone.md"):
        Path("out", name).write_text("my notes")
    assert await write("/a") == ExportResult(1, written=1, edited=2)
    assert "a.md has been edited" in caplog.text
    assert await write("/a") == ExportResult(1, unchanged=1)
    assert files()["a.md"] == files()["gone.md"] == b"my notes"


async def test_missing_and_emptied_files_are_restored():
    await write("/a", "/b")
    before = files()
    Path("out/a.md").unlink()
    Path("out/b.md").write_bytes(b"")
    await write("/a", "/b")
    assert files() == before


async def test_a_file_that_appears_during_the_export_is_not_overwritten():
    passes = []

    async def records():
        if passes:
            Path("out/a.md").write_text("mine")
        passes.append(1)
        async for batch in source([page("/a")])():
            yield batch

    with pytest.raises(OutputError, match="changed during the export"):
        await export(records, "out")
    assert files()["a.md"] == b"mine"


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
async def test_links_on_disk_do_not_lead_out_of_the_folder():
    await write("/moved/a")
    Path("out/moved").rename("outside")
    before = files("outside")
    for name, target in [("moved", ""), ("b.md", "a.md"), ("c.md", "new"), ("d", "missing")]:
        Path("out", name).symlink_to(Path("outside", target).absolute())
    await write(page("/moved/a", "New"), "/b", "/c", "/d/e")
    await write()
    assert files("outside") == before


async def test_a_manifest_cannot_reach_outside_the_folder():
    await write("/a")
    Path("out/a.md").rename("a.md")
    manifest = Path("out/.skitter-manifest")
    manifest.write_text(manifest.read_text().replace('"a.md"', '"../a.md"'))
    await write()
    assert Path("a.md").exists()


async def test_a_newer_manifest_is_refused():
    Path("out").mkdir()
    Path("out/.skitter-manifest").write_text('{"skitter_manifest":2}\n')
    with pytest.raises(OutputError, match="newer skitter"):
        check_target("out")


async def test_keep_lists_the_difference_and_the_mirror_stays_whole():
    def changed(item):
        return json.loads(item)["change"] != "same"

    await write("/a", "/b", "/gone")
    later = page("/a", change="same"), page("/b", "[a](https://a.test/a)\n", change="changed")
    assert await write(*later, keep=changed) == ExportResult(1, written=1, unchanged=1, removed=1)
    assert (markdown_files(), list(names().values())) == (["a.md", "b.md"], ["b.md"])
    assert body("b.md") == "[a](a.md)\n"
    await write(*later, keep=changed, folder="new")
    assert markdown_files("new") == ["b.md"]
    assert body("b.md", "new") == "[a](https://a.test/a)\n"


async def test_fields_narrow_the_listing_only():
    await write(page("/a", "Text\n", file="theirs"), fields=["title", "file"])
    assert Path("out/pages.jsonl").read_text() == '{"title":"A page","file":"a.md"}\n'
    assert body("a.md") == "Text\n"
