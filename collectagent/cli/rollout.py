"""`collectagent rollout`: who holds the group's slots, and freeing one by hand."""

from __future__ import annotations

import argparse
import contextlib
import json
from typing import Any

from collectagent.agent.looking import look
from collectagent.agent.observe import rollout_of
from collectagent.cli import display, options
from collectagent.cli.parser import Parser, shown
from collectagent.config.settings import Rollout
from collectagent.core.group import Group, Holder, released
from collectagent.errors import ConfigError, Exit
from collectagent.rollout.lock import Lock, amend
from collectagent.rollout.stores import open_lock
from collectagent.system.log import mask, set_up

_RELEASE = "free a server's slot, and end its verdicts"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("release", nargs=argparse.REMAINDER, metavar="release ID", help=_RELEASE)
    add("--json", action="store_true", help="for programs")
    parser.usage = "collectagent rollout [OPTIONS] [--json | release ID]"
    parser.epilog = """\
examples:
  collectagent rollout
  collectagent rollout release 6b1f0c1e-8d0a-4c56-9a57-3f2d1c0b7e44

exit status: 0 shown or freed, 2 no rollout is set or ID holds no slot, 3 the lock is unavailable"""


def run(arguments: argparse.Namespace) -> int:
    if arguments.release:
        _parse_release(arguments)
    seen = look(options.loader(arguments))
    # A holder may have left the group, and the newest metadata may name another.
    stored = seen.state.group_in_use or seen.server.observer.group(seen.state)
    if not (stored and stored["group"] and (stored["etcd"] or stored["s3"])):
        raise ConfigError(
            "this server is in no group: that needs rollout.etcd or rollout.s3, and rollout.group, "
            "in the settings file or in metadata that the agent has polled"
        )
    settings, member = rollout_of(stored), seen.state.instance
    with contextlib.closing(open_lock(seen.settings, settings, None)) as lock:
        if arguments.release:
            _release(lock, arguments.id, settings.group)
        elif arguments.json:
            print(json.dumps(_as_json(Group.of(lock.read().record), settings, member), indent=2))
        else:
            _show(Group.of(lock.read().record), settings, member)
    return Exit.OK


def _parse_release(arguments: argparse.Namespace) -> None:
    """`release` has a parser of its own, so that options may stand between it and the id."""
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


def _release(lock: Lock, member: str, name: str) -> None:
    before = Group.of(amend(lock, lambda record, _: released(record, member))[0])
    verdicts = [verdict for verdict in before.verdicts if verdict.by == member]
    if before.holder(member):
        display.say(f"freed the slot of {member} in group {name}")
    elif not verdicts:  # A mistyped id must not pass for a release.
        raise options.UsageError(
            f"{member} holds no slot in group {name}: `collectagent rollout` lists those that do"
        )
    for verdict in verdicts:
        display.say(f"ended its verdict on version {verdict.version[:12]}")


def _show(group: Group, settings: Rollout, member: str) -> None:
    own, slots = settings.at_once, group.limit(settings.at_once)
    note = f" (at_once is {own} here, but a holder's is {slots})" if slots < own else ""
    display.say(f"group {settings.group}: {len(group.holders)} of {slots} slots taken{note}")
    for holder in group.holders:
        whose = "this server: " if holder.id == member else ""
        display.say(f"  {whose}{holder.description}", "red" if holder.failed else "")
        if holder.spoke:
            display.say(f"    {holder.phase}, and last spoke {display.ago(holder.spoke)}")
    if version := _under_way(group):
        count = group.passes.get(version, 0)
        display.say(f"version {version[:12]}: passed by {count} server{'s' * (count != 1)}")
    for verdict in group.verdicts:
        display.say(verdict.description, "red")


def _under_way(group: Group) -> str:
    """The version that the latest holder has, or else the last one that anybody has passed."""
    return next(filter(None, reversed([*group.passes, *(h.version for h in group.holders)])), "")


def _as_json(group: Group, settings: Rollout, member: str) -> dict[str, Any]:
    version = _under_way(group)
    return {
        "group": settings.group,
        "at_once": group.limit(settings.at_once),
        "instance": member,
        "version": version or None,
        "passed": group.passes.get(version, 0),
        "holders": [_holder_as_json(holder) for holder in group.holders],
        "rejections": [
            {"version": v.version, "by": v.by, "why": mask(v.why), "at": display.iso_time(v.at)}
            for v in group.verdicts
        ],
    }


def _holder_as_json(holder: Holder) -> dict[str, Any]:
    return {
        "id": holder.id,
        "since": display.iso_time(holder.since),
        "doing": mask(holder.doing),
        "failed": holder.failed,
        "at_once": holder.at_once or None,
        "version": holder.version or None,
        "phase": holder.phase or None,
        "spoke": display.iso_time(holder.spoke),
    }
