"""`collectagent diff [EVENT]`: the values of one change, with secrets masked."""

from __future__ import annotations

import argparse
import itertools
import json

from collectagent.agent.looking import look
from collectagent.cli import display, history, options
from collectagent.errors import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("event", nargs="?", type=int, metavar="EVENT", help="from history (default: last change)")
    add("--json", action="store_true", help="for programs")
    parser.epilog = "examples:\n  collectagent diff\n  collectagent diff 12"


def run(arguments: argparse.Namespace) -> int:
    events = look(options.loader(arguments)).store.history.events()
    if arguments.event is not None and arguments.event not in events:
        raise options.UsageError(f"there is no event {arguments.event}: see collectagent history")
    number = arguments.event or max((n for n, event in events.items() if event.changes), default=0)
    if arguments.json:
        print(json.dumps(history.as_json(number, events[number]) if number else None, indent=2))
    elif not number:
        display.say("nothing has changed yet")
    else:
        history.show_heading(number, events[number])
        for change in map(history.shown, events[number].changes):
            for sign, side, absent, colour in (
                ("-", "old", "added", "red"),
                ("+", "new", "removed", "green"),
            ):
                if change["kind"] != absent:
                    value = json.dumps(change[side], ensure_ascii=False)
                    display.say(f"  {sign} {change['path']}: {value}", colour)
        if events[number].omitted:
            display.say(f"    and {events[number].omitted} more")
        history.show_runs(events[number])
        later = (event for other, event in events.items() if other > number)
        for event in itertools.takewhile(lambda event: not event.changes, later):
            history.show_runs(event)
    return Exit.OK
