"""The section `sources`: each archive is laid over its directory, where the two differ."""

from __future__ import annotations

import json
import os
import re
import stat
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from collectagent.cfn_init import memory, undoing
from collectagent.cfn_init.archives import HARD_LINK, Member, members_of
from collectagent.cfn_init.build import Build, native, place
from collectagent.cfn_init.model import PIECE, InitError, is_url
from collectagent.metadata.document import digest
from collectagent.system.log import log
from collectagent.templates import target
from collectagent.templates.rendered import Attributes, Rendered

_GITHUB_BALL = re.compile(r"https?://github\.com/.*?/(zipball|tarball)/", re.IGNORECASE)
_MOST_LINKS = 40


def apply(build: Build) -> None:
    """One download at a time, since archives are large and one may supply the next."""
    for directory, source in build.config.sources.items():
        name = unquote(os.path.basename(source.partition("?")[0])) if is_url(source) else source
        with build.item("sources", directory), memory.scratch() as spool:
            tree = _Tree(build, directory, spool)
            with (
                _open(build, source) as file,
                members_of(file, os.path.basename(name), build.heed_stop) as members,
            ):
                ball = _GITHUB_BALL.match(source) and not build.heat
                for member in _without_top(members) if ball else members:
                    tree.add(member)
            tree.lay()


def _open(build: Build, source: str) -> IO[bytes]:
    return build.downloads.fetch(source) if "://" in source else place(source).open("rb")


def _without_top(members: list[Member]) -> list[Member]:
    """GitHub's archives have no hard links, whose targets would have to lose it too."""
    inside = [member for member in members if "/" in member.name.strip("/")]
    if not inside or len({member.name.partition("/")[0] for member in members}) > 1:
        return members
    return [member._replace(name=member.name.partition("/")[2]) for member in inside]


class _Tree:
    """What an archive asks of a directory. All of it is read before any of it is written.

    Directories and symlinks that an earlier archive made here follow this one. The machine's own,
    such as /etc and /lib, stay as they are.
    """

    def __init__(self, build: Build, directory: str, spool: Path) -> None:
        self._build, self._directory, self._spool = build, directory, spool
        self._top = target.resolve(place(directory) / "_", in_place=False).parent
        self._record = place(f"{memory.DIRECTORY}/unpacked-{digest(str(self._top))[:16]}")
        made = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        self._made = {path: kind for path, kind in made.items() if target.kind(Path(path)) == kind}
        self._wanted: dict[Path, Rendered] = {}
        self._new: set[Path] = set()  # Directories that are still to be made.

    def add(self, member: Member) -> None:
        """Of two entries with one name, the later counts."""
        self._build.heed_stop()
        path = self._place(member.name)
        owner = member.owner if member.owner and os.geteuid() == 0 else (None, None)
        file = Rendered(str(path), path, b"", Attributes(member.mode, *owner))
        if member.kind == stat.S_IFDIR:
            if self._is_ours(path) or not path.is_dir():
                self._want_directory(file)
        elif member.kind == HARD_LINK:
            twin = self._wanted.get(self._place(member.target))
            if not twin or twin.is_directory:
                raise InitError(f"{member.name} is a link to {member.target}, which is no entry")
            self._wanted[path] = twin._replace(name=file.name, target=path)
        elif member.kind == stat.S_IFLNK:
            leads_to = member.target.encode(errors="surrogateescape")
            self._wanted[path] = file._replace(content=leads_to, kind=member.kind)
        elif member.kind == stat.S_IFREG:
            self._wanted[path] = file._replace(source=self._copy(member), modified=member.modified)
        else:
            log.warning("%s in the archive is a device or a pipe, and is left out", member.name)

    def _copy(self, member: Member) -> Path:
        with member.open() as data, open(path := self._spool / os.urandom(16).hex(), "wb") as copy:
            while piece := data.read(PIECE):
                self._build.heed_stop()
                copy.write(piece)
        return path

    def _place(self, name: str) -> Path:
        """An absolute name loses its first slash, as in tar, unless it is inside the directory."""
        start = os.path.join(os.path.abspath(native(self._directory)), "")
        relative = Path(f"{os.path.normpath(native(name))}/".removeprefix(start).lstrip("/"))
        if ".." in relative.parts:
            raise InitError(f"{name} in the archive is outside the directory")
        path = self._top / relative
        if path == self._top or ((above := self._wanted.get(path.parent)) and above.is_directory):
            return path
        return self._enter(self._top, ["", *relative.parts[:-1]]) / relative.name

    def _enter(self, here: Path, names: list[str]) -> Path:
        """Find the directory that these names will lead to, and want those that are missing."""
        links = 0
        while names:
            name = names.pop(0)
            step = here.parent if name == ".." else here / name
            planned = self._wanted.get(step)
            if planned and planned.kind == stat.S_IFLNK and (links := links + 1) <= _MOST_LINKS:
                names[:0] = Path(os.fsdecode(planned.content or b"")).parts
                continue
            if planned and not planned.is_directory:
                raise InitError(f"{step} has entries below it in the archive, but is no directory")
            if not planned and step.is_relative_to(self._top):
                if self._is_ours(step) or not step.is_dir():
                    self._want_directory(Rendered(str(step), step, b""))
                else:
                    step = target.resolve(step / "_", in_place=False).parent
            here = step
        if not here.is_relative_to(self._top):
            raise InitError(f"a symlink leads to {here}, which is outside the directory")
        return here

    def _is_ours(self, path: Path) -> bool:
        return path in self._wanted or path.parent in self._new or str(path) in self._made

    def _want_directory(self, directory: Rendered) -> None:
        path, mode = directory.target, directory.attributes.mode
        if path.parent in self._new or target.kind(path) != stat.S_IFDIR:
            self._new.add(path)
        if mode is not None and os.geteuid():  # Only root can fill one that is read-only.
            directory = directory._replace(attributes=Attributes(mode | stat.S_IRWXU))
        self._wanted[path] = directory._replace(kind=stat.S_IFDIR)

    def lay(self) -> None:
        build = self._build
        # Or each run would put back what `files` then replaces, and restart its services.
        for path in (place(name) for config in build.configs_left for name in config.files):
            if os.path.lexists(path):
                self._wanted.pop(Path(os.path.realpath(path.parent), path.name), None)
        stale = [
            f for path, f in self._wanted.items() if path.parent in self._new or f.difference()
        ]
        if doomed := [file.target for file in stale if self._displaces(file)]:
            build.change(self._directory, "unpack", f"{doomed[0]} is no longer a directory")
        else:
            undoing.announce(build, self._directory, "unpack", stale)
        if build.dry:
            return
        for path in doomed:
            undoing.clear_away(build, path)
        self._made |= {str(path): stat.S_IFDIR for path in self._new}
        self._made |= {str(p): f.kind for p, f in self._wanted.items() if f.kind == stat.S_IFLNK}
        text = json.dumps(self._made, sort_keys=True).encode()
        undoing.write(build, [Rendered(str(self._record), self._record, text)])
        # As with tar, files are not synced one by one. The next run mends what a crash leaves.
        undoing.write(build, stale, durable=False)

    def _displaces(self, file: Rendered) -> bool:
        path = file.target
        if file.is_directory or path.parent in self._new or target.kind(path) != stat.S_IFDIR:
            return False
        if str(path) not in self._made:
            raise InitError(f"{path} is a directory, but not in the archive: remove it first")
        return True
