"""The value of each of os-collect-config's options, from its flags, files and variables."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.compat.os_tools.options import (
    COLLECTORS,
    DIRECTORY,
    FILE,
    OPTIONS,
    SECTIONS,
    Argument,
)
from collectagent.config import values
from collectagent.config.settings import REMOTE_SOURCES
from collectagent.errors import ConfigError
from collectagent.system.files import read_settings_text
from collectagent.system.host import system_path

_REFERENCE = re.compile(r"\$(?:(\$)|([_a-z][._a-z0-9]*)|\{([_a-z][._a-z0-9]*)\})", re.I | re.A)
_ASSIGNMENT = re.compile(r"([^=:]+)[=:](.*)")


class Configuration:
    def __init__(self, arguments: Sequence[Argument]) -> None:
        self.warnings: list[str] = []
        self.origins: dict[str, str] = {}  # Of the options that are set.
        self._written: dict[str, list[str]] = {}
        self._in_a_file: set[str] = set()
        for name, value in _with_default_files(arguments):
            if name in (FILE, DIRECTORY):
                for path in _files(name, value):
                    self._take_file(path)
            elif name == "collectors":
                self._written[name] = []
                self._take(name, value, "the command line")
            else:
                self._take(name, [value], "the command line")
        self._take_variables()
        self.values = {name: self._value(name) for name in OPTIONS}

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def collectors(self) -> list[str]:
        """Some renderers write them as a list on one line. A repeated one keeps its last place."""
        names = re.findall(r"""[^][\s,"']+""", " ".join(self["collectors"]).lower())
        if unknown := [name for name in names if name not in COLLECTORS]:
            raise ConfigError(
                f"{self.origins['collectors']}: there is no collector {unknown[0]}: "
                f"use {', '.join(COLLECTORS)}"
            )
        return list(dict.fromkeys(reversed(names)))[::-1]

    def _take(self, name: str, written: list[str], origin: str) -> None:
        earlier = self._written.get(name, []) if OPTIONS[name].repeats else []
        # What a template writes for a transport that Heat has switched off.
        unset = ("", "null") if name.partition(".")[0] in REMOTE_SOURCES else ("",)
        self._written[name] = earlier + [text for text in written if text not in unset]
        self.origins[name] = origin

    def _take_file(self, path: Path) -> None:
        for entry in _read_ini(path):
            name = _name(entry.section, entry.key)
            meant = _name(entry.section.strip().upper(), entry.key.lower().replace("-", "_"))
            if name in OPTIONS:
                self._take(name, [entry.value], str(path))
                self._in_a_file.add(name)
                if name != "command" and re.search(r"\s[#;]", entry.value):
                    self.warnings.append(
                        f"{path}, line {entry.line}: what follows # or ; is part of the value: "
                        "a comment needs a line of its own"
                    )
            elif meant in OPTIONS:
                section, _, key = meant.rpartition(".")
                self.warnings.append(
                    f"{path}, line {entry.line} is ignored, as it always has been: "
                    f"it must be spelled `{key}`, under [{section or 'DEFAULT'}]"
                )

    def _take_variables(self) -> None:
        for name in OPTIONS:
            section, _, key = name.rpartition(".")
            variable = f"OS_{section or 'DEFAULT'}__{key}".upper()
            only_a_flag = name in self._written and name not in self._in_a_file
            if variable in os.environ and not only_a_flag:
                self._written[name] = []
                self._take(name, [os.environ[variable]], variable)

    def _value(self, name: str, within: tuple[str, ...] = ()) -> Any:
        option = OPTIONS[name]
        texts = [self._expand(text, (*within, name)) for text in self._written.get(name, ())]
        if not texts:
            if option.kind != "path" or not option.default:
                return option.default
            texts = [
                str(system_path(p))
                for p in (option.default if option.repeats else [option.default])
            ]
        if option.repeats:
            return texts
        try:
            return _READERS.get(option.kind, str)(texts[0])
        except ConfigError as error:
            raise ConfigError(f"{self.origins[name]}: {name}: {error}") from None

    def _expand(self, text: str, within: tuple[str, ...]) -> str:
        """`$name` is another option, and never a variable. No error shows a part of a secret."""
        name = within[-1]

        def replace(match: re.Match[str]) -> str:
            if match[1]:
                return "$"
            word = match[2] or match[3]
            other = next(
                (n for n in (f"{name.partition('.')[0]}.{word}", word) if n in OPTIONS), ""
            )
            if not other or other in within:
                problem = "leads back to itself" if other else "names no option"
                raise ConfigError(
                    f"{self.origins[name]}: {name} has a $ that {problem}: write $$ for a dollar"
                )
            value = self._value(other, within)
            return "" if value is None else str(value)

        return _REFERENCE.sub(replace, text.replace("\\$", "$$"))


def files_read(arguments: Sequence[Argument]) -> list[Path]:
    """The INI files that exist now, in the order in which they are read."""
    places = [place for place in _with_default_files(arguments) if place.name in (FILE, DIRECTORY)]
    return [path for name, value in places if _exists(value) for path in _files(name, value)]


def _with_default_files(arguments: Sequence[Argument]) -> Iterator[Argument]:
    for name, ending in ((FILE, "conf"), (DIRECTORY, "conf.d")):
        if all(argument.name != name for argument in arguments):
            places = (os.path.expanduser("~"), system_path("/etc"))
            found = filter(_exists, (f"{place}/os-collect-config.{ending}" for place in places))
            if first := next(found, None):
                yield Argument(name, first)
    yield from arguments


def _files(kind: str, written: str) -> list[Path]:
    path = os.path.abspath(os.path.expanduser(written))
    if kind == FILE:
        return [Path(path)]
    if not os.path.exists(path):
        raise ConfigError(f"--config-dir {path} does not exist")
    return [Path(name) for name in sorted(glob.glob(f"{glob.escape(path)}/*.conf"))]


def _exists(written: str) -> bool:
    return os.path.exists(os.path.expanduser(written))


def _name(section: str, key: str) -> str:
    if section == "DEFAULT":
        return "" if "." in key else key
    return f"{section.lower()}.{key}" if section.lower() in SECTIONS else ""


_READERS: dict[str, Any] = {"number": values.duration, "boolean": values.boolean}


class Entry(NamedTuple):
    section: str
    key: str
    value: str
    line: int


def _read_ini(path: Path) -> list[Entry]:
    """Follow oslo.config's rules, which configparser cannot: a key may repeat.

    No error quotes its line, which may hold a secret.
    """
    found: list[tuple[str, str, list[str], int]] = []
    section, continuable = "", False
    for number, line in enumerate(map(str.rstrip, read_settings_text(path).split("\n")), 1):
        where = f"{path}, line {number}"
        if line.startswith((" ", "\t")):
            if not continuable:
                raise ConfigError(f"{where} is indented, but continues no value: unindent it")
            found[-1][2].append(line.lstrip())
            continue
        continuable = False
        if line.startswith("["):
            if not line.endswith("]") or line == "[]":
                raise ConfigError(f"{where}: a section's line must hold only [NAME]")
            section = line[1:-1]
        elif line and not line.startswith(("#", ";")):
            if not (match := _ASSIGNMENT.fullmatch(line)):
                raise ConfigError(f"{where} must have the form `key = value`")
            if not section:
                raise ConfigError(f"{where} is in no section: put [DEFAULT] above it")
            found.append((section, match[1].strip(), [_unquoted(match[2].strip())], number))
            continuable = True
    return [Entry(section, key, "\n".join(lines), at) for section, key, lines, at in found]


def _unquoted(value: str) -> str:
    return value[1:-1] if value.startswith(("'", '"')) and value[0] == value[-1] else value
