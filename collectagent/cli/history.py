"""`collectagent history`: when what changed, and what ran for it."""

from __future__ import annotations

import argparse
import json
import re
from typing import Any

from collectagent.agent.looking import look, standing
from collectagent.cli import display, options
from collectagent.core.records import Event
from collectagent.errors import Exit
from collectagent.metadata.redaction import MASK
from collectagent.system.log import secrets

_MOST_PATHS = 10
# Templates paste passwords into a deployment's config, in forms that nothing gives away.
_SCRIPT = re.compile(r'deployments\.("(\\.|[^"\\])*"|[^.]+)\.config\b')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", metavar="COUNT", type=int, default=20, help="the last so many events (default: 20)")
    add("--json", action="store_true", help="for programs")
    parser.epilog = """\
examples:
  collectagent history -n 5
  collectagent diff 12       the values of the event that history numbers 12"""


def run(arguments: argparse.Namespace) -> int:
    if arguments.n < 1:
        raise options.UsageError("-n must be at least 1")
    loader = options.loader(arguments)
    events = look(loader).store.history.events(arguments.n)
    if arguments.json:
        print(json.dumps([as_json(*found) for found in events.items()], indent=2))
        return Exit.OK
    for number, event in events.items():
        show_heading(number, event)
        for change in event.changes[:_MOST_PATHS]:
            display.say(f"    {change['kind']} {change['path']}")
        if more := len(event.changes[_MOST_PATHS:]) + event.omitted:
            display.say(f"    and {more} more")
        show_runs(event)
    if not events:
        display.say("nothing has happened yet")
    for advice in standing(loader)[1].advice.values():
        display.say(f"warning: {advice}", "yellow")
    return Exit.OK


def show_heading(number: int, event: Event) -> None:
    repeats = f" (the last of {event.repeats} alike)" if event.repeats > 1 else ""
    display.say(f"{number}  {display.local_time(event.at)}{repeats}")


def show_runs(event: Event) -> None:
    for what, why, end in event.runs:
        display.say(f"    {what} ({why}): {end}", "red" if end == "failed" else "")


def shown(change: dict[str, Any]) -> dict[str, Any]:
    """A stored change, fit to be printed. An earlier release may have masked less of it."""
    public = {"path": change["path"], "kind": change["kind"]}
    for side in ("old", "new"):
        is_script = change[side] is not None and _SCRIPT.match(change["path"])
        public[side] = MASK if is_script else secrets.redactor.mask_value(change[side])
    return public


def as_json(number: int, event: Event) -> dict[str, Any]:
    return {
        "event": number,
        "at": display.iso_time(event.at),
        "changes": list(map(shown, event.changes)),
        "omitted": event.omitted,
        "runs": [dict(zip(("step", "reason", "result"), run)) for run in event.runs],
        "repeats": event.repeats,
    }
