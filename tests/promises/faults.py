"""Faults, injected into a process through its audit events. The product knows nothing of them.

An effect is one thing that the agent does to the world: "rename state.json", "spawn 10-app".
"""

import errno
import http.client
import itertools
import os
import re
import signal
import sys
import time

from collectagent.system import files

_KINDS = {
    "open": "open",
    "os.mkdir": "mkdir",
    "os.symlink": "symlink",
    "os.chmod": "chmod",
    "os.rename": "rename",
    "os.remove": "unlink",
    "os.rmdir": "rmdir",
    "subprocess.Popen": "spawn",
    "faults.send": "send",
    "faults.append": "append",
    "faults.sync": "sync",
    "fcntl.flock": "lock",
}
EVERY_KIND = tuple(kind for kind in _KINDS.values() if kind not in ("sync", "lock"))
LASTING = ("rename", "unlink", "append", "spawn", "send")
_NEED = {
    "ENOSPC": ("open", "mkdir", "symlink"),
    "EROFS": ("open", "mkdir", "symlink", "chmod", "rename", "unlink", "rmdir"),
}


def kill(number, side, kinds):
    """SIGKILL, "before" or "after" the effect with that number."""

    def strike(count, kind, name, caller):
        if count == number:
            _say(f"killed {side} {kind} {name}")
            if side == "before":
                _die()
            _die_after(caller if kind in ("append", "spawn", "send") else None)

    _watch(kinds, strike)


def break_disk(number, code):
    """From the write with that number on, the disk is full (ENOSPC) or read-only (EROFS)."""

    def strike(count, kind, name, _caller):
        if count == number:
            _say(f"{code} from {kind} {name}")
        if count >= number and not (kind == "mkdir" and os.path.exists(name)):
            raise OSError(getattr(errno, code), os.strerror(getattr(errno, code)), name)

    _watch(_NEED[code], strike)


def jump_clock(seconds):
    """The wall clock leaps that far ahead and behind by turns, whenever it is read."""
    true_time, signs = time.time, itertools.cycle((1, 1, -1))
    time.time = lambda: true_time() + seconds * next(signs)


def _watch(kinds, strike):
    agent, counter = os.getpid(), itertools.count()

    def hear(event, arguments):
        kind = _KINDS.get(event)
        if kind in kinds and os.getpid() == agent and (name := _name(kind, arguments, kinds)):
            strike(next(counter), kind, name, sys._getframe(1))

    def send(connection, data, original=http.client.HTTPConnection.send):
        sys.audit("faults.send", connection, data)  # Python 3.9 has no such event of its own.
        original(connection, data)

    def append(path, data, original=files.append, **options):
        sys.audit("faults.append", path)
        original(path, data, **options)

    def sync(original=os.sync):
        sys.audit("faults.sync", "the disks")
        original()

    http.client.HTTPConnection.send, files.append, os.sync = send, append, sync
    sys.addaudithook(hear)


def _name(kind, arguments, kinds):
    """None for what does not count."""
    if kind == "send":
        return re.match(rb"[A-Z]* ?", arguments[1]).group().decode().strip() or "body"
    if kind == "open" and not arguments[2] & os.O_CREAT:
        return None
    name = str(arguments[1 if kind in ("rename", "symlink") else 0])
    name = re.sub(r"^/proc/self/fd/\d+", lambda directory: os.readlink(directory[0]), name)
    if kind != "unlink":
        return name
    # A run's scratch files are removed by their bare names, and nothing depends on them.
    counts = os.path.lexists(name) if "/" in name else "rmdir" in kinds
    return name if counts else None


def _die_after(caller):
    """At the next step of any Python code, or when the function that does the effect returns."""

    def step(frame, event, _argument):
        returns = frame is caller and event == "return"
        if returns or (not caller and frame.f_globals is not globals()):
            _die()

    sys.setprofile(step)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _say(text):
    os.write(2, f"FAULT: {text}\n".encode())
