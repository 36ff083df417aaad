"""`collectagent restart-service`: a restart that cuts no hook or deployment short."""

from __future__ import annotations

import argparse

from collectagent.cli import display, options
from collectagent.errors import ConfigError, Exit
from collectagent.system import process
from collectagent.system.output import Output

_SERVICE = "collectagent.service"
_WAITER = "collectagent-restart.service"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """\
It returns at once, so a hook or a deployment may run it.

example:
  systemctl daemon-reload && collectagent restart-service"""


def run(arguments: argparse.Namespace) -> int:
    state = options.loader(arguments).local.state_dir
    if not _is_active(_SERVICE):
        display.say(f"{_SERVICE} is not running")
        return Exit.OK
    if not _is_active(_WAITER):
        # Steps run under the lock on the state directory. The slash keeps flock from making a file.
        lock = f"{state}/".replace("$", "$$")
        waiter = ["flock", lock, "systemctl", "try-restart", _SERVICE]
        result = process.run(
            process.Command(["systemd-run", "--quiet", "--collect", f"--unit={_WAITER}", *waiter])
        )
        if result.problem:
            raise ConfigError(f"systemd-run {result.problem}: run this as root")
    display.say(f"{_SERVICE} will restart as soon as no step is running")
    return Exit.OK


def _is_active(unit: str) -> bool:
    unheard = Output()
    command = process.Command(["systemctl", "--quiet", "is-active", unit])
    return process.run(command, unheard, unheard).status == 0
