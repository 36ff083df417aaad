"""cfn-hup as a daemon: starting under any init script or unit, and staying the only one.

Init scripts restart it with a TERM and a start, with no wait between them, and often from inside
one of its own actions. So a daemon that is stopping lets the next one have its pid file at once.
The lock on the state keeps the new one from working until the old one's action has ended.
"""

from __future__ import annotations

import contextlib
import fcntl
import logging
import math
import os
import signal
import time
from types import FrameType

import tenacity

from collectagent.agent.cycle import Agent
from collectagent.agent.detach import AlreadyRunning, PidFile, in_background
from collectagent.agent.run import serve
from collectagent.compat.cfn import hup_state
from collectagent.compat.cfn.hup_setup import HupSetup
from collectagent.errors import ConfigError, Exit
from collectagent.state import workspace
from collectagent.system import groups, process
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory, try_to_lock
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.output import Output

_PID = "/var/run/cfn-hup.pid"
_TO_HEAR_TERM = 1.0  # Seconds. The other daemon may have been sent it just now.
_REAL_TOOL_TO_STOP = 3.0  # It looks once a second whether it should.
_SUCCESSOR_TO_START = 5.0


class _RealToolRunning(AlreadyRunning):
    pass


class _PidFile(PidFile):
    """A holder that is stopping shares its lock."""

    def lock(self) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX)  # Another kind of lock: one taker at a time.
        try:
            super().lock()
        except AlreadyRunning:
            if not self.share():
                raise
            super().remove()
        else:
            if _is_cfn_hup(self.recorded):  # The real tool locks nothing.
                raise _RealToolRunning(f"the real tool is {self.taken()}: stop it to change over")
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def share(self) -> bool:
        return try_to_lock(self.descriptor, fcntl.LOCK_SH)

    def remove(self) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX)  # Or it might remove its successor's.
        super().remove()


class _Handover(Control):
    def __init__(self, held: _PidFile) -> None:
        super().__init__()
        self._held = held

    def grace(self, usual: float) -> float:
        """A restart is no reason to cut an action short."""
        return max(usual, _SUCCESSOR_TO_START) if self._held.is_in_place else math.inf

    def _note(self, number: int, frame: FrameType | None) -> None:
        super()._note(number, frame)
        if self.stopping:
            self._held.share()


def run(setup: HupSetup, detach_to: logging.FileHandler | None) -> int:
    """Without a log to go on with, it stays in the foreground."""
    # The usual units start it as Type=simple, and count on it to notice that.
    is_service = _is_child_of_init() and not (detach_to and _is_expected_to_fork())
    try:
        held = _take_over() if is_service else _claim()
    except AlreadyRunning as error:
        if not detach_to:
            raise
        log.warning("%s", error)
        return Exit.OK
    except OSError as error:
        raise ConfigError(f"cannot write {explain(error)}: run as root") from None

    def work() -> int:
        hup_state.move_in(setup, wait=True)
        return serve(Agent(setup, _Handover(held)))

    if detach_to and not is_service:
        return in_background(work, held, detach_to, setup.config.umask)
    with held.recording():
        os.umask(setup.config.umask)
        os.chdir("/")
        return work()


def leave_enclosing_run() -> None:
    """An action may have started this daemon. What that action was given is not for the next."""
    if not (directory := os.environ.get(workspace.VARIABLE)):
        return
    runs = f"{os.path.dirname(directory)}/"  # Some of it is shared between runs.
    for name, value in list(os.environ.items()):
        own = [part for part in value.split(":") if not part.startswith(runs)]
        if not own or name.startswith(("CFN_OLD_", "CFN_NEW_")):
            del os.environ[name]
        else:
            os.environ[name] = ":".join(own)


def _claim() -> _PidFile:
    def is_too_late(state: tenacity.RetryCallState) -> bool:
        is_real = state.outcome and isinstance(state.outcome.exception(), _RealToolRunning)
        return (state.seconds_since_start or 0) > (_REAL_TOOL_TO_STOP if is_real else _TO_HEAR_TERM)

    path = system_path(_PID)
    make_directory(path.parent, 0o755)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(AlreadyRunning),
        wait=tenacity.wait_fixed(0.1),
        stop=is_too_late,
        reraise=True,
    )(_PidFile, path)


def _take_over() -> _PidFile:
    """User data may have started one by hand as well. A service that ended for that would fail."""
    try:
        return _claim()
    except AlreadyRunning as error:
        log.warning("%s; this one takes over when that has ended", error)
        Control().notify(f"READY=1\nSTATUS={error}")
        with contextlib.suppress(OSError):  # The service is restarted when the files change.
            pid = system_path(_PID).read_text().strip()
            if _is_cfn_hup(pid) and not isinstance(error, _RealToolRunning):
                os.kill(int(pid), signal.SIGHUP)
    while True:
        with contextlib.suppress(AlreadyRunning):
            return _PidFile(system_path(_PID))
        time.sleep(1)


def _is_cfn_hup(pid: str) -> bool:
    """Since a crash, the pid may have gone to an init script, or to this very process."""
    if not pid.isdecimal() or int(pid) == os.getpid():
        return False
    program, *arguments = groups.command_words(int(pid))
    return b"python" in program and b"cfn-hup" in arguments


def _is_child_of_init() -> bool:
    return os.getppid() == 1 or os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())


def _is_expected_to_fork() -> bool:
    """Under Type=forking, systemd lists this as the process whose exit it is waiting for."""
    answer = Output(keep=2**20)
    asking = ["systemctl", "show", "--state=activating", "--property=ControlPID", "*.service"]
    process.run(process.Command(asking, timeout=10), answer, Output())
    return f"ControlPID={os.getpid()}" in answer.text.split()
