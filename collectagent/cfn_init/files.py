"""The section `files`. A file that is as it should be is not touched."""

from __future__ import annotations

import contextlib
import io
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from collectagent.cfn_init import context
from collectagent.cfn_init.accounts import group_named, user_named
from collectagent.cfn_init.build import Build, native, place
from collectagent.cfn_init.downloads import PIECE
from collectagent.cfn_init.model import File
from collectagent.cfn_init.outcome import InitError
from collectagent.system.files import link_atomically, make_directory, write_atomically
from collectagent.system.log import log

Owner = tuple[int, int]


def apply(build: Build) -> None:
    files = build.config.files
    wanted = [(file.source, file.authentication) for file in files.values() if file.source]
    with contextlib.closing(build.downloads.ahead(wanted)) as downloads:
        for name, file in files.items():
            with build.item("files", name):
                if file.link:
                    _link(build, name, file)
                    continue
                data = io.BytesIO(file.content) if file.content is not None else next(downloads)()
                with data:
                    _file(build, name, file, _rendered(build, file, data))


def _rendered(build: Build, file: File, data: IO[bytes]) -> IO[bytes]:
    if file.context is None:
        return data
    return io.BytesIO(context.render(data, file.context, build.control))


def _file(build: Build, name: str, file: File, data: IO[bytes]) -> None:
    # Heat's cfn-init writes through a symlink, and AWS's replaces it.
    path = Path(os.path.realpath(place(name))) if build.heat else place(name)
    old = _what_is_at(path)
    owner = _owner(build, file, path, old)
    mode = file.mode
    if mode is None:
        mode = stat.S_IMODE(path.stat().st_mode) if path.is_file() else 0o664 & ~build.umask
    if old and stat.S_ISREG(old.st_mode) and _has_content(build, path, old, data):
        differs = (old.st_uid, old.st_gid, stat.S_IMODE(old.st_mode)) != (*owner, mode)
        if differs and build.record(name, "adjust", "its owner or its mode differs"):
            _adjust(path, old, owner, mode)
    elif build.change(name, "write", "its content differs" if old else "it is new"):
        _make_way(build, path, old)
        data.seek(0)
        write_atomically(path, _pieces(build, data), mode, owner)


def _link(build: Build, name: str, file: File) -> None:
    path, target = place(name), native(file.link)
    if target.startswith("/") and place("/") != Path("/"):
        target = str(place(file.link))  # It must not lead out of a stand-in root.
    if path.is_symlink() and os.readlink(path) == target:
        return
    with contextlib.suppress(OSError):
        if path.samefile(path.parent / target):
            return
    old = _what_is_at(path)
    owner = _owner(build, file, path, None)
    if build.change(name, "link", f"it does not lead to {file.link}"):
        _make_way(build, path, old)
        link_atomically(path, target, owner)


def _what_is_at(path: Path) -> os.stat_result | None:
    try:
        found = path.lstat()
    except FileNotFoundError:
        return None
    if not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
        kind = "a directory" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise InitError(f"what is there is {kind}: remove it in an earlier config")
    return found


def _owner(build: Build, file: File, path: Path, old: os.stat_result | None) -> Owner:
    uid, gid = os.geteuid(), os.getegid()
    if old and build.heat:
        uid, gid = old.st_uid, old.st_gid
    elif path.parent.is_dir() and (parent := path.parent.stat()).st_mode & stat.S_ISGID:
        gid = parent.st_gid
    if os.geteuid() and place("/") != Path("/"):
        return uid, gid  # Somebody's own stand-in root, where nothing can be given away.
    return (
        _id(build, "user", file.owner, user_named, uid),
        _id(build, "group", file.group, group_named, gid),
    )


def _id(
    build: Build, kind: str, name: str, look_up: Callable[[str], Sequence[Any] | None], usual: int
) -> int:
    if found := name and look_up(name):
        return int(found[2])
    if re.fullmatch("[0-9]{1,9}", name):
        return int(name)
    if name and not {("users", name), (f"{kind}s", name)} & build.foreseen:
        if not build.heat:
            raise InitError(f"there is no {kind} {name}: add it under {kind}s")
        log.warning("there is no %s %s, so the file is not given to it", kind, name)
    return usual


def _has_content(build: Build, path: Path, old: os.stat_result, data: IO[bytes]) -> bool:
    if data.seek(0, os.SEEK_END) != old.st_size:
        return False
    data.seek(0)
    with path.open("rb") as file:
        return all(piece == file.read(len(piece)) for piece in _pieces(build, data))


def _pieces(build: Build, data: IO[bytes]) -> Iterator[bytes]:
    while piece := data.read(PIECE):
        build.heed_stop()
        yield piece


def _adjust(path: Path, old: os.stat_result, owner: Owner, mode: int) -> None:
    """At no moment is it more open than it was or will be. chown clears the set-id bits."""
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.fchmod(file, old.st_mode & mode)
        os.fchown(file, *owner)
        os.fchmod(file, mode)
    finally:
        os.close(file)


def _make_way(build: Build, path: Path, old: os.stat_result | None) -> None:
    """In a directory such as logrotate.d, a backup would be read as live."""
    make_directory(path.parent, 0o755)
    if old and not build.heat and not path.parent.name.endswith((".d", "-enabled")):
        backup = path.with_name(f"{path.name}.bak")
        try:
            backup.unlink(missing_ok=True)
            os.link(path, backup, follow_symlinks=False)
        except OSError as error:
            log.warning("%s is not kept: %s", backup, error.strerror)
