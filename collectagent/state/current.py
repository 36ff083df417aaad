"""The merged metadata, for a reader without the lock. `get` needs it, so it imports little."""

from __future__ import annotations

import contextlib
from pathlib import Path

from collectagent.metadata.document import Document
from collectagent.state.disk import Damaged, Disk
from collectagent.state.snapshots import Snapshots
from collectagent.system.host import is_another_disk

STATE = "state.json"


def current(state_dir: Path) -> Document | None:
    """An agent may replace it between the two reads, and then they are made again."""
    disk, tried = Disk(state_dir, writable=False), ""
    while (snapshot := _snapshot(disk)) not in ("", tried):
        if (document := Snapshots(disk).get(tried := snapshot)) is not None:
            return document
    return None


def _snapshot(disk: Disk) -> str:
    with contextlib.suppress(Damaged):
        return disk.unseal(STATE, disk.read(STATE) or b"", _if_of_this_server)
    return ""


def _if_of_this_server(state: Document) -> str:
    return "" if is_another_disk(state["disk"]) else str(state["snapshot"])
