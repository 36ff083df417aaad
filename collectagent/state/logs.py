"""The end of what each step printed in its last few runs, for `collectagent logs`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection
from typing import NamedTuple

from collectagent.errors import StateError
from collectagent.metadata.document import digest
from collectagent.state.disk import Disk

MOST_RUNS = 5
MOST_BYTES = 16 * 1024  # Of one run.
_MOST_IN_FILE = 100  # The health checks share one.


class Printed(NamedTuple):
    step: str
    reason: str
    result: str
    at: float
    seconds: float
    text: str  # Masked.
    problem: str = ""


class Logs:
    """Nothing depends on them, so they are not synced, and a damaged one is an empty one."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk

    def all(self) -> list[Printed]:
        found = (run for key in self._disk.names("logs") for run in self._read(key))
        return sorted(found, key=lambda run: run.at)

    def add(self, owner: str, run: Printed) -> None:
        """`owner` is the name of the cursor or the marker, with which the log is removed."""
        with contextlib.suppress(StateError):
            runs = [*self._read(_key(owner)), run]
            outdated = [other for other in runs if other.step == run.step][:-MOST_RUNS]
            runs = [other for other in runs if other not in outdated][-_MOST_IN_FILE:]
            self._disk.write(f"logs/{_key(owner)}.json", json.dumps(runs).encode(), durable=False)

    def keep_only(self, owners: Collection[str]) -> None:
        for key in set(self._disk.names("logs")).difference(map(_key, owners)):
            self._disk.remove(f"logs/{key}.json")

    def _read(self, key: str) -> list[Printed]:
        try:
            return [Printed(*run) for run in json.loads(self._disk.read(f"logs/{key}.json") or b"")]
        except (ValueError, TypeError, RecursionError):
            return []


def _key(owner: str) -> str:
    return digest(owner)[:24]
