"""`collectagent rerun NAME`: run one hook or deployment again."""

from __future__ import annotations

import argparse

from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.looking import as_last_run, standing, the_one_called
from collectagent.agent.run import converge
from collectagent.agent.setup import Setup
from collectagent.cli import options
from collectagent.errors import Unavailable
from collectagent.system.control import Control


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="a hook, a deployment or its id, `templates` or `health`")
    add("--timeout", metavar="DURATION", help="how long it may wait (default: 10m)")
    parser.epilog = """\
It is `collectagent --once` with that step due, and exits as that does.

example:
  collectagent rerun 20-restart-web"""


def run(arguments: argparse.Namespace) -> int:
    options.refuse_inside_hook("rerun")
    timeout, loader = options.timeout(arguments, 600), options.loader(arguments)
    state, facts, _ = standing(loader)
    if not facts.on_offer:
        raise Unavailable("nothing has run here yet: `collectagent status` says why")
    if not state.options:
        raise options.UsageError("these steps are a drop-in's: run that tool again")
    name = the_one_called(facts, arguments.name)
    agent = Agent(Setup(as_last_run(loader, state)), Control(), Mode(once=True, rerun=name))
    return converge(agent, timeout)
