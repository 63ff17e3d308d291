"""Tokens, limits and bad input."""

import json
import logging
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from skitter.errors import StorageError
from skitter.service import documents, log, server
from skitter.service.callers import Caller, Turnstile
from skitter.service.refusals import Refusal
from skitter.service.settings import Limits, Settings, parse_callers
from tests.conftest import ROOT
from tests.servers import Reply, html
from tests.service.support import Api, InThread, until

URL = "http://127.0.0.1:1/"


@pytest.fixture(scope="module")
def strict():
    """For requests that are refused before anything is fetched."""
    running = InThread(allow=(), max_pages=100, max_depth=5, max_timeout=60, max_body_bytes=100_000)
    yield running
    running.close()


def test_every_route_needs_a_token(strict):
    paths = strict.ann.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    routes += [("post", "/mcp"), ("get", "/openapi.json"), ("get", "/nowhere"), ("post", "/health")]
    routes += [("get", "/static/%2e%2e/app.py"), ("options", "/v2/scrape")]
    for given_as in (
        None,
        "Bearer wrong",
        "Bearer",
        "Bearer ann-toke",
        "Basic ann-token",
        "ann-token",
    ):
        headers = {"authorization": given_as} if given_as else {}
        for method, path in routes:
            reply = strict.stranger.request(method, path, headers=headers)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
    for path in ("/health", "/", "/static/dashboard.js"):
        assert strict.stranger.get(path).status_code == 200


def test_cors_is_closed_and_all_answers_carry_a_policy(strict):
    origin = {"origin": "https://elsewhere.test", "access-control-request-method": "POST"}
    for reply in (
        strict.ann.options("/v2/scrape", headers=origin),
        strict.stranger.get("/", headers=origin),
        strict.stranger.get("/"),
        strict.stranger.get("/metrics"),
    ):
        assert not [name for name in reply.headers if name.startswith("access-control")]
        [policy] = reply.headers.get_list("content-security-policy")
        assert "default-src 'none'" in policy
        assert reply.headers["x-content-type-options"] == "nosniff"


def test_monitoring_is_the_operators(service, site):
    for method, path in (("get", "/metrics"), ("get", "/monitor"), ("delete", "/monitor/jobs/1")):
        assert service.ann.request(method, path).status_code == 403
    service.ann.crawl(site.url("/guide/"))
    service.bob.scrape(site.url())
    metrics = service.operator.get("/metrics").text
    families = {each.name: each.samples for each in text_string_to_metric_families(metrics)}
    pages = {sample.labels["state"]: sample.value for sample in families["skitter_pages"]}
    assert pages == {"done": 5, "failed": 1, "cancelled": 0}
    assert [sample.labels for sample in families["skitter_page_errors"]] == [{"cause": "HTTP 404"}]
    assert families["skitter_memory_bytes"][0].value > 1e7
    assert "127.0.0.1" not in metrics


SCRAPES = [
    *({name: "x"} for name in ("fetcher", "output", "js_code", "executable", "llm", "apiKey")),
    *({"url": url} for url in ("file:///notes.txt", "javascript:go()", "", "x" * 5000, 1)),
    *({"timeout": value} for value in (0, -1, float("nan"), float("inf"), 60_001, 10**400)),
    *({"headers": {name: "x"}} for name in ("Host", "Content-Length", "Transfer-Encoding", "a b")),
    *({"headers": {name: "x"}} for name in ("Proxy-Authorization", "X-Forwarded-For")),
    {"headers": {"a": "1\r\nHost: other"}},
    {"headers": {"a": "x" * 10_000, "b": "x" * 10_000}},
    {"proxy": "http://127.0.0.2:1"},
    {"mobile": True},
    {"waitFor": 60_000},
    {"maxAge": -1},
    {"includeTags": ["p["]},
    {"includeTags": ["* ~ * * * *"] * 20},
    {"excludeTags": [":is(" * 60 + "p" + ")" * 60]},
    {"actions": [{"type": "wait"}]},
    {"actions": [{"type": "screenshot"}, {"type": "scroll"}]},
]
CRAWLS = [
    *({"limit": value} for value in (0, -1, 101, float("nan"))),
    *({"delay": value} for value in (-1, 61, float("nan"))),
    *({"includePaths": [pattern]} for pattern in ("(", "(?=a)", r"(a)\1", ".{1000}" * 5)),
    {"ignoreRobotsTxt": True},
    {"robotsUserAgent": "other"},
    {"prompt": "the blog"},
    {"url": "\ud800"},
    {"maxDiscoveryDepth": 6},
    {"maxConcurrency": 0},
    {"scrapeOptions": {"args": ["--no-sandbox"]}},
    {"webhook": "file:///notes.txt"},
    {"webhook": {"url": URL, "headers": {"Host": "other"}}},
]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        *(("/v2/scrape", {"url": URL} | fields) for fields in SCRAPES),
        *(("/v2/crawl", {"url": URL} | fields) for fields in CRAWLS),
        *(("/v2/map", {"url": URL} | fields) for fields in ({"limit": 0}, {"timeout": 10**6})),
        *(("/v2/batch/scrape", {"urls": urls}) for urls in ([], [URL] * 101, ["file:///a"])),
        ("/v2/batch/scrape", {"urls": [URL], "appendToId": "1"}),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_a_bad_field_gets_a_400_that_names_it(strict, path, fields):
    headers = {"content-type": "application/json"}
    reply = strict.ann.post(path, content=json.dumps(fields), headers=headers)
    assert reply.status_code == 400
    assert reply.json()["error"].startswith(list(fields)[-1])


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"formats": ["markdown", "summary"]}, "summary"),
        ({"formats": [{"type": "json", "schema": {}}]}, "json"),
        ({"actions": [{"type": "executeJavascript", "script": "1"}]}, "executeJavascript"),
    ],
)
def test_what_we_lack_is_named(strict, fields, name):
    assert f"'{name}' is not supported" in strict.ann.scrape(URL, **fields).json()["error"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 50_000, b'{"\\ud800":1}'])
def test_a_body_that_is_no_request(strict, body):
    reply = strict.ann.post(
        "/v2/scrape", content=body, headers={"content-type": "application/json"}
    )
    assert (reply.status_code, reply.json()["success"]) == (400, False)


@pytest.mark.parametrize("path", ["/v2/scrape", "/mcp"])
def test_bodies_are_capped_as_they_arrive(strict, path):
    assert strict.ann.post(path, content=b" " * 100_001).status_code == 413
    with socket.create_connection(("127.0.0.1", strict.port)) as client:
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ann-token\r\n"
        client.sendall(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
        client.sendall((b"c350\r\n" + b" " * 50_000 + b"\r\n") * 3)  # It never ends.
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def is_closed(client):
    try:
        return not client.recv(1)
    except ConnectionError:
        return True


def test_a_head_that_is_endless_or_never_comes_is_cut_off(strict, monkeypatch):
    with socket.create_connection(("127.0.0.1", strict.port), 15) as client:
        client.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 70_000)
        assert is_closed(client)
    monkeypatch.setattr(server, "_HEAD_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", strict.port), 15) as client:
        assert is_closed(client)


def test_each_caller_has_a_rate(start):
    service = start(rate=0.01)
    replies = [service.ann.get("/v2/crawl/active") for _ in range(2)]
    assert [reply.status_code for reply in replies] == [200, 429]
    assert 1 < int(replies[1].headers["retry-after"]) <= 100
    assert service.bob.get("/v2/crawl/active").status_code == 200


@given(st.lists(st.floats(0, 0.3), max_size=200))
def test_no_pattern_of_calls_beats_the_rate(gaps):
    limits = Limits(rate=5)
    turnstile, caller = Turnstile(limits), Caller("ann", "token", limits)
    now = admitted = 0
    for gap in gaps:
        now += gap
        try:
            with turnstile.admit(caller, now):
                admitted += 1
        except Refusal:
            assert gap < 0.21
    assert admitted <= 5 * (now + 2) + 1


def test_an_overloaded_service_refuses_and_keeps_room_for_others(start, site, serve, door):
    service, slow = start(max_requests=8), serve({"/": door})
    with ThreadPoolExecutor(4) as pool:
        accepted = [pool.submit(service.ann.scrape, slow.url()) for _ in range(4)]
        until(lambda: service.operator.figures()["open_requests"] == 4)
        refused = service.ann.scrape(site.url())
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert service.ann.get("/v2/crawl/active").status_code == 200
        assert service.bob.scrape(site.url()).status_code == 200
        door.open()
    assert [each.result().status_code for each in accepted] == [200] * 4


FETCH = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}


@pytest.mark.parametrize("path", ["/v2/scrape", "/v2/map", "/mcp"])
def test_a_disconnect_stops_the_work(service, serve, door, path):
    asked = {"url": serve({"/": door}).url()}
    if path == "/mcp":
        asked = FETCH | {"params": {"name": "fetch", "arguments": asked}}
    body = json.dumps(asked)
    with socket.create_connection(("127.0.0.1", service.port)) as client:
        client.sendall(
            f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ann-token\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        door.wait()
    budget = service.service.commons.budget
    until(lambda: not budget.current_concurrency and not service.service.work.open)
    figures = service.operator.figures()
    assert (figures["failed"], figures["cancelled"]) == (0, path != "/v2/map")


def test_a_page_past_the_operators_size_fails(start, serve):
    site = serve({"/": Reply(html("Large", text="x" * 2000))})
    assert start(max_page_bytes=1000).ann.scrape(site.url()).json()["code"] == "TOO_LARGE"


@pytest.mark.parametrize(("kind", "status"), [(OSError, 500), (StorageError, 503)])
def test_a_fault_shows_nothing_of_the_server(service, site, monkeypatch, caplog, kind, status):
    def fail(*_):
        raise kind("/srv/secret/place")

    monkeypatch.setattr(documents, "_read", fail)
    reply = service.ann.scrape(site.url())
    assert reply.status_code == status
    assert "secret" not in reply.text
    caplog.records.append(logging.makeLogRecord({"msg": "ann-token http://a:secret@b/\x1b"}))
    logged = "\n".join(map(log._Discreet(["ann-token"]).format, caplog.records))
    assert f"{kind.__name__} in skitter.service.documents" in logged
    assert not [word for word in ("secret", "Traceback", "ann-token", "\x1b") if word in logged]


def test_a_jobs_errors_show_nothing_of_the_server(service, site, monkeypatch):
    monkeypatch.setattr(documents, "_read", lambda *_: open("/srv/secret/place"))  # noqa: SIM115, PTH123
    job = service.ann.start([site.url()])
    service.ann.finish(job)
    errors = service.ann.get(f"{job}/errors")
    assert errors.json()["errors"][0]["code"] == "INTERNAL_ERROR"
    assert "secret" not in errors.text + service.operator.get("/monitor").text


def test_the_security_page_names_tests_that_exist():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/security.md").read_text("utf-8"))
    assert len(named) > 30
    for path, name in named:
        assert f"def {name}(" in (ROOT / "tests" / path).read_text("utf-8"), name


def test_bad_settings_are_refused():
    for value in (0, -1, float("nan"), float("inf"), None):
        with pytest.raises((ValueError, TypeError), match="rate"):
            Limits(rate=value)
    for callers in ("ann", "ann=1,ann=2", "operator=1", "ann=1 bob=1", "a/b=1"):
        with pytest.raises(ValueError, match=r"(?i)caller"):
            Settings(tokens=parse_callers(callers))


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode), ids=lambda mode: mode.value)
def test_generated_requests_get_no_5xx(start, site, mode):
    service = start(
        allow=(), jobs_per_caller=10**6, max_jobs=10**6, daily_pages=10**9, max_timeout=0.3
    )
    with Api(service.url, "operator-token") as api:
        schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    statuses = set()
    for operation in schema.get_all_operations():

        @settings(max_examples=12, phases=[Phase.generate])
        @given(case=operation.ok().as_strategy(generation_mode=mode), has_url=st.booleans())
        def check(case, has_url):
            if has_url and isinstance(case.body, dict):
                case.body |= {"urls": [site.url()]} if "urls" in case.body else {"url": site.url()}
            reply = case.call(
                base_url=service.url, headers={"Authorization": "Bearer operator-token"}
            )
            case.validate_response(reply, checks=[not_a_server_error, response_schema_conformance])
            statuses.add(reply.status_code)

        if mode.is_positive or operation.ok().body or operation.ok().query:
            check()
    assert statuses >= ({200, 400, 403, 404} if mode.is_positive else {400})
