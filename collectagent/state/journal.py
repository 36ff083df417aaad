"""The cursors that have moved since state.json was written, a line for each move.

A step then costs a line, however many steps there are. And a success can be noted before the
step's own writes are on disk: its line names the boot, and counts in no other.
"""

from __future__ import annotations

import contextlib

from collectagent.state.disk import Damaged, Disk
from collectagent.state.records import Cursor, State
from collectagent.system import host

JOURNAL = "journal"


class Journal:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.exists = False
        self.unsynced = False  # It has a success that a power cut could still make untrue.

    def note(self, base: str, step: str, cursor: Cursor, *, unsynced: bool) -> None:
        """`base` is the digest of the state.json that it follows."""
        boot = host.boot_id() if unsynced else None
        line = self._disk.seal({"base": base, "step": step, "cursor": vars(cursor), "boot": boot})
        self.exists, self.unsynced = True, self.unsynced or unsynced
        self._disk.append(JOURNAL, b"\n" + line, durable=not unsynced)

    def replay(self, base: str, state: State) -> None:
        data = self._disk.read(JOURNAL)
        self.exists, self.unsynced = data is not None, False
        for line in (data or b"").splitlines():
            with contextlib.suppress(Damaged):  # As a crash leaves the last one.
                move = self._disk.unseal(JOURNAL, line, dict)
                if move["base"] == base and move["boot"] in (None, host.boot_id()):
                    state.cursors[move["step"]] = Cursor(**move["cursor"])
                    self.unsynced |= move["boot"] is not None

    def clear(self) -> None:
        if self.exists:
            self._disk.remove(JOURNAL)
        self.exists = self.unsynced = False
