"""The one process runner."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os
import pwd
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from collectagent.system import groups
from collectagent.system.control import SYSTEMD_VARIABLES, Control
from collectagent.system.output import Output

_TICK = 0.05
_PIPE_SIZE = 64 * 1024
_F_GETPIPE_SZ = 1032  # Python 3.9's fcntl has no name for it.
_draining: list[subprocess.Popen[bytes]] = []


class Command(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str] = {}  # Added to the agent's own.
    unset: Sequence[str] = ()
    cwd: Path | None = None
    stdin: bytes | None = b""  # None inherits the agent's.
    user: pwd.struct_passwd | None = None
    timeout: float = math.inf
    grace: float = 0  # How long it may go on once the agent has been told to stop.
    shell: str | None = "/bin/sh"  # Runs a script that has no `#!` line.
    pid_file: Path | None = None  # Written before the program starts; see groups.leader_in.


class Result(NamedTuple):
    status: int  # Negative for death by a signal; 126 if it could not be started.
    problem: str = ""  # How it failed, worded to follow its name. Empty on success.
    timed_out: bool = False
    interrupted: bool = False


def run(
    command: Command,
    stdout: Output | None = None,
    stderr: Output | None = None,
    control: Control | None = None,
    tick: Callable[[], object] = lambda: None,
) -> Result:
    """Run to the end, in a session of its own. A stream that is None is inherited."""
    try:
        child = _start(command, stdout, stderr)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        return Result(126, f"could not be started: {_why_not(command, error)}")
    with contextlib.closing(_Pipes(child, command.stdin, stdout, stderr)) as pipes:
        try:
            return _supervise(child, command, pipes, control or Control(), tick)
        finally:
            if child.poll() is None:
                groups.end_group(child.pid, pipes.pump)


def _supervise(
    child: subprocess.Popen[bytes],
    command: Command,
    pipes: _Pipes,
    control: Control,
    tick: Callable[[], object],
) -> Result:
    timeout_at, stop_at = time.monotonic() + command.timeout, math.inf
    while (status := child.poll()) is None:
        now = time.monotonic()
        if control.stopping:
            stop_at = min(stop_at, now + command.grace)
        if now >= min(timeout_at, stop_at):
            control.allow(2 * groups.TERM_TO_KILL)
            groups.end_group(child.pid, pipes.pump)
            # Whatever it exited with after TERM, it did not finish its work.
            status = child.poll() or -signal.SIGTERM
            if now >= timeout_at:
                return Result(status, f"timed out after {command.timeout:g} s", timed_out=True)
            return Result(status, "was interrupted because the agent stopped", interrupted=True)
        control.beat()
        tick()
        pipes.pump()
    if status < 0:
        problem = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return Result(status, problem, interrupted=control.stopping)
    return Result(status, f"exited with status {status}" if status else "")


def _start(
    command: Command, stdout: Output | None, stderr: Output | None
) -> subprocess.Popen[bytes]:
    dropped = (*SYSTEMD_VARIABLES, *command.unset)
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    options: dict[str, Any] = {
        "cwd": command.cwd,
        "start_new_session": True,
        "stdin": None if command.stdin is None else subprocess.PIPE,
        "stdout": stdout and subprocess.PIPE,
        "stderr": stderr and (subprocess.STDOUT if stderr is stdout else subprocess.PIPE),
    }
    if (user := command.user) and user.pw_uid != os.geteuid():
        env = {n: v for n, v in env.items() if n in ("PATH", "LANG", "TZ", "PYTHONPATH")}
        env |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
        others = os.getgrouplist(user.pw_name, user.pw_gid)
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": others}
    options["env"] = {**env, **command.env}
    with contextlib.ExitStack() as stack:
        if command.pid_file:
            record = os.open(command.pid_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            stack.callback(os.close, record)
            _reserve(record, command.pid_file)
            # The child writes it, so that no moment exists in which it runs unrecorded.
            options["preexec_fn"] = lambda: os.write(record, groups.signature(os.getpid()).encode())
        try:
            return subprocess.Popen(command.argv, **options)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not command.shell or _misread(command.argv[0]):
                raise
        return subprocess.Popen([command.shell, *command.argv], **options)


def _reserve(record: int, path: Path) -> None:
    """Meets a full disk in the agent, since the child could not say what had gone wrong."""
    try:
        os.pwrite(record, b" ", 0)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def saved_wrongly(start: bytes) -> str:
    """Why neither the kernel nor a shell would read a script as its author meant."""
    if start.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "it begins with a byte order mark (BOM): save it as UTF-8 without one"
    first = start.partition(b"\n")[0]
    if b"\r" in first and b"\0" not in first:
        return "it has Windows line ends (CRLF): save it with LF"
    return ""


def _misread(program: str) -> str:
    try:
        with open(program, "rb") as file:
            first = file.readline(512)
    except OSError:
        return ""
    if problem := saved_wrongly(first):
        return problem
    if b"\0" in first:
        return "it is not a program for this machine"
    if first.startswith(b"#!"):
        return f"its interpreter ({first.decode(errors='replace').strip()}) is missing or unusable"
    return ""


def _why_not(command: Command, error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno == errno.EPERM and command.user:
        return f"only root can run it as {command.user.pw_name}"
    misread = error.errno in (errno.ENOENT, errno.ENOEXEC) and _misread(command.argv[0])
    return misread or f"{error.filename or command.argv[0]}: {error.strerror}"


class _Pipes:
    """Feeds a child and reads it, without ever blocking on it."""

    def __init__(
        self, child: subprocess.Popen[bytes], stdin: bytes | None, *outputs: Output | None
    ) -> None:
        self._child = child
        self._input = memoryview(stdin or b"")
        self._selector = selectors.PollSelector()
        self._outputs = {p: o for p, o in zip((child.stdout, child.stderr), outputs) if p and o}
        for pipe in self._outputs:
            os.set_blocking(pipe.fileno(), False)
            self._selector.register(pipe, selectors.EVENT_READ, pipe)
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            self._selector.register(child.stdin, selectors.EVENT_WRITE, child.stdin)

    def pump(self) -> None:
        if not self._selector.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                if self._child.returncode is not None:
                    time.sleep(_TICK)
                self._child.wait(_TICK)
            return
        for key, _ in self._selector.select(_TICK):
            if key.events == selectors.EVENT_WRITE:
                self._feed(key.data)
            else:
                self._read(key.data, _PIPE_SIZE)

    def close(self) -> None:
        """Take what the child wrote, without waiting for a daemon that holds its pipes."""
        for pipe, output in self._outputs.items():
            if not pipe.closed:
                self._read(pipe, fcntl.fcntl(pipe, _F_GETPIPE_SZ))
            if not pipe.closed:
                self._read(pipe, _PIPE_SIZE)
            if not pipe.closed:
                _drain_for_ever(pipe)
            output.close()
        if self._child.stdin:
            self._child.stdin.close()

    def _feed(self, pipe: IO[bytes]) -> None:
        try:
            self._input = self._input[os.write(pipe.fileno(), self._input[:_PIPE_SIZE]) :]
        except BrokenPipeError:
            self._input = self._input[:0]
        if not self._input:
            self._finish(pipe)

    def _read(self, pipe: IO[bytes], size: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(pipe.fileno(), size):
                self._outputs[pipe].write(data)
            else:
                self._finish(pipe)

    def _finish(self, pipe: IO[bytes]) -> None:
        self._selector.unregister(pipe)
        pipe.close()


def _drain_for_ever(pipe: IO[bytes]) -> None:
    """Without a reader, a daemon's next write would kill it. This one outlives the agent."""
    _draining[:] = [reader for reader in _draining if reader.poll() is None]
    with pipe, contextlib.suppress(OSError):
        os.set_blocking(pipe.fileno(), True)
        nowhere = subprocess.DEVNULL
        _draining.append(
            subprocess.Popen(
                ["cat"], stdin=pipe, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True
            )
        )
