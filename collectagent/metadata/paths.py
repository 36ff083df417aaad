"""Dotted paths into a document: `rabbit.password`, `hosts.0.ip`, `"db.example.com".port`."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Optional

from collectagent.errors import ConfigError

Keys = tuple[str, ...]
Pattern = tuple[Optional[str], ...]  # None stands for `*`, so that a key "*" can be named too.

_QUOTED = r'"(?:[^"\\]|\\.)*"' + r"|'[^']*'"
_KEY = re.compile(rf"""{_QUOTED}|[^."'\s,\[\]]+(?: +[^."'\s,\[\]]+)*""")
_PLAIN = re.compile(r"[\w:@+=-][\w:@+=/-]*", re.ASCII)
_LIST_ITEM = re.compile(rf"(?:{_QUOTED}|[^,\s])+")


def parse(text: str) -> Pattern:
    keys: list[str | None] = []
    position = 0
    while match := _KEY.match(text, position):
        keys.append(_read_key(match.group(), text))
        if match.end() == len(text):
            return tuple(keys)
        if text[match.end()] != ".":
            break
        position = match.end() + 1
    raise _not_a_path(text)


def split_list(text: str) -> list[str]:
    """Split on the commas and spaces that are outside quotes."""
    return _LIST_ITEM.findall(text)


def show(pattern: Pattern) -> str:
    return ".".join(
        "*" if key is None else key if _PLAIN.fullmatch(key) else json.dumps(key) for key in pattern
    )


def overlaps(pattern: Pattern, keys: Keys) -> bool:
    """Whether a pattern and a path name the same place, or one leads to the other."""
    return all(wanted is None or wanted == key for wanted, key in zip(pattern, keys))


def children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def find(value: Any, pattern: Pattern, at: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Every place that the pattern names, with its value."""
    if not pattern:
        yield at, value
        return
    inside = children(value)
    for key in inside if pattern[0] is None else (pattern[0],):
        if key in inside:
            yield from find(inside[key], pattern[1:], (*at, key))


def lookup(value: Any, pattern: Pattern) -> Any:
    """The value at a path, or the list of values if it has a `*`. KeyError if there is none."""
    found = [value for _, value in find(value, pattern)]
    if not found:
        raise KeyError(show(pattern))
    return found if None in pattern else found[0]


def file_glob(written: str) -> str:
    """The glob over rendered files that is meant. `/etc/nova/` stands for all that is below it."""
    return posixpath.normpath("/" + written.lstrip("/") + "*" * written.endswith("/"))


def without(value: Any, places: Sequence[Pattern]) -> Any:
    """A copy without those paths. A list's item leaves a null, so that later ones keep theirs."""
    if not (places and isinstance(value, (dict, list))):
        return value
    kept = {}
    for key, child in children(value).items():
        below = [place[1:] for place in places if place[0] in (None, key)]
        if () not in below:
            kept[key] = without(child, below)
    return kept if isinstance(value, dict) else [kept.get(str(n)) for n in range(len(value))]


def fits(name: str, glob: str) -> bool:
    """Whether a glob names a file, or a directory above it."""
    return fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*")


def _read_key(written: str, path: str) -> str | None:
    if written == "*":
        return None
    if written[0] == "'":
        return written[1:-1]
    if written[0] != '"':
        if "*" in written:
            raise _not_a_path(path)
        return written
    try:
        return str(json.loads(written))
    except ValueError:
        raise _not_a_path(path) from None


def _not_a_path(text: str) -> ConfigError:
    return ConfigError(
        f"{text!r} is not a path: write keys with single dots between them, "
        'as in hosts.0.ip, hosts.*.ip or "db.example.com".port'
    )
