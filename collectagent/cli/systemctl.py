"""`systemctl`, as hooks find it on their PATH when the agent runs under systemd.

A hook that restarts the agent's own unit would wait for the agent, which waits for the hook. So
for that unit alone, the job is queued and not awaited.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys

from collectagent.errors import ConfigError


def main(words: list[str]) -> int:
    own = os.path.dirname(os.path.abspath(sys.argv[0]))
    search = [directory for directory in os.get_exec_path() if os.path.abspath(directory) != own]
    if not (real := shutil.which("systemctl", path=os.pathsep.join(search))):
        raise ConfigError("systemctl is not installed")
    unit = os.environ.get("COLLECTAGENT_UNIT", "").removesuffix(".service")
    ours = any(word.removesuffix(".service") == unit for word in words)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that.
    os.execv(real, [real, *["--no-block"] * ours, *words])
