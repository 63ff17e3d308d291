"""Crawls and batches: their bounds, quotas, results and webhooks."""

import hmac
import json
from itertools import pairwise

import pytest

from tests.servers import Reply, html, redirect
from tests.service.support import GUIDE, numbered, until, urls_of


@pytest.mark.parametrize(
    ("fields", "paths"),
    [
        ({}, GUIDE),
        ({"sitemap": "skip"}, GUIDE[:3]),
        ({"sitemap": "only"}, ["/guide/", "/guide/unlinked"]),
        ({"maxDiscoveryDepth": 0}, ["/guide/"]),
        ({"crawlEntireDomain": True}, ["/", "/about", *GUIDE]),
        ({"includePaths": ["^/guide/p", ""]}, ["/guide/", "/guide/pruning"]),
        ({"excludePaths": ["ing$"]}, ["/guide/", "/guide/unlinked"]),
        ({"excludePaths": ["^http.*ing$"], "regexOnFullURL": True}, ["/guide/", "/guide/unlinked"]),
    ],
)
def test_a_crawls_bounds(ann, site, fields, paths):
    assert urls_of(ann.crawl(site.url("/guide/"), **fields)) == [site.url(path) for path in paths]


def test_other_hosts_and_queries(start, serve):
    ann = start(names=dict.fromkeys(["a.test", "sub.a.test", "b.test"], ("127.0.0.1",))).ann
    site = serve()
    own, sub, other = (f"http://{name}.test:{site.port}" for name in ("a", "sub.a", "b"))
    site.routes |= {"/": html("Home", f"{sub}/s", f"{other}/o", "/p?1", "/p?2"), "*": html("Page")}
    site.routes["/o"] = html("Other", "/further")

    def found(**fields):
        return set(urls_of(ann.crawl(f"{own}/", ignoreQueryParameters=True, **fields)))

    assert found() == {f"{own}/", f"{own}/p"}
    assert found(allowSubdomains=True) - found() == {f"{sub}/s"}
    assert found(allowExternalLinks=True) - found() == {f"{sub}/s", f"{other}/o"}


def test_a_pattern_that_would_backtrack_for_ever_is_harmless(ann, serve):
    site = serve({"/": html("Home", "/" + "a" * 200 + "!"), "*": html("Page")})
    assert ann.crawl(site.url(), excludePaths=["^/(a+)+$"])["completed"] == 2


def test_the_operators_depth_holds_unasked(start, serve):
    site = serve({"*": lambda hit: html("Deeper", f"/{len(hit.target) * 'x'}")})
    assert start(max_depth=3).ann.crawl(site.url(), sitemap="skip")["completed"] == 4


def test_a_start_that_fails_or_leaves_says_so(ann, site):
    status = ann.crawl(site.url("/none/"))
    assert (status["status"], status["error"]) == ("failed", "HTTP 404 Not Found")
    site.routes["/old/"] = redirect("/guide/")
    [page] = ann.crawl(site.url("/old/"))["data"]
    assert site.url("/guide/") in page["warning"]
    assert ann.post("/v2/map", json={"url": site.url("/old/")}).json()["warning"] == page["warning"]
    params = {"name": "crawl", "arguments": {"url": site.url("/old/")}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    assert page["warning"] in ann.post("/mcp", json=call).text


def test_links_that_repeat_do_not_fill_the_quota(start, serve):
    menu = [f"/{number}" for number in range(150)]
    site = serve({"/": html("Home", *menu), **dict.fromkeys(menu, html("Page", *menu))})
    ann = start(result_bytes=1 << 20).ann
    for _ in range(2):  # The second start is refused if the first has counted too much.
        status = ann.crawl(
            site.url(), ignoreQueryParameters=True, scrapeOptions={"formats": ["images"]}
        )
        assert (status["status"], status["completed"]) == ("completed", 151)


def test_a_batch_answers_for_every_url(ann, site):
    site.routes["/old"] = redirect("/about")
    urls = [site.origin, site.url("/about"), site.url("/old"), site.url("/about")]
    troubled = [site.url("/gone"), site.url("/guide/private"), "mailto:x"]
    started = ann.post("/v2/batch/scrape", json={"urls": urls + troubled}).json()
    assert started["invalidURLs"] == ["mailto:x"]
    status = ann.finish(started["url"])
    assert (status["status"], status["completed"], status["total"]) == ("completed", 4, 6)
    assert sorted(page["metadata"]["sourceURL"] for page in status["data"]) == sorted(urls)
    errors = ann.get(f"{started['url']}/errors").json()
    assert [errors["errors"][0]["url"], *errors["robotsBlocked"]] == troubled[:2]


def test_the_limit_is_exact_and_next_leads_through_all(start, serve):
    ann = start(settings={"public_url": "https://crawl.test/api/"}).ann
    job = ann.start(serve(numbered(40)).url(), limit=25)
    whole, paged, link = ann.finish(job), [], f"https://crawl.test/api{job}?limit=7"
    while link:
        page = ann.get(link.removeprefix("https://crawl.test/api")).json()
        paged, link = paged + page["data"], page.get("next")
    assert paged == whole["data"]
    assert len(set(urls_of(whole))) == whole["total"] == 25


def test_a_limit_keeps_the_first_links(ann, serve):
    site = serve(numbered(40))
    expected = [site.url(path) for path in ("/", "/0", "/1", "/2")]
    assert urls_of(ann.crawl(site.url(), limit=4, sitemap="skip")) == expected


def test_a_jobs_own_delay_and_ceiling(ann, serve):
    site = serve(numbered(3))
    assert ann.crawl(site.url(), delay=0.2, sitemap="skip")["completed"] == 4
    assert site.hits[-1].time - site.hits[0].time > 0.4
    site = serve(numbered(30))
    assert ann.crawl(site.url(), maxConcurrency=1)["completed"] == 31
    assert site.peak == 1


def test_results_stream_while_the_job_runs(ann, serve, door):
    site = serve({"/": html("Index", "/late"), "/late": door})
    job = ann.start(site.url())
    with ann.stream("GET", f"{job}/stream") as reply:
        assert reply.headers["content-type"] == "application/x-ndjson"
        lines = map(json.loads, reply.iter_lines())
        assert next(lines)["data"]["metadata"]["title"] == "Index"
        door.open()
        rest = list(lines)
    assert [line["data"]["metadata"]["title"] for line in rest if "data" in line] == ["Late"]
    assert (rest[-1]["type"], rest[-1]["status"], rest[-1]["completed"]) == (
        "status",
        "completed",
        2,
    )
    assert len(ann.get(f"{job}/stream", params={"skip": 1}).text.splitlines()) == 2


def test_a_job_is_its_owners_alone(service, site):
    job = service.ann.start(site.url())
    unknown = "/v2/crawl/00000000-0000-4000-8000-000000000000"
    for caller in (service.bob, service.operator):
        for method, ending in (("get", ""), ("get", "/errors"), ("get", "/stream"), ("delete", "")):
            foreign, absent = (caller.request(method, path + ending) for path in (job, unknown))
            assert (foreign.status_code, foreign.text) == (404, absent.text)
    assert service.ann.finish(job)["status"] == "completed"
    assert service.ann.delete(job).status_code == 409


def test_a_cancel_stops_the_work_and_keeps_the_results(service, serve, door):
    ann, site = service.ann, serve({"/": html("Index", "/late"), "/late": door})
    job = ann.start(site.url())
    door.wait()
    assert ann.delete(job).json()["status"] == ann.delete(job).json()["status"] == "cancelled"
    assert service.service.commons.budget.current_concurrency == 0
    assert urls_of(ann.finish(job)) == [site.url()]


def test_jobs_have_a_quota_a_bound_and_a_deadline(start, serve, door):
    service, body = start(jobs_per_caller=1, max_jobs=2), {"url": serve({"/": door}).url()}
    callers = (service.ann, service.ann, service.bob, service.operator)
    replies = [caller.post("/v2/crawl", json=body) for caller in callers]
    assert [reply.status_code for reply in replies] == [200, 429, 200, 503]
    assert all("retry-after" in reply.headers for reply in replies[1::2])
    service.operator.delete(f"/monitor/jobs/{replies[0].json()['id']}")
    assert service.ann.post("/v2/crawl", json=body).status_code == 200
    hurried = start(job_timeout=0.2)
    status = hurried.ann.crawl(body["url"])
    assert (status["status"], status["error"]) == ("failed", "not done within 0.2 s")
    until(lambda: not hurried.service.jobs.crawlers)


def test_credits_are_real(start, serve):
    service, site = start(daily_pages=10), serve(numbered(20))
    ann = service.ann

    def remaining(caller):
        return caller.get("/v2/team/credit-usage").json()["data"]["remainingCredits"]

    ann.document(site.url())
    ann.crawl(site.url(), maxDiscoveryDepth=0)
    assert (remaining(ann), remaining(service.bob)) == (8, 10)
    assert ann.post("/v2/batch/scrape", json={"urls": [site.url()] * 9}).status_code == 429
    status = ann.crawl(site.url())
    assert (status["completed"], status["warning"]) == (8, "credits were left for 8 pages")
    assert remaining(ann) == 0
    for path in ("/v2/scrape", "/v2/map", "/v2/crawl"):
        reply = ann.post(path, json={"url": site.url()})
        assert (reply.status_code, reply.json()["code"]) == (429, "NO_CREDITS")


def test_stored_results_have_a_quota(start, serve, door):
    service = start(result_bytes=5000)
    site = serve({"/": html("Links", *(f"/{number}" for number in range(50))), "*": door})
    site.routes["/robots.txt"] = ""
    status = service.ann.crawl(site.url())
    assert (status["status"], status["completed"]) == ("failed", 1)
    assert "quota" in status["error"]
    assert service.ann.post("/v2/crawl", json={"url": site.url()}).json()["code"] == "RESULT_QUOTA"
    assert service.bob.crawl(site.url(), maxDiscoveryDepth=0)["status"] == "completed"


def test_a_repeated_start_with_one_key_is_one_job(service, site):
    def job_of(caller, key):
        headers = {"x-idempotency-key": key}
        return caller.post("/v2/crawl", json={"url": site.url()}, headers=headers).json()["id"]

    first = job_of(service.ann, "1")
    assert job_of(service.ann, "1") == first
    assert first not in (job_of(service.ann, "2"), job_of(service.bob, "1"))


def test_expired_results_leave_nothing_behind(start, site):
    service = start(keep_results=0.5)
    job = service.ann.start(site.url(), scrapeOptions={"storeInCache": False})
    until(lambda: service.ann.get(job).status_code == 404)
    service.close()
    rows = service.service.commons.storage.database._connection.rows
    for table in ("items", "requests", "entries", "service_jobs", "service_orders"):
        assert rows(f"SELECT * FROM {table}") == []
    assert rows("SELECT name FROM storages WHERE name LIKE '%job-%'") == []


def events_at(receiver, last):
    until(lambda: receiver.hits and json.loads(receiver.hits[-1].body)["type"].endswith(last))
    return [json.loads(hit.body) for hit in receiver.hits]


def test_webhooks_are_ordered_and_signed(ann, site, serve):
    receiver = serve({"/hook": ""})
    hook = {"url": receiver.url("/hook"), "headers": {"X-Key": "k"}, "metadata": {"order": 7}}
    job = ann.start(site.url("/guide/"), webhook=hook)
    events = events_at(receiver, "completed")
    kinds = ["crawl.started", *["crawl.page"] * 4, "crawl.completed"]
    assert [event["type"] for event in events] == kinds
    assert [page for event in events for page in event["data"]] == ann.finish(job)["data"]
    assert len({event["webhookId"] for event in events}) == 6
    secret = ann.get("/v2/team/webhook-secret").json()["secret"].encode()
    for hit, event in zip(receiver.hits, events, strict=True):
        signature = hmac.new(secret, hit.body, "sha256").hexdigest()
        assert hit.headers["x-firecrawl-signature"] == f"sha256={signature}"
        assert (hit.headers["x-key"], event["metadata"], event["id"]) == (
            "k",
            {"order": 7},
            job[-36:],
        )


def test_webhooks_are_retried_after_growing_pauses(ann, site, serve):
    statuses = [500, 502, 200]
    receiver = serve({"/": lambda hit: Reply(status=statuses.pop(0))})
    ann.start([site.url()], webhook={"url": receiver.url(), "events": ["completed"]})
    until(lambda: not statuses)
    assert len({hit.body for hit in receiver.hits}) == 1
    assert json.loads(receiver.hits[0].body)["type"] == "batch_scrape.completed"
    first, second = (later.time - hit.time for hit, later in pairwise(receiver.hits))
    assert first >= 1
    assert second >= 2


def test_a_receiver_that_is_gone_is_spared_the_pages(ann, site, serve, monkeypatch):
    monkeypatch.setattr("skitter.service.webhooks._TRIES", 2)
    receiver = serve({"/": Reply(status=500)})
    ann.start(site.url("/none/"), webhook=receiver.url())
    events = events_at(receiver, "failed")
    assert [event["type"] for event in events] == ["crawl.started"] * 2 + ["crawl.failed"]
    assert (events[-1]["success"], events[-1]["error"]) == (False, "HTTP 404 Not Found")
