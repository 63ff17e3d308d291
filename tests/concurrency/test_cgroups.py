import asyncio
import sys

import pytest

from skitter.concurrency import load, memory
from skitter.concurrency.cgroup import Cgroups
from tests.concurrency.simulation import MB, now, system_with, virtual

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="mount points are POSIX paths")


class Container:
    """The files that the kernel shows to a process in the group /pod/app."""

    def __init__(self, folder, version, root="/"):
        self.version, self.proc, self.top = version, folder / "proc", folder / "c group"
        top = str(self.top).replace(" ", "\\040")
        if version == 1:
            groups = "4:memory:/pod/app\n2:cpu,cpuacct:/pod/app\n0::/\n"
            mounts = (
                f"40 36 0:36 {root} {top}/memory rw shared:9 - cgroup cgroup rw,memory\n"
                f"41 36 0:37 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                f"42 36 0:38 / {top}/unified rw - cgroup2 cgroup2 rw\n"
            )
        else:
            groups = "0::/pod/app\n"
            mounts = f"40 36 0:36 {root} {top} rw - cgroup2 cgroup2 rw,nsdelegate\n"
        mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts
        self._write(self.proc, {"cgroup": groups, "mountinfo": mounts})

    def set_memory(self, limit, usage, cache=0, group="pod/app"):
        stat = f"active_file {cache // 2}\ninactive_file {cache // 2}\n"
        if self.version == 1:
            files = {
                "memory.limit_in_bytes": limit or 9223372036854771712,
                "memory.usage_in_bytes": usage,
                "memory.stat": "inactive_file 1\n"
                + "".join(f"total_{x}" for x in stat.splitlines(True)),
            }
            self._write(self.top / "memory" / group, files)
        else:
            files = {"memory.max": limit or "max", "memory.current": usage, "memory.stat": stat}
            self._write(self.top / group, files | {"memory.high": "max"})

    def set_cpu(self, cores, seconds):
        quota = cores and int(cores * 100_000)
        if self.version == 1:
            files = {
                "cpu.cfs_quota_us": quota or -1,
                "cpu.cfs_period_us": 100_000,
                "cpuacct.usage": int(seconds * 1e9),
            }
            self._write(self.top / "cpu/pod/app", files)
        else:
            files = {
                "cpu.max": f"{quota or 'max'} 100000",
                "cpu.stat": f"usage_usec {int(seconds * 1e6)}\nuser_usec 1",
            }
            self._write(self.top / "pod/app", files)

    @staticmethod
    def _write(folder, files):
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_text(f"{content}".rstrip() + "\n")


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def container(request, tmp_path, monkeypatch):
    container = Container(tmp_path, request.param)
    for module in (memory, load):
        monkeypatch.setattr(module, "Cgroups", lambda: Cgroups(container.proc))
    return container


def test_no_groups_and_unlimited_groups_set_no_limits(container, tmp_path):
    container.set_memory(None, 100 * MB)
    container.set_cpu(None, 5)
    for cgroups in (Cgroups(container.proc), Cgroups(tmp_path / "absent")):
        assert cgroups.memory_left() is None
        assert cgroups.cpu_quota() is None


def test_the_tightest_ancestor_counts_and_cache_is_free(container):
    cgroups = Cgroups(container.proc)
    container.set_memory(500 * MB, 490 * MB, cache=300 * MB)
    assert cgroups.memory_left() == 310 * MB
    container.set_memory(1000 * MB, 950 * MB, group="pod")
    assert cgroups.memory_left() == 50 * MB


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("root", ["/pod/app", "/elsewhere"])
def test_a_group_mounted_as_the_top_is_found(tmp_path, version, root):
    container = Container(tmp_path, version, root)
    container.set_memory(500 * MB, 100 * MB, group="")
    assert Cgroups(container.proc).memory_left() == 400 * MB


@virtual
async def test_a_container_that_is_resized_mid_run_is_followed(container):
    container.set_memory(2000 * MB, 400 * MB)
    async with system_with(signals={"memory": {}}) as system:
        await asyncio.sleep(10)
        assert system.has_capacity_for_task("a")

        container.set_memory(400 * MB, 400 * MB)
        await asyncio.sleep(2)
        assert not system.has_capacity_for_task("a")
        assert system.memory_critical
        assert system.get_current_status().signals["memory"].is_overloaded

        container.set_memory(2000 * MB, 2000 * MB, cache=1600 * MB)
        await asyncio.sleep(0.2)
        assert system.has_capacity_for_task("a")
        assert system.memory_pressure_seconds == 0


@virtual
async def test_the_cpu_signal_respects_a_quota_that_changes(container, monkeypatch):
    monkeypatch.setattr(load, "_core_times", lambda: {0: (now() / 2, now() / 2)})
    async with system_with(signals={"cpu": {"interval": 1}}) as system:
        await asyncio.sleep(0.5)
        for cores, overloaded in [(2, False), (0.5, True), (None, False)]:
            for _ in range(6):
                container.set_cpu(cores, now() / 2)
                await asyncio.sleep(1)
            assert system.get_current_status().signals["cpu"].is_overloaded is overloaded
