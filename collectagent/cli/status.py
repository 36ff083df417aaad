"""`collectagent status`: has this server converged, and if not, why?"""

from __future__ import annotations

import argparse
import json
import time
from typing import Any

from collectagent.agent.health import Health, Item, examine
from collectagent.cli import display, options
from collectagent.errors import Exit
from collectagent.state.store import Store

_MOST_DONE_SHOWN = 8
_LONGEST_DETAIL = 600
_GROUPS = ("source", "templates", "hook", "deployment", "signal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--wait", action="store_true", help="until it has converged, or has failed for good")
    add("--timeout", metavar="DURATION", help="how long to wait (default: 10m)")
    add("--json", action="store_true", help="for programs")
    parser.epilog = """\
examples:
  collectagent status
  collectagent status --wait --timeout 20m && systemctl start app

It exits 0 if the server has converged, and otherwise as `collectagent --once` would."""


def run(arguments: argparse.Namespace) -> int:
    if arguments.wait:
        options.refuse_inside_hook("status --wait")
    deadline = time.monotonic() + options.timeout(arguments, 600) * arguments.wait
    settings = options.loader(arguments).local
    store = Store(settings.state_dir, writable=False)
    while (health := examine(store, settings)).worst and not health.final:
        if time.monotonic() >= deadline:
            break
        time.sleep(0.2)
    if arguments.json:
        print(json.dumps(_as_json(health), indent=2))
    else:
        _show(health, everything=arguments.verbose)
    return health.worst.trouble if health.worst else Exit.OK


def _headline(health: Health) -> str:
    if not (worst := health.worst):
        return "converged"
    subject = f"{worst.kind} {worst.name}".strip()
    said = worst.status.startswith(("has", "is", "failed"))
    return f"not converged: {subject} {worst.status if said else f'is {worst.status}'}"


def _show(health: Health, *, everything: bool) -> None:
    display.say(_headline(health), _colour(health.worst) if health.worst else "green")
    items = health.items if everything else _on_one_screen(health.items)
    rows = [(i.kind, i.name, i.status, _when(i), _brief(i.detail, everything)) for i in items]
    display.table(rows, [_colour(item) for item in items])
    for warning in health.warnings:
        display.say(f"warning: {warning}", "yellow")


def _on_one_screen(items: list[Item]) -> list[Item]:
    shown = [item for item in items if item.kind == "agent"]
    for kind in _GROUPS:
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


def _brief(detail: str, everything: bool) -> str:
    """A hook's last words say the most."""
    text = " | ".join(filter(None, map(str.strip, detail.splitlines())))
    if everything or len(text) <= _LONGEST_DETAIL:
        return text
    return f"{text[: _LONGEST_DETAIL // 3]} [...] {text[-_LONGEST_DETAIL * 2 // 3 :]}"


def _colour(item: Item) -> str:
    return "" if not item.trouble else "yellow" if item.trouble == Exit.NOT_READY else "red"


def _as_json(health: Health) -> dict[str, Any]:
    def listed(kind: str) -> list[dict[str, Any]]:
        return [
            {"name": i.name, "status": i.status, "detail": i.detail, "at": display.iso_time(i.at)}
            for i in health.items
            if i.kind == kind
        ]

    return {
        "converged": not health.worst,
        "summary": _headline(health),
        "problem": next((item.detail for item in health.items if item.kind == "agent"), None),
        "instance": health.instance or None,
        "polled_at": display.iso_time(health.polled_at),
        "sources": listed("source"),
        "templates": next(iter(listed("templates")), None),
        "hooks": listed("hook"),
        "deployments": listed("deployment"),
        "signals": listed("signal"),
        "warnings": health.warnings,
    }
