"""The one process runner. It is safe to use while other threads run."""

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
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from collectagent.system import groups, programs
from collectagent.system.control import SYSTEMD_VARIABLES, Control
from collectagent.system.output import Output

_TICK = 0.05
_ASK_EVERY = 1.0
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
    # Asked about once a second, on the caller's thread, and may be slow. True ends the program.
    cancelled: Callable[[], bool] | None = None


class Result(NamedTuple):
    status: int  # Negative for death by a signal; 126 if it could not be started.
    problem: str = ""  # How it failed, worded to follow its name. Empty on success.
    timed_out: bool = False
    interrupted: bool = False
    cancelled: bool = False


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
    timeout_at, stopped_at = time.monotonic() + command.timeout, math.inf
    ask_at, cancelled = time.monotonic() + _ASK_EVERY, False
    while (status := child.poll()) is None:
        now = time.monotonic()
        if control.stopping:
            stopped_at = min(stopped_at, now)
        if cancelled or now >= min(timeout_at, stopped_at + control.grace(command.grace)):
            control.allow(2 * groups.TERM_TO_KILL)
            groups.end_group(child.pid, pipes.pump)
            # Whatever it exited with after TERM, it did not finish its work.
            status = child.poll() or -signal.SIGTERM
            if cancelled:
                return Result(status, "was cancelled", cancelled=True)
            if now >= timeout_at:
                return Result(status, f"timed out after {command.timeout:g} s", timed_out=True)
            return Result(status, "was interrupted because the agent stopped", interrupted=True)
        if command.cancelled and now >= ask_at and not control.stopping:
            with pipes.pumped_meanwhile():
                cancelled = command.cancelled()
            ask_at = time.monotonic() + _ASK_EVERY
        control.beat()
        tick()
        pipes.pump()
    if status < 0:
        problem = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return Result(status, problem, interrupted=control.stopping)
    problem = f"exited with status {status}" if status else ""
    # `env` has started, and only then found its interpreter missing.
    search_path = command.env.get("PATH")
    if status == 127 and (cause := programs.why_unrunnable(command.argv[0], search_path)):
        problem += f" ({cause})"
    return Result(status, problem)


def _start(
    command: Command, stdout: Output | None, stderr: Output | None
) -> subprocess.Popen[bytes]:
    dropped = (*SYSTEMD_VARIABLES, *command.unset)
    env = dict(os.environb)
    if not env.get(b"HOME"):  # Neither cloud-init nor systemd sets it, and git needs it.
        with contextlib.suppress(KeyError):
            env[b"HOME"] = os.fsencode(pwd.getpwuid(os.geteuid()).pw_dir)
    for name in dropped:
        env.pop(os.fsencode(name), None)
    added = dict(command.env)
    options: dict[str, Any] = {
        "cwd": command.cwd,
        "start_new_session": True,
        "stdin": None if command.stdin is None else subprocess.PIPE,
        "stdout": stdout and subprocess.PIPE,
        "stderr": stderr and (subprocess.STDOUT if stderr is stdout else subprocess.PIPE),
    }
    if (user := command.user) and user.pw_uid != os.geteuid():
        env = {n: v for n, v in env.items() if n in (b"PATH", b"LANG", b"TZ", b"PYTHONPATH")}
        added = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, **added}
        others = os.getgrouplist(user.pw_name, user.pw_gid)
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": others}
    options["env"] = env | {_encoded(name): _encoded(value) for name, value in added.items()}
    if not command.pid_file:
        return _spawn(command, options)
    with contextlib.closing(groups.Record(command.pid_file)) as record:
        options["env"] |= record.starting()
        child = _spawn(command, options)
        record.started(child.pid)
        return child


def _spawn(command: Command, options: Mapping[str, Any]) -> subprocess.Popen[bytes]:
    program, *arguments = command.argv
    argv: list[str | bytes] = [program, *map(_encoded, arguments)]
    try:
        return subprocess.Popen(argv, **options)
    except OSError as error:
        if (
            error.errno != errno.ENOEXEC
            or not command.shell
            or programs.why_not_for_a_shell(program)
        ):
            raise
    return subprocess.Popen([command.shell, *argv], **options)


def _encoded(text: str) -> bytes:
    """UTF-8 under any locale. But a file's name, alone or in a list like PATH, stays its name."""
    if text.isascii():
        return text.encode()
    return b":".join(
        os.fsencode(part)
        if part.startswith("/") and os.path.lexists(part)
        else part.encode(errors="surrogateescape")
        for part in text.split(":")
    )


def _why_not(command: Command, error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    program, user = command.argv[0], command.user
    plain = f"{os.fsdecode(error.filename or program)}: {error.strerror}"
    if error.errno == errno.EPERM and user and (os.geteuid() or not error.filename):
        return f"only root can run it as {user.pw_name}"
    if error.filename not in (program, None):  # The pid file, or the working directory.
        return plain
    if error.errno == errno.EPERM:
        return programs.why_denied(program)
    if error.errno == errno.ENOEXEC:
        return programs.why_not_for_a_shell(program) or plain
    if error.errno in (errno.ENOENT, errno.EACCES):
        return programs.why_unrunnable(program, command.env.get("PATH")) or plain
    return plain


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

    @contextlib.contextmanager
    def pumped_meanwhile(self) -> Iterator[None]:
        """Pump on a thread, or a full pipe would hold the child up while the caller is busy."""
        done = threading.Event()

        def pump_until_done() -> None:
            while not done.is_set():
                self.pump()

        helper = threading.Thread(target=pump_until_done, daemon=True)
        helper.start()
        try:
            yield
        finally:
            done.set()
            helper.join()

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
