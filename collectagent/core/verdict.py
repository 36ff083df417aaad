"""What the stack is to be told, and so what each handle is owed or must not hear."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from collectagent.core import slots
from collectagent.core.actions import Post
from collectagent.core.facts import Listener, Task, Verdict
from collectagent.core.phases import Phase
from collectagent.core.records import HEALTH, Rejection, Signal
from collectagent.core.situation import Situation
from collectagent.core.words import DRIFT, PAUSE, brief
from collectagent.metadata.document import digest


def of(now: Situation) -> Verdict | None:
    """Say what the stack is to hear, or None while it is too early."""
    state, facts = now.state, now.facts
    if facts.stopping or facts.cloud_init:
        return None
    if state.rejected:
        return _after_rollback(now, state.rejected)
    if now.failure and (not now.is_held or now.failure.reason == "drain"):
        return Verdict(False, now.failure.error, _outputs([now.failure], attempted=True))
    if now.is_held:
        why = slots.obstacle(state, facts)
        return Verdict(False, f"this server is held back, because {why}") if why else None
    return _success(now) if _has_converged(now) else None


def of_checks(now: Situation) -> Verdict | None:
    """What a script is told of the health checks after it. A stalled step must not hold it."""
    if not now.must_check or (now.is_stalled and now.has_steps):
        return Verdict(True, "")
    failure = now.failure
    if failure and failure.step.kind == HEALTH:
        return Verdict(False, f"the server was healthy before it, and then {failure.error}")
    return None


def withdrawn(
    signals: Mapping[str, Signal], listening: Mapping[str, Listener], due: Collection[str]
) -> list[str]:
    """List the signals that are no longer wanted, or no longer true now that `due` is due."""
    current = {listener.blank.handle_key for listener in listening.values()}

    def is_withdrawn(signal: Signal) -> bool:
        unsent = signal.status == "pending"
        if signal.handle_key not in current:
            return not (signal.author and unsent)
        # A hook's own signal is outdated only when that very hook is due.
        return unsent and signal.success and (signal.author in due if signal.author else bool(due))

    return [
        key for key, signal in signals.items() if not signal.deployment and is_withdrawn(signal)
    ]


def owed(
    signals: Mapping[str, Signal], listening: Mapping[str, Listener], verdict: Verdict
) -> Iterator[tuple[str, Post]]:
    """The signals that the verdict adds to the outbox, or replaces there, by their keys."""
    for key, (blank, preset) in listening.items():
        last = signals.get(key)
        if last and (last.author or last.status in ("refused", "not awaited")):
            continue
        if last and last.status == "sent" and last.success == verdict.success:
            continue
        signal = _worded(blank, verdict, preset if verdict.success else {})
        if not last or _gist(last) != _gist(signal):
            heard = bool(last and (last.heard_before or last.status == "sent"))
            outputs = verdict.outputs if signal.data_mark else None
            yield key, Post(signal._replace(heard_before=heard), outputs)


def _worded(blank: Signal, verdict: Verdict, preset: Mapping[str, str]) -> Signal:
    """What a template appended to `curl_cli` words a success, and never hides a failure."""
    mark = digest(verdict.outputs) if verdict.outputs and "data" not in preset else ""
    reason, data = preset.get("reason", verdict.reason), preset.get("data", "")
    return blank._replace(success=verdict.success, reason=reason, data=data, data_mark=mark)


def _gist(signal: Signal) -> object:
    return signal.success, signal.reason, signal.data_mark or signal.data


def _has_converged(now: Situation) -> bool:
    state = now.state
    is_canary = state.watch and state.watch.is_canary
    if state.phase not in (Phase.STEADY, Phase.WATCHING) or is_canary or not state.is_fresh:
        return False
    # A script may yet break what the health checks have passed.
    has_script = HEALTH in state.steps and any(j.ready and j.starts for j in now.jobs)
    return not ((has_script and not now.hold) or any(task.reason for task in now.steps))


def _success(now: Situation) -> Verdict:
    hooks = [task for task in now.steps if task.step.kind == "hook"]
    count = len(hooks)
    words = [f"{count} hook{'s' * (count > 1)} applied" if count else "there are no hooks to run"]
    return Verdict(True, "; ".join([*words, *map(DRIFT.format, now.facts.drift)]), _outputs(hooks))


def _after_rollback(now: Situation, rejected: Rejection) -> Verdict | None:
    """The stack waits to hear how the rollback has ended, unless that may take any time."""
    first = next((task for task in now.tasks if task.reason), None)
    if rejected.cause == "outage" or now.news != "":
        return None
    if now.failure:
        outcome = f"the rollback failed too ({brief(now.failure.error)})"
    elif now.state.phase is Phase.REJECTED:
        checked = ", and the server is healthy again" * (HEALTH in now.state.steps)
        outcome = f"rolled back to the last good version{checked}"
        outcome = "nothing was applied" if rejected.cause == "drain" else outcome
    elif first and first.held == PAUSE:
        outcome = "the rollback is paused"
    elif first and now.is_stalled and not first.has_failed:
        outcome = f"the rollback waits for {first.step.label}, which is not ready"
    else:
        return None
    outputs = [rejected.output] if any(rejected.output) else []
    return Verdict(False, f"{rejected.reason} [{outcome}]", outputs)


def _outputs(tasks: list[Task], *, attempted: bool = False) -> list[list[str]]:
    cursors = (t.cursor for t in tasks if t.step.kind == "hook")
    found = (c for c in cursors if (c.output or c.kept) and (c.attempted or not attempted))
    return [[cursor.output, cursor.kept] for cursor in found]
