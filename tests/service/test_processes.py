"""`skitter serve` as a process: starting, draining, being killed, and having replicas."""

import json
import re
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import html
from tests.service.support import Api, Door, numbered, until, urls_of


def test_a_token_is_made_up_for_loopback(spawn):
    service = spawn(env={}).wait()
    token = re.search(r"Token: (\S{32})", service.log.read_text())[1]
    with Api(service.url, token) as api:
        assert api.get("/metrics").status_code == 200
    assert service.url.startswith("http://127.0.0.1:")
    assert service.operator.get("/metrics").status_code == 401


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--host=0.0.0.0", "SKITTER_TOKEN"),
        ("--rate=0", "rate"),
        ("--allow-network=lan", "10.0.0.0/8"),
    ],
)
def test_bad_usage(spawn, option, said):
    service = spawn(option, env={})
    assert service.process.wait(60) == 2
    assert said in service.log.read_text()


def test_the_other_commands_do_not_import_the_server():
    code = "import sys, skitter.cli.app; assert not {'fastapi', 'mcp', 're2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("ending", ["input", "signal"])
def test_mcp_ends_when_its_client_wants(ending):
    command = [sys.executable, "-m", "skitter", "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as mcp:
        mcp.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert json.loads(mcp.stdout.readline())["id"] == 1
        mcp.stdin.close() if ending == "input" else mcp.terminate()
        assert mcp.wait(30) == (0 if ending == "input" else -signal.SIGTERM)


def half_open_site(serve, door):
    """An index and sixty pages, of which the last thirty wait for the door."""
    return serve(numbered(60) | {f"/{number}": door for number in range(30, 60)})


def completed(api, job):
    return api.get(job, params={"limit": 1}).json()["completed"]


def test_a_kill_in_mid_job_loses_and_repeats_nothing(spawn, serve, door):
    site, receiver, first = half_open_site(serve, door), serve({"/": ""}), spawn().wait()
    job = first.ann.start(site.url(), sitemap="skip")
    until(lambda: completed(first.ann, job) == 31)
    batch = first.ann.start(
        [site.url("/0"), site.url("/59")], webhook={"url": receiver.url(), "events": ["completed"]}
    )
    first.close()
    door.open()
    ann = spawn().wait().ann
    status = ann.finish(job)
    assert (status["status"], urls_of(status)) == ("completed", sorted(map(site.url, site.routes)))
    assert urls_of(ann.finish(batch)) == [site.url("/0"), site.url("/59")]
    assert {Counter(site.targets)[f"/{number}"] for number in range(1, 30)} == {1}
    assert ann.get("/v2/team/credit-usage").json()["data"]["remainingCredits"] == 10**6 - 63
    until(lambda: receiver.hits)


def test_sigterm_drains(spawn, serve, door):
    site, single, service = half_open_site(serve, door), serve({"/": door}), spawn().wait()
    job = service.ann.start(site.url())
    until(lambda: completed(service.ann, job) == 31)
    with ThreadPoolExecutor() as pool, service.ann.stream("GET", f"{job}/stream") as stream:
        scrape = pool.submit(service.bob.scrape, single.url())
        until(lambda: single.active and "/" in single.targets)
        service.process.send_signal(signal.SIGTERM)
        last = json.loads(list(stream.iter_lines())[-1])
        assert (last["status"], last["next"][-8:]) == ("scraping", "?skip=31")
        door.open()
    assert scrape.result().status_code == 200
    assert service.process.wait(60) == 0
    assert len(site.hits) < 60
    assert spawn().wait().ann.finish(job)["completed"] == 61
    assert {Counter(site.targets)[path] for path in site.routes} == {1}
    assert not re.search("Traceback|error|-token", service.log.read_text())


def test_what_outlasts_the_drain_is_still_answered(start, serve, door):
    service = start()
    with ThreadPoolExecutor() as pool, Api(service.url, "ann-token") as api:
        scrape = pool.submit(api.scrape, serve({"/": door}).url())
        door.wait()
        service.close()
        assert scrape.result().json()["code"] == "SHUTTING_DOWN"


def test_replicas_share_their_jobs(spawn, serve, door, postgres_url):
    one, two = [each.wait() for each in [spawn("--storage", postgres_url) for _ in range(2)]]
    site, receiver = serve(numbered(1) | {"*": door}), serve({"/": ""})
    site.routes["/"] = html("Index", *(f"/p{number}" for number in range(100)))
    site.routes["/robots.txt"] = ""
    job = one.ann.start(site.url(), sitemap="skip", maxConcurrency=2, webhook=receiver.url())
    until(lambda: one.operator.figures()["running"] and two.operator.figures()["running"])
    door.open()
    status = two.ann.finish(job)
    assert len(set(urls_of(status))) == len(status["data"]) == 101
    assert one.operator.figures()["done"] + two.operator.figures()["done"] == 101
    until(lambda: receiver.hits and b"crawl.completed" in receiver.hits[-1].body)

    assert two.ann.document(site.url("/0"))["metadata"]["title"] == "Page 0"

    stuck = Door()
    cancelled = one.ann.start(serve({"/": stuck}).url())
    until(lambda: one.operator.figures()["jobs"] == two.operator.figures()["jobs"] == 1)
    assert two.ann.delete(cancelled).json()["status"] == "cancelled"
    until(lambda: not one.operator.figures()["jobs"])

    orphan = one.ann.start(serve({"/": stuck}).url())
    one.close()
    stuck.open()
    assert two.ann.finish(orphan)["completed"] == 1
    events = Counter(json.loads(hit.body)["type"] for hit in receiver.hits)
    assert events == {"crawl.started": 1, "crawl.page": 101, "crawl.completed": 1}
    assert two.ann.get("/v2/team/credit-usage").json()["data"]["remainingCredits"] == 10**6 - 103
    assert "error" not in two.log.read_text()
