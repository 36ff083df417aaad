"""Running programs. A server holds a lock on its pid file, so a stale pid is never trusted."""

import contextlib
import fcntl
import os
import shlex
import signal
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from control.api import wait_for
from control.errors import Error
from control.layout import SERVER_ENV, STATE


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Error(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def log_of(name: str) -> Path:
    return STATE / f"{name}.log"


def running_pid(name: str) -> int | None:
    with contextlib.suppress(FileNotFoundError), (STATE / f"{name}.pid").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0) or None
    return None


def spawn(name: str, command: Sequence[object]) -> None:
    with (STATE / f"{name}.pid").open("w") as pid_file, log_of(name).open("a") as log:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        server = subprocess.Popen(
            [str(word) for word in command],
            cwd=STATE,
            env=SERVER_ENV,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[pid_file.fileno()],
            start_new_session=True,
        )
        pid_file.write(str(server.pid))


def stop(names: Collection[str]) -> None:
    for name in names:
        if pid := running_pid(name):
            os.kill(pid, signal.SIGTERM)
    wait_for("the servers to stop", lambda: not any(map(running_pid, names)), 20)
