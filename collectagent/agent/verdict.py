"""What the stack is to be told. Nothing here has an effect."""

from __future__ import annotations

from typing import NamedTuple

from collectagent.state.records import Cursor, Signal, State
from collectagent.system.host import Moment


class Verdict(NamedTuple):
    success: bool
    reason: str
    data: str = ""


def judge(state: State, now: Moment, fail_after: float, *, fresh: bool) -> Verdict | None:
    """None while it is too early to say. `fresh`: every source answered in this cycle."""
    for name, cursor in state.steps.items():
        if patience_left(cursor, now, fail_after) == 0:
            return Verdict(
                False, f"{name} {cursor.error}", cursor.output if cursor.attempted else ""
            )
    if not fresh or any(cursor.status != "applied" for cursor in state.steps.values()):
        return None
    count = len(state.hooks)
    reason = f"{count} hook{'s' * (count > 1)} applied" if count else "there are no hooks to run"
    return Verdict(True, reason, _joined([state.cursors[name].output for name in state.hooks]))


def patience_left(cursor: Cursor, now: Moment, fail_after: float) -> float | None:
    """Seconds until a failing step is reported as FAILURE. None if it is not failing."""
    if cursor.status != "failed" or not cursor.failing_since:
        return None
    return 0 if cursor.hopeless else max(0, fail_after - now.since(cursor.failing_since))


def is_news(verdict: Verdict, last: Signal | None) -> bool:
    """Whether a handle that was last told `last` has to hear this."""
    if not last:
        return True
    if last.author or last.status in ("refused", "not awaited"):
        return False
    unsent_and_outdated = last.status == "pending" and (last.reason, last.data) != verdict[1:]
    return last.success != verdict.success or unsent_and_outdated


def _joined(outputs: list[str]) -> str:
    """Each as it was written, and none running into the next."""
    *earlier, last = [output for output in outputs if output] or [""]
    return "".join(output.removesuffix("\n") + "\n" for output in earlier) + last
