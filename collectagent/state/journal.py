"""The cursors that have moved since state.json was written, a line for each move.

A step then costs a line, however many steps there are. And a success can be noted before the
step's own writes are on disk: its line names the boot, and counts in no other.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from collectagent.core.records import Cursor, State
from collectagent.state.disk import Damaged, Disk
from collectagent.state.layout import cursor_from_json, cursor_to_json
from collectagent.system import host

JOURNAL = "journal"


class Journal:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.exists = False
        self.unsynced = False  # It has a success that a power cut could still make untrue.

    def note(self, base: str, cursors: Mapping[str, Cursor], *, unsynced: bool) -> None:
        """`base` is the digest of the state.json that it follows."""
        move = {"base": base, "boot": host.boot_id() if unsynced else None}
        lines = [
            self._disk.seal({**move, "step": step, "cursor": cursor_to_json(cursor)})
            for step, cursor in cursors.items()
        ]
        self.exists, self.unsynced = True, self.unsynced or unsynced
        self._disk.append(JOURNAL, b"\n".join([b"", *lines]), durable=not unsynced)

    def replay(self, base: str, state: State) -> None:
        data = self._disk.read(JOURNAL)
        self.exists, self.unsynced = data is not None, False
        for line in (data or b"").splitlines():
            with contextlib.suppress(Damaged):  # As a crash leaves the last one.
                move = self._disk.unseal(JOURNAL, line, dict)
                if move["base"] == base and move["boot"] in (None, host.boot_id()):
                    state.cursors[move["step"]] = cursor_from_json(move["cursor"])
                    self.unsynced |= move["boot"] is not None

    def clear(self) -> None:
        if self.exists:
            self._disk.remove(JOURNAL)
        self.exists = self.unsynced = False
