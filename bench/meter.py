"""Runs a command, and adds its CPU seconds and peak KiB to its output, as a last line.

A process inherits its parent's peak memory, so the parent has to be as small as this one.
"""

import os
import sys

_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
