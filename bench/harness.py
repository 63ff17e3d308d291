"""Environments for the peers, and the measuring of whole processes."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.results import Row, Table

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"
SCENARIOS: dict[str, Callable[["Bench"], Iterable[Table]]] = {}

Command = Sequence[object]


def scenario(function):
    """Register a function that takes a `Bench` and yields tables, under its own name."""
    SCENARIOS[function.__name__.replace("_", "-")] = function
    return function


class BenchError(Exception):
    """A scenario could not run, or a contender did not do the work."""


@dataclass
class Run:
    """A finished process, from its start to its exit. `started` is on the monotonic clock."""

    folder: Path
    output: str
    started: float
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def row(self, count: int, notes: dict[str, object] | None = None) -> Row:
        return Row(count, self.seconds, self.cpu_seconds, self.peak_mb, notes or {})

    def records(self, name: str = "pages.jsonl") -> Iterator[dict]:
        with (self.folder / name).open("rb") as lines:
            yield from map(json.loads, lines)


@contextmanager
def built_once(name: str, recipe: str) -> Iterator[bool]:
    """Yield whether something in the work folder must be built, and remember that it was."""
    WORK.mkdir(exist_ok=True)
    with (WORK / f"{name}.recipe").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        stale = stamp.read() != recipe
        if stale:
            stamp.truncate(0)
        yield stale
        if stale:
            stamp.write(recipe)


def family_memory(launcher: psutil.Process) -> float:
    """The megabytes of a process and its children, with shared pages counted once."""
    total = 0
    with suppress(psutil.Error):
        family = launcher.children(recursive=True)
        if len(family) > 1:  # For a single process the kernel's own peak is exact.
            total = sum(member.memory_full_info().pss for member in family)
    return total / 1e6


class Bench:
    """What a scenario needs. Whatever is measured gets one core, and servers get the others."""

    def __init__(self, scratch: Path, *, quick: bool = False, repeat: int = 1) -> None:
        self.scratch = scratch
        self.quick = quick
        self.repeat = repeat
        self.cores = sorted(os.sched_getaffinity(0))
        if len(self.cores) < 2:
            raise BenchError("the benchmarks need two cores")
        self.skitter = Path(sysconfig.get_path("scripts"), "skitter")

    def size(self, full, *, quick):
        return quick if self.quick else full

    def folder(self) -> Path:
        """An empty folder that lasts as long as the scenario."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def file_of(self, lines: Iterable[str]) -> Path:
        path = self.folder() / "lines.txt"
        with path.open("w") as file:
            file.writelines(f"{line}\n" for line in lines)
        return path

    def peer(self, name: str, requirements: Sequence[str] | None = None) -> Path:
        """The Python of a peer's own environment, installed from peers/NAME.txt by default."""
        wanted = requirements or (HERE / "peers" / f"{name}.txt").read_text().splitlines()
        python = WORK / name / "bin" / "python"
        with built_once(name, repr((sys.version, list(wanted)))) as stale:
            if stale:
                print(f"  installing {name}", file=sys.stderr)
                subprocess.run([sys.executable, "-m", "venv", "--clear", WORK / name], check=True)
                install = ["-m", "pip", "install", "-qq", "--compile", "-r"]
                subprocess.run([python, *install, self.file_of(wanted)], check=True)
        return python

    def driver(self, script: str, *args: object, peer: str | None = None) -> Command:
        """The command for a script in drivers/, in a peer's environment or else in ours."""
        return [self.peer(peer) if peer else sys.executable, HERE / "drivers" / script, *args]

    def run(
        self,
        command: Command,
        *,
        folder: Path | None = None,
        env: dict[str, str] | None = None,
        cores: Sequence[int] | None = None,
        timeout: float = 900,
    ) -> Run:
        """Measure a command, in an empty folder and on one core unless told otherwise."""
        folder = folder or self.folder()
        pinned = ",".join(map(str, cores or self.cores[-1:]))
        launch = [sys.executable, "-IS", HERE / "drivers" / "launch.py", pinned]
        out, errors = folder / "stdout.txt", folder / "stderr.txt"
        os.sync()  # What the last contender left unwritten is not this one's to wait for.
        deadline, peak = time.monotonic() + timeout, 0.0
        with (
            out.open("wb") as stdout,
            errors.open("wb") as stderr,
            self._process(
                [*launch, *command], env, cwd=folder, stdout=stdout, stderr=stderr
            ) as child,
        ):
            launcher = psutil.Process(child.pid)
            while child.poll() is None:
                if time.monotonic() > deadline:
                    raise BenchError(f"no end after {timeout} s: {command}")
                peak = max(peak, family_memory(launcher))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.25)
        usage = {} if child.returncode else json.loads((folder / "usage.json").read_text())
        if usage.pop("status", None) != 0:
            said = errors.read_text(errors="replace")[-2000:]
            raise BenchError(f"{' '.join(map(str, command))} failed:\n{said}")
        usage["peak_mb"] = max(usage["peak_mb"], peak)
        return Run(folder, out.read_text(errors="replace"), **usage)

    @contextmanager
    def server(
        self, command: Command, *, env: dict[str, str] | None = None, **options
    ) -> Iterator[subprocess.Popen]:
        """Keep a command running on the servers' cores. `options` are those of `Popen`."""
        with self._process(command, env, **options) as child:
            yield child

    @contextmanager
    def _process(self, command: Command, env: dict[str, str] | None, **options):
        # A proxy would take requests off loopback, and Python's switches would skew the figures.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("PYTHON")
        }
        os.sched_setaffinity(0, self.cores[:-1])
        try:
            with subprocess.Popen(
                list(map(str, command)),
                env=inherited | (env or {}),
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **options,
            ) as child:
                try:
                    yield child
                finally:
                    if child.poll() is None:
                        os.killpg(child.pid, signal.SIGKILL)
        finally:
            os.sched_setaffinity(0, self.cores)

    def compare(
        self, title: str, contenders: dict[str, Callable[[], Row]], *, rounds: int = 1, **options
    ) -> Table:
        """Run the contenders in turn, round after round, and keep each one's median run."""
        runs: dict[str, list[Row]] = {name: [] for name in contenders}
        for _ in range(rounds * self.repeat):
            for name, contender in contenders.items():
                runs[name].append(contender())
                print(f"  {name}: {runs[name][-1].seconds:.2f} s", file=sys.stderr)
        rows = {
            name: sorted(rows, key=lambda row: row.seconds)[len(rows) // 2]
            for name, rows in runs.items()
        }
        return Table(title, rows, **options)
