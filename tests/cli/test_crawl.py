import json
import random
import signal
import subprocess
from pathlib import Path

import pytest

from tests.crawls import (
    COMMAND,
    cli,
    numbered,
    page_hits,
    posix,
    records,
    slow,
    start_and_wait,
    titles_in,
    tree,
)
from tests.servers import Reply, html, redirect


def test_a_site_becomes_a_folder_of_markdown(serve):
    site = serve(
        {
            "/guide": redirect("/guide/"),
            "/guide/": html("Guide", "setup.html", "../blog/", "gone.html"),
            "/guide/setup.html": "<title>Setup</title><main><pre>a  =  1</pre><p>Done.</p></main>",
            "/blog/": html("Blog"),
        }
    )
    done = cli("crawl", site.url("/guide"), "-o", "out")
    assert (done.returncode, done.stdout) == (0, "")
    assert "Crawled 2 pages" in done.stderr
    assert (
        f"/guide/gone.html: HTTP 404 Not Found (linked from {site.url('/guide/')})" in done.stderr
    )
    first, second = sorted(records("out/pages.jsonl"), key=lambda record: record["depth"])
    assert list(first) == [
        *("url", "requested_url", "status", "title", "markdown"),
        *("depth", "fetched_at", "change", "metadata", "file"),
    ]
    assert (first["url"], first["requested_url"]) == (site.url("/guide/"), site.url("/guide"))
    assert "```\na  =  1\n```" in Path("out", second["file"]).read_text()
    assert "/blog/" not in site.targets


def test_standard_output_has_only_the_chosen_fields(serve):
    site = serve(tree(30))
    done = cli("crawl", site.url("/0"), "-o", "-", "--fields", "title,depth", "--max-depth", 1)
    lines = sorted(done.stdout.splitlines())
    assert lines == [f'{{"title":"p{n}","depth":{min(n, 1)}}}' for n in range(4)]


def test_scope_options(serve):
    links = ("/docs/a", "/docs/a.txt", "/docs/old/b", "/blog/c")
    site = serve({"/docs/": html("start", *links)} | {link: html(link) for link in links})

    def found(*options):
        listed = cli("map", site.url("/docs/"), *options).stdout.split()
        return {url.removeprefix(site.origin) for url in listed} - {"/docs/"}

    assert found() == set(links[:3])
    assert found("--scope", "host", "--exclude", "*.txt", "--exclude", "/docs/old/**") == {
        "/docs/a",
        "/blog/c",
    }
    assert found("--include", "/docs/*/*") == {"/docs/old/b"}
    assert found("--max-depth", "0") == set()
    assert not Path(".skitter").exists()


def test_sitemaps_and_robots_can_be_turned_off(serve):
    site = serve(
        {"/": html("start", "/private"), "/private": html("private"), "/alone": html("alone")}
    )
    site.routes["/robots.txt"] = Reply("User-agent: *\nDisallow: /private", type="text/plain")
    site.routes["/sitemap.xml"] = Reply(site.url("/alone"), type="text/plain")
    cli("crawl", site.url(), "-o", "a.jsonl")
    cli("crawl", site.url(), "-o", "b.jsonl", "--no-sitemap", "--ignore-robots")
    assert (titles_in("a.jsonl"), titles_in("b.jsonl")) == (
        ["alone", "start"],
        ["private", "start"],
    )


def test_a_start_url_that_leaves_its_scope_says_where_to_start(serve):
    site = serve({"/v1/": redirect("/v2/"), "/v2/": html("new", "a"), "/v2/a": html("a")})
    done = cli("crawl", site.url("/v1/"), "-o", "out.jsonl")
    assert f"Start from {site.url('/v2/')}" in done.stderr
    assert titles_in("out.jsonl") == ["new"]


def test_pages_given_up_after_retries_fail_the_command(serve):
    site = serve(tree(5) | {"/4": Reply(status=500)})
    done = cli("crawl", site.url("/0"), "-o", "out.jsonl", "--retries", 0)
    assert (done.returncode, titles_in("out.jsonl")) == (1, numbered(4))
    assert "/4: HTTP 500" in done.stderr


@pytest.mark.parametrize(("limit", "expected"), [((), 1500), (("--max-pages", 1100), 1100)])
def test_five_kills_lose_and_repeat_nothing(serve, limit, expected):
    site, dice = (
        serve({path: slow(0.002, page) for path, page in tree(1500).items()}),
        random.Random(7),
    )
    arguments = ["crawl", site.url("/0"), "-o", "out.jsonl", *limit]
    for _ in range(5):
        process = start_and_wait(arguments, site, dice.randint(1, 200))
        process.kill()
        process.communicate()
        assert process.returncode != 0
    done = cli(*arguments)
    found = titles_in("out.jsonl")
    assert (done.returncode, len(found), len(set(found))) == (0, expected, expected)
    assert "Resuming" in done.stderr


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_and_says_how_to_continue(serve, number):
    site = serve({path: slow(0.05, page) for path, page in tree(200).items()})
    arguments = ["crawl", site.url("/0"), "-o", "out.jsonl"]
    process = start_and_wait(arguments, site, 40)
    process.send_signal(number)
    message = process.communicate()[1]
    assert (process.returncode, "Run the same command to continue" in message) == (130, True)
    assert 20 < len(records("out.jsonl")) < 200
    assert "unfinished" in cli("status").stdout
    cli(*arguments)
    assert titles_in("out.jsonl") == numbered(200)
    assert len(page_hits(site)) <= 200 + 8


def test_a_second_live_run_is_refused(serve):
    site = serve({"/": slow(60, html("never"))})
    process = start_and_wait(["crawl", site.url()], site, 2)
    try:
        done = cli("crawl", site.url())
        assert (done.returncode, done.stderr) == (1, "skitter: this crawl is already running\n")
        assert "running" in cli("status").stdout
        assert cli("clean", "--all").returncode == 1
    finally:
        process.kill()
        process.communicate()


def test_a_reader_that_has_seen_enough_ends_the_crawl_quietly(serve):
    site = serve({"*": lambda hit: html("endless", f"/{len(site.hits)}a", f"/{len(site.hits)}b")})
    command = [*COMMAND, "crawl", site.url(), "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["title"] == "endless"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_list_of_urls_with_a_bad_line(serve):
    site = serve({"*": lambda hit: html(hit.target)})
    listed = f"# mine\n{site.url('/a')}\n\nhttp://[oops\n{site.url('/b')}\n"
    done = cli("crawl", "--urls-from", "-", "-o", "out.jsonl", "--max-depth", 0, input=listed)
    assert (done.returncode, titles_in("out.jsonl")) == (0, ["/a", "/b"])
    assert "line 4" in done.stderr


def test_fetch_keeps_the_order_and_reports_failures(serve):
    site = serve({"/1": slow(0.3, html("One", "/x")), "/2": html("Two")})
    urls = [site.url(path) for path in ("/1", "/none", "/2")]
    done = cli("fetch", *urls)
    assert (done.returncode, done.stderr) == (1, f"skitter: {urls[1]}: HTTP 404 Not Found\n")
    assert done.stdout.startswith("# One\n")
    assert "\n\n# Two\n" in done.stdout
    assert cli("fetch", urls[0], "--format", "links").stdout == f"{site.url('/x')}\n"
    assert "<h1>Two</h1>" in cli("fetch", urls[2], "--format", "html").stdout
    assert json.loads(cli("fetch", urls[2], "--format", "json").stdout)["title"] == "Two"
    assert not Path(".skitter").exists()


def test_extraction_options(serve):
    page = (
        "<title>t</title><main><h1>Tea</h1><p class=price>€4.50</p><h2>Cups</h2><p>Blue.</p></main>"
    )
    answer = {
        "choices": [{"message": {"content": '{"drink": "tea"}'}}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 2},
    }
    site = serve(
        {"/": page, "/v1/chat/completions": Reply(json.dumps(answer), type="application/json")}
    )
    Path("css.json").write_text('{"fields": {"price": {"css": ".price", "type": "number"}}}')
    Path("llm.json").write_text('{"type": "object", "properties": {"drink": {"type": "string"}}}')

    def record(command, *options):
        output = ("-o", "-") if command == "crawl" else ()
        return json.loads(cli(command, site.url(), *output, "--fields", "url", *options).stdout)

    for command in ("fetch", "crawl"):
        assert record(command, "--schema", "css.json")["data"] == {"price": 4.5}
        filled = record(command, "--schema", "llm.json", "--llm", "m", "--llm-url", site.url("/v1"))
        assert (filled["data"], filled["tokens"]) == (
            {"drink": "tea"},
            {"prompt": 7, "completion": 2},
        )
        chunks = record(command, "--chunk-size", 20, "--drop", ".price")["chunks"]
        assert chunks[-1]["headings"] == ["Tea", "Cups"]


def test_status_export_and_clean(serve):
    site = serve(tree(5) | {"/4": Reply(status=404)})
    assert "No runs" in cli("status").stderr
    assert not Path(".skitter").exists()
    cli("crawl", site.url("/0"), "-o", "out.jsonl")
    run = json.loads(cli("status", "--json").stdout)
    assert (run["status"], run["records"], run["statistics"]["errors"]) == (
        "finished",
        4,
        {"HTTP 404": 1},
    )
    assert run["id"] in cli("status").stdout
    assert "/4: HTTP 404" in cli("status", run["name"]).stdout
    assert cli("export").stdout == Path("out.jsonl").read_text()
    cli("export", run["id"], "-o", "titles.csv", "--fields", "title")
    assert sorted(Path("titles.csv").read_text("utf-8-sig").split()) == [*numbered(4), "title"]
    assert (cli("clean").returncode, cli("clean", "other").returncode) == (2, 1)
    assert cli("clean", run["id"]).returncode == 0
    assert cli("export").stderr == "skitter: no runs are stored\n"


def test_a_named_crawl_with_other_options_serves_no_stale_records(serve):
    named = ("crawl", serve(tree(3)).url("/0"), "--name", "mine", "-o", "out.jsonl")
    cli(*named, "--fields", "url")
    done = cli("export", "--fields", "title")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no record of mine.1 has the field 'title'" in done.stderr
    cli(*named, "--fields", "url,title")
    assert titles_in("out.jsonl") == numbered(3)


def test_fetch_keeps_the_order_when_megabytes_overtake_a_slow_page(serve):
    site = serve({f"/{n}": html(f"p{n}", text="words " * 200_000) for n in range(40)})
    for n in (0, 30):
        site.routes[f"/{n}"] = slow(1, site.routes[f"/{n}"])
    done = cli("fetch", *(site.url(f"/{n}") for n in range(40)), "--fields", "title,html")
    assert [json.loads(line)["title"] for line in done.stdout.splitlines()] == [
        f"p{n}" for n in range(40)
    ]
