"""INI files by oslo.config's rules, which configparser cannot follow: a key may repeat."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from collectagent.errors import ConfigError
from collectagent.system.files import explain

_MAX_BYTES = 1024 * 1024
_ASSIGNMENT = re.compile(r"([^=:]+)[=:](.*)")


class Entry(NamedTuple):
    section: str
    key: str
    value: str
    line: int


def read(path: Path) -> list[Entry]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than the limit of 1 MiB")
    return parse(text, str(path))


def parse(text: str, origin: str) -> list[Entry]:
    """No error quotes its line, which may hold a secret."""
    found: list[tuple[str, str, list[str], int]] = []
    section, continuable = "", False
    for number, line in enumerate(map(str.rstrip, text.split("\n")), 1):
        where = f"{origin}, line {number}"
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
