"""`collectagent rollback`: reject the version in force, and go back to the one before."""

from __future__ import annotations

import argparse

from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.looking import as_last_run, standing
from collectagent.agent.run import converge
from collectagent.agent.setup import Setup
from collectagent.cli import display, options
from collectagent.core.change import why_not_by_hand
from collectagent.core.phases import Phase
from collectagent.errors import Exit, Unavailable
from collectagent.system.control import Control
from collectagent.system.log import mask


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--reason", metavar="TEXT", default="", help="for the stack, the group and `status`")
    add("--timeout", metavar="DURATION", help="how long it may wait (default: 10m)")
    parser.epilog = """\
No other server of the group applies that version afterwards. It exits 0 once the version before is
in force and healthy, and 3 if the group's lock has yet to hear of that.

example:
  collectagent rollback --reason 'checkouts are slow'"""


def run(arguments: argparse.Namespace) -> int:
    options.refuse_inside_hook("rollback")
    timeout, loader = options.timeout(arguments, 600), options.loader(arguments)
    state, _, _ = standing(loader)
    if problem := why_not_by_hand(state):
        raise options.UsageError(f"there is nothing to roll back: {problem}")
    if not state.options:
        raise options.UsageError("these steps are a drop-in's, which cannot be rolled back")
    mode = Mode(once=True, rollback=mask(arguments.reason[:1000]) or "no reason was given")
    agent = Agent(Setup(as_last_run(loader, state)), Control(), mode)
    code = converge(agent, timeout, lambda status: status.phase is not Phase.REJECTED)
    status = agent.status
    if status.phase is not Phase.REJECTED:
        return code or Exit.HOOK_FAILED
    display.say("the version before is in force")
    if problem := next((a.error for a in agent.loop.facts.asked.values() if a.error), ""):
        raise Unavailable(f"the group is not halted until a cycle reaches its lock: {problem}")
    if status.waiting_for:
        display.say(f"the next cycle goes on waiting for {status.waiting_for}", "yellow")
    return Exit.OK
