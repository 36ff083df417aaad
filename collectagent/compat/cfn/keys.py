"""Dotted keys in the tools' own spelling. They reach into maps only, and have no wildcard."""

from __future__ import annotations

import re
from typing import Any

from collectagent.metadata.paths import Keys


def split_escaped(text: str) -> Keys:
    r"""AWS writes a dot inside a key as `\.`."""
    return tuple(key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", text)) if text else ()


def split_quoted(text: str) -> Keys:
    """Heat puts single quotes round a key that has a dot."""
    return tuple(quoted or bare for quoted, bare in re.findall(r"'([^']+)'(?![^.])|([^.]+)", text))


def value_at(value: Any, keys: Keys) -> Any:
    """Find a value, or None. Unlike the real tools, this takes 0, false and "" for values."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
