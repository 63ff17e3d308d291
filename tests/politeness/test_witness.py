"""Telling broken URLs from a host that is down, through the real engine."""

import pytest

from skitter import Crawler, Retry
from tests.crawls import following
from tests.servers import Reply, html

QUICK = Retry(backoff=0.01)


async def test_broken_urls_are_given_up_when_another_page_still_works(serve):
    site = serve({"/fine": html("fine"), "/robots.txt": Reply(status=404), "*": Reply(status=503)})
    targets = ["/fine", *(f"/{n}" for n in range(12))]
    results = await Crawler(retry=QUICK).fetch_many([site.url(target) for target in targets])
    assert [r.error and r.error.cause for r in results] == [None] + ["HTTP 503"] * 12


async def test_an_outage_costs_no_page_when_the_witness_is_refused_too(serve):
    def answer(hit):
        asked = site.targets.count("/fine")
        is_up = asked == 1 if hit.target == "/fine" else asked > 1
        return html("page") if is_up else Reply(status=503)

    site = serve({"/robots.txt": Reply(status=404), "*": answer})
    targets = ["/fine", *(f"/{n}" for n in range(12))]
    results = await Crawler(retry=QUICK).fetch_many([site.url(target) for target in targets])
    assert [result.error for result in results] == [None] * 13
    assert site.targets.count("/fine") == 2


@pytest.mark.parametrize(("count", "status"), [(4, "finished"), (200, "stalled")])
async def test_a_host_that_has_given_only_503_is_not_waited_for(serve, monkeypatch, count, status):
    monkeypatch.setattr("skitter.politeness.throttle._BLIND_SECONDS", 0.3)
    site = serve({"/robots.txt": Reply(status=404), "*": Reply(status=503)})
    urls = [site.url(f"/{n}") for n in range(count)]
    run = await Crawler(following(), retry=QUICK).run(urls)
    assert (run.status, run.pending + run.statistics.failed) == (status, count)
    assert len(site.hits) < 100
    site.routes["*"] = html("back")
    assert (await Crawler(following()).run(urls)).statistics.done == count
