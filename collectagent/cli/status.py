"""`collectagent status`: has this server converged, and if not, why?"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from typing import Any

from collectagent.agent import metrics
from collectagent.agent.facts import Facts
from collectagent.agent.looking import standing
from collectagent.agent.report import Item, Report, brief
from collectagent.cli import display, options
from collectagent.errors import Exit
from collectagent.state.records import State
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
        state, facts, plan = standing(loader)
        report = plan.report if max_age is None else _with_age(plan.report, facts, max_age)
        if not report.worst or report.final or time.monotonic() >= deadline:
            break
        time.sleep(0.2)
    if arguments.prometheus:  # So that `> new && mv new old` does not keep only good news.
        found = metrics.samples(report, facts, service=bool(state.service))
        sys.stdout.buffer.write(metrics.exposition(found))
        return Exit.OK
    if arguments.json:
        print(json.dumps(_as_json(report, state, facts), indent=2))
    else:
        _show(report, everything=arguments.verbose)
    return report.exit


def _with_age(report: Report, facts: Facts, max_age: float) -> Report:
    """A source that is failing now is trouble at any age."""
    if not facts.polled_at or facts.time - facts.polled_at <= max_age:
        return report
    detail = f"its last poll is older than --max-age ({max_age:g} s)"
    stale = Item("agent", "", "has not polled lately", detail, facts.polled_at, Exit.UNAVAILABLE)
    return report._replace(items=[stale, *report.items])


def _headline(report: Report) -> str:
    return f"not converged: {report.worst.sentence}" if report.worst else "converged"


def _show(report: Report, *, everything: bool) -> None:
    display.say(_headline(report), _colour(report.worst) if report.worst else "green")
    items = report.items if everything else _on_one_screen(report.items)
    longest = sys.maxsize if everything else _LONGEST_DETAIL
    rows = [(i.kind, i.name, i.status, _when(i), brief(i.detail, longest)) for i in items]
    display.table(rows, [_colour(item) for item in items])
    for item in items:
        if item.kind == "deployment" and item.trouble == Exit.HOOK_FAILED:
            _explain(item)
    for warning in report.warnings:
        display.say(f"warning: {warning}", "yellow")


def _explain(deployment: Item) -> None:
    names = {"resource": "resource", "action": "action", "id": "id", "exit_status": "exit status"}
    known = ((word, deployment.more.get(key)) for key, word in names.items())
    facts = ", ".join(f"{word} {value}" for word, value in known if value is not None)
    display.say(f"deployment {deployment.name}: {facts}")
    for line in deployment.more.get("output", "").splitlines()[-_MOST_OUTPUT_LINES:]:
        display.say(f"    {line}")


def _on_one_screen(items: Sequence[Item]) -> list[Item]:
    shown = []
    for kind in dict.fromkeys(item.kind for item in items):
        group = [item for item in items if item.kind == kind]
        for status in ("applied", "done", "due"):
            if len(alike := [item for item in group if item.status == status]) > _MOST_DONE_SHOWN:
                summary = alike[-1]._replace(name=f"({len(alike)})", detail="-v lists them")
                group = [
                    summary if i is alike[0] else i
                    for i in group
                    if i is alike[0] or i.status != status
                ]
        shown += group
    return shown


def _when(item: Item) -> str:
    failing = item.kind == "source" and item.status == "failing" and item.at
    return f"last answer {display.ago(item.at)}" if failing else display.ago(item.at)


def _colour(item: Item) -> str:
    return "" if not item.trouble else "yellow" if item.trouble == Exit.NOT_READY else "red"


def _as_json(report: Report, state: State, facts: Facts) -> dict[str, Any]:
    def listed(kind: str) -> list[dict[str, Any]]:
        return [
            {
                "name": item.name,
                "status": item.status,
                "detail": item.detail,
                "at": display.iso_time(item.at),
                **item.more,
            }
            for item in report.items
            if item.kind == kind
        ]

    single = ("templates", "cfn-init", "health", "rollback", "pause", "rollout")
    return {
        "converged": not report.worst,
        "summary": _headline(report),
        "problem": next((item.detail for item in report.items if item.kind == "agent"), None),
        "instance": state.instance if state.sources else None,
        "polled_at": display.iso_time(facts.polled_at),
        **{f"{kind}s": listed(kind) for kind in ("source", "hook", "deployment", "signal")},
        **{kind.replace("-", "_"): next(iter(listed(kind)), None) for kind in single},
        "drift": list(report.drifted),
        "warnings": list(report.warnings),
    }
