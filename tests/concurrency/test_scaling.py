import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.concurrency import ConcurrencySystem
from skitter.concurrency.scaling import Load, Scaler
from tests.concurrency.simulation import (
    Crawl,
    Switch,
    VirtualCpu,
    now,
    page,
    system_with,
    virtual,
)


def scaler(least=1, most=200, interval=0.1):
    return Scaler(least=least, most=most, interval=interval, used_ratio=0.9, up=0.1, down=0.5)


def levels(scaler, loads):
    seen = []
    for step, load in enumerate(loads):
        scaler.step(step / 10, load, peak=scaler.desired, ended=0)
        seen.append(scaler.desired)
    return seen


def machine(*, neighbours=False, http=True):
    options = {"build": ConcurrencySystem.for_http, "max_concurrency": 1000} if http else {}
    return system_with(VirtualCpu(neighbours), signals={"event_loop": {}}, **options)


def test_it_doubles_until_load_then_halves_then_steps():
    loads = [Load.IDLE] * 7 + [Load.RISING] + [Load.OVERLOADED] * 2 + [Load.IDLE] * 2
    assert levels(scaler(), loads) == [2, 4, 8, 16, 32, 64, 128, 128, 64, 32, 35, 38]


@pytest.mark.parametrize(("peak", "desired"), [(89, 100), (90, 200)])
def test_it_grows_only_when_the_budget_is_used(peak, desired):
    subject = scaler()
    subject.set_desired(100)
    subject.step(0, Load.IDLE, peak, ended=0)
    assert subject.desired == desired


def test_it_does_not_run_far_ahead_of_the_first_results():
    assert levels(scaler(most=1000), [Load.IDLE] * 20)[-1] == 256


@pytest.mark.parametrize(("interval", "desired"), [(0.1, 27), (10, 200)])
def test_a_stall_sheds_tasks_but_a_long_interval_is_no_stall(interval, desired):
    subject = scaler(interval=interval)
    subject.set_desired(200)
    subject.step(0, Load.LOOP_LATE, peak=200, ended=0)
    subject.step(10.1, Load.LOOP_LATE, peak=200, ended=200)
    assert subject.desired == pytest.approx(desired, abs=1)


@given(
    st.integers(1, 20),
    st.integers(0, 300),
    st.lists(
        st.tuples(
            st.floats(0, 5),
            st.sampled_from([*Load, Load.CPU_BUSY, Load.LOOP_LATE]),
            st.integers(0, 400),
            st.integers(1, 12),
        ),
        max_size=30,
    ),
)
def test_desired_stays_within_its_bounds(least, span, stretches):
    subject, time, ended = scaler(least, least + span), 0.0, 0
    for seconds, load, ends, steps in stretches:
        for _ in range(steps):
            time, ended = time + seconds, ended + ends
            subject.step(time, load, subject.desired, ended)
            assert least <= subject.desired <= least + span


@pytest.mark.parametrize(("neighbours", "within"), [(False, 0.6), (True, 1.5)])
@virtual
async def test_a_cold_start_reaches_full_speed_at_once(neighbours, within):
    async with machine(neighbours=neighbours) as system:
        crawl = await Crawl(system, page(0.1, cpu=0.0004)).run(4)
    assert crawl.rate(within, 4) > 0.95 / 0.0004


@pytest.mark.parametrize("neighbours", [False, True])
@pytest.mark.parametrize("http", [False, True])
@pytest.mark.parametrize(("latency", "cpu"), [(0.1, 0.005), (0.1, 0.1), (1, 0.02), (3, 0.5)])
@virtual
async def test_a_crawl_bound_by_the_processor_keeps_its_throughput(latency, cpu, http, neighbours):
    seconds = max(60, 2000 * cpu)
    async with machine(neighbours=neighbours, http=http) as system:
        crawl = await Crawl(system, page(latency, cpu)).run(seconds)
    assert crawl.rate(seconds / 4, seconds) > 0.9 / cpu


@virtual
async def test_slow_handlers_do_not_pile_up():
    async with machine() as system:
        crawl = await Crawl(system, page(1, cpu=0.1)).run(300)
    assert crawl.most_running() <= 256
    assert crawl.most_running(since=100) < 60
    assert system.limited_by is None


@virtual
async def test_a_busy_machine_does_not_hold_back_a_crawl_that_mostly_waits():
    async with machine(neighbours=True, http=False) as system:
        crawl = await Crawl(system, page(0.2)).run(30)
    assert crawl.rate(8, 30) > 0.95 * 200 / 0.2


@virtual
async def test_work_done_by_a_browser_settles_near_the_number_of_cores():
    cores = asyncio.Semaphore(4)

    async def render():
        async with cores:
            await asyncio.sleep(0.5)

    async with system_with(VirtualCpu(neighbours=True), desired_concurrency=100) as system:
        crawl = await Crawl(system, render).run(900)
    assert crawl.most_running(since=600) <= 16
    assert crawl.rate(600, 900) > 0.9 * 8


@virtual
async def test_it_follows_a_site_that_turns_slow_on_a_busy_machine():
    quick, slow = page(0.05, cpu=0.01), page(1, cpu=0.01)
    async with machine(neighbours=True, http=False) as system:
        crawl = await Crawl(system, lambda: quick() if now() < 30 else slow()).run(150)
    assert crawl.rate(90, 150) > 90


@pytest.mark.parametrize("neighbours", [False, True])
@virtual
async def test_an_unused_budget_stays_as_it_is(neighbours):
    async with machine(neighbours=neighbours) as system:
        for _ in range(500):
            await Crawl(system, page(0.1), pages=8).run()
        assert system.desired_concurrency == 64


@virtual
async def test_it_backs_off_from_an_overload_and_comes_back():
    signal = Switch()
    async with system_with(signal) as system:
        crawl = asyncio.create_task(Crawl(system, page(1)).run(70))
        await asyncio.sleep(10)
        assert system.desired_concurrency == 200
        signal.on = True
        await asyncio.sleep(6)
        assert system.desired_concurrency == system.current_concurrency == 1
        signal.on = False
        await asyncio.sleep(15)
        assert system.current_concurrency == 200
        await crawl


@pytest.mark.parametrize("seed", range(4))
@virtual
async def test_neighbours_that_come_and_go_do_not_talk_it_into_idling(seed):
    loop, dice = asyncio.get_running_loop(), random.Random(seed)
    slowdown = [dice.uniform(1, 3) for _ in range(200)]

    async def work():
        await asyncio.sleep(0.1 * dice.uniform(0.8, 1.2))
        loop.compute(0.005 * slowdown[int(now())])

    async with machine(neighbours=True) as system:
        await Crawl(system, work).run(150)
    assert loop.busy / now() > 0.95


@pytest.mark.parametrize(("name", "starts"), [("cpu", 10), ("neighbours", 1)])
@virtual
async def test_a_full_processor_cuts_starts_to_the_minimum_only_under_another_name(name, starts):
    signal = VirtualCpu(neighbours=True)
    signal.name = name
    async with system_with(signal, desired_concurrency=10) as system:
        await asyncio.sleep(6)
        assert not system.get_current_status().is_system_idle
        assert sum(system.try_register_task_start("a") for _ in range(20)) == starts
