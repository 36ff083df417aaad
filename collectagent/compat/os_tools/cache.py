"""os-collect-config's cache directory: what scripts read, and what the original resumes from."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from collectagent.compat.os_tools.entries import LIST_KEY, Entry
from collectagent.errors import ConfigError, DocumentError
from collectagent.metadata.document import parse
from collectagent.system import files
from collectagent.system.files import explain, read_bounded
from collectagent.system.trust import require_trusted

LATEST, FIRST, APPLIED = ".json", ".json.orig", ".json.last"


class Cache:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def path(self, key: str, ending: str = LATEST) -> Path:
        return self.directory / f"{key}{ending}"

    def keys(self) -> list[str]:
        """Those that the command was last given. Only a file of this directory can be one."""
        names = self._read(self.path(LIST_KEY), [])
        paths = [Path(str(name)) for name in names] if isinstance(names, list) else []
        return [path.stem for path in paths if path.suffix == LATEST]

    def applied_keys(self) -> list[str]:
        return sorted(
            path.name.removesuffix(APPLIED) for path in self.directory.glob(f"*{APPLIED}")
        )

    def entries(self, keys: Sequence[str], ending: str) -> list[Entry]:
        """Without those that are missing or damaged."""
        found = (Entry(key, self._read(self.path(key, ending), _MISSING)) for key in keys)
        return [entry for entry in found if entry.value is not _MISSING]

    def store(self, entries: Sequence[Entry]) -> None:
        self._prepare()
        for key, value in entries:
            _put(self.path(key), _text(value))
            if not self.path(key, FIRST).exists():
                _put(self.path(key, FIRST), _text(value))
        # The `.last` files change only on success, so that a failed run never looks like one.
        self._prune([entry.key for entry in entries], (LATEST, FIRST))
        names = [str(self.path(entry.key)) for entry in entries]
        if names or self.keys():
            _put(self.path(LIST_KEY), json.dumps(names).encode())

    def commit(self, entries: Sequence[Entry]) -> None:
        for key, value in entries:
            _put(self.path(key, APPLIED), _text(value))
        for key in self.applied_keys():
            if not self.path(key).exists():
                files.remove_durably(self.path(key, APPLIED))

    def forget(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            files.remove_durably(self.path(entry.key, APPLIED))

    def copy_to(self, backup: Cache) -> None:
        """Whatever else either directory holds is left alone."""
        backup._prepare()
        backup._prune(keys := self.keys(), (LATEST, FIRST, APPLIED))
        names = [key + ending for key in keys for ending in (LATEST, FIRST, APPLIED)]
        for name in (*names, LIST_KEY + LATEST):
            with contextlib.suppress(FileNotFoundError):
                _put(backup.directory / name, (self.directory / name).read_bytes())

    def _prepare(self) -> None:
        require_trusted(self.directory)
        files.make_directory(self.directory, 0o755)

    def _prune(self, wanted: Sequence[str], endings: Sequence[str]) -> None:
        for key in set(self.keys()) - set(wanted):
            for ending in endings:
                files.remove_durably(self.path(key, ending))

    def _read(self, path: Path, otherwise: Any) -> Any:
        try:
            return read_value(path)
        except ConfigError:
            return otherwise


_MISSING = object()


def _text(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode()


def _put(path: Path, data: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
    files.write_atomically(path, data)


def read_value(path: Path) -> Any:
    """Read a JSON file that the tools hand to each other. Not all of them hold an object."""
    try:
        data = read_bounded(path)
        try:
            return parse(data)
        except DocumentError as error:
            if "not an object" not in str(error):
                raise ConfigError(f"{path} {error}") from None
            return json.loads(data)
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
