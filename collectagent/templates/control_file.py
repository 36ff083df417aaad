"""`<template>.oac`: how a rendered file is checked and written, and with what mode and owner.

It is read from YAML's nodes, which keep what os-apply-config's trees rely on: 400 is not '400',
and a key may be repeated.
"""

from __future__ import annotations

import contextlib
import grp
import pwd
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from collectagent.config import values
from collectagent.config.yaml_text import compose
from collectagent.errors import ConfigError, TemplateError
from collectagent.system.log import log
from collectagent.templates.rendered import IN_PLACE, Attributes

_MAX_BYTES = 64 * 1024
_OCTAL = re.compile(r"(?:0o)?([0-7]+)")
_MEANT_AS_OCTAL = ("400", "440", "444", "500")
_MEANT_AS_DECIMAL = (0o400, 0o500, 0o550, 0o555, 0o640, 0o644, 0o660, 0o664, 0o710, 0o711, 0o770)
_ACCOUNTS = ("owner", "group")
_SHELL_SYNTAX = re.compile(r"\|\|?|&&|[12]?>>?(&[12]|/dev/null)?|<")


def read(path: Path, *, accounts: bool = True, as_original: bool = False) -> Attributes:
    """Read a control file. Without `accounts`, its owner and group are passed over.

    `as_original` takes every bare mode for what os-apply-config does.
    """
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    found: dict[str, Any] = {}
    for name, node in _parse(path, data).items():
        if name not in _READERS:
            raise TemplateError(f"{path}: there is no key {name}: use {', '.join(_READERS)}")
        try:
            if name == "mode" and as_original and (number := _bare_mode(node)) is not None:
                found[name] = number
                if node.value in _MEANT_AS_OCTAL:
                    advice = "%s: mode %d is decimal, and gives %04o: write a leading 0 for octal"
                    log.warning(advice, path, number, number)
            elif accounts or name not in _ACCOUNTS:
                found[name] = _READERS[name](node)
        except ConfigError as error:
            raise TemplateError(f"{path}: {name}: {error}") from None
    return Attributes(**found)


def without_accounts(data: bytes) -> bytes:
    """Take the owner and group out of a control file. One that cannot be read stays as it is."""
    with contextlib.suppress(TemplateError, RecursionError):
        written = _parse(Path(), data)
        if written.keys() & _ACCOUNTS:
            tag = "tag:yaml.org,2002:"
            kept = [
                (yaml.ScalarNode(f"{tag}str", k), v)
                for k, v in written.items()
                if k not in _ACCOUNTS
            ]
            return str(yaml.serialize(yaml.MappingNode(f"{tag}map", kept))).encode()
    return data


def _parse(path: Path, data: bytes) -> dict[str, yaml.Node]:
    if len(data) > _MAX_BYTES:
        raise TemplateError(f"{path} is larger than the limit of {_MAX_BYTES // 1024} KiB")
    try:
        root = compose(data, path)
    except ConfigError as error:
        raise TemplateError(str(error)) from None
    if root is None or not root.value or root.tag.endswith(":null"):
        return {}
    is_map = isinstance(root, yaml.MappingNode)
    if not is_map or not all(isinstance(key, yaml.ScalarNode) for key, _ in root.value):
        raise TemplateError(f"{path} must hold lines of the form `mode: 0600`")
    return {key.value.lower().replace("-", "_"): value for key, value in root.value}


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or node.tag.endswith(":null"):
        raise ConfigError("must be text")
    return values.text(node.value)


def _number(node: yaml.Node) -> int | None:
    """Give the whole number that YAML 1.1 makes of a node, if it makes one."""
    if isinstance(node, yaml.ScalarNode) and node.tag.endswith(":int"):
        with contextlib.suppress(ValueError, IndexError):
            return int(yaml.constructor.SafeConstructor().construct_yaml_int(node))
    return None


def _bare_mode(node: yaml.Node) -> int | None:
    number = _number(node)
    return number if number is not None and 0 <= number <= 0o777 else None


def _mode(node: yaml.Node) -> int:
    """Without a leading 0, some people mean octal, and programs that write YAML mean decimal."""
    if (number := _bare_mode(node)) is not None and node.value not in _MEANT_AS_OCTAL:
        if re.fullmatch("[1-7][0-7]*", node.value) and number not in _MEANT_AS_DECIMAL:
            raise ConfigError(
                f"{number} may be octal or decimal: write 0{number} for the one, "
                f"or {number:04o} for the other"
            )
        return number
    digits = _OCTAL.fullmatch(_text(node))
    kind, mode = divmod(int(digits[1], 8), 0o10000) if digits else (-1, 0)
    if kind << 12 == stat.S_IFLNK:
        raise ConfigError("120000 asks for a symlink, and a template makes only a regular file")
    if kind << 12 not in (0, stat.S_IFREG):
        raise ConfigError("must be octal digits from 0000 to 7777, as in 0600")
    return mode


def _account(
    kind: str, by_name: Callable[[str], Any], by_id: Callable[[int], Any]
) -> Callable[[yaml.Node], int]:
    def find(node: yaml.Node) -> int:
        name, number = _text(node), _number(node)
        if number is None:
            with contextlib.suppress(KeyError):
                return int(by_name(name)[2])
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            return int(by_id(int(name) if number is None else number)[2])
        raise ConfigError(
            f"there is no {kind} {name} on this machine: make it in a hook that has "
            "`# collectagent-stage: prepare`, which runs before the templates"
        )

    return find


def _validator(node: yaml.Node) -> tuple[str, ...]:
    is_list = isinstance(node, yaml.SequenceNode)
    words = values.command([_text(item) for item in node.value] if is_list else _text(node))
    if not is_list and (syntax := next(filter(_SHELL_SYNTAX.fullmatch, words), None)):
        raise ConfigError(f"no shell runs it, so {syntax} would be an argument: use sh -c '...'")
    return words


def _word(*words: str) -> Callable[[yaml.Node], str]:
    return lambda node: values.one_of(*words)(re.sub("[_ ]", "-", _text(node)))


_READERS: dict[str, Callable[[yaml.Node], Any]] = {
    "mode": _mode,
    "owner": _account("user", pwd.getpwnam, pwd.getpwuid),
    "group": _account("group", grp.getgrnam, grp.getgrgid),
    "allow_empty": lambda node: values.boolean(_text(node)),
    "validate": _validator,
    "missing_keys": _word("warn", "fail"),
    "write": _word("replace", IN_PLACE),
}
