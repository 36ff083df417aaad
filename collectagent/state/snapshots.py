"""Documents in canonical form, each stored under its SHA-256."""

from __future__ import annotations

import json
from collections.abc import Collection

from collectagent.metadata.diff import Change, diff, sharing
from collectagent.metadata.document import Document, canonical, digest_bytes
from collectagent.state.disk import Disk
from collectagent.system.files import version_of

_MOST_DIFFS_HELD = 4
_MOST_COMPARED = 8


class Snapshots:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._cache: dict[str, tuple[object, Document]] = {}
        self._lost: set[str] = set()
        self._changes: dict[tuple[str, str], list[Change]] = {}  # The latest few.

    def put(self, document: Document) -> str:
        # Not the document itself, whose key order must reach no hook or template.
        shared = sharing(document, self._held())
        name = self._name_of(shared)
        return name if name and self.get(name) is not None else self._write(shared)

    def get(self, name: str, *, hold: bool = True) -> Document | None:
        """Read a snapshot, or None if it is lost. With `hold` it is shared: do not change it."""
        version, known = self._cache.get(name, (None, None))
        if known is not None:
            if version != self._version(name):
                self._write(known)  # Somebody has touched the file, but we still know better.
            return known
        if (data := self._read(name)) is None:
            return None
        document: Document = json.loads(data)
        if hold:
            document = sharing(document, self._held(), in_order=True)
            self._cache[name] = self._version(name), document
        return document

    def has(self, name: str) -> bool:
        """Say whether a snapshot is sound, without parsing it."""
        return (self.get(name) if name in self._cache else self._read(name)) is not None

    def text(self, document: Document) -> bytes:
        """Its canonical form, which is far quicker to read than to make again."""
        name = self._name_of(document)
        data = name and self._disk.read(_file(name))
        return data if data and digest_bytes(data) == name else canonical(document)

    def changes(self, old: str, new: str) -> list[Change] | None:
        """Compare two snapshots, or give None if either is lost. No name stands for no data."""
        if old == new:
            return []
        if (found := self._changes.pop((old, new), None)) is None:
            before, after = (self.get(name, hold=False) if name else {} for name in (old, new))
            if before is None or after is None:
                return None
            found = list(diff(before, after))
        self._changes = dict([*self._changes.items(), ((old, new), found)][-_MOST_DIFFS_HELD:])
        return found

    def hold_only(self, names: Collection[str]) -> None:
        self._changes = {}
        self._cache = {name: held for name, held in self._cache.items() if name in names}

    def keep_only(self, names: Collection[str]) -> None:
        self._lost.intersection_update(names)
        for name in self._disk.names("snapshots"):
            if name not in names and len(name) == 64:
                self._disk.remove(_file(name))

    def _name_of(self, document: Document) -> str:
        """The name under which this very object is held, if it is."""
        return next((name for name, (_, held) in self._cache.items() if held is document), "")

    def _write(self, document: Document) -> str:
        data = canonical(document)
        name = digest_bytes(data)
        stored = self._disk.read(_file(name))
        if stored != data:
            if stored is not None:
                self._disk.set_aside(_file(name))
            self._disk.write(_file(name), data)
        self._cache[name] = self._version(name), self._cache.get(name, (None, document))[1]
        return name

    def _read(self, name: str) -> bytes | None:
        data = self._disk.read(_file(name))
        if data is not None and digest_bytes(data) == name:
            return data
        if name not in self._lost:
            self._disk.set_aside(_file(name))
        self._lost.add(name)
        return None

    def _held(self) -> list[Document]:
        """The latest few, since a cycle of many steps may hold one for each."""
        return [document for _, document in reversed(self._cache.values())][:_MOST_COMPARED]

    def _version(self, name: str) -> object:
        return version_of(f"{self._disk.directory}/{_file(name)}")


def _file(name: str) -> str:
    return f"snapshots/{name}.json"
