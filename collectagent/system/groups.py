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
RUN_VARIABLE = "COLLECTAGENT_RUN"  # In the environment of every hook and deployment.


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
    """The process whose signature the file holds, while it or any of its session is running."""
    try:
        recorded = pid_file.read_text()
        pid = int(recorded.split()[0])
    except (OSError, ValueError, IndexError):
        return None
    if living := signature(pid):
        return pid if living == recorded else None
    # With its agent gone, a script dies at its next `echo`, and its children work on.
    this_boot = recorded.split()[2:] == host.boot_id().split()
    return pid if this_boot and any(map(_is_in_a_run, _session(pid))) else None


def _groups_in_session(leader: int) -> set[int]:
    """`timeout` and `set -m` start groups of their own. A true daemon has left the session."""
    return set(_session(leader).values())


def _session(leader: int) -> dict[int, int]:
    """Each member's group, by its pid."""
    statuses = ((int(name), _status(int(name))) for name in os.listdir("/proc") if name.isdigit())
    return {pid: int(fields[2]) for pid, fields in statuses if fields and int(fields[3]) == leader}


def _is_in_a_run(pid: int) -> bool:
    """The pid of a leader that has ended may since have led somebody else's session."""
    try:
        return f"{RUN_VARIABLE}=".encode() in Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False


def _status(pid: int) -> list[bytes]:
    """The fields of proc(5)'s stat from the state on, or none for a process that has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
    return [] if not fields or fields[0] in b"ZX" else fields
