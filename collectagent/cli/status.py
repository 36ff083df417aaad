"""`collectagent status`: has this server converged, and if not, why?"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from typing import Any

from collectagent.agent import metrics
from collectagent.agent.looking import standing
from collectagent.cli import display, options
from collectagent.core.facts import Facts
from collectagent.core.phases import Phase
from collectagent.core.records import State
from collectagent.core.status import Line, Status
from collectagent.core.words import brief
from collectagent.errors import Exit
from collectagent.system import cloud_init

_MOST_DONE_SHOWN = 8
_LONGEST_DETAIL = 600
_MOST_OUTPUT_LINES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--wait", action="store_true", help="until it has converged, or has failed for good")
    add("--timeout", metavar="DURATION", help="how long to wait (default: 10m)")
    add("--max-age", metavar="DURATION", help="exit 3 if the last good poll is older")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="for programs")
    add("--prometheus", action="store_true", help="as metrics; it then exits 0")
    parser.epilog = """\
examples:
  collectagent status
  collectagent status --wait --timeout 20m && systemctl start app
  collectagent status --max-age 5m

It exits 0 if the server has converged, and otherwise as `collectagent --once` would."""


def run(arguments: argparse.Namespace) -> int:
    if arguments.wait:
        options.refuse_inside_hook("status --wait")
        cloud_init.give_way()
    deadline = time.monotonic() + options.timeout(arguments, 600) * arguments.wait
    max_age, loader = options.duration("--max-age", arguments.max_age), options.loader(arguments)
    while True:
        state, facts, status = standing(loader)
        status = status if max_age is None else _with_age(status, facts, max_age)
        if not status.worst or status.final or time.monotonic() >= deadline:
            break
        time.sleep(0.2)
    if arguments.prometheus:  # So that `> new && mv new old` does not keep only good news.
        found = metrics.samples(status, facts, service=bool(state.service))
        sys.stdout.buffer.write(metrics.exposition(found))
        return Exit.OK
    if arguments.json:
        print(json.dumps(_as_json(status, state, facts), indent=2))
    else:
        _show(status, everything=arguments.verbose)
    return status.exit


def _with_age(status: Status, facts: Facts, max_age: float) -> Status:
    """A source that is failing now is trouble at any age."""
    if not facts.polled_at or facts.time - facts.polled_at <= max_age:
        return status
    detail = f"its last poll is older than --max-age ({max_age:g} s)"
    stale = Line("agent", "", "has not polled lately", detail, facts.polled_at, Exit.UNAVAILABLE)
    return status._replace(lines=[stale, *status.lines])


def _headline(status: Status) -> str:
    return f"not converged: {status.worst.sentence}" if status.worst else "converged"


def _show(status: Status, *, everything: bool) -> None:
    display.say(_headline(status), _colour(status.worst) if status.worst else "green")
    if status.phase is not Phase.STEADY:
        display.say(f"phase: {status.phase.value}{', and out of its pool' * status.is_drained}")
    lines = status.lines if everything else _on_one_screen(status.lines)
    longest = sys.maxsize if everything else _LONGEST_DETAIL
    rows = [(i.kind, i.name, i.status, _when(i), brief(i.detail, longest)) for i in lines]
    display.table(rows, [_colour(line) for line in lines])
    for line in lines:
        if line.kind == "deployment" and line.trouble == Exit.HOOK_FAILED:
            _explain(line)
    for warning in status.warnings:
        display.say(f"warning: {warning}", "yellow")


def _explain(deployment: Line) -> None:
    names = {"resource": "resource", "action": "action", "id": "id", "exit_status": "exit status"}
    known = ((word, deployment.more.get(key)) for key, word in names.items())
    facts = ", ".join(f"{word} {value}" for word, value in known if value is not None)
    display.say(f"deployment {deployment.name}: {facts}")
    for line in deployment.more.get("output", "").splitlines()[-_MOST_OUTPUT_LINES:]:
        display.say(f"    {line}")


def _on_one_screen(lines: Sequence[Line]) -> list[Line]:
    shown = []
    for kind in dict.fromkeys(line.kind for line in lines):
        group = [line for line in lines if line.kind == kind]
        for word in ("applied", "done", "due"):
            if len(alike := [line for line in group if line.status == word]) > _MOST_DONE_SHOWN:
                summary = alike[-1]._replace(name=f"({len(alike)})", detail="-v lists them")
                group = [
                    summary if i is alike[0] else i
                    for i in group
                    if i is alike[0] or i.status != word
                ]
        shown += group
    return shown


def _when(line: Line) -> str:
    failing = line.kind == "source" and line.status == "failing" and line.at
    return f"last answer {display.ago(line.at)}" if failing else display.ago(line.at)


def _colour(line: Line) -> str:
    return "" if not line.trouble else "yellow" if line.trouble == Exit.NOT_READY else "red"


def _as_json(status: Status, state: State, facts: Facts) -> dict[str, Any]:
    def listed(kind: str) -> list[dict[str, Any]]:
        return [
            {
                "name": line.name,
                "status": line.status,
                "detail": line.detail,
                "at": display.iso_time(line.at),
                **line.more,
            }
            for line in status.lines
            if line.kind == kind
        ]

    single = ("templates", "cfn-init", "health", "rollback", "pause", "rollout")
    return {
        "converged": not status.worst,
        "phase": status.phase.value,
        "drained": status.is_drained,
        "summary": _headline(status),
        "problem": next((line.detail for line in status.lines if line.kind == "agent"), None),
        "instance": state.instance if state.sources else None,
        "polled_at": display.iso_time(facts.polled_at),
        **{f"{kind}s": listed(kind) for kind in ("source", "hook", "deployment", "signal")},
        **{kind.replace("-", "_"): next(iter(listed(kind)), None) for kind in single},
        "drift": list(status.drifted),
        "warnings": list(status.warnings),
    }
