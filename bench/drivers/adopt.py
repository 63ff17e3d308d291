"""adopt.py COMMAND...: run a command, and end only when all that it started has ended.

A browser's processes outlive their parents for a moment, and their CPU time would go uncounted.
"""

import ctypes
import os
import sys
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
_, status = os.waitpid(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
with suppress(ChildProcessError):
    while True:
        os.wait()
sys.exit(os.waitstatus_to_exitcode(status))
