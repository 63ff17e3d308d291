"""Single pages and maps."""

import gc
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from skitter.errors import StorageError
from skitter.response import Response
from skitter.service import documents
from skitter.storage.sql.cache import SqlCache
from tests.browser.helpers import filled
from tests.servers import Reply, html, redirect
from tests.service.support import numbered, sitemap, text, until


def test_choosing_the_content(ann, site):
    def markdown(**fields):
        return ann.document(site.url("/guide/pruning"), **fields)["markdown"]

    assert "Copyright" in markdown(onlyMainContent=False)
    assert markdown(includeTags=["h1", "footer"]) == "# Pruning\n\nCopyright of the orchard"
    assert "canker" in markdown()
    assert "canker" not in markdown(excludeTags=[".tip"])


def test_what_clients_send_unasked_is_accepted(ann, site):
    unasked = {
        "origin": "n8n",
        "integration": "dify",
        "proxy": "basic",
        "parsers": ["pdf"],
        "blockAds": True,
        "mobile": False,
        "fastMode": False,
        "removeBase64Images": True,
        "waitFor": 0,
        "actions": [],
        "headers": {},
        "includeTags": None,
        "timeout": 30000,
        "formats": [{"type": "markdown"}],
        "zeroDataRetention": False,
    }
    page = ann.document(site.url(), location={"country": "DE", "languages": ["de"]}, **unasked)
    assert "location.country" in page["warning"]
    assert site.hits[-1].headers["accept-language"] == "de"


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [("/gone", 424, "HTTP_404"), ("/guide/private", 403, "ROBOTS_TXT"), ("/bad", 424, "HTTP_500")],
)
def test_a_failed_page_is_no_success(ann, site, path, status, code):
    site.routes["/bad"] = Reply(status=500)
    reply = ann.scrape(site.url(path))
    assert (reply.status_code, reply.json()["code"], reply.json()["success"]) == (
        status,
        code,
        False,
    )


def test_tls_is_verified_whatever_the_caller_says(ann, serve):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    site = serve({"*": html("Secure")}, tls=context)
    assert ann.scrape(site.url(), skipTlsVerification=True).json()["code"] == "BAD_CERTIFICATE"
    assert not site.hits


def test_max_age_only_shortens_freshness(service, serve):
    lasting = Reply(html("Lasting"), headers={"Cache-Control": "max-age=600"})
    site = serve({"/lasting": lasting, "/plain": html("Plain")})

    def state(caller, path, **fields):
        return caller.document(site.url(path), **fields)["metadata"]["cacheState"]

    assert [state(service.ann, "/lasting"), state(service.bob, "/lasting")] == ["miss", "hit"]
    assert state(service.ann, "/lasting", maxAge=0) == "miss"
    assert state(service.ann, "/lasting", storeInCache=False) == "miss"
    assert [state(service.ann, "/plain", maxAge=10**9) for _ in range(2)] == ["miss", "miss"]


def test_callers_share_no_credentials_or_cookies(service, serve):
    def greet(hit):
        who = hit.headers["authorization"] or hit.headers["cookie"] or "nobody"
        return Reply(html(who), headers={"Cache-Control": "max-age=600"})

    login = Reply(status=302, headers={"Location": "/", "Set-Cookie": "user=ann"})
    site = serve({"/": greet, "/login": login})

    def title(caller, path="/", **fields):
        return caller.document(site.url(path), **fields)["metadata"]["title"]

    assert title(service.ann, "/login") == "user=ann"
    assert title(service.ann, headers={"Authorization": "key"}) == "key"
    assert title(service.bob) == title(service.ann) == "nobody"


def test_a_callers_headers_cannot_switch_off_robots_txt(ann, serve):
    def rules(hit):
        return Reply(status=404) if hit.headers["x-mode"] else text("User-agent: *\nDisallow: /")

    site = serve({"/robots.txt": rules, "/": html("Private")})
    assert ann.scrape(site.url(), headers={"X-Mode": "other"}).json()["code"] == "ROBOTS_TXT"


def test_credentials_in_a_url_are_used_and_never_shown(service, site):
    def url(path):
        return site.url(path).replace("//", "//ann:hunter2@")

    replies = [service.ann.scrape(url("/about")), service.ann.scrape(url("/gone"))]
    assert site.hits[-1].headers["authorization"].startswith("Basic ")
    for job in (service.ann.start(url("/guide/")), service.ann.start([url("/"), url("/gone")])):
        service.ann.finish(job)
        replies += [service.ann.get(job), service.ann.get(f"{job}/errors")]
    replies += [service.operator.get("/monitor"), service.ann.scrape("ftp://ann:hunter2@x/")]
    assert not [reply.text for reply in replies if "hunter2" in reply.text]


def test_a_deadline_ends_the_fetch(service, serve, door):
    reply = service.ann.scrape(serve({"/": door}).url(), timeout=300)
    assert (reply.status_code, reply.json()["code"]) == (408, "TIMEOUT")
    assert service.service.commons.budget.current_concurrency == 0


def test_one_scrape_ends_without_harm_to_the_callers_others(service, serve, door):
    site = serve({"/slow": door, "/": html("Quick")})
    with ThreadPoolExecutor() as pool:
        patient = pool.submit(service.ann.document, site.url("/slow"))
        assert service.ann.scrape(site.url("/slow"), timeout=100).status_code == 408
        assert service.ann.document(site.url())["metadata"]["title"] == "Quick"
        until(lambda: service.operator.figures()["running"] == 1)
        door.open()
    assert patient.result()["metadata"]["title"] == "Late"


def test_large_pages_are_read_two_at_a_time(ann, serve, monkeypatch):
    site, threads, read = serve({"*": "<p>word " * 140_000}), set(), documents._read

    def noting(page, order):
        threads.add(threading.get_ident())
        time.sleep(0.2)
        return read(page, order)

    monkeypatch.setattr(documents, "_read", noting)
    status = ann.crawl([site.url(f"/{number}") for number in range(5)], formats=["links"])
    assert (status["completed"], len(threads)) == (5, 2)


def test_a_site_that_was_down_is_soon_tried_again(ann, serve):
    site = serve({"/robots.txt": Reply(status=500), "/": html("Back")})
    assert ann.scrape(site.url()).status_code == 424
    del site.routes["/robots.txt"]
    until(lambda: ann.scrape(site.url()).status_code == 200)


def test_a_scrape_frees_its_page_without_the_collector(ann, site):
    def pages():
        return sum(isinstance(each, Response) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = pages()
        for _ in range(20):
            ann.document(site.url("/about"))
        assert pages() - before < 5
    finally:
        gc.enable()


def test_a_storage_that_fails_is_a_503_and_then_forgotten(service, site, monkeypatch):
    async def fail(*_):
        raise StorageError("away")

    with monkeypatch.context() as patch:
        patch.setattr(SqlCache, "get", fail)
        assert service.ann.scrape(site.url()).json()["code"] == "STORAGE_UNAVAILABLE"
    assert service.ann.scrape(site.url()).status_code == 200


def test_a_pause_past_the_deadline_is_not_waited_for(service, ann, serve):
    site = serve({"/": Reply(status=429, headers={"Retry-After": "600"})})
    reply = ann.scrape(site.url(), timeout=200_000)
    assert (reply.status_code, reply.json()["code"]) == (429, "HOST_PAUSED")
    assert 500 < int(reply.headers["retry-after"]) <= 600
    until(lambda: not any(pace.users for pace in service.service.commons.politeness.hosts()))


def test_a_large_job_does_not_hold_up_a_single_page(start, serve):
    service = start(settings={"max_concurrency": 2})
    site = serve({"*": html("Page")})
    job = service.ann.start([site.url(f"/{number}") for number in range(20_000)])
    until(lambda: len(site.hits) > 10)
    assert service.bob.document(site.url("/single"))["markdown"]
    assert service.ann.get(job, params={"limit": 1}).json()["completed"] < 10_000


def test_callers_share_each_hosts_ceiling(start, serve, door):
    service, site = start(settings={"max_per_host": 2}), serve({"/": door})
    with ThreadPoolExecutor(6) as pool:
        callers = [service.ann, service.bob] * 3
        replies = [pool.submit(caller.scrape, site.url()) for caller in callers]
        until(lambda: service.operator.figures()["open_requests"] == 6)
        door.wait()
        door.open()
    assert [reply.result().status_code for reply in replies] == [200] * 6
    assert site.peak <= 2


def links(api, url, **fields):
    reply = api.post("/v2/map", json={"url": url, **fields})
    assert reply.status_code == 200, reply.text
    return sorted("/" + link["url"].split("/", 3)[3] for link in reply.json()["links"])


def test_a_map_takes_sitemaps_and_links_as_asked(ann, site):
    guide = site.url("/guide")
    site.routes["/guide"] = redirect("/guide/")
    assert links(ann, guide, sitemap="skip") == ["/guide/", "/guide/grafting", "/guide/pruning"]
    assert links(ann, guide, sitemap="only") == ["/guide/", "/guide/unlinked"]
    assert links(ann, site.url(), search="grafting", limit=1) == ["/guide/grafting"]
    assert ann.post("/v2/map", json={"url": site.url("/none/")}).json()["code"] == "HTTP_404"


def test_a_full_map_fetches_no_more(ann, serve):
    site = serve(numbered(1))
    site.routes["/sitemap.xml"] = sitemap(*(site.url(f"/p{number}") for number in range(500)))
    assert len(links(ann, site.url(), limit=100)) == 100
    assert len(site.hits) < 50


def test_a_map_that_runs_out_of_time_says_so(ann, serve, door):
    site = serve({"/": html("Index", "/slow"), "/slow": door})
    mapped = ann.post("/v2/map", json={"url": site.url(), "timeout": 3000}).json()
    assert [link["url"] for link in mapped["links"]] == [site.url(), site.url("/slow")]
    assert "within 3 s" in mapped["warning"]


def test_the_browser_its_actions_and_artifacts(chromium, service, serve):
    form = (
        "<title>Form</title><input id=name><p id=out>nothing yet</p>"
        "<button onclick=\"out.textContent = 'Hello ' + document.querySelector('input').value\">Go"
    )
    remember = filled("").replace(
        "''", "localStorage.seen ?? 'first'; localStorage.seen = 'again'; root.textContent += ''"
    )
    site = serve({"/app": filled("From a script"), "/form": form, "/remember": remember})
    ann = service.ann
    assert "From a script" in ann.document(site.url("/app"))["markdown"]
    for caller in (ann, service.bob):
        assert caller.document(site.url("/remember"), waitFor=1)["markdown"].startswith("first")
    actions = [
        {"type": "wait", "selector": "#name"},
        {"type": "click", "selector": "#name"},
        {"type": "write", "text": "Ann"},
        {"type": "press", "key": "Tab"},
        {"type": "scroll"},
        {"type": "click", "selector": "button"},
        {"type": "pdf"},
    ]
    formats = ["rawHtml", {"type": "screenshot", "fullPage": True}]
    page = ann.document(site.url("/form"), actions=actions, formats=formats)
    assert ">Hello Ann<" in page["rawHtml"]
    for link, start in ((page["screenshot"], b"\x89PNG"), (page["actions"]["pdfs"][0], b"%PDF")):
        reply = ann.get(link)
        assert reply.content.startswith(start)
        assert reply.headers["content-disposition"].startswith("attachment")
        assert (service.bob.get(link).status_code, service.stranger.get(link).status_code) == (
            404,
            401,
        )
    selector = "'); document.title = 'ran'; ('"
    refused = ann.scrape(site.url("/form"), actions=[{"type": "click", "selector": selector}])
    assert (refused.status_code, refused.json()["code"]) == (400, "INVALID_SELECTOR")
    until(lambda: service.operator.figures()["tabs"] == 0)


def test_a_job_cannot_take_every_tab(chromium, service, serve):
    sites = [serve({"*": html("Page")}) for _ in range(40)]
    job = service.ann.start([site.url() for site in sites[1:]], waitFor=200_000)
    until(lambda: service.operator.figures()["busy_tabs"] >= 6)
    assert service.bob.document(sites[0].url(), waitFor=1, timeout=60_000)["markdown"]
    service.ann.delete(job)
    assert service.operator.figures()["busy_tabs"] == 0


def test_artifacts_have_a_quota_and_expire(chromium, start, site):
    service = start(artifact_bytes=100)
    assert service.ann.scrape(site.url(), formats=["screenshot"]).json()["code"] == "ARTIFACT_QUOTA"
    job = service.ann.start([site.url()], formats=["screenshot"])
    assert service.ann.finish(job)["data"] == []
    assert service.ann.get(f"{job}/errors").json()["errors"][0]["code"] == "ARTIFACT_QUOTA"
    ann = start(keep_results=3).ann
    [of_job] = ann.crawl([site.url()], formats=["screenshot"])["data"]
    assert ann.get(of_job["screenshot"]).status_code == 200
    for page in (ann.document(site.url(), formats=["screenshot"]), of_job):
        until(lambda: ann.get(page["screenshot"]).status_code == 404)  # noqa: B023
