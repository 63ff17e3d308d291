import asyncio
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.concurrency import (
    CpuLoadSignal,
    EventLoopLoadSignal,
    LoadSignal,
    LoadSignalContext,
    LoadSnapshot,
    MemoryLoadSignal,
    SnapshotStore,
    StorageBackendLoadSignal,
)
from skitter.concurrency.cgroup import Cgroups
from skitter.concurrency.load import CpuMeter
from skitter.concurrency.signals import overloaded_share


@given(st.lists(st.integers(0, 100), min_size=1), st.none() | st.integers(1, 50))
def test_a_store_keeps_its_window_in_order(times, window):
    store = SnapshotStore()
    if window:
        store.use_sample_window(window)
    for at in times:
        store.push(LoadSnapshot(at, False))
    kept = [at for at in sorted(times) if not window or at >= max(times) - window]
    assert [snapshot.created_at for snapshot in store.get_sample()] == kept
    recent = [at for at in kept if at >= max(times) - 5]
    assert [snapshot.created_at for snapshot in store.get_sample(5)] == recent
    store.clear()
    assert store.get_sample(5) == []


@pytest.mark.parametrize(
    ("snapshots", "share"),
    [
        ([], 0),
        ([(5, True)], 1),
        ([(5, True), (5, False)], 0),
        ([(0, False), (1, False), (2, False), (10, True)], 0.8),
        ([(0, True), (1, True), (2, True), (10, False)], 0.2),
    ],
)
def test_overload_is_a_share_of_time_not_of_snapshots(snapshots, share):
    assert overloaded_share([LoadSnapshot(*pair) for pair in snapshots]) == pytest.approx(share)


@pytest.mark.parametrize(
    "kind", [CpuLoadSignal, EventLoopLoadSignal, MemoryLoadSignal, StorageBackendLoadSignal]
)
async def test_a_built_in_runs_on_its_own(kind, caplog):
    signal = kind(interval=0.01)
    assert isinstance(signal, LoadSignal)
    await signal.start(LoadSignalContext(max_sample_window=30))
    while len(signal.get_sample(30)) < 3:
        await asyncio.sleep(0.01)
    await signal.stop()
    sample = signal.get_sample(30)
    await asyncio.sleep(0.05)
    assert signal.get_sample(30) == sample
    assert not caplog.records


def test_one_saturated_core_is_full_for_a_process_confined_to_it(tmp_path):
    import psutil

    process = psutil.Process()
    if not hasattr(process, "cpu_affinity"):
        pytest.skip("this system cannot confine a process to a core")
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:1])
    try:
        meter = CpuMeter(Cgroups(tmp_path))
        meter.used_ratio(0)
        until = time.monotonic() + 0.3
        while time.monotonic() < until:
            pass
        assert meter.used_ratio(0.3) > 0.95
    finally:
        process.cpu_affinity(cores)
