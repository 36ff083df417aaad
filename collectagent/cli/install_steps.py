"""What `install-service` would do about one file, directory or link. Deciding changes nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from collectagent.errors import ConfigError
from collectagent.system.files import make_directory, write_atomically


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
    def write() -> None:
        make_directory(path.parent, 0o755)
        write_atomically(path, content, mode)

    if not os.path.lexists(path):
        return Step("create", path, action=write)
    if path.is_symlink() or not path.is_file():  # As a masked unit is.
        return Step("keep", path, "it is not a plain file")
    if (found := path.read_bytes()) == content:
        return Step("keep", path)
    if is_ours(found):
        return Step("update", path, action=write)
    return Step("keep", path, "it differs from the shipped one: remove it to get that")


def link(path: Path, command: Path, rivals: Iterable[Path]) -> Step:
    """`rivals` are the other places where the real tool may be, which a link would hide."""

    def make() -> None:
        make_directory(path.parent, 0o755)
        path.unlink(missing_ok=True)
        path.symlink_to(command)

    if path.is_symlink() and path.readlink() == command:
        return Step("keep", path)
    for place in (path, *rivals):
        if os.path.lexists(place) and not _is_our_link(place, command):
            return Step("skip", path, f"another tool is installed as {place}")
    return Step("update" if path.is_symlink() else "create", path, f"a link to {command}", make)


def _is_our_link(path: Path, command: Path) -> bool:
    return path.is_symlink() and path.readlink().name in ("collectagent", command.name)
