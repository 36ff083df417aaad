"""A file as it should be: how the one on disk differs, and an image of that one."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from base64 import b64decode, b64encode
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.errors import TemplateError
from collectagent.metadata.document import MAX_BYTES, TOO_BIG, digest_bytes
from collectagent.system import files, xattrs
from collectagent.system.control import Control
from collectagent.templates import target

IN_PLACE = "in-place"
_PIECE = 256 * 1024
_KINDS = {True: stat.S_IFLNK, False: stat.S_IFREG}  # By `is_link`, which format 2 stored.


class Attributes(NamedTuple):
    """What a control file sets. None leaves that as the target, or the settings, have it."""

    mode: int | None = None
    owner: int | None = None
    group: int | None = None
    allow_empty: bool = True
    validate: tuple[str, ...] = ()
    missing_keys: str | None = None
    write: str = "replace"


class Rendered(NamedTuple):
    """What is wanted at one path. An image is one that says what was found there."""

    name: str  # The absolute path as on the server, whatever the root.
    target: Path
    content: bytes | None  # None if nothing must be there.
    attributes: Attributes = Attributes()
    warnings: tuple[str, ...] = ()  # About missing keys. They hold no value.
    extended: Mapping[str, bytes] | None = None  # None keeps those that the target has.
    # A link's content is where it leads, a directory's is empty, and a device's is its number.
    kind: int = stat.S_IFREG
    secret: bool = False  # If it is new and has no stated mode, it is closed to others.
    source: Path | None = None  # A file that holds the bytes, in place of an empty `content`.
    modified: int | None = None  # The mtime that a write gives it, in nanoseconds.

    @property
    def digest(self) -> str:
        if self.content is None:
            return digest_bytes(b"absent")
        mode, owner, group = self.attributes[:3]
        hashed = hashlib.sha256(f"{mode} {owner} {group}\n".encode())
        for piece in self.pieces():
            hashed.update(piece)
        return hashed.hexdigest()

    @property
    def content_mark(self) -> str:
        """What `content_mark_on_disk` gives for the target once this is written."""
        return target.content_mark(self.content)

    @property
    def in_place(self) -> bool:
        return self.attributes.write == IN_PLACE

    @property
    def is_directory(self) -> bool:
        return self.kind == stat.S_IFDIR

    def pieces(self) -> Iterator[bytes]:
        """Yield its bytes, of which a `source` may hold more than fit in memory."""
        if self.source:
            with self.source.open("rb") as file:
                yield from _pieces_of(file.fileno())
        elif self.content:
            yield self.content

    def difference(self) -> str:
        """Say in a few words what a write would change. It is empty if nothing would."""
        found = target.status(self.target, follow=self.in_place)
        if self.content is None:
            return "removed" if found else ""
        if not found:
            return "new"
        if stat.S_IFMT(found.st_mode) != self.kind:
            return "not a regular file" if self.kind == stat.S_IFREG else "another kind of file"
        mode, (owner, group) = self.access()
        old_mode = mode if self.kind == stat.S_IFLNK else stat.S_IMODE(found.st_mode)
        differences = {
            "link" if self.kind == stat.S_IFLNK else "content": not self._has_content(found),
            f"mode {old_mode:04o} to {mode:04o}": old_mode != mode,
            f"owner {found.st_uid} to {owner}": found.st_uid != owner,
            f"group {found.st_gid} to {group}": found.st_gid != group,
            "extended attributes": (
                self.extended is not None and xattrs.differ(self.target, self.extended)
            ),
        }
        return ", ".join(words for words, differs in differences.items() if differs)

    def _has_content(self, found: os.stat_result) -> bool:
        if self.kind == stat.S_IFLNK:
            return os.readlink(bytes(self.target)) == self.content
        if self.kind != stat.S_IFREG:
            return self.is_directory or found.st_rdev == int(self.content or 0)
        if found.st_size != (
            self.source.stat().st_size if self.source else len(self.content or b"")
        ):
            return False
        try:
            with open(os.open(self.target, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return all(piece == file.read(len(piece)) for piece in self.pieces())
        except OSError:
            return False

    def make_at(self, path: Path, control: Control, *, durable: bool) -> None:
        """Make at a new path what the target is to become. A directory is not made this way."""
        if self.content is None:
            return
        mode, owner = self.access()
        if self.kind == stat.S_IFREG:
            extended = xattrs.read(self.target) if self.extended is None else self.extended
            pieces = _heeding(control, self.pieces())
            files.write_staged(path, pieces, mode, owner, extended, durable=durable)
        elif self.kind == stat.S_IFLNK:
            os.symlink(self.content, path)
            os.lchown(path, *owner)
        else:
            os.mknod(path, self.kind, int(self.content or 0))
            os.lchown(path, *owner)
            with target.opened(Path(os.path.realpath(path.parent), path.name), os.O_PATH) as node:
                os.chmod(f"/proc/self/fd/{node}", mode)
        if self.modified is not None:
            os.utime(path, ns=(self.modified, self.modified), follow_symlinks=False)

    def access(self) -> tuple[int, tuple[int, int]]:
        """Give the mode, and the owner and group, that the file has after a write."""
        found = target.status(self.target, follow=self.kind == stat.S_IFREG)
        if found and stat.S_IFMT(found.st_mode) == self.kind:
            kept = stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid
        else:
            kept = 0o755 if self.is_directory else 0o640 if self.secret else 0o644, -1, -1
        mode, owner, group = (
            old if new is None else new for old, new in zip(kept, self.attributes[:3])
        )
        return mode, (owner, group)

    def resolved(self, replaced: Container[Path] = ()) -> Rendered:
        """Give the same file, with the path that a write really changes as its target."""
        path = target.resolve(self.target, in_place=self.in_place, replaced=replaced)
        return self._replace(target=path)

    def as_found(self, keep: Path | None = None) -> Rendered:
        """Take an image of what is at the target now. Restoring it undoes every later write.

        With `keep`, the bytes of a regular file go to that directory, and may be of any size.
        """
        with self.failing_to("keep a copy of"):
            path, write = self.resolved().target, self.attributes.write
            if not (kind := target.kind(path)):
                return Rendered(self.name, path, None, Attributes(write=write), kind=self.kind)
            is_read = kind in (stat.S_IFREG, stat.S_IFDIR)
            source = keep / os.urandom(16).hex() if keep and kind == stat.S_IFREG else None
            with target.opened(path, os.O_RDONLY if is_read else os.O_PATH) as entry:
                found = os.fstat(entry)
                if source:
                    _keep(entry, source, may_link=found.st_nlink == 1 and not self.in_place)
                access = stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid
                return Rendered(
                    self.name,
                    path,
                    b"" if source else _held_by(entry, found, path),
                    Attributes(*access, write=write),
                    extended=xattrs.read(entry) if is_read else None,
                    kind=stat.S_IFMT(found.st_mode),
                    source=source,
                    modified=found.st_mtime_ns if source else None,
                )

    def to_json(self) -> dict[str, Any]:
        """All that writing it needs. It is stored, so its keys never change. It holds secrets."""
        return {
            "name": self.name,
            "target": str(self.target),
            "content": None if self.content is None else b64encode(self.content).decode(),
            "mode": self.attributes.mode,
            "owner": self.attributes.owner,
            "group": self.attributes.group,
            "write": self.attributes.write,
            "extended": self.extended
            and {name: b64encode(value).decode() for name, value in self.extended.items()},
            "kind": self.kind,
            "secret": self.secret,
            "source": self.source and str(self.source),
            "modified": self.modified,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Rendered:
        content, extended = stored["content"], stored["extended"]
        return cls(
            stored["name"],
            Path(stored["target"]),
            None if content is None else b64decode(content),
            Attributes(stored["mode"], stored["owner"], stored["group"], write=stored["write"]),
            extended=extended and {name: b64decode(text) for name, text in extended.items()},
            kind=_KINDS[stored["is_link"]] if "is_link" in stored else stored["kind"],
            secret=bool(stored.get("secret")),
            source=Path(stored["source"]) if stored.get("source") else None,
            modified=stored.get("modified"),
        )

    @contextlib.contextmanager
    def failing_to(self, verb: str) -> Iterator[None]:
        """Whatever goes wrong inside is told as this template's failure."""
        try:
            yield
        except OSError as error:
            raise TemplateError(
                f"template {self.name}: cannot {verb} {files.explain(error)}"
            ) from None
        except TemplateError as error:
            raise TemplateError(f"template {self.name}: {error}") from None


def _pieces_of(descriptor: int) -> Iterator[bytes]:
    while piece := os.read(descriptor, _PIECE):
        yield piece


def _heeding(control: Control, pieces: Iterator[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        control.beat()
        if control.stopping:
            raise TemplateError("its write was interrupted because the agent stopped")
        yield piece


def _keep(entry: int, copy: Path, *, may_link: bool) -> None:
    """A hard link takes no room, and holds the old bytes once the file has been replaced."""
    if may_link:
        with contextlib.suppress(OSError):
            # Only with a dir_fd does Python call linkat, which can follow this link.
            os.link(f"/proc/self/fd/{entry}", copy, src_dir_fd=entry)
            return
    files.write_staged(copy, _pieces_of(entry), 0o600)


def _held_by(entry: int, found: os.stat_result, path: Path) -> bytes:
    if stat.S_ISLNK(found.st_mode):
        return os.readlink(b"", dir_fd=entry)
    if not stat.S_ISREG(found.st_mode):
        return b"%d" % found.st_rdev if found.st_rdev else b""
    if found.st_size > MAX_BYTES:
        raise TemplateError(f"no copy can be kept of {path}, which {TOO_BIG}: move it away")
    with open(entry, "rb", closefd=False) as file:
        return file.read(found.st_size)
