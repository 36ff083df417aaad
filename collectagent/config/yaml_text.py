"""Reading YAML without its guesses: `no` and `0123` stay the text that was typed."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from collectagent.errors import ConfigError
from collectagent.system.files import read_settings

_MAX_DEPTH = 5
_MOST_REPEATED = 100_000  # Values and characters that aliases may add.


def read_map(path: Path) -> dict[str, Any]:
    root = compose(read_settings(path), path)
    if root and repeats_too_much(root):
        raise ConfigError(f"{path} has aliases that repeat too much: write the values out")
    found = _plain(root, path, 0) if root else None
    if not isinstance(found or {}, dict):
        raise ConfigError(f"{path} must hold lines of the form `name: value`")
    return found or {}


def compose(data: bytes, path: Path) -> yaml.Node | None:
    """Parse YAML into nodes. That builds no value, so no tag or alias can do harm."""
    try:
        root: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line, problem = mistake_in(error)
        raise ConfigError(
            f"{path}, line {line}: not valid YAML ({problem}): indent with spaces, "
            "and quote a value that has special characters"
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{path} is not YAML text: save it as UTF-8") from None
    return root


def mistake_in(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """Give its line and its kind. PyYAML also quotes the line or an alias, which may be secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    return line, re.sub(r" '[^'<]{3,}'", "", error.problem or "")


def repeats_too_much(root: yaml.Node, most: int = _MOST_REPEATED) -> bool:
    """Say whether aliases add more than `most`. Nested, they make gigabytes of a kilobyte."""
    ahead, seen = [root], set()
    while ahead and most >= 0:
        node = ahead.pop()
        if node in seen:
            most -= 1 + len(node.value)
        seen.add(node)
        if isinstance(node, yaml.SequenceNode):
            ahead += node.value
        elif isinstance(node, yaml.MappingNode):
            ahead += itertools.chain.from_iterable(node.value)
    return most < 0


def _plain(node: yaml.Node, path: Path, depth: int) -> Any:
    where = f"{path}, line {node.start_mark.line + 1}"
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{where}: nested more deeply than any setting is")
    if not node.tag.startswith("tag:yaml.org"):
        raise ConfigError(f"{where}: YAML takes a leading ! for a tag: quote the value")
    if isinstance(node, yaml.ScalarNode):
        # `password: &x7` is an empty value with an anchor, which nobody means.
        if node.style is None and not node.value and node.end_mark.index > node.start_mark.index:
            raise ConfigError(f"{where}: YAML takes a leading & for an anchor: quote the value")
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, path, depth + 1) for item in node.value]
    found: dict[str, Any] = {}
    for key, value in node.value:
        name = str(_plain(key, path, depth + 1))
        if name in found:
            raise ConfigError(f"{path}, line {key.start_mark.line + 1}: {name} is set twice")
        found[name] = _plain(value, path, depth + 1)
    return found
