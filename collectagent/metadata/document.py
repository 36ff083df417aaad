"""Metadata documents: reading one, merging several, and their canonical form and digest."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from collectagent.errors import DocumentError

Document = dict[str, Any]

BLOCK = "os-collect-config"  # The key under which metadata supplies settings.
SCALARS = {str, int, float, bool, type(None)}
MAX_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # Three bytes of JSON can take seventy of memory.
TOO_BIG = f"is larger than the limit of {MAX_BYTES // 1024**2} MiB"
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY = f"has more than the limit of {MAX_VALUES:,} values"
TOO_HUNGRY = "needs more memory than this process may use"

_SLICE = 256 * 1024


def parse(text: bytes | str, *, envelope: int = 0) -> Document:
    """Read a JSON object. The outer `envelope` levels do not count towards the depth limit."""
    if len(text) > MAX_BYTES:
        raise DocumentError(TOO_BIG)
    try:
        if _has_too_many_values(text):
            raise DocumentError(TOO_MANY)
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except MemoryError:
        raise DocumentError(TOO_HUNGRY) from None
    except RecursionError:
        raise DocumentError(TOO_DEEP) from None
    except UnicodeError:
        raise DocumentError("is not UTF-8 text") from None
    except ValueError as error:
        raise DocumentError(f"is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise DocumentError("is JSON, but not an object")
    if any(islice(levels(value), MAX_DEPTH + envelope, None)):
        raise DocumentError(TOO_DEEP)
    return value


def canonical(value: Any) -> bytes:
    """The same bytes for the same data, whatever its key order, spacing or escapes."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), check_circular=False).encode()


def digest(value: Any) -> str:
    return digest_bytes(canonical(value))


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def as_text(value: Any) -> str:
    """Give a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


def _has_too_many_values(text: bytes | str) -> bool:
    """Count the values before parsing, by the commas and opening brackets outside strings."""
    if len(text) <= MAX_VALUES:
        return False
    data = text if isinstance(text, bytes) else text.encode(errors="replace")
    if len(data) - len(data.translate(None, b",[{")) <= MAX_VALUES:  # Even with those inside.
        return False
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    values = quotes = 0
    for start in range(0, len(data), _SLICE):
        pieces = data[start : start + _SLICE].split(b'"')
        values += sum(map(b"".join(pieces[quotes % 2 :: 2]).count, b",[{"))
        quotes += len(pieces) - 1
        if values > MAX_VALUES:
            return True
    return False


def levels(container: Any) -> Iterator[list[Any]]:
    """Yield the maps and lists at each depth of a map or a list, beginning with itself."""
    level = [container]
    while level:
        yield level
        level = [
            child
            for children in map(values_of, level)
            if not SCALARS.issuperset(map(type, children))  # Most hold only those.
            for child in children
            if isinstance(child, (dict, list))
        ]


def values_of(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def merge(documents: Iterable[Document]) -> Document:
    """Merge the documents in order. None is changed, though the result shares parts with them."""
    merged: Document = {}
    for document in documents:
        for key, value in document.items():
            earlier = merged.get(key)
            both_maps = isinstance(earlier, dict) and isinstance(value, dict)
            merged[key] = merge([merged[key], value]) if both_maps else value
    return merged
