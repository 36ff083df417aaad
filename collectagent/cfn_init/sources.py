"""The section `sources`: each archive is laid over its directory, where the two differ."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from collectagent.cfn_init.archives import Member, members_of
from collectagent.cfn_init.build import Build, native, place
from collectagent.cfn_init.downloads import PIECE
from collectagent.cfn_init.model import is_url
from collectagent.cfn_init.outcome import InitError
from collectagent.system.files import make_directory
from collectagent.system.log import log

_GITHUB_BALL = re.compile(r"https?://github\.com/.*?/(zipball|tarball)/", re.IGNORECASE)


def apply(build: Build) -> None:
    """One download at a time, since archives are large and one may supply the next."""
    for directory, source in build.config.sources.items():
        name = unquote(os.path.basename(source.partition("?")[0])) if is_url(source) else source
        with (
            build.item("sources", directory),
            _open(build, source) as file,
            members_of(file, os.path.basename(name), build.heed_stop) as members,
        ):
            if _GITHUB_BALL.match(source) and not build.heat:
                members = _without_top(members)
            with contextlib.suppress(_WouldDiffer):
                _Unpacking(build, directory).lay(members)


def _open(build: Build, source: str) -> IO[bytes]:
    return build.downloads.fetch(source) if "://" in source else place(source).open("rb")


def _without_top(members: list[Member]) -> list[Member]:
    inside = [member for member in members if "/" in member.name.strip("/")]
    if not inside or len({member.name.partition("/")[0] for member in members}) > 1:
        return members
    return [
        member._replace(
            name=member.name.partition("/")[2],
            target=member.target.partition("/")[2] if member.kind == "hardlink" else member.target,
        )
        for member in inside
    ]


class _WouldDiffer(Exception):
    """All that a dry run needs to know."""


class _Unpacking:
    """As with tar, files are not synced one by one. The next run mends what a crash leaves."""

    def __init__(self, build: Build, directory: str) -> None:
        self._build, self._directory = build, directory
        self._top = os.path.realpath(place(directory))
        self._resolved: dict[str, str] = {}
        self._has_changed = self._has_adjusted = False

    def lay(self, members: Sequence[Member]) -> None:
        names = [self._written_path(member.name) for member in members]  # Before any is written.
        # Or each run would put back what `files` then replaces, and restart its services.
        replaced = {self._real_place(place(name)) for name in self._build.config.files}
        directories = []
        for name, member in zip(names, members):
            self._build.heed_stop()
            if member.kind == "directory":
                directories.append((self._make_directory(self._resolve(name)), member))
            elif member.kind == "special":
                log.warning("%s in the archive is a device or a pipe, and is left out", member.name)
            elif (path := self._entry(name)) not in replaced or not os.path.lexists(path):
                self._lay_entry(path, member)
        for path, member in reversed(directories):  # Last, since a mode may forbid writing.
            self._adjust(path, member)

    def _written_path(self, name: str) -> str:
        """An absolute name counts if it is inside the directory."""
        start = str(place(self._directory))
        path = str(place(name)) if name.startswith("/") else os.path.join(start, native(name))
        relative = os.path.relpath(path, start)
        if relative.partition("/")[0] == "..":
            raise InitError(f"{name} in the archive is outside the directory")
        return os.path.normpath(os.path.join(self._top, relative))

    def _resolve(self, directory: str) -> str:
        if directory not in self._resolved:
            real = os.path.realpath(directory)
            if os.path.commonpath([real, self._top]) != self._top:
                raise InitError(f"{directory} leads outside the directory, through a symlink")
            self._resolved[directory] = real
        return self._resolved[directory]

    def _entry(self, name: str) -> str:
        return os.path.join(self._resolve(os.path.dirname(name)), os.path.basename(name))

    @staticmethod
    def _real_place(path: Path) -> str:
        return os.path.join(os.path.realpath(path.parent), path.name)

    def _lay_entry(self, path: str, member: Member) -> None:
        old = _status(path)
        if old and stat.S_ISDIR(old.st_mode):
            raise InitError(f"{path} is a directory, but not in the archive: remove it first")
        if member.kind == "file":
            self._lay_file(path, member, old)
        elif member.kind == "hardlink":
            target = self._entry(self._written_path(member.target))
            if not (old and os.path.samestat(old, os.lstat(target))):
                self._clear(path, old)
                os.link(target, path, follow_symlinks=False)
                self._resolved.clear()  # It may be a second name for a symlink.
        elif not (os.path.islink(path) and os.readlink(path) == native(member.target)):
            self._clear(path, old)
            os.symlink(native(member.target), path)
            self._resolved.clear()
            if member.owner and os.geteuid() == 0:
                os.lchown(path, *member.owner)

    def _lay_file(self, path: str, member: Member, old: os.stat_result | None) -> None:
        with member.open() as new, contextlib.ExitStack() as stack:
            pieces: Iterator[bytes] = iter(lambda: new.read(PIECE), b"")
            if old and stat.S_ISREG(old.st_mode) and old.st_size == member.size:
                kept = stack.enter_context(open(path, "rb"))
                for same, piece in enumerate(pieces):
                    self._build.heed_stop()
                    if piece != kept.read(PIECE):
                        # Going back in a compressed archive would mean starting it again.
                        kept.seek(0)
                        start = (kept.read(PIECE) for _ in range(same))
                        pieces = itertools.chain(start, [piece], pieces)
                        break
                else:
                    self._adjust(path, member)
                    return
            self._clear(path, old)
            self._write(path, member, pieces)

    def _write(self, path: str, member: Member, pieces: Iterable[bytes]) -> None:
        created = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(created, "wb") as file:
            for piece in pieces:
                self._build.heed_stop()
                file.write(piece)
            file.flush()
            _stamp(created, member, 0o666 & ~self._build.umask)
            if member.modified is not None:
                os.utime(created, (member.modified, member.modified))

    def _adjust(self, path: str, member: Member) -> None:
        old = os.lstat(path)
        mode = stat.S_IMODE(old.st_mode)
        owners = (None, (old.st_uid, old.st_gid))
        if member.mode in (None, mode) and (member.owner in owners or os.geteuid()):
            return
        if not (self._has_changed or self._has_adjusted):
            self._has_adjusted = True
            self._build.record(self._directory, "adjust", f"the owner or mode of {path} differs")
        if not self._build.dry:
            file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                _stamp(file, member, mode)
            finally:
                os.close(file)

    def _make_directory(self, path: str) -> str:
        if not os.path.isdir(path):
            self._clear(path, _status(path))
            os.makedirs(path, 0o755, exist_ok=True)
        return path

    def _clear(self, path: str, old: os.stat_result | None) -> None:
        """A program that runs from the old file keeps it."""
        if not self._has_changed:
            self._has_changed = True
            why = f"{path} differs from the archive" if old else f"{path} is missing"
            if not self._build.change(self._directory, "unpack", why):
                raise _WouldDiffer
        if old:
            os.unlink(path)
            if stat.S_ISLNK(old.st_mode):
                self._resolved.clear()
        elif not os.path.isdir(parent := os.path.dirname(path)):
            make_directory(Path(parent), 0o755)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _stamp(file: int, member: Member, usual_mode: int) -> None:
    """The owner first, since chown clears the set-id bits."""
    if member.owner and os.geteuid() == 0:
        os.fchown(file, *member.owner)
    os.fchmod(file, usual_mode if member.mode is None else member.mode)
