"""How this server stands, read from its state without the lock."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from collectagent.apply.discovery import Discovery
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError, Exit, worst
from collectagent.state.records import Cursor, Reading, Signal, State
from collectagent.state.store import Store, deployment_signal_key, marker_key
from collectagent.system import groups, host

_REFUSAL_MATTERS_FOR = 12 * 3600  # No wait condition waits longer.


class Item(NamedTuple):
    kind: str  # agent, source, templates, hook, deployment or signal.
    name: str
    status: str
    detail: str = ""
    at: float = 0
    trouble: Exit = Exit.OK


class Health(NamedTuple):
    instance: str
    polled_at: float
    items: list[Item]
    warnings: list[str]
    final: bool  # Only a person, or new metadata, will change it.

    @property
    def worst(self) -> Item | None:
        code = worst(item.trouble for item in self.items)
        return next((item for item in self.items if code and item.trouble == code), None)


def examine(store: Store, settings: Settings) -> Health:
    state, polled_at = store.load(), store.polled_at()
    if host.is_another_disk(state.disk) or settings.instance_id not in ("", state.instance):
        state = State()
    signals = store.outbox.all() if state.instance else {}
    items = [_source(name, reading, polled_at) for name, reading in state.sources.items()]
    items += _steps(state, store, settings)
    items += _deployments(state, store, signals)
    items += [_signal(signal) for signal in signals.values() if not signal.deployment]
    if state.problem:
        items.insert(0, Item("agent", "", "misconfigured", state.problem, trouble=Exit.USAGE))
    elif not state.sources:
        advice = f"start the service, or run `collectagent --once` (state_dir is {store.directory})"
        items.insert(0, Item("agent", "", "has never polled", advice, trouble=Exit.UNAVAILABLE))
    caught_up = bool(state.snapshot) and state.settled == state.snapshot
    if not caught_up and not any(item.trouble for item in items):
        items.insert(0, Item("agent", "", "is catching up", trouble=Exit.NOT_READY))
    final = caught_up and not any(signal.status == "pending" for signal in signals.values())
    final = final and all(i.status in ("failed", "refused", "due") for i in items if i.trouble)
    final = final and any(item.status in ("failed", "refused") for item in items if item.trouble)
    warnings = list(store.history.restless_paths().values())
    return Health(state.instance, polled_at, items, warnings, final)


def _source(name: str, reading: Reading, polled_at: float) -> Item:
    if not reading.error:
        return Item("source", name, "answered", at=polled_at)
    status = "failing" if reading.snapshot else "has never answered"
    trouble = Exit.OK if reading.optional else Exit.UNAVAILABLE
    return Item("source", name, status, reading.error, reading.answered_at, trouble)


def _steps(state: State, store: Store, settings: Settings) -> list[Item]:
    alive = bool(groups.leader_in(store.pid_file("hook"))) or store.is_locked()
    items = [_step("templates", "", state.templates, alive)] if state.templates else []
    found = {name: _step("hook", name, state.cursors[name], alive) for name in state.hooks}
    if state.hooks_dir:  # The agent has yet to see what has been done there since its last poll.
        try:
            hooks = Discovery().hooks(
                settings._replace(hooks_dir=Path(state.hooks_dir), origins={})
            )
        except ConfigError:
            hooks = []
        for hook in hooks:
            cursor = state.cursors.get(hook.name, Cursor())
            if cursor.fingerprint != hook.fingerprint and (
                hook.name not in found or cursor.status == "applied"
            ):
                why = "edited" if cursor.applied else "first"
                found[hook.name] = Item("hook", hook.name, "due", why, trouble=Exit.NOT_READY)
    return [*items, *found.values()]


def _step(kind: str, name: str, cursor: Cursor, alive: bool) -> Item:
    if cursor.status == "running" and not alive:
        return Item(
            kind, name, "interrupted", "the agent is not running", cursor.at, Exit.NOT_READY
        )
    troubles = {"applied": Exit.OK, "failed": Exit.HOOK_FAILED}
    explained = cursor.error and cursor.status not in ("running", "due")
    detail = cursor.error if explained else cursor.reason
    at = 0 if cursor.status == "due" else cursor.at
    return Item(kind, name, cursor.status, detail, at, troubles.get(cursor.status, Exit.NOT_READY))


def _deployments(state: State, store: Store, signals: dict[str, Signal]) -> list[Item]:
    items = []
    for identifier, name in state.deployments.items():
        marker = store.markers.get(marker_key(identifier))
        item = Item("deployment", name, "due", trouble=Exit.NOT_READY)
        if signal := signals.get(deployment_signal_key(identifier)):
            detail = f"{signal.outcome}: {signal.error}" if signal.error else signal.outcome
            item = item._replace(status=signal.status, detail=detail, trouble=Exit.UNDELIVERED)
        elif marker and marker.status == "started":
            item = item._replace(status="running" if store.is_locked() else "interrupted")
        elif marker and marker.failed:
            item = item._replace(status="failed", detail=marker.outcome, trouble=Exit.HOOK_FAILED)
        elif marker:  # One that waits may have signalled in a way that the agent cannot see.
            waiting = "for the script's own signal" if marker.status == "waiting" else ""
            item = item._replace(
                status=marker.status, detail=waiting or marker.outcome, trouble=Exit.OK
            )
        if state.runs_deployments or signal:
            items.append(item._replace(at=signal.at if signal else marker.at if marker else 0))
    return items


def _signal(signal: Signal) -> Item:
    recent = time.time() - signal.at < _REFUSAL_MATTERS_FOR and not signal.heard_before
    undelivered = signal.status == "pending" or (signal.status == "refused" and recent)
    said = signal.outcome + (f" ({signal.author})" if signal.author else "")
    detail = f"{said}: {signal.error}" if signal.error else said
    trouble = Exit.UNDELIVERED if undelivered else Exit.OK
    return Item("signal", signal.label, signal.status, detail, signal.at, trouble)
