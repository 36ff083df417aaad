"""A directory with one record in each file."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Generic, TypeVar

from collectagent.core.records import Event, Marker, Pause, Signal
from collectagent.state.disk import Damaged, Disk
from collectagent.system.files import version_of

Record = TypeVar("Record", Signal, Marker, Event, Pause)


class Folder(Generic[Record]):
    def __init__(
        self, disk: Disk, name: str, kind: Callable[..., Record], if_damaged: Record | None = None
    ) -> None:
        """With `if_damaged`, a damaged file is left where it is and reads as that record."""
        self._disk = disk
        self._name = name
        self._kind: Callable[..., Record] = kind
        self._if_damaged: Record | None = if_damaged
        self._prefix = os.path.join(disk.directory, name, "")
        self._cache: dict[str, tuple[object, Record | None]] = {}

    def keys(self) -> list[str]:
        return self._disk.names(self._name)

    def all(self) -> dict[str, Record]:
        found = {key: self.get(key) for key in self.keys()}
        self._cache = {key: self._cache[key] for key in found}
        return {key: record for key, record in found.items() if record is not None}

    def get(self, key: str) -> Record | None:
        version = version_of(f"{self._prefix}{key}.json")
        if key not in self._cache or self._cache[key][0] != version:
            self._cache[key] = version, self._read(f"{self._name}/{key}.json")
        return self._cache[key][1]

    def put(self, key: str, record: Record) -> None:
        self._disk.write(f"{self._name}/{key}.json", self._disk.seal(record._asdict()))
        self._cache.pop(key, None)

    def remove(self, key: str) -> None:
        self._disk.remove(f"{self._name}/{key}.json")
        self._cache.pop(key, None)

    def _read(self, name: str) -> Record | None:
        data = self._disk.read(name)
        if data is None:
            return None
        try:
            return self._disk.unseal(name, data, lambda fields: self._kind(**fields))
        except Damaged:
            if self._if_damaged is None:
                self._disk.set_aside(name)
            return self._if_damaged
