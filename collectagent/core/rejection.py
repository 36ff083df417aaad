"""When a version is rejected, and what has it tried again."""

from __future__ import annotations

from typing import Literal

from collectagent.core import drift
from collectagent.core.facts import Facts, Task
from collectagent.core.phases import Phase
from collectagent.core.records import HEALTH, TEMPLATES, Cause, Rejection, State

PROBE = "probe"  # Among the runs of a cycle.
MOST_BLIND_RETRIES = 2
_LONGEST_WAIT_FOR_RETURN = 10  # The longer, the likelier that an outage ends within it.

News = Literal["", "news", "unwatched data"]


def rolls_back(state: State, facts: Facts) -> bool:
    setting = facts.policy.on_failure
    return setting == "rollback" or (not setting and HEALTH in state.steps)


def is_other_than_good(state: State) -> bool:
    """Only what was tried is judged, and only if there is something else to go back to."""
    trial, good = state.trial, state.good
    if not (good and trial.begun):
        return False
    files = drift.digests_of(state.cursor(TEMPLATES).files)
    return trial.has_new_data or bool(trial.undo) or files != drift.digests_of(good.templates.files)


def must_confirm(state: State, facts: Facts) -> bool:
    """A kept connection survives the firewall rule, the route or the CA that locks a server out."""
    if state.rejected:
        return state.rejected.cause == "silence"
    is_at_stake = rolls_back(state, facts) and is_other_than_good(state)
    return is_at_stake and not (state.trial.confirmed or facts.mode.dry)


def must_probe(state: State, facts: Facts) -> bool:
    rejected = state.rejected
    is_back = rejected is not None and rejected.cause == "outage" and not rejected.pardoned
    is_due = not (state.trial.silent_since and PROBE in facts.runs)
    return is_due and (state.phase is Phase.CONFIRMING or (is_back and state.is_fresh))


def probed(state: State, facts: Facts, silence: str) -> None:
    """`silence` says why the sources have not answered on a new connection, if they have not."""
    since = state.trial.silent_since or facts.now
    state.trial = state.trial._replace(
        confirmed=not silence, silent_since=since if silence else None, silence=silence
    )
    if not (rejected := state.rejected):
        return
    patience = min(facts.policy.within, _LONGEST_WAIT_FOR_RETURN)
    if rejected.cause == "outage":
        state.rejected = rejected._replace(pardoned=not silence)
    elif not silence:
        reason = f"the change cut the server off from its sources: {rejected.reason}"
        state.rejected = rejected._replace(cause="cut off", reason=reason)
    elif facts.now.since(since) >= patience:
        state.rejected = rejected._replace(cause="outage")


def earned(state: State, facts: Facts, failure: Task | None) -> Rejection | None:
    """The rejection that the version in force has earned, if any."""
    trial, good = state.trial, state.good
    if state.rejected or not good or facts.differences.get(good.data.snapshot) == "lost":
        return None
    if failure and failure.reason == "drain":
        return of(state, facts, "drain", failure.error)
    if not (trial.begun and rolls_back(state, facts) and is_other_than_good(state)):
        return None
    if failure:
        cursor = failure.cursor
        output = [cursor.output, cursor.kept] if cursor.attempted else ["", ""]
        rejected = of(state, facts, "failure", failure.error)
        return rejected._replace(output=output, pardoned=trial.has_leftovers)
    is_silent = trial.silent_since and PROBE in facts.runs and state.phase is Phase.CONFIRMING
    if is_silent and facts.now.since(trial.silent_since or facts.now) >= facts.policy.within:
        return of(state, facts, "silence", trial.silence)
    return None


def of(state: State, facts: Facts, cause: Cause, reason: str) -> Rejection:
    templates, steps = state.cursor(TEMPLATES), {step.label: step.content for step in facts.steps}
    files = drift.contents(templates.files)
    # A drain is for the newest version, though an older one may be in force until it is done.
    snapshot = state.in_force.snapshot if state.trial.begun and cause != "drain" else state.snapshot
    if templates.applied != snapshot or templates.attempted:  # They have not written it.
        files = templates.memo.get("refused", "unknown")
    made_of = [state.trial.steps or steps, steps]
    return Rejection(snapshot, reason, cause, made_of, files, at=facts.time)


def must_restore(state: State, facts: Facts) -> bool:
    """Files also go back when the stack itself returns to the last good data."""
    trial, good = state.trial, state.good
    is_newest = state.in_force.snapshot == state.snapshot
    is_good = good and is_newest and facts.differences.get(good.data.snapshot) == ""
    return trial.restoring or bool(trial.undo and trial.has_new_data and is_good)


def news(state: State, facts: Facts) -> News | None:
    """Why a rejected version is to be tried again. None until a preview can tell."""
    rejected, good = state.rejected, state.good
    if not (rejected and good):
        return ""
    to_good, to_rejected = (
        facts.differences.get(s) for s in (good.data.snapshot, rejected.snapshot)
    )
    is_off = rejected.cause == "failure" and not rolls_back(state, facts)
    if rejected.pardoned or is_off or to_good == "lost" or _is_edited(rejected, facts):
        return "news"
    if rejected.snapshot == state.snapshot:
        return ""
    if to_rejected in ("watched", "lost") or (to_rejected and not to_good):
        return "news"
    return _by_what_it_renders(state, rejected, is_blind=bool(to_rejected))


def _by_what_it_renders(state: State, rejected: Rejection, *, is_blind: bool) -> News | None:
    """A template may use any key, even one that is ignored."""
    if TEMPLATES in state.steps and rejected.files != "unknown":
        if not state.preview.of.startswith(state.snapshot):
            return None
        if state.preview.files != rejected.files:
            return "news"
    # A key that changes by itself must not bring the same outage back at every poll.
    return "unwatched data" if is_blind and state.blind_retries < MOST_BLIND_RETRIES else ""


def _is_edited(rejected: Rejection, facts: Facts) -> bool:
    """A step that the version has shipped, or that its rollback has taken back, is no edit."""
    now = {step.label: (step.content, step.fingerprint) for step in facts.steps}
    labels = {*now, *(label for steps in rejected.steps for label in steps)}
    return any(
        all(steps.get(label) not in now.get(label, (None,)) for steps in rejected.steps)
        for label in labels
    )
