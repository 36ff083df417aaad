"""Telling what changed and what ran: in the log, `history` and `logs`, or a dry run's notes."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator

from collectagent.core.actions import Say
from collectagent.core.facts import Ending, Job, Task
from collectagent.core.records import HEALTH, TEMPLATES, UNDO, marker_key
from collectagent.core.words import name_some
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.diff import EVERYTHING, Change, diff, narrow
from collectagent.metadata.document import Document
from collectagent.state.logs import Printed
from collectagent.state.store import Store
from collectagent.steps.launcher import View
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

    def say(self, said: Say) -> None:
        if said.rehearsal and not self._store.disk.writable:
            self.notes.append(said.rehearsal)
            return
        level = logging.getLevelName(said.level.upper())
        if said.topic:
            self._complaints.say(said.topic, said.text, level)
        else:
            self._complaints.settle("rollout")
            log.log(level, "%s", said.text)
        self._runs += [list(said.event)] if said.event else []

    def announce(self, task: Task, control: Control) -> None:
        if task.step.kind not in (TEMPLATES, HEALTH, UNDO):
            self._complaints.settle(task.step.label)
            control.notify(f"STATUS=running {task.step.label}")
            log.info("running %s (%s)", task.step.label, task.reason)

    def announce_deployment(self, job: Job, group: str, control: Control) -> None:
        if job.starts and self._store.disk.writable:
            control.notify(f"STATUS=running {job.deployment.label}")
            log.info("running %s (%s)", job.deployment.label, group)

    def note_run(self, work: Task | Job, ending: Ending) -> None:
        task = work if isinstance(work, Task) else None
        if not self._store.disk.writable:
            self.notes += ending.notes
            if task and task.cursor.applied and not task.routine:
                self.would_disrupt |= task.disrupts or bool(ending.files and ending.events)
            return
        if isinstance(work, Job):
            label, owner = work.deployment.label, marker_key(work.deployment.id)
            self.active, self.deployed = True, self.deployed or ending.status == "applied"
        else:
            label = owner = work.step.label
        usual = [[label, work.reason, ending.status]]
        self._runs += usual if ending.events is None else map(list, ending.events)
        self.active |= ending.status == "applied" and bool(ending.events or ending.events is None)
        # Rounds of health checks that settle nothing would push out those that did.
        is_repeat = label == HEALTH and ending.status == "not ready" and task and not task.news
        for who, text in ({} if is_repeat else ending.printed).items():
            run = Printed(who, work.reason, "applied", time.time(), round(ending.seconds, 3), text)
            if who == list(ending.printed)[-1]:  # A round of checks ends at a failure.
                run = run._replace(result=ending.status, problem=_problem(ending))
            self._store.logs.add(owner, run)
        self._log(label, ending, is_deployment=not task)

    def _log(self, label: str, ending: Ending, *, is_deployment: bool) -> None:
        if ending.status == "applied":
            self._complaints.settle(label)
            if ending.events is None:
                log.info("%s succeeded in %.1f s", label, ending.seconds)
        elif ending.status == "rebooting":
            log.info("%s asks for a reboot", label)
        elif is_deployment:
            level = logging.ERROR if ending.status == "failed" else logging.WARNING
            log.log(level, "%s %s", label, ending.error)
        elif ending.status == "not ready":
            words = _problem(ending) if label == HEALTH else "is not ready"
            self._complaints.say(label, f"{label} {words}, and will be asked again", logging.INFO)
        else:
            self._complaints.say(label, f"{label} {_problem(ending)}", logging.ERROR)


def _problem(ending: Ending) -> str:
    """Give the error without the step's last words, which the log has just shown."""
    return ending.error.removesuffix(f": {ending.last_words}" * bool(ending.last_words))


def _new_in_deployments(before: View | None, after: View) -> Iterator[Change]:
    """Compare each new deployment with the last one of the same name, which it replaces."""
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
