"""From what a cycle did to its outcome. Nothing here has an effect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from collectagent.agent.collect import Collected
from collectagent.agent.outcome import Outcome
from collectagent.agent.verdict import patience_left
from collectagent.apply.hooks import Step
from collectagent.apply.plan import back_off
from collectagent.config.settings import Settings
from collectagent.errors import Exit, worst
from collectagent.state.records import Signal, State
from collectagent.system.host import Moment


@dataclass
class Work:
    """What one cycle has done so far."""

    runs: list[list[str]] = field(default_factory=list)  # What ran, why, and how it ended.
    deployments: list[list[str]] = field(default_factory=list)
    tried: dict[str, Signal] = field(default_factory=dict)  # By outbox key, as each then stood.
    pending: Sequence[Signal] = ()
    failure: Exit = Exit.HOOK_FAILED  # How a failed step is to be reported.
    news_for_stack: bool = False


def conclude(state: State, collected: Collected, work: Work) -> Outcome:
    steps = state.steps if collected.view else {}
    failed = any(cursor.status == "failed" for cursor in steps.values())
    unfinished = [name for name, cursor in steps.items() if cursor.status != "applied"]
    if collected.view and state.settled != state.snapshot:
        unfinished.append("hooks that have just been installed")
    deployed = [end for _, _, end in work.deployments]
    fates = [signal.status for signal in work.tried.values()]
    mishaps = [("failed" in deployed, Exit.HOOK_FAILED), ("refused" in fates, Exit.UNDELIVERED)]
    troubles = [
        (failed, work.failure),
        (collected.errors or not collected.view, Exit.UNAVAILABLE),
        (state.problem, Exit.USAGE),
        (unfinished, Exit.NOT_READY),
        (work.pending, Exit.UNDELIVERED),
    ]
    waits = [f"the {name} source" for name, error in collected.errors.items() if not error.final]
    waits += [] if failed or collected.errors else unfinished[:1]
    waits += [f"{signal.label} to accept {signal.outcome}" for signal in work.pending]
    applied = any(end == "applied" for _, _, end in work.runs)
    answered = any(s.deployment and s.status == "sent" for s in work.tried.values())
    return Outcome(
        worst(code for found, code in troubles if found),
        worst(code for found, code in mishaps if found),
        waiting_for=" and ".join(waits),
        failed_poll=bool(collected.errors),
        active=collected.changed or applied or work.news_for_stack or bool(deployed),
        deployed=answered or "applied" in deployed,
    )


def next_deadline(state: State, steps: Sequence[Step], settings: Settings, now: Moment) -> float:
    """Seconds until a step is to be tried again, or its failure reported."""
    found: list[float | None] = []
    for step, cursor in zip(steps, state.steps.values()):
        if step.due and cursor.status != "applied":
            found.append(back_off(step.hook, cursor, settings, now))
            found.append(patience_left(cursor, now, settings.completion.fail_after))
    return min(filter(None, found), default=math.inf)
