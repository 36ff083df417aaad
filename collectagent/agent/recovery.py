"""Picking up after whatever came before: a crash, a rebuild, or another server."""

from __future__ import annotations

from collectagent.apply import progress
from collectagent.apply.launcher import Launcher
from collectagent.config.settings import Settings
from collectagent.state.records import Cursor, State
from collectagent.state.store import Store
from collectagent.system import host
from collectagent.system.log import log


def recover(store: Store, launcher: Launcher, settings: Settings) -> State:
    state = store.load()
    if store.disk.writable:
        launcher.end_orphan("hook", settings.stop_grace)
        if settings.deployments.interrupted != "wait":
            launcher.end_orphan("deployment", settings.stop_grace)
    state = _for_this_server(state, store, settings.instance)
    for cursor in (*state.cursors.values(), state.templates):
        if cursor and cursor.status == "running":
            progress.stop(cursor, "interrupted", "was cut short with the agent", host.now())
    store.save(state)
    return state


def _for_this_server(state: State, store: Store, instance: str) -> State:
    marks = host.disk_marks()
    if state.instance and state.instance != instance:
        log.warning(
            "the state belongs to server %s, not %s: starting afresh", state.instance, instance
        )
        store.history.clear()
        state = State(cursors=_blank(state))
    elif marks != state.disk and host.is_another_disk(state.disk):
        log.warning("this server has been rebuilt: its hooks run again")
        for key, signal in store.outbox.all().items():
            if not signal.deployment:
                store.outbox.remove(key)
        state.cursors, state.templates, state.settled, state.disk = _blank(state), None, "", {}
    state.instance, state.disk = instance, state.disk | marks
    return state


def _blank(state: State) -> dict[str, Cursor]:
    """The names stay, so that no hook inherits a replaced tool's record of another disk."""
    return {name: Cursor() for name in state.cursors}
