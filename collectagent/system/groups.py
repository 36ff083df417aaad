"""Other processes: naming one, ending its group, and finding one that an agent has left."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from collectagent.system import host

TERM_TO_KILL = 5.0
RUN_VARIABLE = "COLLECTAGENT_RUN"  # In the environment of every hook and deployment.
_START_VARIABLE = "COLLECTAGENT_START"
_HOST_NAMESPACE = "pid:[4026531836]"  # The kernel fixes it. From there, every process is seen.
_RECORD_SIZE = 80
_PARENT, _GROUP, _SESSION, _STARTED = 1, 2, 3, 19  # Places in what `_stat` gives.


def end_group(leader: int, pause: Callable[[], object]) -> None:
    """End a session with TERM, and later with KILL. `pause` waits for a moment."""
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


class Record:
    """A pid file that leads to a child at every moment of its life, whenever the agent dies.

    Until the pid is known, the file holds a mark that the child carries in its environment.
    """

    def __init__(self, pid_file: Path) -> None:
        self._mark = os.urandom(8).hex()
        self._path = pid_file
        self._file = os.open(pid_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)

    def starting(self) -> dict[bytes, bytes]:
        """What to add to the child's environment."""
        self._write(f"{_START_VARIABLE}={self._mark}")
        return {_START_VARIABLE.encode(): self._mark.encode()}

    def started(self, pid: int) -> None:
        """Record the child's pid, even if it has ended: it may have left others in its session."""
        with contextlib.suppress(OSError):  # The mark still leads to it.
            self._write(_signature(pid, _stat(pid)))

    def close(self) -> None:
        os.close(self._file)

    def _write(self, text: str) -> None:
        try:
            os.pwrite(self._file, text.ljust(_RECORD_SIZE).encode(), 0)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None


def signature(pid: int) -> str:
    """Names a living process in a way that a reused pid cannot match; empty if there is none."""
    return _signature(pid, _status(pid))


def own_signature() -> str:
    """Name this process for `is_alive`, which may be asked from outside its container."""
    return f"{_namespace('self')} {signature(os.getpid())}"


def is_alive(recorded: str) -> bool:
    """Whether the process with that `own_signature` lives. One out of sight counts as alive."""
    namespace, pid, started, boot, *_ = [*recorded.split(" "), "", "", ""]
    if not pid.isdecimal() or boot != host.boot_id():
        return False
    if namespace == _namespace("self"):
        return signature(int(pid)) == f"{pid} {started} {boot}"
    inside = [fields for other, fields in _living() if _namespace(other) == namespace]
    if inside or _namespace("self") == _HOST_NAMESPACE:
        return any(fields[_STARTED].decode() == started for fields in inside)
    return True


def _namespace(pid: int | str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return ""


def leader_in(pid_file: Path) -> int | None:
    """The process that the file leads to, while it or any of its session is running."""
    try:
        recorded = pid_file.read_text().split()
        if recorded[0].startswith(_START_VARIABLE):
            return _first_session_with(recorded[0])
        pid = int(recorded[0])
    except (OSError, ValueError, IndexError):
        return None
    if living := signature(pid):
        return pid if living.split() == recorded else None
    # With its agent gone, a script dies at its next `echo`, and its children work on. But the
    # pid of a leader that has ended may since have led somebody else's session.
    this_boot = recorded[2:] == host.boot_id().split()
    return pid if this_boot and any(_has(p, f"{RUN_VARIABLE}=") for p in _session(pid)) else None


def ancestors() -> Iterator[int]:
    """Yield the pid of this process's parent, then that of its parent, and so on."""
    pid = os.getppid()
    while pid:
        yield pid
        pid = int(fields[_PARENT]) if (fields := _stat(pid)) else 0


def command_words(pid: int) -> list[bytes]:
    """Give a process's command line, each word without its directory. It is never empty."""
    return [os.path.basename(word) for word in _read(pid, "cmdline").split(b"\0")]


def _signature(pid: int, fields: list[bytes]) -> str:
    return f"{pid} {fields[_STARTED].decode()} {host.boot_id()}" if fields else ""


def _first_session_with(mark: str) -> int | None:
    found = [(int(f[_STARTED]), pid, int(f[_SESSION])) for pid, f in _living() if _has(pid, mark)]
    return min(found)[2] if found else None


def _groups_in_session(leader: int) -> set[int]:
    """Find a session's process groups: `timeout` and `set -m` start their own."""
    return set(_session(leader).values())


def _session(leader: int) -> dict[int, int]:
    """Map the pid of each member of a session to its process group."""
    return {pid: int(f[_GROUP]) for pid, f in _living() if int(f[_SESSION]) == leader}


def _living() -> Iterator[tuple[int, list[bytes]]]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return ((pid, fields) for pid in pids if (fields := _status(pid)))


def _has(pid: int, variable: str) -> bool:
    return variable.encode() in _read(pid, "environ")


def _status(pid: int) -> list[bytes]:
    """Give a living process's `_stat`, and no fields for one that has ended."""
    fields = _stat(pid)
    return [] if not fields or fields[0] in b"ZX" else fields


def _stat(pid: int) -> list[bytes]:
    """The fields of proc(5)'s stat, from the state on."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
