"""The command line on real manuals."""

from functools import partial

from bench.contenders import TITLES, command_line, library, peer
from bench.harness import BenchError, scenario
from bench.sites import manuals


@scenario
def titles(bench):
    """URL and title of every page, against Scrapy and Crawlee."""
    with manuals(bench, bench.size(6, quick=1)) as site:
        ours = {"skitter": command_line(bench, site.starts, *TITLES)}
        peers = {
            "Scrapy": peer(bench, "scrapy", site.starts),
            "Crawlee": peer(bench, "crawlee", site.starts),
            "Scrapy with frostwork": peer(bench, "scrapy", site.starts, "--frostwork"),
            "Crawlee with frostwork": peer(bench, "crawlee", site.starts, "--frostwork"),
        }
        yield bench.compare(
            "URL and title of every page", site.crawls(ours | peers), headline=list(peers)
        )


@scenario
def markdown(bench):
    """A site as Markdown, against crawlberg and Crawl4AI."""
    with manuals(bench, bench.size(3, quick=1)) as site, manuals(bench, 1) as small:
        crawl = partial(site.crawl, field="markdown")
        to_folder = command_line(bench, site.starts, out="out/")
        contenders = {
            "skitter": partial(crawl, command_line(bench, site.starts)),
            "skitter, to a folder": partial(crawl, to_folder, output="out/pages.jsonl"),
            "crawlberg": partial(crawl, peer(bench, "crawlberg", site.starts)),
            "Crawl4AI": partial(
                small.crawl, peer(bench, "crawl4ai", small.starts), field="markdown"
            ),
        }
        yield bench.compare("A site as Markdown", contenders, headline=["crawlberg", "Crawl4AI"])


@scenario
def recrawl(bench):
    """The same crawl again when nothing has changed, against the first."""
    with manuals(bench, bench.size(3, quick=1)) as site:
        command, folders = command_line(bench, site.starts, out="out/"), []
        crawl = partial(site.crawl, command, output="out/pages.jsonl", field="markdown")

        def first():
            folders.append(bench.folder())
            return crawl(folder=folders[-1])

        def again():
            run = bench.run(command, folder=folders[-1])
            if any(record["change"] != "same" for record in run.records("out/pages.jsonl")):
                raise BenchError("the re-crawl saw a change in an unchanged site")
            return run.row(site.check(run, "out/pages.jsonl", "markdown"))

        yield bench.compare("An unchanged site, twice", {"first crawl": first, "re-crawl": again})

        commands = {
            "untracked": library(bench, site.starts),
            "`recrawl=True`": library(bench, site.starts, "--recrawl"),
        }
        yield bench.compare("A first crawl of titles", site.crawls(commands), rounds=7)


@scenario
def one_page(bench):
    """One page from start to exit, against `scrapy fetch`."""
    with manuals(bench, 1) as site:
        url = f"{site.origin}/0/python/library/json.html"
        off = ["COOKIES_ENABLED", "REMOTE_CONTROL_ENABLED", "TELNETCONSOLE_ENABLED"]
        scrapy = [bench.peer("scrapy"), "-m", "scrapy", "fetch", "--nolog", url]

        def fetch(*command):
            run = bench.run(command)
            if "JSON encoder and decoder" not in run.output:
                raise BenchError(f"{command} did not print the page")
            return run.row(1)

        contenders = {
            "skitter fetch (Markdown)": partial(fetch, bench.skitter, "fetch", url),
            "scrapy fetch (HTML)": partial(fetch, *scrapy, *(f"--set={name}=0" for name in off)),
        }
        yield bench.compare("One page", contenders, rounds=5)


@scenario
def tls(bench):
    """Plain HTTP against TLS, and against HTTP/2."""

    def crawl(listen):
        with manuals(bench, bench.size(4, quick=1), listen=listen) as site:
            trust = {"SSL_CERT_FILE": str(site.certificate)} if listen else None
            return site.crawl(command_line(bench, site.starts, *TITLES), env=trust)

    listens = {"HTTP/1.1": "", "HTTP/1.1 over TLS": "ssl", "HTTP/2 over TLS": "ssl http2"}
    contenders = {name: partial(crawl, listen) for name, listen in listens.items()}
    yield bench.compare("Titles over each protocol", contenders)


@scenario
def scale(bench):
    """Pace and memory from 20,000 to 200,000 pages."""

    def crawl(copies):
        with manuals(bench, copies) as site:
            return site.crawl(command_line(bench, site.starts, *TITLES))

    small, large = bench.size((12, 118), quick=(1, 4))
    contenders = {"small": partial(crawl, small), "large": partial(crawl, large)}
    yield bench.compare("Titles of a small and a large site", contenders)
