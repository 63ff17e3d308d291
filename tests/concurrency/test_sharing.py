import asyncio
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from skitter.concurrency import ConcurrencySystem
from tests.concurrency.simulation import Crawl, in_virtual_time, now, page, system_with, virtual


def budget(slots, **options):
    return system_with(min_concurrency=slots, max_concurrency=slots, **options)


@given(
    st.lists(
        st.tuples(st.sampled_from(["start", "start", "end", "leave", "resize"]), st.integers(1, 4)),
        max_size=80,
    )
)
def test_the_budget_is_never_exceeded(steps):
    system, held = ConcurrencySystem(max_concurrency=3, desired_concurrency=3, clock=float), []
    for action, who in steps:
        if action == "start":
            promised = system.has_capacity_for_task(who)
            assert system.try_register_task_start(who) is promised
            if promised:
                held.append(who)
                assert len(held) <= system.desired_concurrency
        elif action == "end" and who in held:
            held.remove(who)
            system.register_task_end(who)
        elif action == "leave":
            system.withdraw(who)
        elif action == "resize":
            system.desired_concurrency = who
        assert system.current_concurrency == len(held)


@settings(max_examples=60)
@given(
    slots=st.integers(1, 9),
    latencies=st.lists(st.floats(0.05, 2), min_size=2, max_size=5),
    per_minute=st.sampled_from([None, 120, 1200]),
)
def test_nobody_starves_and_nothing_is_left_unused(slots, latencies, per_minute):
    async def scenario():
        async with budget(slots, max_tasks_per_minute=per_minute) as system:
            crawls = [Crawl(system, page(latency)) for latency in latencies]
            return await asyncio.gather(*(crawl.run(30) for crawl in crawls))

    crawls = in_virtual_time(scenario())
    spacing = 60 / per_minute if per_minute else 0
    one_turn_each = sum(1.2 * latency + spacing for latency in latencies) + 0.01
    for crawl in crawls:
        assert crawl.most_running() <= slots
        assert max(b - a for a, b in pairwise([0, *crawl.starts, 30])) <= one_turn_each
    starts = sorted(start for crawl in crawls for start in crawl.starts)
    assert min(b - a for a, b in pairwise(starts)) >= spacing - 1e-9
    if not per_minute:
        assert all(level == slots for crawl in crawls for level in crawl.levels[slots:][-1:])


@virtual
async def test_a_latecomer_gets_half_whatever_its_tasks_take():
    async with budget(20) as system:
        slow = asyncio.create_task(Crawl(system, page(2)).run(20))
        await asyncio.sleep(1)
        quick = await Crawl(system, page(0.1)).run(19)
        assert 95 < quick.rate(5, 20) < 105
        assert 4.5 < (await slow).rate(5, 20) < 5.5


@virtual
async def test_a_small_crawl_finishes_and_gives_its_share_back():
    async with budget(10) as system:
        large = asyncio.create_task(Crawl(system, page(1)).run(20))
        await asyncio.sleep(0.1)
        await Crawl(system, page(1), pages=3).run()
        assert now() < 3
        assert (await large).rate(4, 20) > 9.5


@virtual
async def test_handlers_that_block_the_loop_do_not_cost_the_other_crawl_its_turn():
    async with budget(1) as system:
        crawls = [Crawl(system, page(0.01, cpu=2)) for _ in range(2)]
        a, b = await asyncio.gather(*(crawl.run(40) for crawl in crawls))
    assert abs(len(a.ends) - len(b.ends)) <= 1


@virtual
async def test_a_consumer_that_polls_gets_its_turn():
    async with budget(1) as system:
        greedy = asyncio.create_task(Crawl(system, page(1)).run(10))
        await asyncio.sleep(0.1)
        while not system.try_register_task_start("poller"):
            await asyncio.sleep(0.05)
        assert now() < 1.3
        system.register_task_end("poller")
        await greedy


@virtual
async def test_a_slot_is_not_kept_for_a_consumer_that_never_returns():
    async with budget(1) as system:
        crawl = asyncio.create_task(Crawl(system, page(1), pages=3).run())
        await asyncio.sleep(0.1)
        system.subscribe("gone", lambda: 1 / 0)
        assert not system.try_register_task_start("gone")
        assert len((await crawl).ends) == 3
        assert now() < 4.2


@virtual
async def test_the_rate_cap_is_spread_evenly_even_after_a_rest():
    async with budget(50, max_tasks_per_minute=120) as system:
        await asyncio.sleep(90)
        assert system.try_register_task_start("a")
        assert not system.try_register_task_start("a")
        assert system.limited_by == "rate"
        system.withdraw("a")
        crawl = await Crawl(system, page(0.01), pages=20).run()
    assert all(abs(b - a - 0.5) < 0.002 for a, b in pairwise([90, *crawl.starts]))


def test_a_paced_system_can_be_restarted_on_another_loop():
    system = ConcurrencySystem(max_tasks_per_minute=300)

    async def leave_a_timer():
        async with system:
            assert system.try_register_task_start("a")
            system.register_task_end("a")
            system.try_register_task_start("a")
            system.withdraw("a")

    async def crawl():
        async with system:
            return await Crawl(system, lambda: asyncio.sleep(0), pages=1).run(30)

    asyncio.run(leave_a_timer())
    assert len(asyncio.run(crawl()).ends) == 1
