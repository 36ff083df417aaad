"""The one decision. A run carries out its plan, and a dry run and `status` print it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from collectagent.agent import report
from collectagent.agent.facts import Facts
from collectagent.agent.report import Report
from collectagent.metadata.diff import EVERYTHING, narrow
from collectagent.metadata.document import digest
from collectagent.signals import outbox
from collectagent.signals.outbox import Verdict
from collectagent.state.records import Cursor, Rejection, Signal, State
from collectagent.steps.step import (
    CLOUD_INIT,
    HEALTH,
    PAUSE,
    REBOOT,
    SLOT,
    SOURCES,
    TEMPLATES,
    VERDICT,
    Scene,
    Task,
    output_of,
)
from collectagent.steps.templates import contents, drifted_files

MOST_RUNS = 3  # Of one step in one cycle, since steps can make each other due for ever.
_MOST_BLIND_RETRIES = 2
_ASK_AGAIN_TO_REBOOT = 600
_LOOK_EVERY = 1.0

Retry = Literal["", "news", "unwatched data"]


class Plan(NamedTuple):
    report: Report
    tasks: Sequence[Task] = ()  # One for each step, in order.
    next: Sequence[Task] = ()  # To be run now, for as long as they succeed.
    reboot: Task | None = None  # For which `reboot_command` is to be run now.
    reject: Rejection | None = None  # To be rolled back, before anything else is done.
    retry: Retry = ""  # Why the rejected version is to be tried again, likewise.
    boot_first: bool = False  # A boot is to be finished on the last good data, likewise.
    settled: bool = False  # Every step has passed on the newest data.
    slot: Literal["", "take", "keep"] = ""  # In the rollout. Any other is to be freed.
    doing: Verdict | None = None  # What to tell the group; it is no success if it has failed.
    post: Mapping[str, Signal] = {}  # Into the outbox.
    withdraw: Sequence[str] = ()  # From it.
    withhold: Sequence[str] = ()  # In it, unsent.
    wake_in: float = math.inf  # A retry, or the end of `fail_after`, comes then.
    look_in: float = math.inf  # The same, for what needs no poll.


def decide(state: State, facts: Facts) -> Plan:
    """It has no effect, and asks nothing but its arguments."""
    strangers = [key for key, s in facts.signals.items() if s.instance != state.instance]
    signals = {key: s for key, s in facts.signals.items() if key not in strangers}
    if not (scene := facts.scene):
        # Without a view, nothing shows that the steps are still up to date.
        held = [k for k, s in signals.items() if s.success and not (s.deployment or s.author)]
        return Plan(
            report.of(state, facts, (), signals),
            slot=_slot(state, facts, (), None),
            doing=_doing(state, (), None),
            withdraw=strangers,
            withhold=held,
        )

    tasks = _tasks(state, facts, scene)
    failure = _failure(state, facts, tasks)
    verdict = _verdict(state, facts, tasks, failure)
    reject = _rejection(state, facts, failure) if failure and not state.rejected else None
    verdict = None if reject else verdict
    tasks = [_given(verdict, task) if task.step.needs_verdict else task for task in tasks]

    due = [task.step.label for task in tasks if task.reason and not task.step.at_most_once]
    gone = outbox.withdrawn(signals, facts.listeners, due)
    left = {key: signal for key, signal in signals.items() if key not in gone}
    post = outbox.owed(left, facts.listeners, verdict) if verdict else {}
    receipts = {key: signals[key] for key in gone if signals[key].status == "sent"}
    slot = _slot(state, facts, tasks, verdict)
    return Plan(
        report.of(state, facts, tasks, receipts | left | post, told=verdict is not None),
        tasks,
        next=() if facts.stopping else _next(tasks),
        reboot=_reboot(state, facts, tasks),
        reject=reject,
        retry=_retry(state, facts),
        boot_first=_boots_first(state, facts, tasks),
        settled=not (due or state.rejected or facts.cloud_init),
        slot=slot,
        doing=_doing(state, tasks, verdict) if slot else None,
        post=post,
        withdraw=[*strangers, *(key for key in gone if not (facts.runs and key in receipts))],
        wake_in=_wake_in(facts, tasks),
        look_in=_look_in(facts, tasks),
    )


def steps_mark(facts: Facts) -> str:
    return digest([[step.label, step.fingerprint] for step in facts.steps if not step.at_most_once])


def _tasks(state: State, facts: Facts, scene: Scene) -> list[Task]:
    tasks = [step.assess(state.cursors.get(step.label) or Cursor(), scene) for step in facts.steps]
    everything = PAUSE if facts.pause else CLOUD_INIT if facts.cloud_init else ""
    everything = everything or (REBOOT if any(task.rebooting for task in tasks) else "")
    first, held = "", []
    for task in tasks:
        step, runs = task.step, facts.runs.get(task.step.label, 0)
        if task.reason and not task.held:
            if everything or (step.in_line and first):
                task = task._replace(held=everything or first)
            elif step.at_most_once and not is_fresh(state):
                task = task._replace(held=SOURCES)
            elif task.has_failed and facts.mode.once:
                task = task._replace(wait=math.inf)
            elif runs and not step.at_most_once and (runs >= MOST_RUNS or _is_same_try(task)):
                task = task._replace(wait=max(task.wait, 1e-3))  # Not before the next cycle.
            elif task.disrupts and not (task.wait or may_change(state, facts, task)):
                # A server that cannot poll could not use a slot, and would keep it from the rest.
                task = task._replace(held=SLOT if is_fresh(state) else SOURCES)
        if task.reason and step.in_line:
            first = first or step.label
        held.append(task)
    return held


def may_change(state: State, facts: Facts, task: Task) -> bool:
    """A boot needs no slot, a rollback must not wait for one, and `--force` overrides."""
    statuses = {slot.status for slot in state.slots}
    has_slot = "changing" in statuses or ("ready" in statuses and is_fresh(state))
    is_free = not (facts.group and state.good) or facts.mode.force or facts.mode.dry
    is_rollback = state.rejected and task.reason not in ("rerun", "drift")
    return bool(has_slot or is_free or is_rollback or task.routine)


def _boots_first(state: State, facts: Facts, tasks: Sequence[Task]) -> bool:
    """A server that reboots before its turn must come up, and without the change that waits."""
    booting = [
        task.cursor.status
        for task in tasks
        if task.reason and "boot" in task.step.on and task.cursor.boot not in ("", facts.now.boot)
    ]
    if not booting or {"failed", "not ready"}.intersection(booting):  # New data may be its cure.
        return False
    return any(t.reason and t.disrupts and not may_change(state, facts, t) for t in tasks)


def is_fresh(state: State) -> bool:
    """Every source that counts answered the last poll."""
    return all(reading.optional or not reading.error for reading in state.sources.values())


def _is_same_try(task: Task) -> bool:
    return task.cursor.ended is not None and not task.news


def _next(tasks: Sequence[Task]) -> list[Task]:
    """The first that is ready, with those of its kind that wait only for it."""
    batch: list[Task] = []
    for task in (task for task in tasks if task.reason):
        if not batch:
            batch = [task] if task.ready else []
            continue
        leader = batch[0]
        follows = task.held in ("", leader.step.label) and not task.wait
        has_its_turn = leader.disrupts or not task.disrupts
        if not (follows and has_its_turn and type(task.step) is type(leader.step)):
            break
        batch.append(task)
    return batch


def _patience(task: Task, facts: Facts) -> float:
    """Seconds until a step that has failed is reported."""
    cursor = task.cursor
    if cursor.hopeless or not cursor.failing_since:
        return 0
    return max(0, facts.settings.completion.fail_after - facts.now.since(cursor.failing_since))


def _failure(state: State, facts: Facts, tasks: Sequence[Task]) -> Verdict | None:
    """One that is about to be tried again may yet succeed. A rollback gets no more patience."""
    for task in tasks if not facts.stopping else ():
        has_failed = task.has_failed and (facts.mode.looking or not task.ready)
        if has_failed and (state.rejected or not _patience(task, facts)):
            cursors = [task.cursor] if task.cursor.attempted else []
            reason = f"{task.step.label} {task.cursor.error}"
            return Verdict(False, reason, lambda: _output(cursors, facts))  # noqa: B023
    return None


def _verdict(
    state: State, facts: Facts, tasks: Sequence[Task], failure: Verdict | None
) -> Verdict | None:
    """None while it is too early to say."""
    if facts.stopping or facts.cloud_init:
        return None
    unfinished = [task for task in tasks if task.reason and not task.step.at_most_once]
    if state.rejected:
        return _after_rollback(state.rejected, state, unfinished, failure)
    if failure:
        return failure
    # A script may yet break what the health checks have passed.
    scripts = (task for task in tasks if task.ready and task.step.changes_server)
    if unfinished or not is_fresh(state) or (HEALTH in state.steps and any(scripts)):
        return None
    hooks = [task.cursor for task in tasks if task.step.kind == "hook"]
    count = len(hooks)
    words = [f"{count} hook{'s' * (count > 1)} applied" if count else "there are no hooks to run"]
    if facts.scene and TEMPLATES in state.steps:
        words += map(report.DRIFT.format, drifted_files(state.cursors[TEMPLATES], facts.scene))
    return Verdict(True, "; ".join(words), lambda: _output(hooks, facts))


def _after_rollback(
    rejected: Rejection, state: State, unfinished: Sequence[Task], failure: Verdict | None
) -> Verdict | None:
    """The stack waits to hear how the rollback has ended, unless that may take any time."""
    if failure:
        outcome = f"the rollback failed too ({report.brief(failure.reason)})"
    elif not unfinished:
        checked = ", and the server is healthy again" * (HEALTH in state.steps)
        outcome = f"rolled back to the last good version{checked}"
    elif (first := unfinished[0]).held == PAUSE:
        outcome = "the rollback is paused"
    elif first.wait and first.cursor.status == "not ready" and not first.probing:
        outcome = f"the rollback waits for {first.step.label}, which is not ready"
    else:
        return None
    return Verdict(False, f"{rejected.reason} [{outcome}]", lambda: rejected.output)


def _given(verdict: Verdict | None, task: Task) -> Task:
    if task.reason != "signal":
        return task
    return task._replace(verdict=verdict, held=task.held or ("" if verdict else VERDICT))


def _output(cursors: Sequence[Cursor], facts: Facts) -> str:
    """Each as it was written, and none running into the next."""
    assert facts.scene
    outputs = [output_of(cursor, facts.scene.recall) for cursor in cursors]
    *earlier, last = [output for output in outputs if output] or [""]
    return "".join(output.removesuffix("\n") + "\n" for output in earlier) + last


def _rejection(state: State, facts: Facts, failure: Verdict) -> Rejection | None:
    """Only if there is something else to go back to."""
    good, templates = state.good, state.cursors.get(TEMPLATES)
    if facts.settings.on_failure != "rollback" or not good or not facts.scene:
        return None
    files = contents(templates.files if templates else good.files)
    has_other_files = bool(state.undo) or files != contents(good.files)
    is_other = has_other_files or _difference(good.snapshot, state, facts)
    if not is_other or facts.scene.recall(good.snapshot) is None:
        return None
    mark, output = steps_mark(facts), failure.data()
    files = "unwritten" if templates and templates.attempted else files
    return Rejection(state.snapshot, mark, files, failure.reason, output, facts.time)


def _retry(state: State, facts: Facts) -> Retry:
    """After new data or an edit. A new handle and `--force` are events, which the ledger notes."""
    if not (rejected := state.rejected) or not facts.scene:
        return ""
    can_go_back = facts.scene.view.snapshot == state.in_force
    if not (can_go_back and facts.settings.on_failure == "rollback"):
        return "news"
    if rejected.steps != steps_mark(facts):
        return "news"
    difference = _difference(rejected.snapshot, state, facts)
    if difference != "unwatched data":
        return difference
    is_good = state.good and not _difference(state.good.snapshot, state, facts)
    if is_good or facts.rendered not in (None, rejected.files):
        return "news"
    # A key that changes by itself must not bring the same outage back at every poll.
    return difference if state.blind_retries < _MOST_BLIND_RETRIES else ""


def _difference(snapshot: str, state: State, facts: Facts) -> Retry:
    """Between that and the newest data, but for what is ignored."""
    assert facts.scene
    if (changes := facts.scene.changes(snapshot, state.snapshot)) is None:
        return "news"
    watches = {(step.watch, step.ignore) for step in facts.steps if step.kind != TEMPLATES}
    if any(any(narrow(changes, watch, ignore)) for watch, ignore in watches):
        return "news"
    return "unwatched data" if any(narrow(changes, EVERYTHING, facts.settings.ignored)) else ""


def _slot(
    state: State, facts: Facts, tasks: Sequence[Task], verdict: Verdict | None
) -> Literal["", "take", "keep"]:
    """A server that has begun to change keeps its slot until it is healthy on the newest data."""
    statuses = {slot.status for slot in state.slots}
    if statuses & {"changing", "lost"}:
        return "" if verdict and verdict.success else "keep"
    if facts.stopping:
        return ""
    if any(task.held == SLOT for task in tasks):
        return "take"
    is_about_to = any(task.ready and not task.step.at_most_once for task in tasks)
    return "keep" if "ready" in statuses and is_about_to else ""


def _doing(state: State, tasks: Sequence[Task], verdict: Verdict | None) -> Verdict:
    if verdict and not verdict.success:
        return verdict
    if state.rejected:
        return Verdict(False, f"{state.rejected.reason} [rolling back]")
    task = next((task for task in tasks if task.reason and not task.step.at_most_once), None)
    if not task:
        return Verdict(True, f"waiting for {SOURCES}")
    if task.cursor.status == "failed" and not task.news:
        return Verdict(False, f"{task.step.label} {task.cursor.error}")
    if task.held in (PAUSE, REBOOT, CLOUD_INIT):
        return Verdict(True, f"waiting for {task.held}")
    return Verdict(True, "checking its health" if task.step.kind == HEALTH else "applying a change")


def _reboot(state: State, facts: Facts, tasks: Sequence[Task]) -> Task | None:
    ordered, now = state.reboot_ordered, facts.now
    if ordered and ordered.boot == now.boot and now.since(ordered) < _ASK_AGAIN_TO_REBOOT:
        return None
    asking = (task for task in tasks if task.rebooting and task.held == REBOOT)
    return None if facts.stopping or REBOOT in facts.runs else next(asking, None)


def _wake_in(facts: Facts, tasks: Sequence[Task]) -> float:
    waiting = [task for task in tasks if task.reason and not (task.held or task.probing)]
    times = [task.wait for task in waiting if _is_same_try(task)]
    times += [_patience(task, facts) for task in waiting if task.has_failed]
    times += [facts.pause.until - facts.time] if facts.pause and facts.pause.until else []
    return min(filter(None, times), default=math.inf)


def _look_in(facts: Facts, tasks: Sequence[Task]) -> float:
    times = [task.wait for task in tasks if task.probing and not task.held]
    if facts.cloud_init or any(task.held in (SLOT, PAUSE) for task in tasks):
        times.append(min(_LOOK_EVERY, facts.settings.polling_interval))
    return min(times, default=math.inf)
