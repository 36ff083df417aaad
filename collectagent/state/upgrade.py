"""From each released format of the state to the next.

A file is upgraded in memory when it is read, and says its own format. So an upgrade has no
moment of its own at which a kill could harm it: the next ordinary write replaces one whole file.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from collectagent.metadata.document import Document

FORMAT = 3
_TEMPLATES = "templates"


def _state_from_1(old: Document) -> Document:
    cursors = {f"hook {name}": cursor for name, cursor in old["cursors"]}
    steps = [f"hook {name}" for name in old["hooks"]]
    if old["templates"]:
        cursors["templates"], steps = old["templates"], ["templates", *steps]
    for cursor in cursors.values():
        if (cursor["status"], cursor["reason"]) == ("due", "force"):
            cursor["asked"] = "force"
    same = ("instance", "disk", "block", "sources", "snapshot", "deployments", "handles", "owed")
    return {
        **{name: old[name] for name in (*same, "runs_deployments", "settled")},
        "steps": steps,
        "cursors": cursors,
        "good": _good_from_1(old, [cursors[name] for name in steps]),
        "rejected": None,
        "slots": [],
        "options": {"hooks_dir": old["hooks_dir"]} if old["hooks_dir"] else {},
    }


def _good_from_1(old: Document, cursors: list[Document]) -> Document | None:
    """Find a last good version, so that the first change takes its turn and can be undone."""
    if not old["snapshot"] or old["settled"] != old["snapshot"]:
        return None
    if any(cursor["status"] != "applied" for cursor in cursors):
        return None
    return {
        "snapshot": old["snapshot"],
        "sources": [[name, reading["snapshot"]] for name, reading in old["sources"]],
        "block": old["block"],
        "files": old["templates"]["files"] if old["templates"] else {},
        "kept": "",
        "at": max((cursor["at"] for cursor in cursors), default=0),
    }


def _state_from_2(old: Document) -> Document:
    stored = old["cursors"].get(_TEMPLATES, {})
    cursors = {label: _cursor_from_2(cursor) for label, cursor in old["cursors"].items()}
    good, rejected = old["good"], old["rejected"]
    slots = [_slot_from_2(slot) for slot in old["slots"]]
    is_other = bool(good) and good["snapshot"] != old["snapshot"]
    has_slot = any(slot["phase"] in ("changing", "lost") for slot in slots)
    has_run = any(c["attempted"] or c.get("asked") for c in cursors.values()) or any(
        c["applied"] == old["snapshot"] for label, c in cursors.items() if label != _TEMPLATES
    )
    begun = bool(rejected or old.get("undo") or has_slot or (is_other and has_run and not slots))
    restoring = bool(rejected) and not stored.get("memo", {}).get("restored")
    undo = [old.get("undo"), rejected and good["kept"]] if restoring or not rejected else []
    sources = [
        [name, reading["snapshot"]] for name, reading in old["sources"] if reading["snapshot"]
    ]
    newest = {"snapshot": old["snapshot"], "sources": sources, "block": old["block"]}
    version = good and _version_from_2(good, cursors.get(_TEMPLATES))
    return {
        **{name: value for name, value in old.items() if name != "undo"},
        "cursors": cursors,
        "phase": "undoing" if rejected else "applying" if begun else "steady",
        "in_force": version["data"] if good and (rejected or (slots and not begun)) else newest,
        "good": version,
        "trial": {
            "begun": begun,
            "has_new_data": begun and is_other,
            "undo": [name for name in undo if name],
            "restoring": restoring,
        },
        "rejected": rejected and _rejection_from_2(rejected, old),
        "slots": slots,
    }


def _cursor_from_2(old: Document) -> Document:
    """Two settings were part of the templates' fingerprint, and their defaults have changed."""
    names = ("fingerprint", "attempted_fingerprint")
    cursor = {**old, **{name: _without_options(old[name]) for name in names}}
    # Files that were put back are not those of the templates as they are.
    return {**cursor, "fingerprint": "put back"} if old.get("memo", {}).get("restored") else cursor


def _without_options(fingerprint: str) -> str:
    return fingerprint.removesuffix(" kept").removesuffix(" strict")


def _version_from_2(old: Document, templates: Document | None) -> Document:
    data = {name: old[name] for name in ("snapshot", "sources", "block")}
    if not templates or templates["files"] != old["files"] or templates["attempted"]:
        boot = templates["boot"] if templates else ""
        templates = {"applied": old["snapshot"] * bool(old["files"]), "boot": boot}
    cursor = {**templates, "files": old["files"], "kept": old["kept"], "status": "applied"}
    return {"data": data, "templates": cursor, "at": old["at"]}


def _rejection_from_2(old: Document, state: Document) -> Document:
    steps = {
        label: _without_options(cursor["attempted_fingerprint"] or cursor["fingerprint"])
        for label, cursor in state["cursors"].items()
        if label in state["steps"]
    }
    files = "unknown" if old["files"] == "unwritten" else old["files"]
    return {**old, "steps": [steps], "files": files, "output": [old["output"], ""]}


def _slot_from_2(old: Document) -> Document:
    added = {
        "s3": "",
        "access_key_id": "",
        "secret_access_key": "",
        "region": "",
        "fail_after": 600,
    }
    kept = {name: old[name] for name in ("detail", "at")}
    return {**kept, "group": {**old["group"], **added}, "phase": old["status"], "is_polled": True}


def _spare_from_2(old: Document) -> Document:
    return {**old, "slots": [_slot_from_2(slot) for slot in old.get("slots", ())]}


def _move_from_2(old: Document) -> Document:
    return {**old, "cursor": _cursor_from_2(old["cursor"])}


# By the format that they leave, and the file or folder. A record that has only gained fields
# with defaults needs no entry.
_UPGRADES: dict[int, dict[str, Callable[[Any], Any]]] = {
    1: {"state.json": _state_from_1},
    2: {"state.json": _state_from_2, "access.json": _spare_from_2, "journal": _move_from_2},
}


def upgrade(name: str, content: Any, written_in: int) -> Any:
    for number in range(written_in, FORMAT):
        if step := _UPGRADES[number].get(name.partition("/")[0]):
            content = step(content)
    return content
