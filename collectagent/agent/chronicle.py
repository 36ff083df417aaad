"""Telling what changed and what ran: in the log, `history` and `logs`, or a dry run's notes."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator

from collectagent.agent.report import brief
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.diff import EVERYTHING, Change, diff, narrow
from collectagent.metadata.document import Document
from collectagent.state.logs import Printed
from collectagent.state.store import Store, marker_key
from collectagent.steps.deployments import STARTS, Script
from collectagent.steps.step import Ending, Task, View, name_some
from collectagent.system.control import Control
from collectagent.system.log import Complaints, log, secrets


class Chronicle:
    def __init__(self, store: Store) -> None:
        self.notes: list[str] = []
        self.would_disrupt = False
        self._store = store
        self._complaints = Complaints()
        self.open()

    def open(self) -> None:
        self.active = False  # Something has changed, or been applied.
        self.deployed = False
        self._has_change = False  # The runs belong to the history's last event.
        self._runs: list[list[str]] = []

    def close(self) -> None:
        runs, self._runs = self._runs, []
        if runs:
            self._store.history.add_runs(runs, for_last_change=self._has_change)

    def note_change(self, before: View | None, after: View | None) -> None:
        if not after or (before and before.snapshot == after.snapshot):
            return
        secrets.learn("before", before and before.document)
        found = self._store.snapshots.changes(before.snapshot if before else "", after.snapshot)
        changes = list(narrow(found or (), EVERYTHING, after.settings.ignored))
        if changes and before:
            log.info("changed: %s", name_some([change.path for change in changes]))
        self.active |= bool(changes)
        if changes := [*changes, *_new_in_deployments(before, after)]:
            self.close()
            self._store.history.add_changes(changes, secrets.redactor)
            self._has_change = True

    def note_rejection(self, reason: str) -> None:
        if not self._store.disk.writable:
            self.notes.append("would reject the change, and roll back to the last good version")
            return
        log.error("rolling back to the last good version, because %s", brief(reason))
        self._runs.append(
            ["rollback", brief(reason), "rejected; the last good version is in force"]
        )

    def announce(self, task: Task, control: Control) -> None:
        step = task.step
        if isinstance(step, Script):
            if task.reason in STARTS:
                control.notify(f"STATUS=running {step.label}")
                log.info("running %s (%s)", step.label, step.deployment.group)
        elif step.changes_server:
            self._complaints.settle(step.label)
            control.notify(f"STATUS=running {step.label}")
            log.info("running %s (%s)", step.label, task.reason)

    def note_run(self, task: Task, ending: Ending, seconds: float) -> None:
        step = task.step
        if not self._store.disk.writable:
            self.notes += ending.notes
            rewrites = bool(ending.files and ending.notes and not task.routine)
            self.would_disrupt |= bool(task.cursor.applied) and (task.disrupts or rewrites)
            return
        usual = [[step.label, task.reason, ending.status]]
        self._runs += usual if ending.events is None else ending.events
        self.active |= ending.status == "applied" and bool(ending.events or ending.events is None)
        if isinstance(step, Script):
            self.active, self.deployed = True, self.deployed or ending.status == "applied"
        owner = marker_key(step.deployment.id) if isinstance(step, Script) else step.label
        # Rounds of health checks that settle nothing would push out those that did.
        printed = {} if task.probing and ending.status == "not ready" else ending.printed
        for label, text in printed.items():
            run = Printed(label, task.reason, "applied", time.time(), round(seconds, 3), text)
            if label == list(printed)[-1]:  # A round of checks ends at a failure.
                run = run._replace(result=ending.status, problem=_problem(ending))
            self._store.logs.add(owner, run)
        if not task.idle:
            self._log(task, ending, seconds)

    def _log(self, task: Task, ending: Ending, seconds: float) -> None:
        step, error = task.step, ending.error
        if ending.status == "applied":
            self._complaints.settle(step.label)
            if ending.events is None:
                log.info("%s succeeded in %.1f s", step.label, seconds)
        elif ending.status == "rebooting":
            log.info("%s asks for a reboot", step.label)
        elif step.at_most_once:
            level = logging.ERROR if ending.status == "failed" else logging.WARNING
            log.log(level, "%s %s", step.label, error)
        elif ending.status == "not ready":
            words = "is not ready," if step.changes_server else f"{_problem(ending)},"
            self._complaints.say(
                step.label, f"{step.label} {words} and will be asked again", logging.INFO
            )
        elif ending.status != "due":
            self._complaints.say(step.label, f"{step.label} {_problem(ending)}", logging.ERROR)


def _problem(ending: Ending) -> str:
    """Without the last words, which stand just before it."""
    return ending.error.removesuffix(f": {ending.last_words}" * bool(ending.last_words))


def _new_in_deployments(before: View | None, after: View) -> Iterator[Change]:
    """Against the last one of the same name, which it replaces."""
    earlier = {d.name: d for d in before.deployments} if before else {}
    known = {d.id for d in before.deployments} if before else set()
    for deployment in after.deployments:
        if deployment.id not in known:
            old = _essence(earlier[deployment.name]) if deployment.name in earlier else {}
            yield from diff(old, _essence(deployment), ("deployments", deployment.name))


def _essence(deployment: Deployment) -> Document:
    inputs = {k: v for k, v in deployment.inputs.items() if not k.startswith("deploy_")}
    shown = {"id": deployment.id, "group": deployment.group, "inputs": inputs}
    return shown if deployment.is_metadata else {**shown, "config": deployment.config}
