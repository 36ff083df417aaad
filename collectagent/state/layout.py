"""The state as JSON. Maps whose order matters are lists there, since canonical JSON sorts keys."""

from __future__ import annotations

from typing import Any

from collectagent.core.phases import Phase, SlotPhase
from collectagent.core.records import (
    Cursor,
    Data,
    Moment,
    Preview,
    Reading,
    Rejection,
    Slot,
    State,
    Trial,
    Version,
    Watch,
)
from collectagent.metadata.document import Document

# By the name of a field, the record that it holds.
_RECORDS: dict[str, Any] = {
    **dict.fromkeys(("ended", "failing_since", "silent_since", "since", "last_round"), Moment),
    **dict.fromkeys(("reset", "deferred", "held_since", "reboot_ordered"), Moment),
    **dict.fromkeys(("in_force", "data"), Data),
    **dict.fromkeys(("good", "before"), Version),
    "templates": Cursor,
    "preview": Preview,
    "trial": Trial,
    "watch": Watch,
    "rejected": Rejection,
}


def state_to_json(state: State) -> Document:
    return {
        **_to_json(vars(state)),
        "phase": state.phase.value,
        "sources": [[name, vars(reading)] for name, reading in state.sources.items()],
        "deployments": [[key, name] for key, name in state.deployments.items()],
        "cursors": {name: cursor_to_json(cursor) for name, cursor in state.cursors.items()},
        "slots": [{**_to_json(slot._asdict()), "phase": slot.phase.value} for slot in state.slots],
    }


def state_from_json(stored: Document) -> State:
    state = State(**_from_json(stored))
    state.phase = Phase(state.phase)
    state.sources = {name: Reading(**reading) for name, reading in stored.get("sources", ())}
    state.deployments = dict(stored.get("deployments", ()))
    state.cursors = {name: cursor_from_json(c) for name, c in stored.get("cursors", {}).items()}
    slots = (Slot(**_from_json(slot)) for slot in stored.get("slots", ()))
    state.slots = [slot._replace(phase=SlotPhase(slot.phase)) for slot in slots]
    return state


def cursor_to_json(cursor: Cursor) -> Document:
    return _to_json(cursor._asdict())


def cursor_from_json(stored: Document) -> Cursor:
    return Cursor(**_from_json(stored))


def _to_json(fields: Document) -> Document:
    """Tuples become lists, so that a state which has not changed equals what was read."""
    stored = dict(fields)
    for name, value in fields.items():
        if isinstance(value, tuple):
            is_record = _RECORDS.get(name, Moment) is not Moment
            stored[name] = _to_json(fields[name]._asdict()) if is_record else list(value)
    return stored


def _from_json(stored: Document) -> Document:
    fields = dict(stored)
    for name in (name for name in stored.keys() & _RECORDS.keys() if stored[name] is not None):
        kind = _RECORDS[name]
        fields[name] = Moment(*stored[name]) if kind is Moment else kind(**_from_json(stored[name]))
    return fields
