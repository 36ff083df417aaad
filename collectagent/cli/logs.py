"""`collectagent logs [NAME]`: what steps printed in their last few runs, with secrets masked."""

from __future__ import annotations

import argparse
import json

from collectagent.agent.looking import called, standing
from collectagent.cli import display, options
from collectagent.core.words import brief, name_some
from collectagent.errors import Exit
from collectagent.state.logs import MOST_BYTES, MOST_RUNS, Printed
from collectagent.state.store import Store
from collectagent.system.log import mask

_LATEST = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help=f"a step (default: the last {_LATEST} runs of any)")
    add("--json", action="store_true", help="for programs")
    parser.epilog = f"""\
The agent keeps the last {MOST_BYTES // 1024} KiB of each of a step's last {MOST_RUNS} runs.

examples:
  collectagent logs
  collectagent logs 20-restart-web"""


def run(arguments: argparse.Namespace) -> int:
    loader = options.loader(arguments)
    state, facts, status = standing(loader)
    runs = Store(loader.local.state_dir, writable=False).logs.all() if state.sources else []
    if name := arguments.name:
        labels = list(called(facts, name).values())
        named = [run for run in runs if _is_of(run, name, labels)]
        if not (named or labels):
            known = name_some(sorted({run.step for run in runs}), 20) or "none"
            raise options.UsageError(
                f"no step called {name} has run here: there are logs of {known}"
            )
        runs = named
    else:
        runs = runs[-_LATEST:]
    if arguments.json:
        listed = [{**r._asdict(), "at": display.iso_time(r.at), "text": mask(r.text)} for r in runs]
        print(json.dumps(listed, indent=2))
        return Exit.OK
    for run in runs:
        heading = f"{display.local_time(run.at)}  {run.step} ({run.reason}): {run.result}"
        display.say(f"{heading}, in {run.seconds:.1f} s", "red" if run.result == "failed" else "")
        for line in run.text.splitlines():
            display.say(f"    {line}")
        if run.result == "failed" and run.problem not in run.text:
            display.say(f"    [{brief(run.problem)}]", "red")
    running = [f"{i.kind} {i.name}".strip() for i in status.lines if i.status == "running"]
    running = [label for label in running if not name or label in labels]
    for label in running:
        display.say(f"{label} is running: its output so far is in the agent's own log")
    if not (runs or running):
        display.say(f"{name or 'nothing'} has {'not ' * bool(name)}run yet")
    return Exit.OK


def _is_of(run: Printed, name: str, labels: list[str]) -> bool:
    """A health check's log is under `health check NAME`."""
    words = run.step.split(" ", 2 if run.step.startswith("health ") else 1)
    return run.step in (name, *labels) or name == words[-1] or words[0] in labels
