"""The server or image that `install-service` sets up, and what it would do to each file."""

from __future__ import annotations

import argparse
import functools
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.cli.options import UsageError
from collectagent.config import layers, values
from collectagent.config.settings import Settings
from collectagent.config.settings_file import DEFAULT_FILE
from collectagent.config.yaml_text import read_map
from collectagent.errors import ConfigError
from collectagent.metadata.document import digest_bytes
from collectagent.system import host, installation
from collectagent.system.files import make_directory, remove_durably, write_atomically

_SINGLE_FILE = "/usr/local/bin/collectagent"
_MOUNTS = "RequiresMountsFor=/var/lib/collectagent"
_STOP_MARGIN = 70  # Seconds beyond stop_grace.
_HEADING = """\
# Written by `collectagent install-service`, which keeps it up to date until it is edited.
"""
_UNIT_HEADING = _HEADING + "# To change it and still get updates, use `systemctl edit`.\n"
_SEAL = re.compile(rb"\A(#!.*\n)?# sha256 (\w+)\n")


class Target:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.image = _path(arguments, "root")
        if self.image and os.path.lexists(self.image) and not self.image.is_dir():
            raise UsageError(f"--root {self.image} is not a directory")
        given = _path(arguments, "program", "command")
        self.archive = None if given else installation.single_file()  # To be installed as that.
        self.command = given or self._own_command()
        flags = {name: _path(arguments, name) for name in ("config", "hooks_dir", "state_dir")}
        self._named: dict[str, Any] = {name: path for name, path in flags.items() if path}
        self.options = [w for n, p in self._named.items() for w in (_flag(n), str(p))]
        self.options += ["-v"] * arguments.verbose
        if (file := self.place("config")).is_file() and not arguments.unlink:
            self.require_inside(file.resolve())
            written = layers.from_person(str(file), read_map(file), self.value("config").parent)
            self._named = {**written.values, **self._named}

    def value(self, setting: str) -> Any:
        """A setting, or the settings file's path (`config`), as the server will know it."""
        if setting in self._named:
            return self._named[setting]
        return Path(DEFAULT_FILE) if setting == "config" else Settings().value(setting)

    def place(self, setting: str) -> Path:
        """Where a setting's path is now, which is inside the image if there is one."""
        path: Path = self.value(setting)
        return path if setting in self._named and not self.image else self.well_known(str(path))

    def well_known(self, name: str) -> Path:
        return self.image / name.lstrip("/") if self.image else host.system_path(name)

    @property
    def command_place(self) -> Path:
        return self.well_known(str(self.command)) if self.image else self.command

    def unit(self, template: Path, options: Sequence[str]) -> str:
        """Fill in a shipped unit for this server."""
        if re.search(r"""["'\\]""", str(self.command)):
            raise ConfigError(
                "systemd runs no command with a quote or a backslash in its path, as "
                f"{self.command} has: install it elsewhere, or name a link to it with --command"
            )
        # systemd expands variables in the arguments, but not in the program's path.
        words = [str(self.command), *(option.replace("$", "$$") for option in options)]
        stop = math.ceil(self.value("stop_grace")) + _STOP_MARGIN
        return (
            template.read_text("utf-8")
            .replace("TimeoutStopSec=90", f"TimeoutStopSec={stop}")
            .replace(_MOUNTS, f"RequiresMountsFor={_quoted(str(self.value('state_dir')))}")
            .replace(f"ExecStart={_SINGLE_FILE}", f"ExecStart={' '.join(map(_quoted, words))}")
        )

    def require_inside(self, path: Path) -> None:
        """Refuse a path that an image's absolute symlink leads out to the building machine."""
        if self.image and not path.parent.resolve().is_relative_to(self.image.resolve()):
            raise ConfigError(
                f"a symlink takes {path} outside {self.image}: run install-service in a chroot"
            )

    def _own_command(self) -> Path:
        if self.archive:
            return Path(_SINGLE_FILE) if self.image else host.system_path(_SINGLE_FILE)
        if not (command := installation.own_command()):
            raise UsageError("cannot tell where the collectagent command is: give --command PATH")
        if self.image and command.is_relative_to(self.image.resolve()):
            return "/" / command.relative_to(self.image.resolve())
        return command


def _path(arguments: argparse.Namespace, name: str, flag: str = "") -> Path | None:
    try:
        given = getattr(arguments, name)
        return None if given is None else values.file_path(given)
    except ConfigError as error:
        raise UsageError(f"{_flag(flag or name)} {error}") from None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/.+-]+", word) else f'"{escaped}"'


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
