"""Which steps are due on one version of the data, why, and what each of them waits for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from collectagent.core import drift
from collectagent.core.facts import Facts, Policy, StepFacts, Task
from collectagent.core.records import HEALTH, TEMPLATES, UNDO, Cursor, State
from collectagent.metadata.paths import fits

MOST_RUNS = 3  # Of one step in one cycle, since steps can make each other due for ever.
BETWEEN_ROUNDS = 1.0
_UNDO = StepFacts(UNDO, label=UNDO)


def back_off(first: float, failures: int, longest: float) -> float:
    """A pause that doubles with each failure."""
    return min(first * 2.0 ** min(failures, 20), longest)


def assess(state: State, facts: Facts, step: StepFacts, snapshot: str) -> Task:
    """What a hook or cfn-init has to do to have applied the snapshot."""
    cursor = state.cursor(step.label)
    files, changed = _watched_files(state, step, cursor) if step.files or cursor.files else ({}, ())
    task = Task(step, cursor, "", snapshot, files=files, changed_files=changed)
    if step.fault:
        is_known = cursor.error == step.fault
        wait = math.inf if is_known and cursor.ended else 0
        return task._replace(reason=cursor.reason or "first", news=not is_known, wait=wait)
    return _with_reason(state, facts, task, differs=snapshot in step.behind)


def assess_templates(state: State, facts: Facts, step: StepFacts, snapshot: str) -> Task:
    """They may use any path, and a reboot may have emptied the places that they fill."""
    cursor = state.cursor(TEMPLATES)
    task = Task(step, cursor, "", snapshot, files=cursor.files)
    task = _with_reason(state, facts, task, differs=snapshot != cursor.applied)
    return drift.with_repairs(state, facts, task)


def assess_stored_files(state: State, facts: Facts, step: StepFacts, snapshot: str) -> Task:
    """While the last good version is in force, its files stand in for the templates."""
    cursor = state.cursor(TEMPLATES)
    step = step._replace(fingerprint=cursor.fingerprint, untried=())
    task = Task(step, cursor, "", snapshot, files=cursor.files, stored=(cursor.kept,))
    if cursor.applied:
        task = _with_reason(state, facts, task, differs=False)
    return drift.with_repairs(state, facts, task)


def assess_undo(state: State, facts: Facts, snapshot: str) -> Task:
    """Files get back the bytes that they had, before any step runs on the old data."""
    cursor, stored = state.cursor(UNDO), state.trial.undo
    task = Task(_UNDO, cursor, "rollback", snapshot, not cursor.attempted, stored=stored)
    return paced(task._replace(disrupts=bool(stored), idle=not stored), facts)


def assess_health(state: State, facts: Facts, step: StepFacts, snapshot: str) -> Task:
    """They are due whenever another step has changed the server. Each run is one round."""
    task = Task(step, state.cursor(HEALTH), "", snapshot)
    task = _with_reason(state, facts, task, differs=False)
    return task._replace(disrupts=False) if task.reason else task


def assess_drain(state: State, facts: Facts, step: StepFacts, reason: str) -> Task:
    """`reason` is `drain` or `rejoin`. It gets the data in force, or the newest if that is lost."""
    cursor, held = state.cursor(step.label), state.in_force.snapshot
    snapshot = held if facts.on_offer.get(held) else state.snapshot
    is_same = cursor.reason == reason and cursor.attempted_fingerprint == step.fingerprint
    return paced(Task(step, cursor, reason, snapshot, not is_same), facts)


def assess_lost_drains(state: State, facts: Facts) -> list[Task]:
    """A drain hook that has gone cannot bring back the server that it has taken out."""
    error = "has drained this server, and is gone: put it back, or rejoin by hand and use --force"
    found = []
    for label in (
        state.cursors.keys() - state.steps if len(state.cursors) > len(state.steps) else ()
    ):
        if is_owed_a_rejoin(cursor := state.cursors[label]):
            step = StepFacts("hook", label.removeprefix("hook "), label, stage="drain")
            cursor = cursor._replace(status="failed", error=error, ended=facts.now, hopeless=True)
            found.append(Task(step, cursor, "rejoin", news=False, wait=math.inf))
    return found


def is_owed_a_rejoin(cursor: Cursor) -> bool:
    return cursor.reason in ("drain", "rejoin") and not is_in_pool(cursor)


def is_in_pool(cursor: Cursor) -> bool:
    """Read a drain hook's cursor. One that has never run owes a rejoin, as at a first boot."""
    return (cursor.reason, cursor.status) == ("rejoin", "applied") and cursor.asked != "rerun"


def is_drained(cursor: Cursor) -> bool:
    return (cursor.reason, cursor.status) == ("drain", "applied")


def for_a_boot(state: State, facts: Facts, task: Task) -> Task:
    """A server that waits for its turn does what it does at every boot, and nothing else."""
    cursor = task.cursor
    is_booting = "boot" in task.step.on and cursor.boot != facts.now.boot
    if not (task.reason and is_booting and cursor.applied):
        return Task(task.step, cursor, snapshot=task.snapshot)
    reason = "boot" if task.reason == "edited" else task.reason
    return task._replace(reason=reason, routine=True, disrupts=False)


def in_line(tasks: Sequence[Task], hold: str, hold_disruptions: str) -> list[Task]:
    """The tasks, each with what it waits for."""
    first, held = "", []
    for task in tasks:
        if task.reason and not task.held:
            waits_for = hold or (first if task.step.in_line else "")
            if waits_for := waits_for or (hold_disruptions if task.disrupts else ""):
                task = task._replace(held=waits_for)
        if task.reason and task.step.in_line:
            first = first or task.step.label
        held.append(task)
    return held


def next_batch(tasks: Sequence[Task]) -> list[Task]:
    """The first that is ready, with those of its kind that wait only for it."""
    batch: list[Task] = []
    for task in (task for task in tasks if task.reason):
        if not batch:
            batch = [task] if task.ready else []
            continue
        leader = batch[0]
        follows = task.held in ("", leader.step.label) and not (task.wait or task.idle)
        has_its_turn = leader.disrupts or not task.disrupts
        if not (follows and has_its_turn and task.step.kind == leader.step.kind):
            break
        batch.append(task)
    return batch


def has_a_part(task: Task) -> bool:
    """Whether the change under way is for this step too, even if it cannot be run."""
    is_behind = task.snapshot in task.step.behind or bool(task.changed_files)
    return task.disrupts or (bool(task.step.fault) and is_behind and "change" in task.step.on)


def patience(task: Task, facts: Facts) -> float:
    """Seconds until a step that has failed is reported."""
    cursor = task.cursor
    if cursor.hopeless or not cursor.failing_since:
        return 0
    return max(0, facts.policy.fail_after - facts.now.since(cursor.failing_since))


def is_same_try(task: Task) -> bool:
    return task.cursor.ended is not None and not task.news


def paced(task: Task, facts: Facts) -> Task:
    """The task, with the seconds for which it is not to be run."""
    cursor, runs, wait = task.cursor, facts.runs.get(task.step.label, 0), 0.0
    if is_same_try(task) and cursor.ended and cursor.status in ("failed", "not ready"):
        wait = max(0, _pause(task, facts.policy) - facts.now.since(cursor.ended))
    # A drain hook runs twice for each change, and its rejoin is never put off.
    most = {"drain": 2 * MOST_RUNS, "rejoin": math.inf}.get(task.reason, MOST_RUNS)
    if task.has_failed and facts.mode.once:
        wait = math.inf
    elif runs and (is_same_try(task) or runs >= most):
        wait = max(wait, 1e-3)  # Not before the next cycle.
    return task._replace(wait=wait) if wait else task


def digest_in(version: str | None) -> str | None:
    """A rendered file's version is its digest, with `+N` after N rewrites of the same content."""
    return version and version.partition("+")[0]


def _with_reason(state: State, facts: Facts, task: Task, *, differs: bool) -> Task:
    step, cursor = task.step, task.cursor
    if not (reason := _reason(state, facts, task, differs=differs)):
        return task
    if step.waits_for and cursor.applied and not cursor.attempted:
        return task
    # What a server does at every boot must not wait for the rest of its group.
    routine = "boot" in step.on and cursor.boot != facts.now.boot and not cursor.asked
    routine = routine and cursor.fingerprint == step.fingerprint and not cursor.owed
    routine = routine and not ("change" in step.on and (differs or task.changed_files))
    task = task._replace(
        reason=reason,
        news=_is_news(task),
        held=step.waits_for,
        disrupts=not (routine or step.idle),
        routine=routine,
        idle=step.idle,
        rebooting=cursor.status == "rebooting" and reason != "reboot",
        undoing=bool(state.rejected),
    )
    return task if step.idle else paced(task, facts)


def _reason(state: State, facts: Facts, task: Task, *, differs: bool) -> str:
    cursor, boot = task.cursor, facts.now.boot
    if cursor.status == "rebooting" and cursor.ended and cursor.ended.boot != boot:
        return "reboot"
    if cursor.asked:
        return cursor.asked
    reason = _unfinished(task) or _changed(task, boot, differs=differs)
    return "rollback" if state.rejected and reason not in ("", "boot", "drift") else reason


def _unfinished(task: Task) -> str:
    cursor, fingerprint = task.cursor, task.step.fingerprint
    if cursor.attempted:
        return "retry" if cursor.attempted_fingerprint == fingerprint else "edited"
    if not cursor.applied:
        return "first"
    return "edited" if cursor.fingerprint != fingerprint else ""


def _changed(task: Task, boot: str, *, differs: bool) -> str:
    step, cursor = task.step, task.cursor
    if "boot" in step.on and cursor.boot != boot:
        return "boot"
    if "change" not in step.on or not (differs or task.changed_files):
        return "retry" if cursor.owed else ""
    rewrites = (
        digest_in(task.files.get(name)) == digest_in(cursor.files.get(name))
        for name in task.changed_files
    )
    return "drift" if not differs and all(rewrites) else "change"


def _is_news(task: Task) -> bool:
    step, cursor = task.step, task.cursor
    return (
        not cursor.attempted
        or cursor.attempted_fingerprint != step.fingerprint
        or task.snapshot in step.untried
        or any(task.files.get(n, "") != cursor.attempted_files.get(n) for n in task.changed_files)
    )


def _watched_files(
    state: State, step: StepFacts, cursor: Cursor
) -> tuple[Mapping[str, str], Sequence[str]]:
    rendered = state.cursor(TEMPLATES).files
    files = {n: v for n, v in rendered.items() if any(fits(n, g) for g in step.files)}
    return files, [
        name
        for name in sorted({*files, *cursor.files, *cursor.attempted_files})
        if files.get(name) != cursor.files.get(name) or name in cursor.attempted_files
    ]


def _pause(task: Task, policy: Policy) -> float:
    """Between a run that did not succeed and the next on the same data."""
    cursor, interval = task.cursor, policy.polling_interval
    is_health = task.step.kind == HEALTH
    if cursor.status == "failed":
        failures = cursor.memo.get("failures", 1) if is_health else cursor.attempts
        return back_off(interval / 12, failures, interval * (1 if task.step.eager else 10))
    if is_health:
        return min(BETWEEN_ROUNDS, interval)
    return back_off(policy.min_polling_interval, cursor.attempts, interval)
