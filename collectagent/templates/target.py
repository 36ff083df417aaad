"""The place where a rendered file goes: what is there now, and the way to it."""

from __future__ import annotations

import errno
import os
import pwd
import re
import stat
from pathlib import Path, PurePath

from collectagent.errors import ConfigError
from collectagent.metadata.document import MAX_BYTES, digest_bytes
from collectagent.system.files import make_directory, make_directory_for
from collectagent.system.trust import require_trusted
from collectagent.templates.error import TemplateError

ABSENT = "absent"
_DIRECTORY_MODE = 0o755
_MOST_LINKS = 40


def mark_on_disk(target: Path) -> str:
    """A digest of the bytes, mode and owner that a reader finds there now. It never fails."""
    if not (found := status(target)):
        return ABSENT
    start = f"{found.st_mode} {found.st_uid} {found.st_gid} {found.st_size}\n"
    return digest_bytes(start.encode() + (content(target) or b""))


def status(target: Path) -> os.stat_result | None:
    try:
        return target.stat()
    except OSError:
        return None


def content(target: Path) -> bytes | None:
    """None unless it is a regular file that can be read, and that a template could have made."""
    found = status(target)
    if not found or not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
        return None
    try:
        with open(os.open(target, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(found.st_size + 1)
    except OSError:
        return None


def follow(target: Path) -> Path:
    """Where its links lead. One that another user could have planted would aim root's write."""
    here, ahead, links = Path("/"), list(target.absolute().parts), 0
    while ahead:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if not os.path.islink(step):
            here = step
        elif (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(target))
        else:
            _require_not_planted(step, step.lstat().st_uid)
            ahead[:0] = step.readlink().parts
    if (found := status(here)) and stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
        _require_not_planted(here, 0)  # A hard link has no owner of its own.
    return here


def _require_not_planted(link: Path, owner: int) -> None:
    refusal = f"the link {link} is not followed, since another user could have planted it"
    if owner not in (0, os.geteuid()):
        raise TemplateError(f"{refusal} (uid {owner} owns it): render the real file instead")
    try:
        require_trusted(link.parent)
    except ConfigError as error:
        raise TemplateError(f"{refusal}: {error}, or render the real file instead") from None


def mount_points() -> set[Path]:
    """os.path.ismount misses a bind mount from the same file system."""
    try:
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:
        return set()
    escaped = (line.split(b" ")[4] for line in lines)
    names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), e) for e in escaped)
    return {Path(os.fsdecode(name)) for name in names}


def make_parents(target: Path, name: PurePath, owner: int | None) -> None:
    """A new directory goes to the file's owner if it is that user's home, or in one of theirs.

    `name` is the target's path on the server, whatever the root.
    """
    directory = target.parent
    if directory.is_dir():
        return
    make_parents(directory, name.parent, owner)
    above, user = directory.parent.stat(), _user(owner)
    if user and (above.st_uid == user.pw_uid or name.parent == PurePath(user.pw_dir)):
        group = above.st_gid if above.st_mode & stat.S_ISGID else user.pw_gid
        make_directory_for((user.pw_uid, group), directory, _DIRECTORY_MODE)
    else:
        make_directory(directory, _DIRECTORY_MODE)


def _user(owner: int | None) -> pwd.struct_passwd | None:
    try:
        return None if owner is None or owner == os.geteuid() else pwd.getpwuid(owner)
    except KeyError:
        return None
