import asyncio
import gc
import json
import random
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skitter.concurrency import ConcurrencySystem, MemoryLoadSignal, memory
from skitter.concurrency.cgroup import Cgroups
from tests.concurrency.simulation import MB, Crawl, in_virtual_time, page, system_with, virtual
from tests.conftest import ROOT


class VirtualMemory:
    """Stands in for the meter. Like the kernel, it shows a peak only if that is a record."""

    def __init__(self, patch, used=60 * MB):
        self.used = self.record = self._shown = used
        patch.setattr(memory, "MemoryMeter", lambda cgroups: self)

    def take(self, size):
        self.used += size
        self.record = max(self.record, self.used)

    def used_and_peak(self, now):
        shown, self._shown = self._shown, self.record
        return self.used, self.record if self.record > shown else self.used

    def holding(self, size, latency, hold):
        vary = random.Random(0).uniform

        async def work():
            await asyncio.sleep(latency * vary(0.9, 1.1))
            self.take(size)
            await asyncio.sleep(hold)
            self.take(-size)

        return work


@pytest.fixture
def ram(monkeypatch):
    return VirtualMemory(monkeypatch)


def limited(megabytes, **options):
    return system_with(
        build=ConcurrencySystem.for_http,
        signals={"memory": {"limit": megabytes * MB}},
        max_concurrency=1000,
        **options,
    )


@virtual
async def test_starts_stop_at_90_percent_and_resume_at_85(ram):
    async with limited(1000, min_concurrency=5) as system:
        wakes = []
        system.subscribe("a", lambda: wakes.append(ram.used // MB))
        for used, admits, critical in [
            (899, True, False),
            (900, False, False),
            (950, False, True),
            (851, False, False),
            (850, True, False),
        ]:
            ram.used = used * MB
            await asyncio.sleep(1)
            assert system.has_capacity_for_task("a") is admits
            assert system.memory_critical is critical
            assert (system.memory_pressure_seconds == 0) is admits
            assert system.memory_used == used * MB
        assert (wakes, system.limited_by) == ([850], "memory")


@virtual
async def test_pressure_is_timed_from_its_start(ram):
    async with limited(50) as system:
        assert not system.try_register_task_start("a")
        await asyncio.sleep(25)
        assert system.memory_pressure_seconds == pytest.approx(25)
    assert system.memory_pressure_seconds == 0


@settings(max_examples=40)
@given(
    limit=st.integers(150, 3000),
    size=st.integers(2, 32),
    latency=st.floats(0.01, 2),
    hold=st.floats(0.02, 2),
    light_first=st.booleans(),
)
def test_heavy_pages_stay_under_the_limit_and_finish(limit, size, latency, hold, light_first):
    async def scenario():
        async with limited(limit) as system:
            await Crawl(system, page(0.1), pages=int(light_first)).run(1)
            return await Crawl(system, ram.holding(size * MB, latency, hold), pages=400).run(3000)

    with pytest.MonkeyPatch.context() as patch:
        ram = VirtualMemory(patch)
        crawl = in_virtual_time(scenario())
    assert len(crawl.ends) == 400
    assert ram.record < limit * MB


@pytest.mark.parametrize("size", [5, 20, 60])
@virtual
async def test_most_of_the_memory_is_put_to_use(ram, size):
    async with limited(1000) as system:
        crawl = await Crawl(system, ram.holding(size * MB, 0.1, 1)).run(30)
    assert ram.record < 1000 * MB
    assert crawl.rate(10, 30) * 1.1 * size > 650


@virtual
async def test_light_pages_reach_full_speed_in_a_small_container(ram):
    async with limited(400) as system:
        crawl = await Crawl(system, ram.holding(50_000, 0.1, 0)).run(3)
    assert crawl.rate(2, 3) > 9000


@virtual
async def test_memory_that_is_not_the_tasks_does_not_pin_the_crawl(ram):
    async with limited(1000) as system:
        ram.take(500 * MB)
        await Crawl(system, page(0.1), pages=20).run()
        crawl = await Crawl(system, page(0.1)).run(3)
    assert crawl.most_running() > 500


@virtual
async def test_a_wrapped_memory_signal_still_guards_starts(ram):
    inner = MemoryLoadSignal(limit=50 * MB)
    wrapper = SimpleNamespace(
        name="ours",
        overloaded_ratio=0.2,
        start=inner.start,
        stop=inner.stop,
        get_sample=inner.get_sample,
    )
    async with system_with(wrapper) as system:
        assert not system.try_register_task_start("a")
        assert system.memory_critical


@virtual
async def test_memory_that_cannot_be_read_does_not_hold_the_crawl(monkeypatch, caplog):
    def deny(process):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "memory_info", deny)
    async with limited(50) as system:
        crawl = await Crawl(system, page(1), pages=64).run()
    assert crawl.most_running() == 64
    assert caplog.text.count("Cannot measure memory") == 1


async def test_real_garbage_does_not_stall_a_crawl():
    gc.collect()
    limit = int((psutil.Process().memory_info().rss + 60 * MB) / 0.85)
    gc.disable()
    try:
        cycle = [b"x" * (limit // 5 + 60 * MB)]
        cycle.append(cycle)
        system = ConcurrencySystem(load_signals={"memory": {"limit": limit}})
        del cycle
        async with system:
            assert system.memory_used > 0.9 * limit
            crawl = await Crawl(system, lambda: asyncio.sleep(0), pages=1).run(30)
    finally:
        gc.enable()
    assert len(crawl.ends) == 1


def test_children_are_counted_while_they_live(tmp_path):
    meter = memory.MemoryMeter(Cgroups(tmp_path))
    before, _ = meter.used_and_peak(0)
    script = "held = b'x' * (80 << 20); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert 75 * MB < meter.used_and_peak(1000)[0] - before < 120 * MB
        child.communicate(b"\n")
    assert meter.used_and_peak(1000)[0] - before < 20 * MB


REAL_CRAWL = """
import asyncio, json
from skitter.concurrency import ConcurrencySystem
from tests.concurrency.simulation import MB, Crawl
import psutil

process, peak = psutil.Process(), 0

async def hold():
    global peak
    await asyncio.sleep(0.05)
    held = b"x" * (20 * MB)
    peak = max(peak, process.memory_info().rss)
    await asyncio.sleep(0.05)

async def main():
    async with ConcurrencySystem.for_http(load_signals={"memory": {"limit": 300 * MB}}) as system:
        crawl = await Crawl(system, hold, pages=80).run()
    print(json.dumps([len(crawl.ends), crawl.most_running(), peak / MB]))

asyncio.run(main())
"""


def test_a_real_crawl_that_holds_20_mb_a_page_stays_under_its_limit():
    output = subprocess.check_output([sys.executable, "-c", REAL_CRAWL], cwd=ROOT)
    pages, most_running, peak = json.loads(output)
    assert pages == 80
    assert most_running > 3
    assert peak < 300


@virtual
async def test_tasks_that_handle_no_page_are_no_evidence_that_pages_are_light(ram):
    async with limited(400) as system:
        for _ in range(30):
            while system.try_register_task_start("robots"):
                pass
            await asyncio.sleep(0.1)
            for _ in range(system.current_concurrency):
                system.register_task_end("robots", handled_page=False)
        system.withdraw("robots")
        await Crawl(system, ram.holding(20 * MB, 0.1, 0.2), pages=100).run()
    assert ram.record < 360 * MB
