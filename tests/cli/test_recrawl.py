import hashlib
import json
from pathlib import Path

import pytest

from tests.crawls import cli, records, slow, start_and_wait, tree
from tests.servers import Reply, html, redirect

SIZE = 200


class Manual:
    """A site whose pages can be edited, with one kind of validator or none."""

    def __init__(self, serve, validator="ETag", pause=0):
        self.pages, self.downloads, self._validator = tree(SIZE), [], validator
        self._versions = {}
        self.site = serve({"*": lambda hit: slow(pause, self._answer(hit))(hit)})

    def _answer(self, hit):
        page = self.pages.get(hit.target, Reply(status=404))
        if isinstance(page, Reply):
            return page
        second = self._versions.setdefault(hit.target, {})
        second = second.setdefault(page, len(second))
        values = {
            "ETag": ("If-None-Match", f'"{hashlib.md5(page.encode()).hexdigest()}"'),
            "Last-Modified": ("If-Modified-Since", f"Mon, 01 Jan 2024 00:00:{second:02} GMT"),
        }
        headers = {"Cache-Control": "max-age=3600"}
        if self._validator:
            question, headers[self._validator] = values[self._validator]
            if hit.headers[question] == headers[self._validator]:
                return Reply(status=304)
        self.downloads.append(hit.target)
        return Reply(page, headers=headers)

    def edit(self):
        for n in (3, 50, 120, 150, 198):
            self.pages[f"/{n}"] = self.pages[f"/{n}"].replace("a sentence", "another sentence")
        self.pages["/150"] = self.pages["/150"].replace("</ul>", '<li><a href="/new">new</a></ul>')
        self.pages["/new"] = html("new")
        del self.pages["/199"]
        self.downloads.clear()

    def command(self, output="out.jsonl", *options):
        return ["crawl", self.site.url("/0"), "-o", output, *options]


def by_url(path, *without):
    found = records(path)
    assert len({record["url"] for record in found}) == len(found)
    return {r["url"]: {k: v for k, v in r.items() if k not in without} for r in found}


def changes(path):
    return {r["title"]: r["change"] for r in records(path) if r["change"] != "same"}


EDITS = {f"p{n}": "changed" for n in (3, 50, 120, 150, 198)} | {"new": "new"}


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
def test_a_recrawl_fetches_the_difference_and_equals_a_fresh_crawl(serve, validator):
    manual = Manual(serve, validator)
    cli(*manual.command())
    manual.edit()
    done = cli(*manual.command())
    assert (done.returncode, changes("out.jsonl")) == (0, EDITS)
    assert len(manual.downloads) == (6 if validator else SIZE)
    assert "/199: HTTP 404 Not Found (now removed)" in done.stderr
    cli(*manual.command("fresh.jsonl", "--fresh"))
    assert by_url("out.jsonl", "change", "fetched_at") == by_url(
        "fresh.jsonl", "change", "fetched_at"
    )


def test_a_killed_recrawl_ends_the_same(serve):
    manual = Manual(serve, pause=0.03)
    cli(*manual.command())
    manual.edit()
    for hits in (3, 90):
        process = start_and_wait(manual.command(), manual.site, hits)
        process.kill()
        process.communicate()
    cli(*manual.command())
    assert (changes("out.jsonl"), len(by_url("out.jsonl"))) == (EDITS, SIZE)
    assert {target[1:] for target in manual.downloads} == {title.strip("p") for title in EDITS}


def test_only_the_difference_is_written(serve):
    manual = Manual(serve)
    cli(*manual.command("out"))
    stamps = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.md")}
    manual.edit()
    cli(*manual.command("out"))
    touched = {
        p.name for p, stamp in stamps.items() if not p.exists() or p.stat().st_mtime_ns != stamp
    }
    # The link from 66 to 199 has no file to point at any more.
    assert touched == {f"{n}.md" for n in (3, 50, 120, 150, 198, 199, 66)}
    manual.pages["/7"] += "<script>token=1</script>"
    manual.pages["/8"] = manual.pages["/8"].replace("a sentence", "a line")
    done = cli(*manual.command("-", "--changed-only"))
    assert [json.loads(line)["title"] for line in done.stdout.splitlines()] == ["p8"]
    assert "/199" not in done.stderr
    assert len(cli(*manual.command("-")).stdout.splitlines()) == SIZE
    cli(*manual.command("none.jsonl", "--changed-only"))
    assert records("none.jsonl") == []


def test_neither_an_outage_nor_a_limit_removes_a_page(serve):
    manual = Manual(serve)
    cli(*manual.command("out"))
    before = by_url("out/pages.jsonl", "change")
    asked = len(manual.site.hits)
    cli(*manual.command("out", "--max-pages", 5))
    assert len(manual.site.hits) - asked <= 5 + 2
    assert by_url("out/pages.jsonl", "change") == before
    manual.pages["/1"], manual.pages["/2"] = Reply(status=500), Reply(status=403)
    assert cli(*manual.command("out", "--retries", 0)).returncode == 1
    assert by_url("out/pages.jsonl", "change") == before
    manual.site.close()
    for options in ((), ("--fresh",)):
        assert cli(*manual.command("out", "--retries", 0, *options)).returncode == 1
        assert by_url("out/pages.jsonl", "change") == before
        assert len(list(Path("out").glob("*.md"))) == SIZE


def test_a_limited_crawl_rechecks_the_pages_that_it_has(serve):
    manual = Manual(serve)
    command = manual.command("out.jsonl", "--max-pages", 20)
    cli(*command)
    before = by_url("out.jsonl", "change")
    cli(*command)
    assert (by_url("out.jsonl", "change"), changes("out.jsonl")) == (before, {})
    del manual.pages["/5"]
    cli(*command)
    assert (len(by_url("out.jsonl")), list(changes("out.jsonl").values())) == (20, ["new"])


def test_pages_that_move_come_back_or_appear_behind_unchanged_ones(serve):
    manual = Manual(serve)
    manual.pages = {
        "/0": html("start", "/a", "/b", "/c", "/later"),
        "/a": html("a"),
        "/b": html("b"),
    }
    manual.pages |= {"/c": redirect("/d"), "/d": html("d")}

    def crawl():
        cli(*manual.command())
        return sorted(url.rpartition("/")[2] for url in by_url("out.jsonl"))

    assert crawl() == ["0", "a", "b", "d"]
    manual.pages |= {"/a": redirect("/b", 301), "/c": html("c"), "/later": html("later")}
    assert crawl() == ["0", "b", "c", "d", "later"]
    manual.pages |= {"/a": html("a"), "/b": redirect("/e", 308), "/e": html("e")}
    assert crawl() == crawl() == ["0", "a", "c", "d", "e", "later"]


def test_another_extraction_option_changes_unchanged_pages(serve):
    manual = Manual(serve)
    cli(*manual.command("out"))
    assert "a sentence" in Path("out/9.md").read_text()
    cli(*manual.command("out", "--drop", "p"))
    assert "a sentence" not in Path("out/9.md").read_text()


def test_repeated_recrawls_take_no_more_disk(serve):
    manual = Manual(serve, None)
    sizes = []
    for _ in range(5):
        cli(*manual.command())
        sizes.append(sum(path.stat().st_size for path in Path(".skitter").iterdir()))
    assert sizes[4] <= sizes[1]
