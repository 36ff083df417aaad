"""What `install-service` would do about one file or directory. Deciding changes nothing."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from collectagent.errors import ConfigError
from collectagent.metadata.document import digest_bytes
from collectagent.system.files import make_directory, remove_durably, write_atomically

_HEADING = """\
# Written by `collectagent install-service`, which keeps it up to date until it is edited.
"""
_UNIT_HEADING = _HEADING + "# To change it and still get updates, use `systemctl edit`.\n"
_SEAL = re.compile(rb"\A(#!.*\n)?# sha256 (\w+)\n")


class Step(NamedTuple):
    verb: str
    path: Path
    remark: str = ""
    action: Callable[[], None] | None = None


def directory(path: Path, mode: int) -> Step:
    if path.is_dir():
        return Step("keep", path)
    if os.path.lexists(path):
        raise ConfigError(f"{path} is not a directory: move it away")
    return Step("create", path, action=lambda: make_directory(path, mode))


def file(path: Path, content: bytes, mode: int) -> Step:
    """Install a file, but replace only a sealed one that nobody has edited."""
    write = functools.partial(_write, path, content, mode)
    if not os.path.lexists(path):
        return Step("create", path, action=write)
    if path.is_symlink() or not path.is_file():  # As a masked unit is.
        return Step("keep", path, "it is not a plain file")
    if (found := path.read_bytes()) == content:
        return Step("keep", path)
    if is_unedited(found):
        return Step("update", path, action=write)
    return Step("keep", path, "it differs from the shipped one: remove it to get that")


def sealed(text: str) -> bytes:
    """Add a heading and a checksum, which in a script come after the first line."""
    first, _, rest = text.partition("\n")
    start, body = (
        (f"{first}\n", _HEADING + rest) if first[:2] == "#!" else ("", _UNIT_HEADING + text)
    )
    return f"{start}# sha256 {digest_bytes((start + body).encode())}\n{body}".encode()


def is_unedited(content: bytes) -> bool:
    seal = _SEAL.match(content)
    return bool(seal and digest_bytes(_SEAL.sub(rb"\1", content)).encode() == seal[2])


def program(path: Path, content: bytes) -> Step:
    """Install the command itself, in place of any earlier one or of a link to one."""
    if path.is_dir():
        raise ConfigError(f"{path} is a directory: move it away, or give --command")
    if path.is_file() and not path.is_symlink() and path.read_bytes() == content:
        return Step("keep", path)
    verb = "update" if os.path.lexists(path) else "create"
    return Step(verb, path, "a copy of this file", lambda: _write(path, content, 0o755))


def removal(path: Path) -> Step:
    return Step("remove", path, action=lambda: remove_durably(path))


def _write(path: Path, content: bytes, mode: int) -> None:
    make_directory(path.parent, 0o755)
    write_atomically(path, content, mode)
