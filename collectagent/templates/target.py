"""The place where a rendered file goes: what is there now, and the way to it."""

from __future__ import annotations

import contextlib
import errno
import os
import pwd
import re
import stat
from collections.abc import Container, Iterator
from pathlib import Path, PurePath

from collectagent.errors import ConfigError, TemplateError
from collectagent.metadata.document import MAX_BYTES, digest_bytes
from collectagent.system.files import make_directory, make_directory_for, naming
from collectagent.system.trust import require_trusted

ABSENT = "absent"
_DIRECTORY_MODE = 0o755
_MOST_LINKS = 40


def mark_on_disk(target: Path) -> str:
    """Digest the bytes, mode and owner that a reader finds there now. It never fails."""
    if not (found := status(target)):
        return ABSENT
    start = f"{found.st_mode} {found.st_uid} {found.st_gid} {found.st_size}\n"
    return digest_bytes(start.encode() + (content(target) or b""))


def content_mark(data: bytes | None) -> str:
    """Give the mark that `content_mark_on_disk` gives for a file with these bytes."""
    return ABSENT if data is None else digest_bytes(data)


def content_mark_on_disk(target: Path) -> str:
    """Digest only the bytes that a reader finds there now, so that a chmod changes nothing."""
    data = content(target)
    return "unreadable" if data is None and status(target) else content_mark(data)


def status(target: Path, *, follow: bool = True) -> os.stat_result | None:
    try:
        return os.stat(target, follow_symlinks=follow)
    except OSError:
        return None


def kind(target: Path) -> int | None:
    """Give the S_IFMT of the entry itself, or None if there is none."""
    found = status(target, follow=False)
    return found and stat.S_IFMT(found.st_mode)


def content(target: Path) -> bytes | None:
    """Read a regular file that a template could have made. Anything else gives None."""
    found = status(target)
    if not found or not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
        return None
    try:
        with open(os.open(target, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(found.st_size + 1)
    except OSError:
        return None


def is_open_to_all(target: Path, root: Path) -> bool:
    """Say whether any user may enter the directories that lead to a target, from the root on."""
    outside = Path(os.path.realpath(root)).parents
    real = Path(os.path.realpath(target.parent), target.name)
    found = (status(directory) for directory in real.parents if directory not in outside)
    return all(each.st_mode & stat.S_IXOTH for each in found if each)


def resolve(target: Path, *, in_place: bool, replaced: Container[Path] = ()) -> Path:
    """Find the path without links that a write changes, and refuse links that would misdirect it.

    Only a write in place follows a link at the end. Links that are to be `replaced` count as gone.
    """
    links = iter(range(_MOST_LINKS))

    def walk(path: Path) -> Path:
        here, gone = Path("/"), False
        for name in path.parts:
            here = Path(os.path.normpath(here / name))
            gone = gone or here in replaced
            if not gone and os.path.islink(here):
                here = follow(here)
        return here

    def follow(link: Path) -> Path:
        if next(links, None) is None:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(target))
        with opened(link, os.O_PATH) as entry:
            owner, text = os.fstat(entry).st_uid, os.readlink("", dir_fd=entry)
        end = walk(link.parent / text)
        if owner in (0, os.geteuid()):
            if in_place:
                _require_not_planted(link)
        elif not (found := status(end, follow=False)) or found.st_uid != owner:
            raise TemplateError(
                f"the link {link} is not followed, since another user could have planted it: "
                f"uid {owner} owns it, but not {end}. Name the real path, or chown -h the link"
            )
        return end

    target = target.absolute()
    if not in_place:
        return target if _has_real_parent(target) else walk(target.parent) / target.name
    path = walk(target)
    if (found := status(path)) and stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
        _require_not_planted(path)  # A hard link has no owner of its own.
    return path


def _require_not_planted(link: Path) -> None:
    try:
        require_trusted(link.parent)
    except ConfigError as error:
        raise TemplateError(
            f"the link {link} is not followed, since another user could have planted it: "
            f"{error}, or render the real file instead"
        ) from None


@contextlib.contextmanager
def pinned(path: Path) -> Iterator[Path]:
    """Yield a name for a resolved path that no other user can redirect by swapping a directory."""
    with naming(path):
        directory = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
        try:
            if (handle := _handle(directory, os.path.dirname(path))) is None:
                raise TemplateError(f"{path.parent} was moved or replaced meanwhile: try again")
            yield Path(f"{handle}/{path.name}")
        finally:
            os.close(directory)


def _handle(descriptor: int, directory: str) -> str | None:
    """Give a name for an open directory, unless the way to it went through a link."""
    handle = f"/proc/self/fd/{descriptor}"
    try:
        return handle if os.readlink(handle) == directory else None
    except FileNotFoundError:  # An image is being built in a chroot without /proc.
        return directory if os.path.realpath(directory) == directory else None


def _has_real_parent(path: Path) -> bool:
    """Say whether its directory exists and no link leads to it. That spares a walk from `/`."""
    try:
        directory = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        return _handle(directory, os.path.dirname(path)) is not None
    finally:
        os.close(directory)


@contextlib.contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    """Yield a descriptor of what is at a resolved path, without following any link."""
    with pinned(path) as here:
        descriptor = os.open(here, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def mount_points() -> set[Path]:
    """os.path.ismount misses a bind mount from the same file system."""
    try:
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:
        return set()
    escaped = (line.split(b" ")[4] for line in lines)
    names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), e) for e in escaped)
    return {Path(os.fsdecode(name)) for name in names}


def missing_parents(path: Path) -> list[Path]:
    """List the directories that a resolved path still needs, from the outermost."""
    missing: list[Path] = []
    while not _has_real_parent(path) and path.name:
        path = path.parent
        missing.insert(0, path)
    return missing


def make_parents(path: Path, name: PurePath, owner: int | None) -> None:
    """A new directory goes to the file's owner if it is that user's home, or in one of theirs.

    `name` is the path as on the server, whatever the root.
    """
    for directory in missing_parents(path):
        above, user = directory.parent.stat(), _user(owner)
        is_home = user and name_above(name, path, directory) == os.path.normpath(user.pw_dir)
        with pinned(directory) as here:
            if user and (above.st_uid == user.pw_uid or is_home):
                group = above.st_gid if above.st_mode & stat.S_ISGID else user.pw_gid
                make_directory_for((user.pw_uid, group), here, _DIRECTORY_MODE)
            else:
                make_directory(here, _DIRECTORY_MODE)


def name_above(name: PurePath, path: Path, directory: Path) -> str:
    """Give the name on the server of a directory above the file that has this name and path."""
    return os.path.normpath(name.joinpath(*[".."] * len(path.relative_to(directory).parts)))


def _user(owner: int | None) -> pwd.struct_passwd | None:
    try:
        return None if owner is None or owner == os.geteuid() else pwd.getpwuid(owner)
    except KeyError:
        return None
