"""What the engine does with latency, rate limits and a memory limit, without being tuned."""

from bisect import bisect
from dataclasses import replace
from functools import partial

from bench.contenders import TITLES, command_line, library, peer
from bench.harness import BenchError, scenario
from bench.sites import generated


def time_to_full_pace(served: list[float], window: float = 0.5) -> float:
    """Seconds from the first page to the first window with 90% of the run's best pace."""
    counts = [bisect(served, start + window) - index for index, start in enumerate(served)]
    enough = 0.9 * max(counts)
    return next(start for start, n in zip(served, counts, strict=True) if n >= enough) - served[0]


@scenario
def hosts(bench):
    """200 hosts that each take 100 ms, against Scrapy and our own fixed concurrencies."""
    with generated(bench, hosts=200, pages=bench.size(100, quick=15), latency=0.1) as site:

        def crawl(command):
            row = site.crawl(command)
            row.notes["Full pace after s"] = time_to_full_pace(site.log()["served"])
            return row

        tuned = ("--concurrency=800", "--per-host=8")
        commands = {
            "skitter": command_line(bench, site.starts, *TITLES),
            "Scrapy": peer(bench, "scrapy", site.starts, *tuned),
            "Scrapy with frostwork": peer(bench, "scrapy", site.starts, *tuned, "--frostwork"),
        }
        contenders = {name: partial(crawl, command) for name, command in commands.items()}
        yield bench.compare("200 hosts at 100 ms", contenders, headline=list(commands)[1:])

        contenders = {"default": partial(crawl, library(bench, site.starts))}
        for level in (400, 700, 1000, 1600):
            command = library(bench, site.starts, "--fixed", level)
            contenders[f"fixed at {level:,}"] = partial(crawl, command)
        yield bench.compare("The same with `Crawler.run`, by concurrency", contenders)


@scenario
def throttled(bench):
    """A host that allows 20 requests a second and answers the rest with 429."""
    pages, rate = bench.size(300, quick=80), 20

    def crawl(name, **behaviour):
        with generated(bench, pages=pages, rate=rate, **behaviour) as site:
            if name == "skitter":
                run = bench.run(command_line(bench, site.pages, *TITLES))
            else:
                run = bench.run(peer(bench, name, site.pages))
            got = len({record["url"] for record in run.records()})
            notes = {"Lost": pages - got, "Refusals": site.log()["refused"]}
            if got == pages:
                notes["Of ideal time"] = f"{run.seconds / (pages / rate):.2f}x"
            return run.row(got, notes)

    contenders = {
        "skitter": partial(crawl, "skitter"),
        "skitter, given Retry-After": partial(crawl, "skitter", retry_after=1),
        "Scrapy": partial(crawl, "scrapy"),
        "Crawlee": partial(crawl, "crawlee"),
    }
    yield bench.compare("A host that allows 20 requests a second", contenders, ratios=False)


@scenario
def slow_host(bench):
    """A fast host, alone and behind 20,000 URLs of a host that takes 2 s."""
    with (
        generated(bench, pages=bench.size(15_000, quick=2000)) as fast,
        generated(bench, pages=20_000, latency=2, robots_latency=0) as slow,
    ):

        def crawl(ahead):
            until = ("--until", fast.origin, len(fast.pages))
            run = bench.run(library(bench, [*ahead, *fast.starts], *until))
            served = fast.log()["served"]
            if len(served) != len(fast.pages):
                raise BenchError(f"the fast host served {len(served)} of {len(fast.pages)} pages")
            notes = {
                "First page after s": served[0] - run.started,
                "Slow requests": len(slow.log()["served"]),
            }
            return replace(run.row(len(served), notes), seconds=served[-1] - served[0])

        contenders = {"alone": partial(crawl, []), "behind": partial(crawl, slow.pages)}
        yield bench.compare("A fast host's pages, first to last", contenders)


@scenario
def memory(bench):
    """A handler that holds 20 MB a page, with and without a memory limit."""
    limit = 400
    with generated(bench, hosts=20, pages=bench.size(20, quick=5)) as site:
        holding = partial(library, bench, site.starts, "--hold-mb=20")
        commands = {
            f"limit of {limit} MB": holding("--limit-mb", limit),
            "no limit, 100 at once": holding("--fixed=100"),
        }
        table = bench.compare("A handler that holds 20 MB", site.crawls(commands), ratios=False)
        yield table
        if (peak := next(iter(table.rows.values())).peak_mb) > limit:
            raise BenchError(f"the crawl took {peak:.0f} MB with a limit of {limit} MB")
