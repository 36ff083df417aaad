"""Documents in canonical form, each stored under its SHA-256."""

from __future__ import annotations

import json
from collections.abc import Collection

from collectagent.metadata.document import Document, canonical, digest_bytes
from collectagent.state.disk import Disk
from collectagent.system.files import version_of


class Snapshots:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._cache: dict[str, tuple[object, Document]] = {}
        self._lost: set[str] = set()

    def put(self, document: Document) -> str:
        data = canonical(document)
        name = digest_bytes(data)
        stored = self._disk.read(_file(name))
        if stored != data:
            if stored is not None:
                self._disk.set_aside(_file(name))
            self._disk.write(_file(name), data)
        # Read back from the canonical form, so that key order can reach no hook or template.
        known = self._cache[name][1] if name in self._cache else json.loads(data)
        self._cache[name] = self._version(name), known
        return name

    def get(self, name: str) -> Document | None:
        """None if it is lost. Callers share the result, and must not change it."""
        version, known = self._cache.get(name, (None, None))
        if known is not None:
            if version != self._version(name):
                self.put(known)  # Somebody has touched the file, but we still know better.
            return known
        data = self._disk.read(_file(name))
        if data is None or digest_bytes(data) != name:
            if name not in self._lost:
                self._disk.set_aside(_file(name))
            self._lost.add(name)
            return None
        self._cache[name] = self._version(name), json.loads(data)
        return self._cache[name][1]

    def keep_only(self, names: Collection[str]) -> None:
        self._cache = {name: held for name, held in self._cache.items() if name in names}
        self._lost.intersection_update(names)
        for name in self._disk.names("snapshots"):
            if name not in names and len(name) == 64:
                self._disk.remove(_file(name))

    def _version(self, name: str) -> object:
        return version_of(f"{self._disk.directory}/{_file(name)}")


def _file(name: str) -> str:
    return f"snapshots/{name}.json"
