"""cfn-hup: its flags and its ways of running, on the agent's own cycle."""

from __future__ import annotations

import logging
import sys
from optparse import OptionParser, Values
from pathlib import Path

from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.run import converge
from collectagent.compat.cfn import hup_daemon, hup_state, options
from collectagent.compat.cfn.connection import HUP_STATE, Connection
from collectagent.compat.cfn.hup_setup import HupSetup
from collectagent.compat.cfn.logs import of_hup
from collectagent.config.loader import Loader
from collectagent.core.status import Status
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.system.control import Control
from collectagent.system.log import log


def _is_worth_waiting(status: Status) -> bool:
    """A resource that is being changed is left to the next pass."""
    return status.exit != Exit.NOT_READY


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
    """Find the state for `cfn-hup status`, `history` and `diff`, the agent's own commands."""
    log.handlers = [logging.NullHandler()]
    try:
        return hup_state.place(HupSetup(None, None, one_pass=True))
    except AgentError:
        return Loader().local.state_dir / HUP_STATE


def _point_to_report(given: Values, state_dir: str | None, command: str) -> int:
    state = hup_state.place(HupSetup(given.config, state_dir, one_pass=True))
    raise ConfigError(f"for these hooks, run: collectagent --state-dir {state} {command}")


def _run_with_log(given: Values, state_dir: str | None, patience: float) -> int:
    hup_daemon.leave_enclosing_run()
    heat = Connection().dialect == "heat"
    one_pass = not given.foreground and (given.no_daemon or heat)
    try:
        file = of_hup(heat=heat)
    except ConfigError:
        if not (one_pass or given.foreground):
            raise
        file = None  # Standard error is all there is.
    if file:
        is_quiet = one_pass and not sys.stderr.isatty()  # Or cron would mail every line.
        log.handlers = [file] if is_quiet else [*log.handlers, file]
    try:
        setup = HupSetup(given.config, state_dir, one_pass=one_pass)
        if setup.config.verbose:
            log.setLevel(logging.DEBUG)
        if not one_pass:
            return hup_daemon.run(setup, None if given.foreground else file)
        hup_state.move_in(setup, wait=False)
        status = converge(Agent(setup, Control(), Mode(once=True)), patience, _is_worth_waiting)
        return status if status > 128 else 0  # Scripts rely on 0 even after a failure.
    except AgentError as error:
        log.handlers = [file or logging.NullHandler()]  # The caller prints it.
        log.error("%s", error)
        raise
