"""Refusing files that would let another user choose what root runs."""

from __future__ import annotations

import functools
import grp
import os
import pwd
import stat
from pathlib import Path

from collectagent.errors import ConfigError

_MOST_LINKS = 41  # The kernel gives up on a path that has this many.


def require_trusted(path: Path) -> None:
    """Check the file and every directory that leads to it, through symlinks too."""
    here, ahead, links = "/", list(path.absolute().parts), 0
    while ahead and links < _MOST_LINKS:
        step = _enter(here, ahead.pop(0))
        if step != "/" and _check(step, above=bool(ahead)):
            ahead[:0], links = Path(os.readlink(step)).parts, links + 1
        else:
            here = step


def require_trusted_entry(path: Path | str) -> None:
    """Check a file whose directory has already been checked."""
    if _check(str(path), above=False):
        require_trusted(Path(path))


@functools.lru_cache  # Every poll walks the same few paths.
def _enter(directory: str, name: str) -> str:
    return os.path.normpath(os.path.join(directory, name))


def _check(path: str, above: bool) -> bool:
    """Refuse a path that others can change, and return whether it is a symlink to follow."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if found.st_uid not in (0, os.geteuid()):
        raise ConfigError(
            f"{path} is refused because another user (uid {found.st_uid}) owns it: "
            "chown it to the user who runs collectagent"
        )
    if stat.S_ISLNK(found.st_mode):
        return True
    if above and found.st_mode & stat.S_ISVTX:  # In /tmp, nobody can replace another's file.
        return False
    by_group = found.st_mode & stat.S_IWGRP and (_shared(found.st_gid) or _has_acl(path))
    if found.st_mode & stat.S_IWOTH or by_group:
        raise ConfigError(f"{path} is refused because other users can write to it: chmod go-w it")
    return False


def _has_acl(path: str) -> bool:
    """Whether it has an ACL, so that the group's bits stand for every user whom that names."""
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def _shared(gid: int) -> bool:
    """Whether a group has others in it. A umask of 002 opens files to a user's private one."""
    try:
        group = grp.getgrgid(gid)
        user = pwd.getpwnam(group.gr_name)
    except KeyError:
        return True
    return user.pw_uid not in (0, os.geteuid()) or bool(set(group.gr_mem) - {user.pw_name})
