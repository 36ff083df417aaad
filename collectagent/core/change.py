"""Moving a change through the table of phases, and what happens on the way."""

from __future__ import annotations

from collections.abc import Callable

from collectagent.core import health, rejection, runs, slots
from collectagent.core.actions import Effect, Say
from collectagent.core.arrival import forgive
from collectagent.core.facts import Facts
from collectagent.core.phases import CHANGE, Phase, SlotPhase
from collectagent.core.records import HEALTH, TEMPLATES, Rejection, State, Trial, Version, Watch
from collectagent.core.situation import Situation
from collectagent.core.words import brief

Move = tuple[Phase, str]  # The phase that was left, and the condition that held.
_MOST_MOVES = 40


def advance(state: State, facts: Facts, effects: list[Effect]) -> tuple[Situation, list[Move]]:
    """Go on until the server has to act or wait, or until new facts are needed."""
    moves: list[Move] = []
    _follow_watch(state, facts, effects)
    now = _without_idle_steps(state, facts)
    while not (is_blind(state, facts) or needs_preview(now)):
        row = next((row for row in CHANGE[state.phase] if getattr(now, row[0])), None)
        if not row:
            break
        assert len(moves) < _MOST_MOVES, f"the phases go round in a circle: {moves[-8:]}"
        moves.append((state.phase, row[0]))
        state.phase, on_the_way = row[1], _ON_THE_WAY.get(row[0])
        if on_the_way:
            on_the_way(now, effects)
        # Only the rejoins, and the templates of a change under way, depend on the phase itself.
        if on_the_way or now.rejoins or (state.trial.begun and now.wants_turn):
            now = _without_idle_steps(state, facts)
    return now, moves


def is_blind(state: State, facts: Facts) -> bool:
    """The state has moved to a snapshot of which the facts say nothing."""
    is_offered = not state.in_force.snapshot or state.in_force.snapshot in facts.on_offer
    return not (is_offered and state.landmarks <= facts.differences.keys())


def needs_preview(now: Situation) -> bool:
    facts = now.facts
    return bool(now.unseen) and not (now.hold or facts.mode.looking or facts.stopping)


def reject_by_hand(state: State, facts: Facts, effects: list[Effect]) -> None:
    if why_not_by_hand(state):
        return
    if not rejection.is_other_than_good(state):
        _reopen(state, can_go_back=True)
    reason = f"it was rejected by hand: {facts.mode.rollback}"
    _reject(state, facts, rejection.of(state, facts, "by hand", reason), effects)
    state.blind_retries = rejection.MOST_BLIND_RETRIES


def why_not_by_hand(state: State) -> str:
    """Why there is nothing to roll back, if so."""
    if state.rejected:
        return f"the last good version is in force already, because {brief(state.rejected.reason)}"
    if not (rejection.is_other_than_good(state) or state.before):
        return "this server has no earlier version to go back to"
    return ""


def _without_idle_steps(state: State, facts: Facts) -> Situation:
    while True:
        now = Situation(state, facts)
        idle = [task for task in now.steps if task.idle and task.ready]
        if not idle or now.drains or facts.stopping:
            return now
        for task in idle:
            runs.pass_over(state, facts, task)
        labels = {task.step.label for task in idle}
        steps = [s._replace(behind=()) if s.label in labels else s for s in facts.steps]
        facts = facts._replace(steps=steps)


def _follow_watch(state: State, facts: Facts, effects: list[Effect]) -> None:
    """A change that fails while it is watched is on trial again, as if it had never passed."""
    if not (watch := state.watch):
        return
    checks = state.cursor(HEALTH)
    is_a_scripts_fault = any(signal.status == "unchecked" for signal in facts.signals.values())
    if watch.failures >= health.MOST_FAILED_ROUNDS:
        state.cursors[HEALTH] = checks._replace(
            attempted=[state.in_force.snapshot],
            attempted_fingerprint=checks.fingerprint,
            status="failed",
            error=watch.error,
            ended=facts.now,
            hopeless=True,
            memo={"since": facts.now, "failures": 1},
            at=facts.time,
        )
        _reopen(state, can_go_back=watch.can_go_back)
    elif checks.status == "failed" and not is_a_scripts_fault:
        _reopen(state, can_go_back=watch.can_go_back)
    elif checks.status == "failed" or health.is_watch_over(state, facts):
        state.watch = None
        if watch.is_canary and checks.status != "failed":
            effects.append(Say("info", "the change has stayed healthy, so others may follow"))
            slots.move(state, "finished")


def _reopen(state: State, *, can_go_back: bool) -> None:
    good = state.good
    assert good
    state.watch, state.trial = None, Trial(begun=True, name=good.name, steps=good.steps)
    if can_go_back and state.before:
        state.trial = state.trial._replace(has_new_data=True, undo=good.undo)
        state.in_force, state.good, state.before = good.data, state.before, None


def _go_back(now: Situation, effects: list[Effect]) -> None:
    if now.doom:
        _reject(now.state, now.facts, now.doom, effects)


def _reject(state: State, facts: Facts, rejected: Rejection, effects: list[Effect]) -> None:
    assert state.good
    if rejected.cause not in ("drain", "silence"):  # Neither shows that the version is at fault.
        slots.blame(state, facts, rejected.reason)
    state.rejected, state.in_force, state.watch = rejected, state.good.data, None
    state.trial = state.trial._replace(restoring=True, confirmed=False, silent_since=None)
    forgive(state)
    why = "the sources do not answer: " * (rejected.cause == "silence") + brief(rejected.reason)
    text = f"rolling back to the last good version, because {why}"
    event = ["rollback", why, "rejected; the last good version is in force"]
    rehearsal = "would reject that, and roll back to the last good version"
    effects.append(Say("error", text, event=event, rehearsal=rehearsal))


def _reprieve(now: Situation, _effects: list[Effect]) -> None:
    state = now.state
    state.blind_retries = state.blind_retries + 1 if now.news == "unwatched data" else 0
    state.rejected = None
    state.trial = state.trial._replace(restoring=False, confirmed=False, silent_since=None)
    forgive(state)


def _rest(now: Situation, _effects: list[Effect]) -> None:
    now.state.trial = Trial(silent_since=now.state.trial.silent_since)


def _approve(now: Situation, _effects: list[Effect]) -> None:
    """The data in force is the last good version from here on."""
    state, facts, last, slot = now.state, now.facts, now.state.good, slots.own(now.state)
    name = slots.name_of(state, facts, state.in_force.snapshot)
    is_tried = bool(state.trial.begun and slot and slot.version == name)
    is_other = rejection.is_other_than_good(state)
    good = Version(state.in_force, state.cursor(TEMPLATES), facts.time)
    if last and is_other:
        state.before = last._replace(undo=())
        good = good._replace(name=name, steps=state.trial.steps, undo=state.trial.undo)
    elif last:
        at = last.at if last.data == good.data else good.at
        good = good._replace(at=at, name=last.name, steps=last.steps, undo=last.undo)
    if state.trial.begun:
        slots.move(state, "passed", passed=name * is_tried)
        is_canary = bool(slot and slot.is_canary and slot.phase is SlotPhase.CHANGING)
        if last and _can_watch(state, facts, is_canary=is_canary):
            state.watch = Watch(facts.now, facts.now, is_other, is_canary)
    state.good, state.trial, state.blind_retries = good, Trial(), 0
    if slots.is_in_use(state):
        slots.move(state, "finished")


def _can_watch(state: State, facts: Facts, *, is_canary: bool) -> bool:
    is_wanted = HEALTH in state.steps and facts.policy.watch_for and not facts.mode.dry
    return bool(is_wanted and (is_canary or state.service))


_ON_THE_WAY: dict[str, Callable[[Situation, list[Effect]], None]] = {
    "must_go_back": _go_back,
    "is_reprieved": _reprieve,
    "is_back": _rest,
    "has_passed": _approve,
}
