"""Process groups: ending one, and finding one that an earlier agent left running."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from collectagent.system import host

TERM_TO_KILL = 5.0


def end_group(leader: int, pause: Callable[[], object]) -> None:
    """TERM, and KILL for whatever is left after a while. `pause` waits for a moment."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        told: set[int] = set()
        deadline = time.monotonic() + TERM_TO_KILL
        while time.monotonic() < deadline:
            if not (found := _groups_in_session(leader)):
                return
            for group in found - told:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, number)
                    os.killpg(group, signal.SIGCONT)  # A stopped process would not see the TERM.
            told |= found
            pause()


def signature(pid: int) -> str:
    """Names a living process in a way that a reused pid cannot match; empty if there is none."""
    fields = _status(pid)
    return f"{pid} {fields[19].decode()} {host.boot_id()}" if fields else ""


def leader_in(pid_file: Path) -> int | None:
    """The process whose signature the file holds, if it is still running."""
    try:
        recorded = pid_file.read_text()
        pid = int(recorded.split()[0])
    except (OSError, ValueError, IndexError):
        return None
    return pid if signature(pid) == recorded else None


def _groups_in_session(leader: int) -> set[int]:
    """`timeout` and `set -m` start groups of their own. A true daemon has left the session."""
    statuses = (_status(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return {int(fields[2]) for fields in statuses if fields and int(fields[3]) == leader}


def _status(pid: int) -> list[bytes]:
    """The fields of proc(5)'s stat from the state on, or none for a process that has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
    return [] if not fields or fields[0] in b"ZX" else fields
