import asyncio
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

from skitter.concurrency import ConcurrencySystem, Governor, LoadSignalInfo, MemoryLoadSignal
from tests.concurrency.simulation import Manual, Switch, system_with, virtual


def fill(system, consumer="a"):
    started = 0
    while system.try_register_task_start(consumer):
        started += 1
    return started


def test_defaults():
    system = ConcurrencySystem()
    assert isinstance(system, Governor)
    assert system.min_concurrency == system.desired_concurrency == 1
    assert (system.max_concurrency, system.memory_pressure_timeout) == (200, 600)
    assert not system.is_running
    limits = {name: info.limit_ratio for name, info in system.get_current_status().signals.items()}
    assert limits == {"memory": 0.2, "event_loop": 0.6, "cpu": 0.4, "storage_backend": 0.3}


@pytest.mark.parametrize("build", [ConcurrencySystem, ConcurrencySystem.for_http])
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"min_concurrency": 0}, "min_concurrency"),
        ({"min_concurrency": "2"}, "min_concurrency"),
        ({"max_concurrency": None}, "max_concurrency"),
        ({"min_concurrency": 5, "max_concurrency": 4}, "must not exceed"),
        ({"desired_concurrency": 1.5}, "desired_concurrency"),
        ({"desired_concurrency_ratio": 2}, "desired_concurrency_ratio"),
        ({"scale_down_step_ratio": 0}, "scale_down_step_ratio"),
        ({"autoscale_interval": None}, "autoscale_interval"),
        ({"snapshot_history": float("nan")}, "snapshot_history"),
        ({"max_tasks_per_minute": 0}, "max_tasks_per_minute"),
        ({"concurrency": 3}, "concurrency"),
        ({"load_signals": []}, "load_signals"),
        ({"load_signals": {"disk": False}}, "disk"),
        ({"load_signals": {"event_loop": True}}, "event_loop"),
        ({"load_signals": {"cpu": {"treshold": 1}}}, "treshold"),
        ({"load_signals": {"memory": {"limit": "1GB"}}}, "limit"),
        ({"load_signals": {"custom": Manual()}}, "list of signals"),
        ({"load_signals": {"custom": [MemoryLoadSignal]}}, "not a load signal"),
        ({"load_signals": {"custom": [Manual(), Manual()]}}, "named 'manual'"),
        ({"load_signals": {"custom": [Manual("cpu")]}}, "set the built-in one to False"),
    ],
)
def test_a_bad_option_raises_and_is_named(build, options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        build(**options)


def test_a_custom_signal_may_replace_a_built_in_that_is_off():
    system = ConcurrencySystem(load_signals={"cpu": False, "custom": [Manual("cpu")]})
    assert system.get_current_status().signals["cpu"].limit_ratio == 0.5


@virtual
async def test_fixed_is_a_semaphore():
    async with ConcurrencySystem.fixed(3) as system:
        assert fill(system) == 3
        await asyncio.sleep(60)
        assert (system.desired_concurrency, system.limited_by) == (3, "ceiling")
        assert system.get_current_status().signals == {}
        assert system.memory_used is None
        system.register_task_end("a")
        assert system.has_capacity_for_task("a")
        assert system.current_concurrency == 2
        system.max_concurrency = 5
        assert fill(system) == 3


def test_ending_a_task_that_never_started_raises():
    system = ConcurrencySystem.fixed(1)
    fill(system, "a")
    with pytest.raises(ValueError, match="no running task"):
        system.register_task_end("b")
    assert system.current_concurrency == 1


@virtual
async def test_bounds_can_be_moved_mid_run():
    async with system_with(desired_concurrency=10) as system:
        wakes = []
        system.subscribe("a", lambda: wakes.append(1))
        assert (fill(system), system.limited_by) == (10, "scaling")
        system.max_concurrency = 4
        assert (system.desired_concurrency, system.current_concurrency) == (4, 10)
        system.desired_concurrency = 99
        assert (system.desired_concurrency, wakes) == (4, [])
        with pytest.raises(ValueError, match="must not exceed"):
            system.min_concurrency = 5
        system.max_concurrency = 50
        system.min_concurrency = 12
        assert (system.desired_concurrency, wakes, fill(system)) == (12, [1], 2)
        system.withdraw("a")
        assert system.limited_by is None


@virtual
async def test_an_overloaded_signal_admits_only_the_minimum_until_it_clears():
    signal, woken = Manual(), asyncio.Event()
    signal.push(0, True)
    options = {"min_concurrency": 2, "desired_concurrency": 10}
    async with system_with(signal, **options) as system:
        system.subscribe("a", woken.set)
        assert (fill(system), system.limited_by) == (2, "manual")
        status = system.get_current_status()
        assert status.signals == {"manual": LoadSignalInfo(True, 0.5, 1.0)}
        assert not status.is_system_idle
        signal.push(1, False)
        await woken.wait()
        assert fill(system) > 0


@virtual
async def test_the_short_window_gates_and_the_long_one_scales():
    signal = Manual()
    for second in range(31):
        signal.push(second, second > 26)
    async with system_with(signal, desired_concurrency=10) as system:
        await asyncio.sleep(1)
        assert (fill(system), system.desired_concurrency) == (1, 10)
        assert signal.windows == {5, 30}

        signal.store.clear()
        for second in range(31):
            signal.push(second, second < 20)
        await asyncio.sleep(0.15)
        assert system.get_current_status().is_system_idle
        assert system.desired_concurrency < 10


@pytest.mark.parametrize(("current", "history"), [(5, 30), (30, 5)])
@virtual
async def test_signals_are_told_the_wider_window(current, history):
    signal = Manual()
    async with system_with(signal, current_history=current, snapshot_history=history):
        assert signal.context.max_sample_window == 30


@virtual
async def test_start_and_stop_are_idempotent_even_side_by_side():
    signal = Manual()
    system = system_with(signal)
    await system.stop()
    await asyncio.gather(system.start(), system.start())
    assert system.is_running
    await asyncio.gather(system.stop(), system.stop())
    assert not system.is_running
    assert signal.calls == ["start", "stop"]


@virtual
async def test_a_signal_that_cannot_start_stops_the_others():
    class Broken(Manual):
        async def start(self, context):
            raise OSError("no sensor")

    first = Manual()
    system = system_with(first, Broken("broken"))
    with pytest.raises(OSError, match="no sensor"):
        await system.start()
    assert first.calls == ["start", "stop"]
    assert not system.is_running


@virtual
async def test_a_failing_signal_is_logged_once_and_counts_as_idle(caplog):
    class Broken(Manual):
        def get_sample(self, duration=None):
            raise OSError("no sensor")

    async with system_with(Broken()) as system:
        fill(system)
        await asyncio.sleep(1)
        assert system.desired_concurrency == 2
        assert len(caplog.records) == 1


@virtual
async def test_a_restart_discards_old_snapshots():
    signal = Switch()
    system = system_with(signal)
    async with system:
        signal.on = True
        await asyncio.sleep(10)
        assert not system.get_current_status().is_system_idle
    async with system:
        assert system.get_current_status().is_system_idle


@virtual
async def test_stopping_mid_run_warns_and_leaves_the_run_able_to_finish(caplog):
    signal = Manual()
    signal.push(0, True)
    async with system_with(signal, desired_concurrency=4):
        pass
    assert not caplog.records
    async with system_with(signal, desired_concurrency=4) as system:
        assert fill(system) == 1
    assert "stopped while a crawl uses it" in caplog.text
    assert fill(system) == 3
    await asyncio.sleep(10)
    assert system.desired_concurrency == 4


@pytest.mark.parametrize(("interval", "lines"), [(60, 2), (None, 0)])
@virtual
async def test_the_state_is_logged_at_intervals(caplog, interval, lines):
    caplog.set_level(logging.INFO, "skitter")
    async with system_with(logging_interval=interval):
        await asyncio.sleep(130)
    assert len(caplog.records) == lines


@virtual
async def test_a_blocked_loop_holds_back_the_first_tasks():
    async with system_with(signals={"event_loop": {}}, desired_concurrency=10) as system:
        asyncio.get_running_loop().compute(0.5)
        await asyncio.sleep(0.001)
        assert (fill(system), system.limited_by) == (1, "event_loop")


@pytest.mark.parametrize(
    ("build", "block", "overloaded"),
    [
        (ConcurrencySystem, 0.04, False),
        (ConcurrencySystem, 0.2, True),
        (ConcurrencySystem.for_http, 0.2, False),
        (ConcurrencySystem.for_http, 0.6, True),
    ],
)
@virtual
async def test_the_event_loop_signal_and_its_relaxed_preset(build, block, overloaded):
    async with system_with(build=build, signals={"event_loop": {"interval": 0.02}}) as system:
        for _ in range(20):
            asyncio.get_running_loop().compute(block)
            await asyncio.sleep(0.001)
        assert system.get_current_status().signals["event_loop"].is_overloaded is overloaded


@pytest.mark.parametrize(("errors", "overloaded"), [(3, False), (4, True)])
@virtual
async def test_the_storage_signal_counts_new_errors_once(errors, overloaded):
    backend = SimpleNamespace(rate_limit_errors=1000)
    async with system_with(signals={"storage_backend": {}}) as system:
        for _ in range(3):
            system.watch_storage(backend)
        system.unwatch_storage(backend)
        await asyncio.sleep(0.5)
        for _ in range(3):
            backend.rate_limit_errors += errors
            await asyncio.sleep(1)
            assert system.get_current_status().is_system_idle is not overloaded
        system.unwatch_storage(backend)
        system.unwatch_storage(backend)
        for _ in range(6):
            backend.rate_limit_errors += 100
            await asyncio.sleep(1)
        assert system.get_current_status().is_system_idle


@pytest.mark.parametrize(
    ("files", "ceiling", "start"), [(65536, 1000, 64), (1024, 256, 64), (128, 32, 32)]
)
def test_the_http_preset_fits_the_open_file_limit(monkeypatch, files, ceiling, start):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (files, files))
    system = ConcurrencySystem.for_http()
    assert (system.max_concurrency, system.desired_concurrency) == (ceiling, start)


def test_overrides_win_over_the_http_preset():
    assert ConcurrencySystem.for_http(max_concurrency=5).desired_concurrency == 5
    assert ConcurrencySystem.for_http(min_concurrency=2000).max_concurrency == 2000
    system = ConcurrencySystem.for_http(load_signals={"event_loop": False})
    assert "event_loop" not in system.get_current_status().signals


def test_one_quick_task_measures_nothing():
    script = """
import asyncio
from skitter.concurrency import ConcurrencySystem
async def main():
    async with ConcurrencySystem.for_http() as system:
        assert system.try_register_task_start(1) and not system.memory_critical
        system.register_task_end(1)
        assert system.memory_used is None
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
