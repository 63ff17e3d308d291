"""A site that misbehaves in every way at once, and a crawler that keeps being killed."""

import collections
import gzip
import json
import random
import time

import pytest

from tests.crawls import cli, records, start_and_wait
from tests.servers import Reply, html, redirect

SIZE = 100


def stall(page):
    yield page[:40]
    time.sleep(3)
    yield page[40:]


FAULTS = {
    "reset": lambda page, target: None,
    "cut short": lambda page, target: Reply(
        [page[:40]], headers={"Content-Length": str(len(page))}
    ),
    "cut gzip": lambda page, target: Reply(
        gzip.compress(page)[:-20], headers={"Content-Encoding": "gzip"}
    ),
    "cut chunks": lambda page, target: Reply(
        [b"ff\r\n", page[:40]], headers={"Transfer-Encoding": "chunked"}
    ),
    "bad length": lambda page, target: Reply([page], headers={"Content-Length": "many"}),
    "stall": lambda page, target: Reply(stall(page)),
    "500": lambda page, target: Reply(page, 500),
    "502": lambda page, target: Reply(page, 502),
    "loop": lambda page, target: redirect(target),
}


class FaultySite:
    """Some pages always fail in one way, others only at first, and 5xx answers come in bursts."""

    def __init__(self, seed):
        dice = random.Random(seed)
        self.targets = [f"/{n}" for n in range(SIZE)]
        self.plans = {
            target: (dice.choice(list(FAULTS)), dice.choice([0] * 12 + [1, 1, 2, 10**6]))
            for target in self.targets
        }
        self.bursts = {start + n for start in dice.sample(range(5, SIZE), 3) for n in range(6)}
        self.tries = collections.Counter()

    def answer(self, hit):
        if hit.target == "/":
            return html("start", *self.targets)
        if hit.target not in self.plans:
            return Reply(status=404)
        self.tries[hit.target] += 1
        if self.tries.total() in self.bursts:
            return Reply(status=503)
        page = html(hit.target, "/", text=f"The whole of {hit.target}, to its last word.").encode()
        fault, times = self.plans[hit.target]
        return FAULTS[fault](page, hit.target) if self.tries[hit.target] <= times else page


@pytest.mark.parametrize("seed", [1, 2])
def test_every_page_ends_as_one_record_or_one_named_failure(serve, seed):
    faulty, dice = FaultySite(seed), random.Random(seed)
    site = serve({"*": faulty.answer})
    arguments = ["crawl", site.url(), "-o", "out.jsonl", "--timeout", 2, "--retries", 2]
    for _ in range(3):
        process = start_and_wait(arguments, site, dice.randint(1, SIZE // 4))
        process.kill()
        process.communicate()
    assert cli(*arguments).returncode == 1
    run = json.loads(cli("status", "--json").stdout)
    failures = json.loads(cli("status", "--json", run["id"]).stdout)["failures"]
    pages = [record for record in records("out.jsonl") if record["depth"]]
    assert sorted(each["url"] for each in pages + failures) == sorted(map(site.url, faulty.targets))
    assert all("to its last word." in record["markdown"] for record in pages)
    assert (run["statistics"]["done"], run["statistics"]["failed"]) == (
        len(pages) + 1,
        len(failures),
    )
    hopeless = {site.url(target) for target, (_, times) in faulty.plans.items() if times > 2}
    failed = {failure["url"] for failure in failures}
    assert hopeless <= failed <= {site.url(t) for t, (_, times) in faulty.plans.items() if times}
    assert all(failure["cause"] != "error" and failure["message"] for failure in failures)
