"""Rendered files: their versions, and what becomes of one that something else has changed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from collectagent.core.facts import Facts, Task
from collectagent.core.phases import Phase
from collectagent.core.records import HEALTH, TEMPLATES, UNDO, Cursor, State
from collectagent.core.words import DRIFT
from collectagent.metadata.document import digest

MOST_REPAIRS = 3  # Of one file, unless a repair has held for a day.
_REPAIR_HAS_HELD_AFTER = 24 * 3600
_ALWAYS_WRITE = ("boot", "force", "rerun")


def note(state: State, facts: Facts) -> None:
    """Tell a hand edit from the work of our own steps, which a package's stock file may be."""
    if not (facts.drift or state.drift):
        return
    has_run = not facts.runs.keys() <= {HEALTH, TEMPLATES, UNDO}
    is_stalled = any(c.status in ("failed", "not ready") for c in state.cursors.values())
    by_a_step = not state.rejected and (
        has_run or (state.phase is Phase.APPLYING and not is_stalled)
    )
    state.drift = {
        name: state.drift.get(name, by_a_step)
        for name, kind in facts.drift.items()
        if kind != "access"
    }


def with_repairs(state: State, facts: Facts, task: Task) -> Task:
    """The templates' task, which is also due when a file is to be put right."""
    cursor = task.cursor
    if not (facts.drift or cursor.attempted_files):
        return task
    wanted = [name for name in facts.drift if _is_to_be_ours(state, facts, name)]
    tired = [name for name in facts.drift if _keeps_drifting(cursor, name)]
    spared = [] if task.reason in _ALWAYS_WRITE else tired
    if task.stored is not None and task.reason not in ("force", "rerun"):
        spared = [name for name in facts.drift if name in tired or name not in wanted]
    changed = sorted({*facts.drift, *cursor.attempted_files}.difference(spared))
    task = task._replace(changed_files=changed, spared=spared)
    if task.reason or not wanted:
        return task
    if set(wanted).difference(tired):
        return task._replace(reason="drift", disrupts=True)
    lost = [name for name in wanted if state.drift.get(name) or facts.drift[name] == "deleted"]
    return _given_up(task, facts, lost[0]) if lost else task


def remedies(state: State, facts: Facts) -> dict[str, str]:
    """A sentence on each file that has drifted."""
    cursor, found = state.cursor(TEMPLATES), {}
    for name in () if cursor.attempted else facts.drift:
        if _keeps_drifting(cursor, name):
            remedy = "it keeps drifting, so it is left alone until `rerun templates`"
        elif _is_to_be_ours(state, facts, name):
            remedy = "it is to be repaired"
        else:
            remedy = "`collectagent rerun templates` writes it again"
        found[name] = f"{DRIFT.format(name)}; {remedy}"
    return found


def versions(task: Task, digests: Mapping[str, str]) -> dict[str, str]:
    """A file that had drifted gets a new version, so that its watchers wake."""
    found = {}
    for name, content in digests.items():
        last, _, rewrites = (version := task.cursor.files.get(name, "")).partition("+")
        if last != content:
            version = content
        elif name in task.changed_files:
            version = f"{content}+{int(rewrites or 0) + 1}"
        found[name] = version
    return found


def repairs(task: Task, digests: Mapping[str, str], time: float) -> dict[str, Any]:
    """How often each file has been repaired, and when last. New content starts a new count."""
    found = {} if task.reason in ("force", "rerun") else dict(task.cursor.memo.get("repairs", {}))
    for name in () if task.reason in _ALWAYS_WRITE else task.changed_files:
        count, at = found.get(name, (0, 0))
        found[name] = [count + 1 if time - at < _REPAIR_HAS_HELD_AFTER else 1, time]
    before = digests_of(task.cursor.files)
    return {name: repair for name, repair in found.items() if digests.get(name) == before.get(name)}


def digests_of(files: Mapping[str, str]) -> dict[str, str]:
    return {name: version.partition("+")[0] for name, version in files.items()}


def contents(files: Mapping[str, str]) -> str:
    """One digest for a set of rendered files, however often each has been rewritten."""
    return digest(digests_of(files))


def _is_to_be_ours(state: State, facts: Facts, name: str) -> bool:
    """No setting lets a file be missing, or be overwritten by a step, on a converged server."""
    is_lost = facts.drift[name] == "deleted" or state.drift.get(name, False)
    return is_lost or facts.policy.drift == "repair"


def _keeps_drifting(cursor: Cursor, name: str) -> bool:
    count, _ = cursor.memo.get("repairs", {}).get(name, (0, 0))
    return bool(count >= MOST_REPAIRS)


def _given_up(task: Task, facts: Facts, name: str) -> Task:
    """To write it again, and restart its service, would only go on for ever."""
    error = (
        f"failed: {name} was put right {MOST_REPAIRS} times, and is again not as rendered: "
        "stop what overwrites or deletes it, and run `collectagent rerun templates`"
    )
    failed = task.cursor._replace(status="failed", error=error, ended=facts.now, hopeless=True)
    return task._replace(cursor=failed, reason="drift", news=False, wait=math.inf)
