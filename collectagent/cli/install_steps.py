"""What `install-service` would do about one file or directory. Deciding changes nothing."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from collectagent.errors import ConfigError
from collectagent.system.files import make_directory, remove_durably, write_atomically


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


def file(
    path: Path, content: bytes, mode: int, is_ours: Callable[[bytes], bool] = lambda _: False
) -> Step:
    write = functools.partial(_write, path, content, mode)
    if not os.path.lexists(path):
        return Step("create", path, action=write)
    if path.is_symlink() or not path.is_file():  # As a masked unit is.
        return Step("keep", path, "it is not a plain file")
    if (found := path.read_bytes()) == content:
        return Step("keep", path)
    if is_ours(found):
        return Step("update", path, action=write)
    return Step("keep", path, "it differs from the shipped one: remove it to get that")


def program(path: Path, content: bytes) -> Step:
    """The command itself, in place of any earlier one or of a link to one."""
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
