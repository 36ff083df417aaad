"""`collectagent reboot`, inside a hook or a script deployment."""

from __future__ import annotations

import argparse

from collectagent.cli.options import UsageError
from collectagent.errors import Exit
from collectagent.state.workspace import Workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """\
It only marks the run. When that exits 0, the agent runs `reboot_command`. After the boot the same
step runs again, with COLLECTAGENT_REASON=reboot, and only then is the stack told.

example:
  if [ -e /run/reboot-required ]; then collectagent reboot; exit 0; fi"""


def run(arguments: argparse.Namespace) -> int:
    if not (space := Workspace.enclosing()):
        raise UsageError(
            "`collectagent reboot` works only inside a hook or a script deployment: "
            "to reboot by hand, use `systemctl reboot`"
        )
    space.ask_for_reboot()
    return Exit.OK
