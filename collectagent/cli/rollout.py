"""`collectagent rollout`: who holds the group's slots, and freeing one by hand."""

from __future__ import annotations

import argparse
import contextlib
import json
from typing import Any

from collectagent.agent.facts import group_in_force
from collectagent.agent.looking import look
from collectagent.agent.slots import group_of
from collectagent.cli import display, options
from collectagent.cli.parser import Parser, shown
from collectagent.cloud.route import Route
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError, Exit
from collectagent.rollout import Holder, Semaphore
from collectagent.rollout.semaphore import limit
from collectagent.system.log import mask, set_up

_RELEASE = "free the slot of a server that is gone"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("release", nargs=argparse.REMAINDER, metavar="release ID", help=_RELEASE)
    add("--json", action="store_true", help="for programs")
    parser.usage = "collectagent rollout [OPTIONS] [--json | release ID]"
    parser.epilog = """\
examples:
  collectagent rollout
  collectagent rollout release 6b1f0c1e-8d0a-4c56-9a57-3f2d1c0b7e44

exit status: 0 shown or freed, 2 no rollout is set or ID holds no slot, 3 etcd is unavailable"""


def run(arguments: argparse.Namespace) -> int:
    if arguments.release:
        _parse_release(arguments)
    seen = look(options.loader(arguments))
    # A holder may have left the group, and the newest metadata may name another.
    held = [group_of(slot) for slot in seen.state.slots if slot.status == "changing"]
    group = held[0] if held else group_in_force(seen.setup, seen.state)
    if not (group and group.etcd and group.group):
        raise ConfigError(
            "this server is in no group: that needs rollout.etcd and rollout.group, "
            "in the settings file or in metadata that the agent has polled"
        )
    settings = seen.settings._replace(instance_id=seen.state.instance, rollout=group)
    with contextlib.closing(Semaphore(settings.rollout, Route.of(settings))) as semaphore:
        if arguments.release:
            _release(semaphore, arguments.id, settings.rollout.group)
        elif arguments.json:
            print(json.dumps(_as_json(semaphore.holders(), settings), indent=2))
        else:
            _show(semaphore.holders(), settings)
    return Exit.OK


def _parse_release(arguments: argparse.Namespace) -> None:
    """With a parser of its own, so that options may stand between `release` and the id."""
    action, *words = arguments.release
    if action != "release":
        raise options.UsageError(f"{shown(action)} is not expected here: try release ID")
    parser = Parser("collectagent rollout release", _RELEASE)
    parser.add_argument("id", metavar="ID", help="its instance id, as `collectagent rollout` shows")
    parser.refuse_others(arguments, ("json",))
    parser.parse_args(words, arguments)
    if not arguments.id:
        raise options.UsageError("release needs a holder's id: `collectagent rollout` lists them")
    set_up(arguments.verbose)


def _release(semaphore: Semaphore, member: str, group: str) -> None:
    if not semaphore.free(member):  # A mistyped id must not pass for a release.
        raise options.UsageError(
            f"{member} holds no slot in group {group}: `collectagent rollout` lists those that do"
        )
    display.say(f"freed the slot of {member} in group {group}")


def _show(holders: tuple[Holder, ...], settings: Settings) -> None:
    own = settings.rollout.at_once
    slots = limit(holders, own)
    note = f" (at_once is {own} here, but a holder's is {slots})" if slots < own else ""
    display.say(f"group {settings.rollout.group}: {len(holders)} of {slots} slots taken{note}")
    for holder in holders:
        whose = "this server: " if holder.id == settings.instance else ""
        display.say(f"  {whose}{holder.description}", "red" if holder.failed else "")


def _as_json(holders: tuple[Holder, ...], settings: Settings) -> dict[str, Any]:
    return {
        "group": settings.rollout.group,
        "at_once": limit(holders, settings.rollout.at_once),
        "instance": settings.instance,
        "holders": [
            {
                "id": holder.id,
                "since": display.iso_time(holder.since),
                "doing": mask(holder.doing),
                "failed": holder.failed,
                "at_once": holder.at_once or None,
            }
            for holder in holders
        ],
    }
