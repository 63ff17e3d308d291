"""The limits that Linux control groups, version 1 or 2, put on this process."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_NO_LIMIT = 1 << 60  # version 1 writes "no limit" as a number near 2**63


class CpuQuota(NamedTuple):
    cores: float
    used_seconds: float


class Cgroups:
    """Finds the process's groups once, and reads their files afresh at every call.

    A limit may be set on any ancestor, so all that are visible count. Where there are no control
    groups, there are no limits.
    """

    def __init__(self, proc: Path = Path("/proc/self")) -> None:
        self._folders = dict(_find_groups(proc))

    def memory_left(self) -> int | None:
        """Bytes that can still be taken under the tightest limit. File cache counts as free."""
        if "memory" in self._folders:
            groups, prefix = self._folders["memory"], "total_"
            limit_files, usage_file = ["memory.limit_in_bytes"], "memory.usage_in_bytes"
        else:
            groups, prefix = self._folders.get("", []), ""
            # Past memory.high the kernel all but stops the process.
            limit_files, usage_file = ["memory.max", "memory.high"], "memory.current"
        left = []
        for group in groups:
            limit = min(_number(group / name) or _NO_LIMIT for name in limit_files)
            if limit < _NO_LIMIT:
                stat = _table(group / "memory.stat")
                cache = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                left.append(limit - max(0, (_number(group / usage_file) or 0) - cache))
        return min(left, default=None)

    def cpu_quota(self) -> CpuQuota | None:
        """The tightest quota, and the processor time that its group has used."""
        quotas = []
        if "cpu" in self._folders:
            accounts = self._folders.get("cpuacct", [])
            for group, account in zip(self._folders["cpu"], accounts, strict=False):
                quota = _number(group / "cpu.cfs_quota_us")
                if quota and (period := _number(group / "cpu.cfs_period_us")):
                    used = _number(account / "cpuacct.usage") or 0
                    quotas.append(CpuQuota(quota / period, used / 1e9))
        else:
            for group in self._folders.get("", []):
                if found := re.match(r"(\d+) (\d+)", _read(group / "cpu.max")):
                    used = _table(group / "cpu.stat").get("usage_usec", 0)
                    quotas.append(CpuQuota(int(found[1]) / int(found[2]), used / 1e6))
        return min(quotas, default=None)


def _find_groups(proc: Path) -> Iterator[tuple[str, list[Path]]]:
    """Each controller ("" for version 2) with its folders, from the top one down to ours."""
    paths = {}
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        if not filesystem.startswith("cgroup"):
            continue
        root, mount_point = map(_unescape, mount.split(" ")[3:5])
        kind, *_, options = filesystem.split(" ")
        for controller in paths.keys() & ([""] if kind == "cgroup2" else options.split(",")):
            folders = [Path(mount_point)]
            # A container may see only its own group, mounted as the top.
            with suppress(ValueError):
                for part in paths[controller].relative_to(root).parts:
                    folders.append(folders[-1] / part)
            yield controller, folders


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(file: Path) -> str:
    try:
        return file.read_bytes().decode(errors="surrogateescape")
    except OSError:
        return ""


def _number(file: Path) -> int | None:
    """None for a missing file, and for the "max" and "-1" that mean no limit."""
    text = _read(file).strip()
    return int(text) if text.isdecimal() else None


def _table(file: Path) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"(?m)^(\S+) (\d+)$", _read(file))}
