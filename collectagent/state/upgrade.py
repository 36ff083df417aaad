"""From each released format of the state to the next.

A file is upgraded in memory when it is read, and says its own format. So an upgrade has no
moment of its own at which a kill could harm it: the next ordinary write replaces one whole file.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from collectagent.metadata.document import Document

FORMAT = 2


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
    """So that the first change after an upgrade can be rolled back, and takes its turn."""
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


# By the format that they leave, and the file or folder. A record that has only gained fields
# with defaults needs no entry.
_UPGRADES: dict[int, dict[str, Callable[[Any], Any]]] = {1: {"state.json": _state_from_1}}


def upgrade(name: str, content: Any, written_in: int) -> Any:
    for number in range(written_in, FORMAT):
        if step := _UPGRADES[number].get(name.partition("/")[0]):
            content = step(content)
    return content
