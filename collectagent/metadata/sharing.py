"""Versions of a document that hold what they have in common only once."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from collectagent.metadata.diff import is_same
from collectagent.metadata.document import canonical

_READ_BACK_AS_THEY_ARE = (str, int, float, bool, type(None))


def sharing(value: Any, others: Sequence[Any], *, in_order: bool = False) -> Any:
    """The value as its canonical form reads back, made of the others' parts where they fit.

    The others must have been read back from that form too, and so has a value that is `in_order`.
    A shared part takes no more memory, and no time in a diff or in the search for secrets.
    """
    for other in others:
        if is_same(value, other):
            return other
    maps = [other for other in others if isinstance(other, dict)]
    if maps and isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {
            key: sharing(value[key], [each[key] for each in maps if key in each], in_order=in_order)
            for key in sorted(value)
        }
    is_ready = in_order or type(value) in _READ_BACK_AS_THEY_ARE
    return value if is_ready else json.loads(canonical(value))
