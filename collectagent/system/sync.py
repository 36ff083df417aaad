"""Getting what other programs have written onto the disks."""

from __future__ import annotations

import os
import threading
import time

from collectagent.errors import StateError
from collectagent.system.control import Control

DEADLINE = 300.0
_WHEN_STOPPING = 10.0
_syncing = threading.Lock()


def sync_disks(control: Control) -> None:
    """Sync all disks on a thread, one call at a time, since a dead mount can hang it for ever."""
    started, done = time.monotonic(), threading.Event()

    def sync() -> None:
        os.sync()
        _syncing.release()
        done.set()

    def carry_on() -> None:
        control.beat()
        if (waited := time.monotonic() - started) > (
            _WHEN_STOPPING if control.stopping else DEADLINE
        ):
            raise StateError(
                f"the disks have not finished writing after {waited:.0f} s, and no success "
                "counts until they have: look for a failing disk or a dead network mount"
            )

    while not _syncing.acquire(timeout=0.05):
        carry_on()
    threading.Thread(target=sync, daemon=True).start()
    while not done.wait(0.05):
        carry_on()
