"""Refusing files that would let another user choose what root runs."""

from __future__ import annotations

import grp
import os
import pwd
import stat
from pathlib import Path

from collectagent.errors import ConfigError


def require_trusted(path: Path) -> None:
    """Check the file and every directory that leads to it, through symlinks too."""
    for spelling in dict.fromkeys([os.path.abspath(path), os.path.realpath(path)]):
        step, above = spelling, False
        while step != "/":
            _check(step, above)
            step, above = os.path.dirname(step), True


def require_trusted_entry(path: Path) -> None:
    """The same for a file whose directory has been checked."""
    if path.is_symlink():
        require_trusted(path)
    else:
        _check(str(path), above=False)


def _check(path: str, above: bool) -> None:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return
    if found.st_uid not in (0, os.geteuid()):
        raise ConfigError(
            f"{path} is refused because another user (uid {found.st_uid}) owns it: "
            "chown it to the user who runs collectagent"
        )
    if above and found.st_mode & stat.S_ISVTX:  # In /tmp, nobody can replace another's file.
        return
    if found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and _shared(found.st_gid)):
        raise ConfigError(f"{path} is refused because other users can write to it: chmod go-w it")


def _shared(gid: int) -> bool:
    """False for a user's private group, to which a umask of 002 opens every new file."""
    try:
        group = grp.getgrgid(gid)
        user = pwd.getpwnam(group.gr_name)
    except KeyError:
        return True
    return user.pw_uid not in (0, os.geteuid()) or bool(set(group.gr_mem) - {user.pw_name})
