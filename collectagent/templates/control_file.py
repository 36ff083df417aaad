"""`<template>.oac`: the mode and owner of a rendered file, and whether it may be empty."""

from __future__ import annotations

import grp
import pwd
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from collectagent.config import values
from collectagent.errors import ConfigError
from collectagent.system.log import log
from collectagent.templates.error import TemplateError
from collectagent.templates.rendered import Attributes

_MAX_BYTES = 64 * 1024
_OCTAL = re.compile(r"(?:0o?)?([0-7]{3})")
_DECIMAL_MODE = re.compile(rb"^mode *: *([1-7][0-7]{2})\b", re.MULTILINE | re.IGNORECASE)


def read(path: Path) -> Attributes:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    found: dict[str, Any] = {}
    for key, value in _parse(path, data).items():
        name = str(key).lower().replace("-", "_")
        if name not in _READERS:
            raise TemplateError(f"{path}: there is no key {key}: use {', '.join(_READERS)}")
        try:
            found[name] = _READERS[name](value)
        except ConfigError as error:
            raise TemplateError(f"{path}: {name}: {error}") from None
    if (typed := _DECIMAL_MODE.search(data)) and found.get("mode") == int(typed[1]):
        # Trees rely on both readings, so it cannot be refused.
        advice = "%s: mode %d is decimal, and gives %04o: write a leading 0 for octal"
        log.warning(advice, path, found["mode"], found["mode"])
    return Attributes(**found)


def _parse(path: Path, data: bytes) -> dict[Any, Any]:
    if len(data) > _MAX_BYTES:
        raise TemplateError(f"{path} is larger than the limit of {_MAX_BYTES // 1024} KiB")
    try:
        written = yaml.safe_load(data) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TemplateError(f"{path}, line {line}: not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise TemplateError(f"{path} is not YAML text: save it as UTF-8") from None
    if not isinstance(written, dict):
        raise TemplateError(f"{path} must hold lines of the form `mode: 0600`")
    return written


def _mode(value: Any) -> int:
    if isinstance(value, str) and (digits := _OCTAL.fullmatch(value.strip())):
        return int(digits[1], 8)
    if type(value) is not int or not 0 <= value <= 0o777:
        raise ConfigError("must be from 0000 to 0777, with its leading 0, as in 0600")
    return value


def _boolean(value: Any) -> bool:
    return value if isinstance(value, bool) else values.boolean(values.text(value))


def _account(
    kind: str, by_name: Callable[[str], Any], by_id: Callable[[int], Any]
) -> Callable[[Any], int]:
    def find(value: Any) -> int:
        name = values.text(value)
        try:
            return int(by_name(name)[2] if isinstance(value, str) else by_id(int(name))[2])
        except (KeyError, ValueError, OverflowError):
            if isinstance(value, str) and name.isascii() and name.isdigit():
                return find(int(name))
            raise ConfigError(f"there is no {kind} {name} on this machine") from None

    return find


_READERS: dict[str, Callable[[Any], Any]] = {
    "mode": _mode,
    "owner": _account("user", pwd.getpwnam, pwd.getpwuid),
    "group": _account("group", grp.getgrnam, grp.getgrgid),
    "allow_empty": _boolean,
}
