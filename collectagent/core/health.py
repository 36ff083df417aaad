"""What a round of the health checks means: before a change has passed, and while it is watched."""

from __future__ import annotations

from typing import Any

from collectagent.core.facts import Ending, Facts, StepFacts, Task
from collectagent.core.records import HEALTH, Cursor, Moment, State
from collectagent.core.tasks import BETWEEN_ROUNDS

MOST_FAILED_ROUNDS = 3  # In a row, while a change is watched.
_MOST_WINDOWS = 3  # Of `within`, where each new change begins another.


def make_due(state: State, *, disrupts: bool) -> dict[str, Cursor]:
    """The checks' cursor after another step has begun to change the server, if that moves it."""
    health = state.cursors.get(HEALTH)
    reason = "rollback" if state.rejected else "change" if state.good else "first"
    if not health or (health.asked == reason and not health.attempted):
        return {}
    # Steps that keep changing something must not put off the verdict for ever.
    is_undecided = disrupts and health.status == "not ready" and not state.rejected
    memo = {"unwell": health.memo.get("unwell")} if is_undecided else {}
    was_well = health.status == "applied" or health.memo.get("was well", False)
    memo |= {"was well": was_well}
    return {HEALTH: Cursor(health.applied, health.fingerprint, memo=memo, asked=reason)}


def was_well(state: State) -> bool:
    """The checks passed when they last ran."""
    health = state.cursor(HEALTH)
    return health.status == "applied" or bool(health.memo.get("was well"))


def timed(task: Task, facts: Facts) -> Task:
    """Give the task the time from which the server is to have been well."""
    if task.cursor.status == "failed" or not _goes_on(task, facts.now):
        return task._replace(since=facts.now.seconds)  # A unit that restarted may be steady now.
    memo = task.cursor.memo
    return task._replace(since=memo.get("watching", memo["since"])[1])


def judged(task: Task, facts: Facts, ending: Ending) -> Ending:
    """One round settles nothing while the server has time to recover, or has to stay well."""
    if ending.status == "interrupted":
        return ending
    cursor, now, policy = task.cursor, facts.now, facts.policy
    started = Moment(now.boot, now.seconds - ending.seconds)
    memo: dict[str, Any] = dict(cursor.memo) if _goes_on(task, now) else {"since": started}
    # It outlasts a change, but neither a round that passes nor a new handle.
    carried = cursor.memo.get("unwell") if task.news or cursor.ended else None
    unwell, memo["unwell"] = Moment(*(carried or started)), None
    if cursor.status == "failed":
        memo["watching"] = started
    if ending.status == "applied":
        if started.since(Moment(*memo.setdefault("passing", started))) >= policy.steady_for:
            return ending
        status = f"passes, but has yet to stay so for {policy.steady_for:g} s"
        return ending._replace(status="not ready", error=status, memo=memo, events=())
    was_passing, failures = memo.pop("passing", None), memo.get("failures", 0)
    is_late = now.since(Moment(*memo["since"])) >= policy.within or (
        unwell.boot == now.boot and now.since(unwell) >= _MOST_WINDOWS * policy.within
    )
    if was_passing or failures or is_late or ending.hopeless:
        memo["failures"] = failures + 1
        return ending._replace(status="failed", hopeless=True, memo=memo)
    return ending._replace(status="not ready", memo={**memo, "unwell": unwell}, events=())


def watch_task(state: State, facts: Facts, step: StepFacts) -> Task:
    """The next round of a watch. `--once` stays for it only as a canary."""
    watch, task = state.watch, Task(step, state.cursor(HEALTH), snapshot=state.in_force.snapshot)
    if not watch or (facts.mode.once and not watch.is_canary):
        return task
    pause = min(BETWEEN_ROUNDS, facts.policy.polling_interval)
    wait = max(pause - facts.now.since(watch.last_round), 1e-3 * bool(facts.runs.get(HEALTH)))
    since = watch.since.seconds if watch.since.boot == facts.now.boot else 0
    return task._replace(reason="watch", news=False, wait=wait, since=since)


def watched(state: State, facts: Facts, ending: Ending) -> Ending:
    if state.watch and ending.status != "interrupted":
        failures = 0 if ending.status == "applied" else state.watch.failures + 1
        watch = state.watch._replace(last_round=facts.now, failures=failures, error=ending.error)
        state.watch = watch
        if failures < MOST_FAILED_ROUNDS:
            error = ending.error or "passes"
            return ending._replace(status="not ready", error=error, events=())
    return ending


def is_watch_over(state: State, facts: Facts) -> bool:
    """A canary needs a round that passes at the very end. An agent that was away does not."""
    if not (watch := state.watch):
        return True
    until = watch.last_round if watch.is_canary else facts.now
    is_away = facts.mode.once and not watch.is_canary
    has_no_doubt = not watch.failures or is_away
    return HEALTH not in state.steps or (
        has_no_doubt and until.since(watch.since) >= facts.policy.watch_for
    )


def _goes_on(task: Task, now: Moment) -> bool:
    """Whether earlier rounds count. A change, an edit, a new handle and a boot each start anew."""
    cursor = task.cursor
    same_boot = cursor.ended is not None and cursor.ended.boot == now.boot
    return same_boot and "since" in cursor.memo and not task.news
