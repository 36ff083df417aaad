"""One view of the sources' last good answers, and the record of how it changes."""

from __future__ import annotations

from collections.abc import Sequence

from collectagent.agent.setup import Setup
from collectagent.apply.view import View
from collectagent.config.settings import Settings
from collectagent.metadata import deployments
from collectagent.metadata.diff import EVERYTHING, diff, narrow
from collectagent.metadata.document import Document
from collectagent.state.records import State
from collectagent.state.store import Store
from collectagent.system.log import Complaints, log, secrets


class Composer:
    """Does no work twice, so that an idle poll costs the same for any size of metadata."""

    def __init__(self, setup: Setup, store: Store, complaints: Complaints) -> None:
        self._setup = setup
        self._store = store
        self._complaints = complaints
        self._expanded: dict[str, Document] = {}
        self._composed: tuple[object, View] | None = None

    def documents(self, state: State, sources: Sequence[str]) -> dict[str, Document]:
        snapshots = {name: state.sources[name].snapshot for name in sources}
        for snapshot in filter(None, snapshots.values()):
            if snapshot not in self._expanded:
                answer = self._store.snapshots.get(snapshot) or {}
                self._expanded[snapshot] = self._setup.expand(answer)
        current = {reading.snapshot for reading in state.sources.values()}
        self._expanded = {name: held for name, held in self._expanded.items() if name in current}
        return {name: self._expanded[snapshot] for name, snapshot in snapshots.items() if snapshot}

    def view(self, state: State, settings: Settings) -> View:
        key = [(name, reading.snapshot) for name, reading in state.sources.items()], state.snapshot
        if not self._composed or self._composed[0] != key:
            documents = self.documents(state, list(state.sources))
            snapshot = self._store.snapshots.put(self._setup.compose(documents))
            listed = {d.id: d for found in documents.values() for d in deployments.listed_in(found)}
            document = self._store.snapshots.get(snapshot) or {}
            view = View(settings, snapshot, document, documents, list(listed.values()))
            self._composed = (key[0], snapshot), view
        view = self._composed[1]
        self._store.snapshots.get(view.snapshot)  # Mends the file, if somebody has touched it.
        secrets.learn("metadata", [view.document, *view.documents.values()])
        return view._replace(settings=settings)

    def record(self, view: View, state: State) -> bool:
        """Make it the current snapshot. Whether it differs in a way that is not ignored."""
        if view.snapshot == state.snapshot:
            return False
        before = (self._store.snapshots.get(state.snapshot) if state.snapshot else None) or {}
        secrets.learn("before", before)
        changes = list(narrow(diff(before, view.document), EVERYTHING, view.settings.ignored))
        first, state.snapshot = not state.snapshot, view.snapshot
        if changes:
            self._store.history.add_changes(changes, secrets.redactor)
            if not first:
                log.info("changed: %s", name_some([change.path for change in changes]))
            for path, advice in self._store.history.restless_paths().items():
                self._complaints.say(f"path {path}", advice)
        return bool(changes)


def name_some(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
