"""Each feature through each door, on pages that nothing was tuned to, at two sizes."""

import gzip
import json
import lzma
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.contenders import TITLES, command_line, library, peer
from bench.extraction import labelled_pages
from bench.harness import WORK, Bench, BenchError, built_once, scenario
from bench.results import Row
from bench.service import load
from bench.sites import Site, nginx
from skitter import Response
from skitter.fetching.blocks import detect_block

MANUALS = {
    "git": Path("/usr/share/doc/git-doc"),
    "sqlite": Path("/usr/share/doc/sqlite3"),
    "handbook": Path("/usr/share/doc/debian-handbook/html/ja-JP"),
}
#: Should a page go to the browser, this keeps it on loopback.
OWN_ORIGIN_ONLY = """add_header Content-Security-Policy "default-src 'self' 'unsafe-inline'";"""
SCHEMA = {"css": "a[href]", "fields": {"text": {"xpath": "."}, "url": {"xpath": "@href"}}}

Way = Callable[[Site], Row]


def store(path: Path, html: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(html)
    Path(f"{path}.gz").write_bytes(gzip.compress(html, 6))


@contextmanager
def other_manuals(bench: Bench, copies: int) -> Iterator[Site]:
    """Their `pages` are those that a first crawl for Markdown finds."""
    if not all(manual.is_dir() for manual in MANUALS.values()):
        raise BenchError("the manuals are missing: apt install git-doc sqlite3-doc debian-handbook")
    corpus, root = WORK / "other-manuals", bench.folder()
    with built_once("other-manuals", repr([m.stat().st_mtime for m in MANUALS.values()])) as stale:
        if stale:
            shutil.rmtree(corpus, ignore_errors=True)
            for name, manual in MANUALS.items():
                for page in manual.rglob("*.html"):
                    store(corpus / name / page.relative_to(manual), page.read_bytes())
    for copy in range(copies):
        (root / str(copy)).symlink_to(corpus)
    starts = [f"/{copy}/{name}/index.html" for copy in range(copies) for name in MANUALS]
    links = "".join(f'<p><a href="{start}">A manual at {start}</a></p>' for start in starts)
    (root / "index.html").write_text(f"<!doctype html><title>Manuals</title>{links}")
    with nginx(bench, root, [], headers=OWN_ORIGIN_ONLY) as site:
        first = bench.run(command_line(bench, site.starts, "--fields", "url,markdown"))
        yield replace(site, pages=[record["url"] for record in first.records()])


@contextmanager
def web_pages(bench: Bench, every: int) -> Iterator[Site]:
    """The labelled pages, each of them a start URL."""
    corpus, packs = WORK / "web-pages", sorted((labelled_pages() / "pages").glob("*.xz"))
    with built_once("web-pages", repr([pack.stat().st_size for pack in packs])) as stale:
        if stale:
            shutil.rmtree(corpus, ignore_errors=True)
            for page in (json.loads(line) for pack in packs for line in lzma.open(pack)):  # noqa: SIM115
                html = page["html"].encode()
                if not detect_block(Response("", 200, {}, html)):  # One was saved as its challenge.
                    store(corpus / f"{page['id']}.html", html)
    paths = sorted(f"/{page.name}" for page in corpus.glob("*.html"))[::every]
    with nginx(bench, corpus, paths) as site:
        yield replace(site, starts=site.pages)


def same_pages(site: Site, urls: list[str]) -> int:
    if sorted(urls) != sorted(site.pages):
        raise BenchError(f"other pages than expected: {[*set(urls) ^ set(site.pages)][:3]}")
    return len(urls)


def at_two_sizes(bench: Bench, title: str, ways: dict[str, Way], small: Site, large: Site):
    def both(way: Way) -> Callable[[], Row]:
        def measure() -> Row:
            few, many = way(small), way(large)
            many.notes = {
                "CPU ms a page": many.cpu_each * 1000,
                "At a tenth: seconds": few.seconds,
                "MB": few.peak_mb,
            }
            return many

        return measure

    return bench.compare(title, {name: both(way) for name, way in ways.items()}, ratios=False)


def whole(bench: Bench, command_for: Callable[[Site], list], *, again: bool = False) -> Way:
    """A command that writes pages.jsonl. With `again`, its second run in one folder counts."""

    def measure(site: Site) -> Row:
        run = bench.run(command_for(site))
        if again:
            run = bench.run(command_for(site), folder=run.folder)
        return run.row(same_pages(site, [record["url"] for record in run.records()]))

    return measure


@scenario
def untuned(bench):
    """Crawls of three other manuals, through each door, and their titles against Crawlee."""

    def crawl(*options, again=False):
        return whole(bench, lambda site: command_line(bench, site.starts, *options), again=again)

    def markdown_by(way, urls_of):
        def command(site):
            return bench.driver("library_markdown.py", way, bench.file_of(urls_of(site)), "Http")

        return whole(bench, command)

    def served(way, urls_of):
        def measure(site):
            run, report, cpu, memory = load(bench, way, urls_of(site))
            count = same_pages(site, [record["url"] for record in run.records()])
            return Row(count, report["seconds"], cpu, max(memory))

        return measure

    def mapped(site):
        run = bench.run([bench.skitter, "map", *site.starts])
        return run.row(same_pages(site, run.output.split()))

    def crawlee(site):
        run = bench.run(peer(bench, "crawlee", site.starts))
        return run.row(len(list(run.records())))

    ways = {
        "`crawl`, titles": crawl(*TITLES),
        "Crawlee, titles": crawlee,
        "`map`": mapped,
        "`Crawler.run`, titles": whole(bench, lambda site: library(bench, site.starts)),
        "`crawl`": crawl(),
        "`crawl`, again": crawl(again=True),
        "`crawl --max-depth 9`": crawl("--max-depth", 9),
        "`crawl --best-first`": crawl("--best-first", "write ahead log"),
        "`crawl --cache enabled`": crawl("--cache", "enabled"),
        "`Crawler.run`": markdown_by("run", lambda site: site.starts),
        "`Crawler.stream`": markdown_by("stream", lambda site: site.pages),
        "`/v2/crawl`": served("crawl", lambda site: site.starts),
        "`/v2/scrape`": served("scrape", lambda site: site.pages),
    }
    with other_manuals(bench, 1) as small, other_manuals(bench, bench.size(10, quick=2)) as large:
        yield at_two_sizes(bench, "Other manuals", ways, small, large)


@scenario
def features(bench):
    """Fields, filters and output formats on a list of pages from the open web."""
    (schema := bench.folder() / "schema.json").write_text(json.dumps(SCHEMA))
    # These pages name real hosts, so no link is followed and no browser is used.
    offline = ("--max-depth", 0, "--render", "never")

    def listed(*options):
        return whole(bench, lambda site: command_line(bench, site.starts, *offline, *options))

    def written(out):
        def measure(site):
            run = bench.run(command_line(bench, site.starts, *offline, out=out))
            if f"Wrote {len(site.pages):,} records" not in (run.folder / "stderr.txt").read_text():
                raise BenchError(f"{out} lacks pages")
            return run.row(len(site.pages))

        return measure

    def fetched(site):
        urls = ("--urls-from", bench.file_of(site.starts))
        run = bench.run([bench.skitter, "fetch", *urls, "--render=never", "--format=json"])
        return run.row(same_pages(site, [each["url"] for each in run.records("stdout.txt")]))

    ways = {
        "`crawl`": listed(),
        "`fetch`": fetched,
        **{
            f"`--fields url,{field}`": listed("--fields", f"url,{field}")
            for field in ("title", "links", "metadata", "text", "tables", "html")
        },
        "`--full-page`": listed("--full-page"),
        "`--query`": listed("--query", "price and delivery"),
        "`--chunk-size`": listed("--chunk-size", 1000),
        "`--schema`": listed("--fields", "url", "--schema", schema),
        **{
            f"`-o {out}`": written(out)
            for out in ("out/", "out.csv", "out.parquet", "out.warc.gz", "llms.txt")
        },
    }
    step = bench.size(1, quick=5)
    with web_pages(bench, 10 * step) as small, web_pages(bench, step) as large:
        yield at_two_sizes(bench, "Pages from the open web", ways, small, large)
