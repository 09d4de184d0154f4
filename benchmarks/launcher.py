"""`launcher.py FILE COMMAND...` runs a command and writes its seconds and peak bytes to FILE.

A child's ru_maxrss starts from the peak of the process that spawned it, so the command is spawned
from this small interpreter and not from the harness.
"""

import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    figures, *command = sys.argv[1:]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(figures).write_text(f"{seconds} {peak}")
    sys.exit(os.waitstatus_to_exitcode(status))
