"""What a file has beside its mode and owner: its ACL, its SELinux label and other attributes."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
from collections.abc import Mapping
from pathlib import Path

_ACL = "system.posix_acl_access"
_OF_THE_CONTENT = ("security.capability", "security.ima", "security.evm")
_NOT_POSSIBLE = (errno.ENOTSUP, errno.EPERM, errno.EACCES)
_ACL_HEADER, _ACL_ENTRY = 4, struct.Struct("<HHI")
_MODE_SHIFTS = {0x01: 6, 0x10: 3, 0x20: 0}  # The entries for the owner, the mask and the others.


def read(path: Path | int) -> dict[str, bytes] | None:
    """Read the attributes that outlast a change of content, or give None if there is no file."""
    try:
        names = os.listxattr(path)
    except OSError:
        return None
    found = {}
    for name in sorted(set(names).difference(_OF_THE_CONTENT)):
        with contextlib.suppress(OSError):
            found[name] = os.getxattr(path, name)
    return found


def differ(path: Path, wanted: Mapping[str, bytes]) -> bool:
    """Say whether `give` would change any."""
    present = read(path) or {}
    return present.get(_ACL) != wanted.get(_ACL) or not wanted.items() <= present.items()


def give(file: int, wanted: Mapping[str, bytes], mode: int) -> None:
    """Give a file these attributes. Only a lost ACL is an error: the group would gain rights."""
    present = read(file) or {}
    for name, value in wanted.items():
        if name != _ACL and present.get(name) != value:
            try:
                os.setxattr(file, name, value)
            except OSError as error:
                if error.errno not in _NOT_POSSIBLE:
                    raise
    if _ACL in wanted:
        os.setxattr(file, _ACL, _under(mode, wanted[_ACL]))
    elif _ACL in present:  # From its directory's default.
        os.removexattr(file, _ACL)


def _under(mode: int, acl: bytes) -> bytes:
    """Give the ACL as chmod would leave it, so that the file is never more open than `mode`."""
    entries = (
        _ACL_ENTRY.pack(tag, mode >> _MODE_SHIFTS[tag] & 7 if tag in _MODE_SHIFTS else rights, who)
        for tag, rights, who in _ACL_ENTRY.iter_unpack(acl[_ACL_HEADER:])
    )
    return acl[:_ACL_HEADER] + b"".join(entries)
