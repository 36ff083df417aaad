"""How a cursor moves."""

from __future__ import annotations

import time

from collectagent.apply import plan
from collectagent.apply.hooks import Step
from collectagent.apply.view import View
from collectagent.state.records import Cursor, Progress
from collectagent.system.host import Moment

MOST_ATTEMPTED = 32
MOST_INTERRUPTIONS = 5


def review(cursor: Cursor, step: Step, view: View) -> None:
    """Show in the cursor what the plan has found."""
    if step.due:
        if not cursor.attempted and not (step.hook.fault and cursor.status == "failed"):
            cursor.status, cursor.reason, cursor.error = "due", step.reason, ""
    elif not step.reason:
        cursor.status, cursor.error, cursor.failing_since = "applied", "", None
        cursor.checked = plan.mark(step.hook, view)


def begin(cursor: Cursor, step: Step, view: View) -> None:
    if step.news:
        attempted = [*(s for s in cursor.attempted if s != view.snapshot), view.snapshot]
        if len(attempted) > MOST_ATTEMPTED:
            del attempted[1]
        cursor.attempted, cursor.attempts = attempted, 0
    cursor.attempted_files = {name: step.files.get(name, "") for name in step.changed_files}
    cursor.attempted_fingerprint = step.hook.fingerprint
    cursor.attempts += 1
    cursor.status, cursor.reason, cursor.at = "running", step.reason, time.time()


def succeed(cursor: Cursor, step: Step, view: View, now: Moment, output: str = "") -> None:
    applied = Cursor(view.snapshot, step.hook.fingerprint, now.boot, dict(step.files), output)
    applied.checked = plan.mark(step.hook, view)
    applied.status, applied.reason, applied.at = "applied", step.reason, time.time()
    vars(cursor).update(vars(applied))


def stop(cursor: Cursor, status: Progress, error: str, now: Moment) -> None:
    """A run has ended without success."""
    cursor.interruptions = cursor.interruptions + 1 if status == "interrupted" else 0
    if cursor.interruptions >= MOST_INTERRUPTIONS:
        # Perhaps it kills the agent itself. Without a back-off, it would do so for ever.
        status, error = "failed", f"was interrupted {cursor.interruptions} times in a row"
    if status == "failed":
        cursor.failing_since = cursor.failing_since or now
    elif status == "not ready":
        cursor.failing_since, cursor.hopeless = None, False
    cursor.status, cursor.error, cursor.ended, cursor.at = status, error, now, time.time()


def forgive(cursor: Cursor) -> None:
    """Try again at once, and with a new clock."""
    cursor.ended, cursor.failing_since, cursor.hopeless, cursor.attempts = None, None, False, 0
