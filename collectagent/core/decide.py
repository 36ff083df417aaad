"""The one decision. A run carries out its actions, and a dry run and `status` only show them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from collectagent.core import (
    arrival,
    change,
    drift,
    health,
    lane,
    rejection,
    runs,
    slots,
    status,
    tasks,
    verdict,
)
from collectagent.core.actions import (
    Action,
    Deliver,
    Deploy,
    Effect,
    Foresee,
    Mark,
    Poll,
    Post,
    Probe,
    Reboot,
    Run,
    Save,
    Say,
    Withdraw,
    Work,
)
from collectagent.core.facts import Ending, Facts, Job, Task, Verdict
from collectagent.core.phases import Phase
from collectagent.core.records import HEALTH, TEMPLATES, Preview, Signal, State
from collectagent.core.situation import Situation, preview_key
from collectagent.core.status import Status
from collectagent.core.words import CLOUD_INIT, PAUSE, REBOOT, SOURCES

_ASK_AGAIN_TO_REBOOT = 600
_LOOK_EVERY = 1.0


class Decision(NamedTuple):
    state: State
    actions: Sequence[Action]
    status: Status
    again: bool = False  # Another decision is to follow at once, on new facts.
    tasks: Sequence[Task] = ()  # One for each step.
    moves: Sequence[change.Move] = ()
    has_news: bool = False  # For the stack or from it, so that polling hurries.
    is_queued: bool = False  # It may be one of a thousand, and must not hurry.
    wake_in: float = math.inf  # A retry, or the end of `fail_after`, comes then.
    look_in: float = math.inf  # The same, for what needs no poll.


def decide(before: State, facts: Facts) -> Decision:
    """It has no effect, changes neither argument, and asks nothing but them."""
    state = before.copy()
    strangers = [key for key, s in facts.signals.items() if s.instance != state.instance]
    if strangers:
        own = {key: s for key, s in facts.signals.items() if key not in strangers}
        facts = facts._replace(signals=own)
    if facts.mode.dry and TEMPLATES in facts.runs:  # It has only imagined the files.
        facts = facts._replace(drift={})
    effects: list[Effect] = [*map(Withdraw, strangers)]
    if not facts.on_offer:
        return _without_data(state, facts, effects)

    is_news, met = arrival.meet(state, facts)
    effects += met
    drift.note(state, facts)
    if facts.is_first and facts.mode.rollback:
        change.reject_by_hand(state, facts, effects)
    if not facts.mode.looking and any(isinstance(effect, (Post, Mark)) for effect in met):
        return Decision(state, [Save(), *effects], Status(state.phase), True, has_news=is_news)

    now, moves = change.advance(state, facts, effects)
    if change.is_blind(state, facts) or change.needs_preview(now):
        actions: list[Action] = [Save(), *effects, *_preview(now)]
        return Decision(state, actions, Status(state.phase), True, moves=moves, has_news=is_news)
    decision = _act(before, now, effects)
    return decision._replace(moves=moves, has_news=is_news or decision.has_news)


def foreseen(state: State, asked: Foresee, ending: Ending) -> None:
    """Note what a preview has shown. Its `events` are the files that it would have written."""
    if ending.status == "interrupted":
        state.preview = Preview()
        return
    files = "" if ending.files is None else drift.contents(ending.files)
    is_same = ending.status == "applied" and files == drift.contents(asked.task.cursor.files)
    state.preview = Preview(asked.of, files, bool(ending.events) or not is_same)


def _without_data(state: State, facts: Facts, effects: list[Effect]) -> Decision:
    """Nothing shows that the steps are still up to date, so a stored SUCCESS is withheld."""
    signals = facts.signals
    held = [k for k, s in signals.items() if s.success and not (s.deployment or s.author)]
    slots.ask_or_give_back(state, facts, wants=False, is_free=False)
    failure = state.rejected and slots.Words(state.rejected.reason, failed=True)
    words = failure or slots.Words(f"waiting for {SOURCES}")
    asking = None if facts.mode.dry else slots.consultation(state, facts, words, wants=False)
    actions = [Save(), *effects, asking or Deliver(held, facts.mode.once)]
    return Decision(state, actions, status.without_data(state, facts, signals), bool(asking))


def _preview(now: Situation) -> Iterator[Foresee]:
    """It counts as a change until it has ended, in case a template kills the agent."""
    if now.unseen and not change.is_blind(now.state, now.facts):
        now.state.preview = Preview(preview_key(now.facts, now.unseen))
        yield Foresee(now.unseen, now.state.preview.of)


def _act(before: State, now: Situation, effects: list[Effect]) -> Decision:
    state, facts = now.state, now.facts
    said, shown = verdict.of(now), status.shown_tasks(now)
    _review(now, shown)
    _follow_slot(now)
    was_healthy = bool(now.checks) and not now.has_steps and health.was_well(state)
    jobs = [job._replace(was_healthy=True) for job in now.jobs] if was_healthy else now.jobs
    jobs = list(lane.released(state, jobs, now.hold, said, verdict.of_checks(now)))
    mail, signals = _mail(now, shown, said)
    has_post = any(isinstance(effect, Post) for effect in mail)
    work = _next_work(now, jobs, said)
    if isinstance(work, Run):
        _commit(now, work.tasks[0])
    is_lazy = work and not (has_post or facts.is_first) and _vital(before) == _vital(state)
    news = () if facts.mode.dry else _news(before, state)
    actions: list[Action] = [Save(lazily=bool(is_lazy)), *effects, *news, *mail]
    if not work or isinstance(work, (Run, Deploy, Reboot)):
        actions.append(Deliver(patiently=facts.mode.once and not work))
    return Decision(
        state,
        [*actions, work] if work else actions,
        status.of(now, jobs, signals, told=said is not None),
        again=bool(work),
        tasks=shown,
        has_news=has_post,
        is_queued=now.is_held and not now.has_turn,
        wake_in=_wake_in(now),
        look_in=_look_in(now),
    )


def _vital(state: State) -> object:
    """What has to be on disk before anything is done about it."""
    has_contact = state.phase is Phase.REJOINING  # Only the phase tells `status` so.
    versions = state.in_force, state.good, state.trial, state.rejected
    return versions, state.slots, state.watch, has_contact


def _news(before: State, state: State) -> Iterator[Say]:
    """The phases of which no step's own lines tell."""
    quiet = (Phase.STEADY, Phase.APPLYING, Phase.CHECKING, Phase.UNDOING)
    if state.phase is not before.phase and state.phase not in quiet:
        yield Say("info", f"phase: {state.phase.value}")


def _review(now: Situation, shown: Sequence[Task]) -> None:
    """Show in each cursor what has been found, for the next poll and for other programs."""
    state = now.state
    for task in shown:
        step, cursor = task.step, state.cursors.get(task.step.label)
        if not cursor or step.stage == "drain":
            continue
        if not task.reason and not cursor.attempted:
            mark = step.marks.get(state.in_force.snapshot, "")
            if cursor.status != "applied" or cursor.checked != mark or cursor.ended:
                state.cursors[step.label] = cursor._replace(
                    status="applied", error="", checked=mark, ended=None, failing_since=None
                )
        elif not cursor.attempted and not (step.fault and cursor.status == "failed"):
            state.cursors[step.label] = cursor._replace(status="due", reason=task.reason, error="")
    state.settled = state.snapshot
    if state.rejected and now.news == "":
        state.rejected = state.rejected._replace(snapshot=state.snapshot)


def _follow_slot(now: Situation) -> None:
    state, facts, rejected = now.state, now.facts, now.state.rejected
    if not (facts.group or state.slots):
        return
    if now.failure and state.trial.begun and not rejected:
        slots.blame(state, facts, now.failure.error)
    elif rejected and rejected.cause == "cut off" and slots.own(state):
        slots.blame(state, facts, rejected.reason)
    if slots.gives_way(state, facts):
        slots.move(state, "finished")
    is_booting = now.is_held and not slots.own(state) and any(task.ready for task in now.steps)
    is_free = not (now.hold or facts.stopping or is_booting or slots.deferred_for(state, facts))
    slots.ask_or_give_back(state, facts, wants=now.wants_turn, is_free=is_free)


def _mail(
    now: Situation, shown: Sequence[Task], said: Verdict | None
) -> tuple[list[Effect], Mapping[str, Signal]]:
    """What changes in the outbox, and the signals that there are after that."""
    facts, signals = now.facts, now.facts.signals
    due = [task.step.label for task in shown if task.reason]
    due += ["a change"] if now.state.rejected or now.state.trial.begun else []
    gone = verdict.withdrawn(signals, facts.listeners, due)
    left = {key: signal for key, signal in signals.items() if key not in gone}
    posts = dict(verdict.owed(left, facts.listeners, said)) if said else {}
    receipts = {key: signals[key] for key in gone if signals[key].status == "sent"}
    effects: list[Effect] = [
        Say("info", f"SUCCESS for {signals[key].label} is withdrawn until the hooks catch up")
        for key in gone
        if signals[key].status == "pending" and key in facts.listeners
    ]
    effects += (Withdraw(key) for key in gone if not (facts.runs and key in receipts))
    posts = {key: p._replace(signal=p.signal._replace(at=facts.time)) for key, p in posts.items()}
    after = receipts | left | {key: post.signal for key, post in posts.items()}
    return [*effects, *posts.values()], after


def _next_work(now: Situation, jobs: Sequence[Job], said: Verdict | None) -> Work | None:
    state, facts, slot = now.state, now.facts, slots.own(now.state)
    if slot and slots.is_listed(state) and not (slot.is_polled or facts.stopping):
        slots.move(state, "polled", is_polled=True)
        return Poll()
    if state.slots and not facts.mode.dry:
        asking = slots.consultation(state, facts, _doing(now, said), wants=now.wants_turn)
        if asking:
            return asking
    if facts.stopping:
        return None
    return _reboot(now, jobs) or _next_steps(now) or _next_jobs(jobs) or _next_checks(now)


def _reboot(now: Situation, jobs: Sequence[Job]) -> Reboot | None:
    ordered, facts = now.state.reboot_ordered, now.facts
    is_ordered = ordered and ordered.boot == facts.now.boot
    if now.hold != REBOOT or REBOOT in facts.runs:
        return None
    if ordered and is_ordered and facts.now.since(ordered) < _ASK_AGAIN_TO_REBOOT:
        return None
    work: list[Task | Job] = [*now.steps, *jobs]
    return Reboot(next(each for each in work if each.rebooting))


def _next_steps(now: Situation) -> Run | None:
    if now.drains:
        return Run(now.drains[:1]) if now.drains[0].ready else None
    if not (batch := tasks.next_batch(now.steps)):
        return None
    leader = batch[0].step
    others = (task.step for task in now.steps if tasks.has_a_part(task) and task.step.in_line)
    return Run(batch, [step.label for step in others if step is not leader and step.kind == "hook"])


def _next_jobs(jobs: Sequence[Job]) -> Deploy | None:
    """A script after which the health checks count runs by itself."""
    ready = [job for job in jobs if job.ready]
    if not ready:
        return None
    scripts = [job for job in ready if not job.deployment.is_merged]
    return Deploy(scripts[:1] if any(job.was_healthy for job in scripts) else scripts or ready)


def _next_checks(now: Situation) -> Run | Probe | None:
    state, facts, checks = now.state, now.facts, now.checks
    if checks and checks.reason:
        return Run([checks]) if checks.ready and now.must_run_checks else None
    if rejection.must_probe(state, facts) and not facts.mode.dry:
        return Probe()
    if now.rejoins:
        return Run(now.rejoins[:1]) if now.rejoins[0].ready else None
    task = _watch_round(now)
    return Run([task]) if task and task.ready else None


def _watch_round(now: Situation) -> Task | None:
    if not (now.state.watch and now.checks) or now.hold or now.has_work:
        return None
    task = health.watch_task(now.state, now.facts, now.checks.step)
    return task if task.reason else None


def _commit(now: Situation, leader: Task) -> None:
    """The slot is in use, and the trial has begun, before the first step that cannot be undone."""
    if leader.disrupts or leader.reason == "drain":
        slots.move(now.state, "used", passed="")
        if now.state.watch and now.state.watch.is_canary:  # It watches anew, written or not.
            runs.disturb(now.state, now.facts)
        now.state.watch = None
    if leader.disrupts and leader.step.kind != TEMPLATES and not leader.step.fault:
        runs.disturb(now.state, now.facts)


def _doing(now: Situation, said: Verdict | None) -> slots.Words:
    state = now.state
    if said and not said.success and not now.is_held:
        return slots.Words(said.reason, failed=True)
    if state.rejected:
        return slots.Words(f"{state.rejected.reason} [rolling back]", failed=True)
    first = next((task for task in now.tasks if task.reason), None)
    if first and first.cursor.status == "failed" and not first.news:
        return slots.Words(first.error, failed=True)
    if now.hold in (PAUSE, REBOOT, CLOUD_INIT):
        return slots.Words(f"waiting for {now.hold}")
    return slots.Words(_DOING.get(state.phase, "applying a change"))


_DOING = {
    Phase.DRAINING: "leaving its pool",
    Phase.CHECKING: "checking its health",
    Phase.CONFIRMING: "confirming contact",
    Phase.REJOINING: "rejoining its pool",
    Phase.WATCHING: "watching the change, as the first to try it",
}


def _wake_in(now: Situation) -> float:
    facts = now.facts
    waiting = [t for t in now.tasks if t.reason and not t.held and not _is_probing(t)]
    times = [task.wait for task in waiting if tasks.is_same_try(task)]
    times += [tasks.patience(task, facts) for task in waiting if task.has_failed]
    times += [facts.pause.until - facts.time] if facts.pause and facts.pause.until else []
    times += [slots.deferred_for(now.state, facts)]
    return min(filter(None, times), default=math.inf)


def _look_in(now: Situation) -> float:
    facts, slot = now.facts, slots.own(now.state)
    times = [task.wait for task in (now.next_round, _watch_round(now)) if task]
    is_queued = now.is_held and slot is not None and not slot.halted
    is_paused = facts.pause and (now.has_work or now.is_held or any(j.reason for j in now.jobs))
    if facts.cloud_init or is_paused or is_queued or now.state.phase is Phase.CONFIRMING:
        times.append(min(_LOOK_EVERY, facts.policy.polling_interval))
    return min(times, default=math.inf)


def _is_probing(task: Task) -> bool:
    """It is soon to be run again, and needs no poll before that."""
    return task.step.kind == HEALTH and bool(task.reason) and task.cursor.status == "not ready"
