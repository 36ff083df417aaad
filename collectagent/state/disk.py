"""The files of the state directory: sealed when written, and set aside when found damaged."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from collectagent.core.records import Event, Marker, Pause, Signal
from collectagent.errors import StateError
from collectagent.metadata.document import canonical, digest, digest_bytes
from collectagent.state.upgrade import FORMAT as FORMAT
from collectagent.state.upgrade import upgrade
from collectagent.system import files
from collectagent.system.cache import Cache
from collectagent.system.files import version_of
from collectagent.system.log import log
from collectagent.system.trust import require_trusted_entry

Content = TypeVar("Content")

_MOST_SET_ASIDE = 20
_LEAST_ROOM = 16 * 1024
Record = TypeVar("Record", Signal, Marker, Event, Pause)


class Damaged(Exception):
    pass


def content_of(sealed: bytes) -> Any:
    """Unseal bytes that are known to be sound."""
    return json.loads(sealed)["content"]


def is_current(sealed: bytes) -> bool:
    return sealed.startswith(b'{"format":%d,' % FORMAT)


class Disk:
    def __init__(self, directory: Path, *, writable: bool) -> None:
        """If it is not writable, writes stay in memory: that is what makes a dry run dry."""
        self.directory = directory
        self.writable = writable
        self.locked = False  # Without the lock, a file may have been mended since it was read.
        self.warned = False
        self.changed = False
        self._imagined: dict[str, bytes | None] = {}

    def read(self, name: str) -> bytes | None:
        if name in self._imagined:
            return self._imagined[name]
        path = f"{self.directory}/{name}"  # Every poll comes here, and pathlib is slow.
        with self.reporting("read"):
            if self.writable:
                require_trusted_entry(path)
            try:
                with open(path, "rb", buffering=0) as file:
                    return file.read()
            except (FileNotFoundError, NotADirectoryError):
                return None
            except IsADirectoryError:
                return b""

    def names(self, folder: str) -> list[str]:
        """The JSON files there, without their suffix."""
        with self.reporting("read"):
            try:
                found = os.listdir(f"{self.directory}/{folder}")
            except (FileNotFoundError, NotADirectoryError):
                found = []
        names = {*(f"{folder}/{name}" for name in found), *self._imagined}
        return sorted(
            name[len(folder) + 1 : -5]
            for name in names
            if name.startswith(f"{folder}/")
            and name.endswith(".json")
            and self._imagined.get(name, b"") is not None
        )

    def write(self, name: str, data: bytes, *, durable: bool = True) -> None:
        if not self.writable:
            self._imagined[name] = data
            return
        path = self.directory / name
        with self.reporting("write"):
            if not path.parent.is_dir():  # A hook may have removed it.
                files.make_directory(self.directory)
                files.make_directory(path.parent)
            if not durable:  # ext4 writes a file out at once if it replaces another.
                path.unlink(missing_ok=True)
            files.write_atomically(path, data, durable=durable)
        self.changed = True

    def append(self, name: str, data: bytes, *, durable: bool) -> None:
        if self.writable:
            with self.reporting("write"):
                files.make_directory(self.directory)
                files.append(self.directory / name, data, durable=durable)

    def remove(self, name: str) -> None:
        if not self.writable:
            self._imagined[name] = None
            return
        with self.reporting("remove"):
            files.remove_durably(self.directory / name)

    def obstacle(self) -> str:
        """Why nothing could be written here now, as far as can be seen without trying."""
        for place in (self.directory, *self.directory.parents):
            with contextlib.suppress(OSError):
                found = os.statvfs(place)
                where = f"the disk of state_dir {self.directory}"
                if found.f_flag & os.ST_RDONLY:
                    return f"{where} is read-only: mend it, or mount it for writing"
                no_blocks = found.f_blocks and found.f_bfree * found.f_frsize < _LEAST_ROOM
                if no_blocks or (found.f_files and not found.f_ffree):
                    return f"{where} is full: free some space"
                break
        return ""

    def seal(self, content: Any) -> bytes:
        """The checksum stands in for checking every field on the way back in."""
        text = canonical(content)
        return b'{"format":%d,"sha256":"%s","content":%s}' % (
            FORMAT,
            digest_bytes(text).encode(),
            text,
        )

    def unseal(self, name: str, data: bytes, build: Callable[[Any], Content]) -> Content:
        try:
            sealed = json.loads(data)
            if sealed["format"] > FORMAT:
                raise StateError(
                    f"{self.directory / name} was written by a newer collectagent (format "
                    f"{sealed['format']}, not {FORMAT}): upgrade, or use another state_dir"
                )
            if sealed["sha256"] == digest(sealed["content"]):
                return build(upgrade(name, sealed["content"], sealed["format"]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        raise Damaged

    def set_aside(self, name: str) -> None:
        """One fault often damages several files, so only the first in a cycle is a warning."""
        path, aside = self.directory / name, self.directory / "damaged"
        if not self.warned:
            fate = f"is damaged and goes to {aside}" if path.exists() else "is missing"
            log.warning("%s %s: hooks whose record is lost will run again", path, fate)
        self.warned = True
        if self.locked and path.exists():
            with self.reporting("set aside"):
                files.make_directory(aside)
                path.replace(aside / name.replace("/", "-"))
                kept = sorted(filter(Path.is_file, aside.iterdir()), key=os.path.getctime)
                for old in kept[:-_MOST_SET_ASIDE]:
                    old.unlink()

    @contextlib.contextmanager
    def reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            denied = isinstance(error, PermissionError)
            remedy = "run as root, or use --state-dir" if denied else "mend the disk or free space"
            raise StateError(f"cannot {verb} {files.explain(error)}: {remedy}") from None


class Folder(Generic[Record]):
    """A directory with one record in each file."""

    def __init__(
        self, disk: Disk, name: str, kind: Callable[..., Record], if_damaged: Record | None = None
    ) -> None:
        """With `if_damaged`, a damaged file is left where it is and reads as that record."""
        self._disk = disk
        self._name = name
        self._kind: Callable[..., Record] = kind
        self._if_damaged: Record | None = if_damaged
        self._prefix = os.path.join(disk.directory, name, "")
        self._cache: Cache[Record | None] = Cache()

    def keys(self) -> list[str]:
        return self._disk.names(self._name)

    def all(self) -> dict[str, Record]:
        found = {key: self.get(key) for key in self.keys()}
        self._cache.keep_only(found)
        return {key: record for key, record in found.items() if record is not None}

    def get(self, key: str) -> Record | None:
        version = version_of(f"{self._prefix}{key}.json")
        return self._cache.get(version, lambda: self._read(f"{self._name}/{key}.json"), key)

    def put(self, key: str, record: Record) -> None:
        self._disk.write(f"{self._name}/{key}.json", self._disk.seal(record._asdict()))
        self._cache.forget(key)

    def remove(self, key: str) -> None:
        self._disk.remove(f"{self._name}/{key}.json")
        self._cache.forget(key)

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
