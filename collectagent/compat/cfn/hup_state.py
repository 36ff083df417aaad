"""cfn-hup's state, which earlier releases kept in the agent's own directory."""

from __future__ import annotations

import time
from collections.abc import Collection
from pathlib import Path

from collectagent.compat.cfn.hup_setup import HupSetup
from collectagent.core.records import State
from collectagent.errors import StateError
from collectagent.state.store import STATE, Store
from collectagent.system import files

# With state.json last, a move that is cut short can be made again.
_RELEASED = (
    *("snapshots", "outbox", "history", "orders", "logs", "run", "hook.pid"),
    *("polled", "access.json", "journal", STATE),
)


def place(setup: HupSetup) -> Path:
    """Where the state is now, for a command that only looks."""
    old = _earlier(setup)
    is_unmoved = old and _is_only_ours(old.load(), _labels(setup))
    return old.directory if old and is_unmoved else setup.local.state_dir


def move_in(setup: HupSetup, *, wait: bool) -> None:
    """Take the whole state if it is cfn-hup's. Of an agent's, copy only our hooks' cursors."""
    if not (old := _earlier(setup)):
        return
    writable, labels = Store(old.directory), _labels(setup)
    writable.prepare()
    while _is_only_ours(state := old.load(), labels):
        with writable.lock() as is_free:
            if is_free:
                _move(old.directory, setup.local.state_dir)
                return
        if not wait:
            raise StateError(f"an earlier cfn-hup is at work in {old.directory}: try again")
        time.sleep(1)
    if cursors := {label: cursor for label, cursor in state.cursors.items() if label in labels}:
        own, new = State(state.instance, state.disk, cursors=cursors), Store(setup.local.state_dir)
        for name in filter(None, own.snapshots_in_use):
            new.snapshots.put(old.snapshots.get(name, hold=False) or {})
        new.save(own)


def _move(old: Path, new: Path) -> None:
    files.make_directory(new)
    for name in (name for name in _RELEASED if (old / name).exists()):
        (old / name).replace(new / name)
    files.sync_directory(new)


def _earlier(setup: HupSetup) -> Store | None:
    if setup.agents_state_dir and not (setup.local.state_dir / STATE).exists():
        return Store(setup.agents_state_dir, writable=False)
    return None


def _labels(setup: HupSetup) -> set[str]:
    return {hook.label for hook in setup.hooks(setup.local)}


def _is_only_ours(state: State, labels: Collection[str]) -> bool:
    is_agents = state.options or state.runs_deployments
    return not is_agents and all(label in labels for label in state.cursors)
