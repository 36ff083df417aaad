"""The server that `install-service` sets up, which is this machine or an image."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from collectagent.cli.options import UsageError
from collectagent.config import layers, values
from collectagent.config.loader import DEFAULT_FILE
from collectagent.config.settings import Settings
from collectagent.config.yaml_file import read_map
from collectagent.errors import ConfigError
from collectagent.system import host, installation

_SINGLE_FILE = "/usr/local/bin/collectagent"
_MOUNTS = "RequiresMountsFor=/var/lib/collectagent"
_STOP_MARGIN = 70  # Seconds beyond stop_grace.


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
