"""Crawlers that have nothing in common but their storage."""

import asyncio
import time
from itertools import count, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skitter
from skitter import Crawler, Politeness
from skitter.politeness import HostPace
from skitter.storage.sql.shares import Claim, settle_claim
from tests.crawls import following, numbered, page_hits, slow, titles, tree, until
from tests.scale.support import marking, together
from tests.servers import Reply, html, redirect


def slow_tree(size, seconds=0.02, fan=10):
    return {path: slow(seconds, page) for path, page in tree(size, fan).items()}


def three(place, **politeness):
    return [marking(storage=place, politeness=Politeness(**politeness)) for _ in range(3)]


@pytest.mark.parametrize("limit", [1, 4])
async def test_each_page_once_and_the_hosts_limit_for_all(serve, place, limit):
    site = serve(slow_tree(60 * limit))
    runs = await together(three(place, max_per_host=limit), site.url("/0"))
    for run in runs:
        assert (run.id, run.status) == (runs[0].id, "finished")
        assert await titles(run) == numbered(60 * limit)
    assert len(page_hits(site)) == 60 * limit
    assert site.peak == limit
    assert len({item["by"] for item in await runs[0].dataset.values()}) > 1
    assert (await skitter.open_run(storage=place)).status == "finished"


async def test_other_crawls_and_streams_count_towards_a_hosts_limit(serve, postgres_url):
    site = serve(slow_tree(80))
    first, second, third = three(postgres_url, max_per_host=3)
    one, two, results = await asyncio.gather(
        first.run(site.url("/0"), name="one"),
        second.run(site.url("/0"), name="two"),
        third.fetch_many([site.url(f"/{n}") for n in range(80)]),
    )
    assert await titles(one) == await titles(two) == sorted(r.page.title for r in results)
    assert site.peak == 3


async def test_the_target_of_redirects_has_its_limit_too(serve, place):
    target = serve({"*": lambda hit: slow(0.02, html(hit.target))(hit)})
    sites = [serve({f"/{n}": redirect(target.url(f"/{s}-{n}")) for n in range(20)}) for s in "abc"]
    starts = [site.url(f"/{n}") for site in sites for n in range(20)]
    runs = await together(three(place, max_per_host=2), starts)
    assert (runs[0].statistics.done, target.peak) == (60, 2)


@pytest.mark.parametrize("source", ["option", "robots.txt"])
async def test_a_delay_holds_between_workers(serve, place, source, monkeypatch):
    monkeypatch.setattr("skitter.engine.shares._TURN_SECONDS", 0.3)
    site, booked = serve(tree(30, 30)), []
    if source == "robots.txt":
        site.routes["/robots.txt"] = Reply("User-agent: *\nCrawl-delay: 0.1", type="text/plain")
    start = HostPace.start
    monkeypatch.setattr(
        HostPace,
        "start",
        lambda pace, now: (booked.append((now, pace, pace.interval)), start(pace, now)),
    )
    runs = await together(three(place, delay=0.1 * (source == "option")), site.url("/0"))
    assert await titles(runs[0]) == numbered(30)
    spaced = [(now, pace) for now, pace, interval in booked if interval]
    assert len(spaced) >= 30
    assert len({pace for _, pace in spaced}) > 1
    assert min(later[0] - earlier[0] for earlier, later in pairwise(spaced)) > 0.0999


async def test_retry_after_pauses_every_worker(serve, place):
    pages, turns, refusals = slow_tree(300), count(1), []

    def answer(hit):
        # By turn, since any one page may be among the last that the workers reach.
        if next(turns) != 100:
            return pages[hit.target](hit)
        refusals.append(hit.time)
        return Reply(status=429, headers={"Retry-After": "4"})

    site = serve(dict.fromkeys(pages, answer))
    runs = await together(three(place), site.url("/0"))
    assert await titles(runs[0]) == numbered(300)
    [refused] = refusals
    assert [hit.target for hit in site.hits if 1.5 < hit.time - refused < 4] == []
    assert len([hit for hit in site.hits if hit.time - refused > 4]) > 20


async def test_a_pause_too_long_to_wait_for_stalls_every_worker(serve, place):
    site = serve(slow_tree(300))
    site.routes["/50"] = Reply(status=429, headers={"Retry-After": "5000"})
    runs = await together(three(place), site.url("/0"))
    assert [run.status for run in runs] == ["stalled"] * 3
    assert (await skitter.open_run(storage=place)).status == "stalled"


async def test_retry_after_outlasts_a_resume_of_a_single_worker(serve):
    site = serve(tree(2))
    site.routes["/1"] = Reply(status=429, headers={"Retry-After": "5000"})
    assert (await Crawler(following()).run(site.url("/0"))).status == "stalled"
    asked = len(site.hits)
    run = await Crawler(following()).run(site.url("/0"))
    assert (run.is_resumed, run.status, len(site.hits)) == (True, "stalled", asked)


@pytest.mark.parametrize("limit", [1, 7, 90])
async def test_nobody_fetches_past_the_page_limit(serve, place, limit):
    site = serve(slow_tree(150))
    runs = await together(three(place), site.url("/0"), max_pages=limit)
    assert [(run.status, run.statistics.done) for run in runs] == [("limited", limit)] * 3
    assert len(page_hits(site)) == len(await titles(runs[0])) == limit
    again = await together(three(place), site.url("/0"))
    assert (again[0].id, await titles(again[0])) == (runs[0].id, numbered(150))
    assert len(page_hits(site)) == 150


async def test_failures_leave_their_part_of_the_limit_to_others(serve, place):
    site = serve({path: page for path, page in slow_tree(200).items() if path[-1] not in "37"})
    runs = await together(three(place), site.url("/0"), max_pages=60)
    assert [run.statistics.done for run in runs] == [60] * 3


async def test_the_depth_limit_is_exact(serve, place):
    site = serve(slow_tree(200, fan=3))
    site.routes["/1"] = slow(0.5, html("p1", "/4", "/5", "/6", "/22"))
    runs = await together(three(place), site.url("/0"), max_depth=3)
    assert await titles(runs[0]) == sorted([*numbered(40), "p67", "p68", "p69"])


async def test_workers_that_all_say_fresh_start_one_run(serve, place):
    site = serve(slow_tree(150))
    for number in (1, 2):
        runs = await together(three(place), site.url("/0"), fresh=True, name="c")
        assert {run.id for run in runs} == {f"c.{number}"}
    assert len(page_hits(site)) == 300


async def test_workers_share_one_recrawl(serve, place):
    site = serve(slow_tree(150))
    await together(three(place), site.url("/0"), recrawl=True)
    site.routes["/77"] = html("changed")
    runs = await together(three(place), site.url("/0"), recrawl=True)
    assert (runs[0].record.recrawls, len(page_hits(site))) == (1, 300)
    assert await titles(runs[0]) == sorted({*numbered(150), "changed"} - {"p77"})


async def test_workers_leave_and_join(serve, place):
    site = serve(slow_tree(400))
    leaving, staying, late = three(place, max_per_host=4)
    first = asyncio.create_task(leaving.run(site.url("/0"), worker=True))
    second = asyncio.create_task(staying.run(site.url("/0"), worker=True))
    await until(lambda: len(site.hits) > 40)
    leaving.stop()
    assert (await first).status == "stopped"
    assert (await skitter.open_run(storage=place)).status == "running"
    run = await late.run(site.url("/0"), worker=True)
    assert (run.id, await titles(run)) == ((await second).id, numbered(400))
    assert (len(page_hits(site)), site.peak) == (400, 4)


async def test_each_worker_keeps_its_own_state_also_across_a_resume(serve, place):
    site, router = serve(slow_tree(200)), skitter.Router()

    @router.default
    async def page(ctx):
        state = await ctx.use_state({"titles": []})
        state["titles"].append(ctx.page.title)
        await ctx.enqueue_links()

    await together([Crawler(router, storage=place) for _ in "abc"], site.url("/0"), max_pages=120)
    run, _ = await together([Crawler(router, storage=place) for _ in "ab"], site.url("/0"))
    states = await run.states()
    assert len(states) > 1
    assert sorted(title for state in states for title in state["titles"]) == numbered(200)


async def test_a_login_by_one_worker_holds_for_all(serve, place):
    def page(hit):
        time.sleep(0.02)
        if hit.target in ("/in", "/out"):
            links = [f"{hit.target}{n}" for n in range(60)]
            cookie = "user=ann" if hit.target == "/in" else "user=; Max-Age=0"
            return Reply(html("door", *links), headers={"Set-Cookie": cookie})
        return html(hit.target)

    site = serve({"*": page, "/robots.txt": ""})
    crawlers = three(place)
    live = asyncio.gather(*(c.run(name="c", worker=True, keep_alive=True) for c in crawlers))
    for door, total in (("/in", 61), ("/out", 122)):
        await crawlers[1].add_requests(site.url(door))
        await until(lambda total=total: crawlers[1].snapshot().done == total)
    for crawler in crawlers:
        crawler.stop()
    assert len({item["by"] for item in await (await live)[0].dataset.values()}) > 1
    behind = [hit for hit in site.hits if hit.target[-1].isdigit()]
    assert {(hit.target[:3], hit.headers["cookie"]) for hit in behind} == {
        ("/in", "user=ann"),
        ("/ou", None),
    }


async def test_every_worker_learns_the_folder_of_a_start_url(serve, place):
    pages = {f"/a/{n}": slow(0.02, html(f"a{n}", f"/b/{n}")) for n in range(60)}
    site = serve(pages | {f"/b/{n}": html(f"b{n}") for n in range(60)})
    site.routes |= {"/b/start": html("b"), "/a/": slow(2, html("a", *pages))}
    starts = [site.url("/b/start"), site.url("/a/")]
    runs = await together(three(place), starts, scope="path", sitemaps=True)
    assert runs[0].statistics.done == 122


MOVES = st.tuples(st.integers(0, 3), st.sampled_from(["ask", "yield", "fill", "drain", "leave"]))


@given(st.integers(1, 8), st.sampled_from([0, 1.0]), st.lists(MOVES, min_size=20, max_size=80))
def test_shares_never_add_up_to_more_than_the_limit_and_end_up_whole(limit, gap, moves):
    holdings, granted, active = {}, [0] * 4, [0] * 4

    def ask(holder, now, **more):
        claim = Claim(max(granted[holder], active[holder]), limit, gap, **more)
        granted[holder] = settle_claim(holdings, holder, claim, now).share

    for now, (holder, move) in enumerate(moves):
        if move == "fill":
            active[holder] = max(active[holder], granted[holder])
        elif move == "drain":
            active[holder] = 0
        elif move == "leave":
            active[holder] = granted[holder] = 0
            settle_claim(holdings, holder, Claim(0, 0), now)
        else:
            ask(holder, now, yields=move == "yield")
        possible = list(map(max, granted, active))
        assert sum(possible) <= limit
        assert not gap or sum(map(bool, possible)) <= 1
    active = [0] * 4
    for holder in [*range(4)] * 4:
        ask(holder, 100)
    assert sum(granted) == limit
    assert gap or max(granted) - min(granted) <= 1


@pytest.mark.parametrize("robots", [Reply("User-agent: *\nDisallow: /7$"), Reply(status=404)])
async def test_robots_is_fetched_by_one_worker_and_obeyed_by_all(serve, place, robots):
    site = serve(slow_tree(100) | {"/robots.txt": robots})
    [run, *_] = await together(three(place), site.url("/0"))
    assert len({item["by"] for item in await run.dataset.values()}) > 1
    assert site.targets.count("/robots.txt") == 1
    assert ("/7" in site.targets) == (robots.status == 404)
    await together(three(place), site.url("/0"))
    assert site.targets.count("/robots.txt") == 2
