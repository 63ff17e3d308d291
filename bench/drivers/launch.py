"""launch.py CORES COMMAND...: run a command on those cores and write its usage to usage.json.

Linux counts a parent's memory in its child's peak, so the parent has to be this small.
"""

import json
import os
import sys
import time

cores, *command = sys.argv[1:]
os.sched_setaffinity(0, map(int, cores.split(",")))
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
report = {
    "started": started,
    "seconds": time.monotonic() - started,
    "cpu_seconds": usage.ru_utime + usage.ru_stime,
    "peak_mb": usage.ru_maxrss * 1024 / 1e6,
    "status": os.waitstatus_to_exitcode(status),
}
with open("usage.json", "w") as file:  # noqa: PTH123
    json.dump(report, file)
