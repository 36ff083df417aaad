"""What os-collect-config hands its command: a list of named documents, in a cache directory."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.config.settings import BLOCK
from collectagent.errors import ConfigError, DocumentError
from collectagent.metadata.deployments import METADATA_GROUPS, UNGROUPED
from collectagent.metadata.document import Document, digest, merge, parse
from collectagent.system import files
from collectagent.system.files import explain, read_bounded
from collectagent.system.trust import require_trusted

LIST_KEY = "os_config_files"
_LONGEST_KEY = 200  # In bytes. A file's name has 255, and needs room for its endings.
_UNSAFE = re.compile("[/:\x00-\x1f\x7f\ud800-\udfff]")
LATEST, FIRST, APPLIED = ".json", ".json.orig", ".json.last"


class Entry(NamedTuple):
    key: str
    value: Any  # With its keys in the order served, in which templates print maps.


class Exploded(dict[str, Any]):
    """One source's answer merged, as the cycle wants it, and still in pieces for the command."""

    entries: Sequence[Entry]


def pack(served: Sequence[Entry], deployment_keys: Sequence[str] = ()) -> Document:
    """Keep the entries as text, because a snapshot sorts keys."""
    return {"served": json.dumps(served), "deployment_keys": list(deployment_keys)}


def unpack(packed: Document) -> Exploded:
    entries = []
    for key, value in json.loads(packed.get("served", "[]")):
        entries += [Entry(key, value), *_configs(value, packed["deployment_keys"])]
    exploded = Exploded(_merged(entries))
    exploded.entries = entries
    return exploded


def listed(documents: Mapping[str, Document]) -> list[Entry]:
    """The entries of all the sources in order, with keys that are safe and distinct."""
    own = {source for source in documents if source != "local"}
    taken = {LIST_KEY, "ec2", *own}
    found = []
    for source, document in documents.items():
        assert isinstance(document, Exploded)
        for position, (name, value) in enumerate(document.entries):
            key = name if source in own and position == 0 else _free_key(name, taken)
            taken.add(key)
            found.append(Entry(key, value))
    return found


def compose(entries: Sequence[Entry]) -> Document:
    """The digests make a change count even where a later file hides it: scripts read any file."""
    digests = [[entry.key, digest(entry.value)] for entry in entries]
    return merge([_merged(entries), {BLOCK: {"cache_files": digests}}])


def _merged(entries: Iterable[Entry]) -> Document:
    return merge(entry.value for entry in entries if isinstance(entry.value, dict))


def _configs(document: Any, deployment_keys: Sequence[str]) -> Iterator[Entry]:
    for key in deployment_keys:
        items = document.get(key)
        for item in items if isinstance(items, list) else ():
            complete = isinstance(item, dict) and "name" in item and "config" in item
            if complete and item.get("group", UNGROUPED) in METADATA_GROUPS:
                yield Entry(str(item["name"]), item["config"])


def _free_key(name: str, taken: set[str]) -> str:
    safe = _UNSAFE.sub("_", name).encode()[:_LONGEST_KEY].decode(errors="ignore")
    if safe == name and name not in taken:
        return name
    key = f"{safe}-{digest(name)[:8]}"
    return f"{key}-{len(taken)}" if key in taken else key


class Cache:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def path(self, key: str, ending: str = LATEST) -> Path:
        return self.directory / f"{key}{ending}"

    def keys(self) -> list[str]:
        """List the keys that the command was last given, which name files of this directory."""
        names = self._read(self.path(LIST_KEY), [])
        paths = [Path(str(name)) for name in names] if isinstance(names, list) else []
        return [path.stem for path in paths if path.suffix == LATEST]

    def applied_keys(self) -> list[str]:
        return sorted(
            path.name.removesuffix(APPLIED) for path in self.directory.glob(f"*{APPLIED}")
        )

    def entries(self, keys: Sequence[str], ending: str) -> list[Entry]:
        """Read the entries, leaving out those that are missing or damaged."""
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
