"""How the beginning and the end of a step's run move its cursor.

The loop reports each as it happens. These functions change the state that they are given, and
return what is to be stored for it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from collectagent.core import drift, health
from collectagent.core.actions import Effect, Note, Post, Save, Say, Withdraw
from collectagent.core.facts import Ending, Facts, Task
from collectagent.core.phases import Phase
from collectagent.core.records import (
    BY_HAND,
    CFN_INIT,
    HEALTH,
    TEMPLATES,
    UNDO,
    Cursor,
    Moment,
    State,
)

MOST_ATTEMPTED = 32
MOST_IN_A_ROW = 5  # Interruptions, or reboots. Without a limit, either could go on for ever.


def disturb(state: State, facts: Facts) -> None:
    """From here on the server is not as it was on its last good version."""
    trial, good = state.trial, state.good
    if state.rejected:
        return
    is_newest = state.in_force.snapshot == state.snapshot
    is_other = bool(good and is_newest and facts.differences.get(good.data.snapshot))
    state.watch = None
    state.trial = trial._replace(
        begun=True,
        has_new_data=trial.has_new_data or is_other,
        steps=trial.steps if trial.begun else {step.label: step.content for step in facts.steps},
        confirmed=False,
        silent_since=None,
    )


def begin(state: State, facts: Facts, task: Task, agent: str, behind: Iterable[str]) -> Note:
    """It is on disk that a step has begun, before it does anything."""
    step, cursor = task.step, task.cursor
    moved: dict[str, Cursor] = {}
    # A drain hook that cannot run has still had its try, which only its cursor can show.
    if task.reason == "watch" or (step.fault and step.stage != "drain"):
        return Note({})
    if _changes_server(task):
        moved |= health.make_due(state, disrupts=task.disrupts)
        waiting = ((label, state.cursor(label)) for label in behind if task.disrupts)
        moved |= {label: held._replace(owed=True) for label, held in waiting if not held.owed}
    if step.kind == CFN_INIT and task.news and state.trial.undo:
        state.trial = state.trial._replace(has_leftovers=True)
    if task.news:
        attempted = [*(s for s in cursor.attempted if s != task.snapshot), task.snapshot]
        del attempted[1 : 1 + max(0, len(attempted) - MOST_ATTEMPTED)]
        cursor = afresh(cursor)._replace(attempted=attempted)
    moved[step.label] = cursor._replace(
        attempted_files={name: task.files.get(name, "") for name in task.changed_files},
        attempted_fingerprint=step.fingerprint,
        attempts=cursor.attempts + 1,
        status="running",
        reason=task.reason,
        asked="",
        agent=agent,
        at=facts.time,
    )
    state.cursors.update(moved)
    return Note(moved)


def afresh(cursor: Cursor) -> Cursor:
    """Reboots and interruptions count on across tries, until they have ended in a failure."""
    if cursor.status == "failed":
        cursor = cursor._replace(reboots=0, interruptions=0)
    return cursor._replace(attempts=0)


def release_own_signals(facts: Facts, task: Task) -> Iterator[Effect]:
    """A signal of a hook's own stands until that hook runs again; one by hand, until any."""
    for key in facts.listeners if _changes_server(task) else ():
        if (signal := facts.signals.get(key)) and signal.author in (task.step.label, BY_HAND):
            is_unsent = signal.status == "pending" and signal.success
            yield Withdraw(key) if is_unsent else Post(signal._replace(author=""))


def before_writing(state: State, facts: Facts, task: Task, undo: str) -> list[Effect]:
    """`undo` is a snapshot of the files that a step is about to replace."""
    state.cursors.update(health.make_due(state, disrupts=not task.routine))
    if not task.routine:
        disturb(state, facts)
    if undo and task.step.kind == TEMPLATES:  # Until the validators have spoken.
        memo = state.cursor(TEMPLATES).memo
        unjudged = {**memo, "unjudged": [*memo.get("unjudged", ()), undo]}
        state.cursors[TEMPLATES] = state.cursor(TEMPLATES)._replace(memo=unjudged)
    # A rewrite of the good files is no change, and a rollback is not itself undone.
    if undo and state.good and not (task.routine or state.rejected or task.reason == "drift"):
        state.trial = state.trial._replace(undo=[*state.trial.undo, undo])
    return [Save()]


def end(state: State, facts: Facts, task: Task, ending: Ending) -> tuple[Ending, list[Effect]]:
    """The ending as it is stored, which may be other than the one given."""
    label = task.step.label
    if task.reason == "watch":
        return health.watched(state, facts, ending), []
    if task.step.kind == HEALTH:
        ending = health.judged(task, facts, ending)
    effects: list[Effect] = [Post(signal) for signal in ending.signals]
    if task.reason == "drain" and ending.status == "not ready" and state.phase is Phase.DRAINING:
        state.cursors[label], state.deferred = task.cursor, facts.now
        return ending, [*effects, Save(), Say("info", f"{label} gives its turn away", label)]
    if ending.status == "applied" or (ending.status == "rebooting" and task.step.stage == "drain"):
        cursor = succeeded(facts, task, ending)
    else:
        cursor, ending = stopped(state.cursor(label), ending, facts.now, facts.time)
        hopeless = cursor.hopeless or (ending.status == "failed" and facts.mode.once)
        cursor = cursor._replace(hopeless=hopeless, memo=ending.memo or cursor.memo)
    if ending.kept or ending.output or (ending.printed and task.step.kind != TEMPLATES):
        cursor = cursor._replace(output=ending.output, kept=ending.kept)
    if ending.status == "failed" and task.step.kind == TEMPLATES:
        refused = "" if ending.files is None else drift.contents(ending.files)
        cursor = cursor._replace(memo={**cursor.memo, "refused": refused, "unjudged": []})
    state.cursors[label] = cursor._replace(seconds=round(ending.seconds, 3))
    return ending, [*effects, _after(state, facts, task, ending)]


def pass_over(state: State, facts: Facts, task: Task) -> None:
    """Move the cursor of a step that has nothing to do."""
    ending = Ending("applied", memo=task.cursor.memo, kept=task.cursor.kept)
    state.cursors[task.step.label] = succeeded(facts, task, ending)
    if task.step.kind == UNDO:
        _restored(state)


def succeeded(facts: Facts, task: Task, ending: Ending) -> Cursor:
    step, files, memo = task.step, task.files, ending.memo
    if ending.files is not None:
        files = drift.versions(task, ending.files)
        memo = {**memo, "repairs": drift.repairs(task, ending.files, facts.time)}
    # An edit that has only been met at a boot is still to have its turn.
    fingerprint = task.cursor.fingerprint if task.routine else step.fingerprint
    return Cursor(
        task.snapshot if task.stored is None else task.cursor.applied,
        fingerprint if ending.fingerprint is None else ending.fingerprint,
        facts.now.boot,
        files,
        step.marks.get(task.snapshot, ""),
        status="applied",
        reason=task.reason,
        kept=ending.kept if task.stored is None else task.cursor.kept,
        memo=memo,
        at=facts.time,
    )


def stopped(cursor: Cursor, ending: Ending, now: Moment, time: float) -> tuple[Cursor, Ending]:
    """The cursor after a run that has ended without success."""
    interruptions = cursor.interruptions + 1 if ending.status == "interrupted" else 0
    reboots = cursor.reboots + (ending.status == "rebooting")
    if interruptions >= MOST_IN_A_ROW:  # Perhaps it kills the agent itself.
        error = f"was interrupted {interruptions} times in a row"
        ending = ending._replace(status="failed", error=error, hopeless=True)
    elif ending.status == "rebooting" and reboots >= MOST_IN_A_ROW:
        error = f"asked for a reboot {MOST_IN_A_ROW} times in a row"
        ending = ending._replace(status="failed", error=error, hopeless=True)
    if ending.status == "failed":
        since, hopeless = cursor.failing_since or now, cursor.hopeless or ending.hopeless
        cursor = cursor._replace(failing_since=since, hopeless=hopeless, code=int(ending.code))
    elif ending.status != "interrupted":
        cursor = cursor._replace(failing_since=None, hopeless=False)
    cursor = cursor._replace(interruptions=interruptions, reboots=reboots, ended=now, at=time)
    return cursor._replace(status=ending.status, error=ending.error), ending


def _after(state: State, facts: Facts, task: Task, ending: Ending) -> Effect:
    kind, label = task.step.kind, task.step.label
    if kind == UNDO and ending.status == "applied":
        _restored(state)
        return Save(after_sync=True)
    if kind == TEMPLATES and ending.status == "failed" and not task.routine:
        disturb(state, facts)  # A change that cannot even be rendered is a bad change too.
        return Save()
    unsynced = ending.status in ("applied", "rebooting") and kind != HEALTH
    return Note({label: state.cursors[label]}, unsynced)


def _restored(state: State) -> None:
    """The files are those of the last good version again, so the templates' cursor is too."""
    assert state.good
    state.trial = state.trial._replace(
        undo=(), restoring=False, has_new_data=False, has_leftovers=False
    )
    del state.cursors[UNDO]
    now = state.cursor(TEMPLATES)
    if state.good.templates.applied:
        state.cursors[TEMPLATES] = state.good.templates._replace(asked=now.asked)
    else:
        state.cursors.pop(TEMPLATES, None)


def _changes_server(task: Task) -> bool:
    """The templates say so themselves, once they know that they will write."""
    step = task.step
    return step.kind not in (TEMPLATES, HEALTH) and step.stage != "drain" and not step.fault
