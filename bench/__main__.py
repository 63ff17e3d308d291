"""Run the benchmarks, print each table as Markdown and save them all as JSON."""

import argparse
import compileall
import importlib
import importlib.util
import pkgutil
import platform
import re
import signal
import sys
import tempfile
import time
import traceback
from datetime import date
from pathlib import Path

import psutil

from bench import results
from bench.harness import HERE, SCENARIOS, WORK, Bench, BenchError

#: These take minutes each and gigabytes of disk.
LONG = ("exports", "frontier")


def arguments() -> argparse.Namespace:
    listing = [f"  {name:15} {run.__doc__.splitlines()[0]}" for name, run in SCENARIOS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(["scenarios:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help=f"default: all but {' and '.join(LONG)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument("--repeat", type=int, default=1, help="keep the median of this many runs")
    parser.add_argument("--json", type=Path, help="default: results.json in bench/.work")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(unknown)}; there are {', '.join(SCENARIOS)}")
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    return args


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


def main() -> None:
    for module in pkgutil.iter_modules([str(HERE)]):
        if module.name != "__main__":
            importlib.import_module(f"bench.{module.name}")
    args = arguments()
    for ending in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that the servers are stopped.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # pip compiles the peers, but not an editable install.
    compileall.compile_dir(Path(importlib.util.find_spec("skitter").origin).parent, quiet=1)
    WORK.mkdir(exist_ok=True)
    path = args.json or WORK / ("quick.json" if args.quick else "results.json")
    setting = {"machine": machine(), "date": str(date.today()), "repeat": args.repeat}
    print(setting["machine"], end="\n\n", flush=True)
    failed = []
    for name in args.names or [name for name in SCENARIOS if name not in LONG]:
        print(f"{name}:", file=sys.stderr)
        started, tables = time.monotonic(), []
        try:
            # Not the system's temporary folder: in memory, it would make durable writes free.
            with tempfile.TemporaryDirectory(prefix="run-", dir=WORK) as scratch:
                bench = Bench(Path(scratch), quick=args.quick, repeat=args.repeat)
                for table in SCENARIOS[name](bench):
                    tables.append(table)
                    print(table.markdown(), end="\n\n", flush=True)
        except Exception as error:  # The other scenarios are still worth running.
            failed.append(name)
            why = error if isinstance(error, BenchError) else traceback.format_exc()
            print(f"{name} failed: {why}", file=sys.stderr)
        results.save(path, name, tables, setting)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(f"Saved in {path}", file=sys.stderr)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
