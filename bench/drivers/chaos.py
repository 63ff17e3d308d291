"""chaos.py SKITTER PAGES: crawl with three machines while things break, and check the outcome.

Run it as root in an empty network namespace. Each worker has a namespace and a host name of its
own, with one cable to the site and one to the database. So a worker that is cut off from the
database could still press the site.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from tests.postgres_server import PASSWORD, Server, query
from tests.servers import Site, html

DATABASE, SITE, LIMIT, CUT_SECONDS = "10.77.0.1", "10.77.0.2", 8, 20
skitter, pages = sys.argv[1], int(sys.argv[2])


def run(command, inside=None):
    entering = ["nsenter", "-t", str(inside), "-n", "-u"] if inside else []
    subprocess.run([*entering, *command.split()], check=True)


def wait_until(condition, what):
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > 600:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)
    return time.monotonic() - began


def start(stack, command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def machine(stack, number):
    """The id of a process whose namespaces are the machine."""
    command = ["unshare", "-n", "-u", "sh", "-c", "echo; exec sleep 3600"]
    holder = start(stack, command, stdout=subprocess.PIPE)
    holder.stdout.readline()
    run(f"hostname machine{number}", holder.pid)
    run("ip link set lo up", holder.pid)
    for name, net, target in (("db", 78, DATABASE), ("site", 79, SITE)):
        subnet = f"10.{net}.{number}"
        run(f"ip link add {name}{number} type veth peer name {name} netns {holder.pid}")
        run(f"ip address add {subnet}.1/24 dev {name}{number}")
        run(f"ip link set {name}{number} up")
        run(f"ip address add {subnet}.2/24 dev {name}", holder.pid)
        run(f"ip link set {name} up", holder.pid)
        run(f"ip route add {target} via {subnet}.1", holder.pid)
    return holder.pid


def page(hit):
    if not hit.target[1:].isdigit():
        return ""
    time.sleep(0.01)
    number = int(hit.target[1:])
    return html(
        f"p{number}", *(f"/{n}" for n in range(10 * number + 1, 10 * number + 11) if n < pages)
    )


def is_registered(process):
    try:
        sql = "SELECT 1 FROM workers WHERE role = 'worker' AND pid = %s"
        return bool(query(url, sql, process.pid))
    except psycopg.errors.UndefinedTable:
        return False


def check(is_true, what):
    if not is_true:
        sys.exit(f"not so: {what}")


run("ip link set lo up")
for address in (DATABASE, SITE):
    run(f"ip address add {address}/32 dev lo")
with ExitStack() as stack:
    server = stack.enter_context(closing(Server(hosts=(DATABASE,), parent="/var/tmp")))
    site = stack.enter_context(closing(Site({"*": page}, host=SITE)))
    url, workers = server.new_database(), []
    for number, pid in enumerate([machine(stack, number) for number in range(3)]):
        crawl = [skitter, "crawl", site.url("/0"), "-o", f"{number}.jsonl", "--storage", url]
        options = ["--no-sitemap", "--max-per-host", str(LIMIT), "--user-agent", f"worker{number}"]
        log = stack.enter_context(Path(f"{number}.log").open("w"))
        command = ["nsenter", "-t", str(pid), "-n", "-u", *crawl, *options]
        workers.append(start(stack, command, stderr=log))
    wait_until(lambda: all(map(is_registered, workers)) and len(site.hits) > pages / 20, "a start")

    workers[0].kill()
    run("ip link set db1 down")
    cut_at = time.monotonic()
    takeover = wait_until(lambda: not any(map(is_registered, workers[:2])), "the takeover")
    taken_at = time.monotonic()
    time.sleep(max(0, cut_at + CUT_SECONDS - time.monotonic()))
    healed_at = time.monotonic()
    run("ip link set db1 up")
    wait_until(lambda: is_registered(workers[1]) or workers[1].poll() is not None, "the return")
    check(workers[2].poll() is None, "the crawl lasted until the restart")
    server.stop("immediate")
    time.sleep(2)
    server.start()
    restarted_at = time.monotonic()

    for number in (1, 2):
        status, said = workers[number].wait(600), Path(f"{number}.log").read_text()
        check(status == 0 and PASSWORD not in said, f"worker {number} ended well: {said}")
        with Path(f"{number}.jsonl").open() as lines:
            found = Counter(json.loads(line)["title"] for line in lines)
        check(found == Counter(f"p{n}" for n in range(pages)), "every page is there exactly once")
    cut_off = [hit.time for hit in site.hits if hit.headers["user-agent"] == "worker1"]
    check(site.peak <= LIMIT, f"the site's peak of {site.peak} is within its limit")
    check(takeover <= 15, f"a takeover after {takeover:.1f} s is within 15 s")
    check(not any(taken_at < at < healed_at for at in cut_off), "without a lease, nothing starts")
    check(max(cut_off) > restarted_at, "the worker that was cut off went on")
    again = sum(hit.target[1:].isdigit() for hit in site.hits) - pages
    print(json.dumps({"Takeover s": takeover, "Most at once": site.peak, "Fetched again": again}))
