"""cfn-hup: its flags and its ways of running, on the agent's own cycle."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from optparse import OptionParser, Values
from pathlib import Path

from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.detach import PrivateLog, detach, lock_pidfile, recording_pid
from collectagent.agent.run import converge, serve
from collectagent.agent.schedule import Outcome
from collectagent.compat.cfn import options
from collectagent.compat.cfn.connection import Connection
from collectagent.compat.cfn.hup_setup import HupSetup
from collectagent.config.loader import Loader
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory
from collectagent.system.host import system_path
from collectagent.system.log import Formatter, log

_LOG = "/var/log/cfn-hup.log"
_PID = "/var/run/cfn-hup.pid"


class _LogFile(PrivateLog):
    def format(self, record: logging.LogRecord) -> str:
        return Formatter(self.stream or sys.stderr).format(record)  # Rotation replaces the stream.


class _OnePass(Agent):
    def cycle(self, *, poll: bool = True) -> Outcome:
        """A resource that is being changed is left to the next pass."""
        outcome = super().cycle(poll=poll)
        held = outcome.exit == Exit.NOT_READY and not outcome.locked
        return outcome._replace(waiting_for="") if held else outcome


def main(argv: list[str], state_dir: str | None = None) -> int:
    parser = OptionParser("%prog [options]\n       %prog status|history|diff", prog="cfn-hup")
    parser.disable_interspersed_args()
    add = parser.add_option
    add("-c", "--config", help="the configuration directory (default: /etc/cfn)")
    add("-f", "--no-daemon", action="store_true", help="make one pass, and exit")
    add("--timeout", default="30s", help="how long that pass waits for the cloud (%default)")
    add("--foreground", action="store_true", help="keep polling, without detaching")
    add("-v", "--verbose", action="store_true", help="log each request")
    given, words = parser.parse_args(argv)
    if words and words[0] in ("status", "history", "diff"):  # After a flag.
        return options.run(lambda: _point_to_report(given, state_dir, words[0]))
    if words:
        parser.error(f"there is no command {words[0]}")
    patience = options.patience(parser, given)
    return options.run(lambda: _run_with_log(given, state_dir, patience), verbose=given.verbose)


def default_state_dir() -> Path:
    """For `cfn-hup status`, `history` and `diff`, which are the agent's own commands."""
    log.handlers = [logging.NullHandler()]
    try:
        return HupSetup(None, None, one_pass=True).local.state_dir
    except ConfigError:
        return Loader().local.state_dir


def _point_to_report(given: Values, state_dir: str | None, command: str) -> int:
    state = HupSetup(given.config, state_dir, one_pass=True).local.state_dir
    raise ConfigError(f"for these hooks, run: collectagent --state-dir {state} {command}")


def _run_with_log(given: Values, state_dir: str | None, patience: float) -> int:
    file = _log_file()
    log.handlers += file
    try:
        return _run(given, state_dir, patience)
    except AgentError as error:
        log.handlers = file or [logging.NullHandler()]  # The caller prints it.
        log.error("%s", error)
        raise


def _run(given: Values, state_dir: str | None, patience: float) -> int:
    one_pass = not given.foreground and (given.no_daemon or Connection().dialect == "heat")
    if one_pass and not sys.stderr.isatty():
        log.handlers = log.handlers[-1:]  # Only the file, or cron would mail every line.
    setup = HupSetup(given.config, state_dir, one_pass=one_pass)
    if setup.config.verbose:
        log.setLevel(logging.DEBUG)
    if one_pass:
        status = converge(_OnePass(setup, Control(), Mode(once=True)), patience)
        return status if status > 128 else 0  # Scripts rely on 0 even after a failure.
    pid_file = system_path(_PID)
    with contextlib.suppress(OSError):
        make_directory(pid_file.parent, 0o755)
    agent = Agent(setup, Control())
    # The usual units start it as Type=simple, and count on it to notice that.
    if given.foreground or os.getppid() == 1:
        return _stay(agent, pid_file, setup.config.umask)
    for handler in log.handlers:
        handler.close()  # The daemon opens the file anew.
    return detach(lambda: serve(agent), pid_file, system_path(_LOG), setup.config.umask)


def _stay(agent: Agent, pid_file: Path, umask: int) -> int:
    try:
        held = lock_pidfile(pid_file)
    except OSError as error:
        raise ConfigError(f"cannot write {explain(error)}: run as root") from None
    with recording_pid(held, pid_file):
        os.umask(umask)
        os.chdir("/")
        return serve(agent)


def _log_file() -> list[logging.Handler]:
    """Empty if it cannot be written. Then standard error is all there is."""
    path = system_path(_LOG)
    try:
        make_directory(path.parent, 0o755)
        return [_LogFile(path, maxBytes=4 * 2**20, backupCount=1, encoding="utf-8")]
    except OSError:
        return []
