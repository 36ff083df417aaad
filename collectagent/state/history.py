"""A bounded record of what changed and what ran, and the paths in it that will not keep still."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Sequence

from collectagent.core.records import Event
from collectagent.metadata.diff import Change
from collectagent.metadata.document import Document, digest
from collectagent.metadata.redaction import Redactor
from collectagent.state.disk import Disk, Folder

MOST_EVENTS = 200
_MOST_ENTRIES = 200
_LONGEST_VALUE = 200
_RESTLESS_WITHIN = 6 * 3600


class History:
    def __init__(self, disk: Disk) -> None:
        self._folder: Folder[Event] = Folder(disk, "history", Event)

    def events(self, last: int = MOST_EVENTS) -> dict[int, Event]:
        found = {key: self._folder.get(key) for key in self._keys()[-last:]}
        return {int(key): event for key, event in found.items() if event}

    def add_changes(self, changes: Sequence[Change], redactor: Redactor) -> None:
        kept = [_entry(change, redactor) for change in changes[:_MOST_ENTRIES]]
        self._append(Event(time.time(), kept, len(changes) - len(kept), []))

    def add_runs(self, runs: list[list[str]], *, for_last_change: bool) -> None:
        runs = runs[:_MOST_ENTRIES]
        for number, last in self.events(1).items():
            if for_last_change:
                joined = [*last.runs, *runs][:_MOST_ENTRIES]
                return self._folder.put(_key(number), last._replace(runs=joined))
            if last.runs == runs and not last.changes:  # Retries must not push the rest out.
                again = last._replace(at=time.time(), repeats=last.repeats + 1)
                return self._folder.put(_key(number), again)
        return self._append(Event(time.time(), [], 0, runs))

    def clear(self) -> None:
        for key in self._keys():
            self._folder.remove(key)

    def restless_paths(self) -> dict[str, str]:
        """Advise on each path whose changes have been seen to run hooks and to touch no file."""
        traces: dict[str, list[str]] = defaultdict(list)
        harmless: dict[str, bool] = {}
        for event in self.events(12).values():
            only_hooks = all(w.startswith(("hook ", "health")) for w, *_ in event.runs)
            all_well = only_hooks and all(end == "applied" for *_, end in event.runs)
            for change in event.changes if time.time() - event.at < _RESTLESS_WITHIN else ():
                path = change["path"]
                if not path.startswith("deployments.") and len(path) <= _LONGEST_VALUE:
                    traces[path].append(change["trace"])
                    if event.runs and change["kind"] == "changed":
                        harmless[path] = harmless.get(path, True) and all_well
        found = {}
        for path, values in traces.items():
            flips = len(values) >= 4 and len(set(values[-4:])) == 2
            if (flips or len(values) >= 5) and harmless.get(path):
                habit = "flips back and forth" if flips else "keeps changing"
                plain = path.replace(".", "_").isidentifier()
                line = f"ignore: [{path if plain else json.dumps(path)}]"
                found[path] = f"{path} {habit}: if it should run no hook, add the setting `{line}`"
        return found

    def _append(self, event: Event) -> None:
        keys = self._keys()
        self._folder.put(_key(int(keys[-1]) + 1 if keys else 1), event)
        for key in keys[: -MOST_EVENTS + 1]:
            self._folder.remove(key)

    def _keys(self) -> list[str]:
        return [key for key in self._folder.keys() if key.isdecimal()]  # noqa: SIM118


def _key(number: int) -> str:
    return f"{number:010}"


def _entry(change: Change, redactor: Redactor) -> Document:
    entry = change.as_json()
    # So little of a digest tells a flip from a change, and nothing about a password.
    entry |= {"trace": digest(entry["new"])[:3], "path": entry["path"][: 4 * _LONGEST_VALUE]}
    for side in ("old", "new"):
        entry[side] = redactor.preview(entry[side], change.keys, _LONGEST_VALUE)
    return entry
