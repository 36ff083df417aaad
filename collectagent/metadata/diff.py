"""What differs between two documents, by path, and holding what does not only once."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from collectagent.metadata import paths
from collectagent.metadata.document import SCALARS, canonical
from collectagent.metadata.paths import Keys, Pattern

ABSENT: Any = object()  # Unlike None, which is JSON's null.
EVERYTHING: tuple[Pattern, ...] = ((),)


class Change(NamedTuple):
    keys: Keys
    old: Any
    new: Any

    @property
    def path(self) -> str:
        return paths.show(self.keys)

    @property
    def kind(self) -> str:
        return "added" if self.old is ABSENT else "removed" if self.new is ABSENT else "changed"

    def as_json(self) -> dict[str, Any]:
        old, new = (None if side is ABSENT else side for side in (self.old, self.new))
        return {"path": self.path, "kind": self.kind, "old": old, "new": new}


def diff(old: Any, new: Any, at: Keys = ()) -> Iterator[Change]:
    """Yield what differs, which is nothing exactly when the canonical forms are equal."""
    if type(old) is not type(new):  # Python's own == takes True for 1, and 1 for 1.0.
        yield Change(at, old, new)
    elif isinstance(old, (dict, list)):
        for key, before, after in _pairs(old, new):
            if not is_same(before, after):
                yield from diff(before, after, (*at, key))
    elif old != new or (isinstance(old, float) and repr(old) != repr(new)):
        yield Change(at, old, new)


def is_same(old: Any, new: Any) -> bool:
    """Whether the canonical forms are equal."""
    return old is new or (old == new and _same_types(old, new))


def narrow(
    changes: Iterable[Change], watch: Sequence[Pattern], ignore: Sequence[Pattern]
) -> Iterator[Change]:
    """The parts of the changes that are watched and not ignored."""
    for change in changes:
        depth = len(change.keys)
        watching = [pattern for pattern in watch if paths.overlaps(pattern, change.keys)]
        ignoring = [pattern for pattern in ignore if paths.overlaps(pattern, change.keys)]
        for ignored in ignoring:
            if len(ignored) <= depth:
                watching = [pattern for pattern in watching if _names(pattern, ignored)]
        if not watching:
            continue
        whole = any(len(pattern) <= depth for pattern in watching)
        if whole and not any(_occurs(ignored[depth:], change) for ignored in ignoring):
            yield change
            continue
        inside = (
            part
            for key, before, after in _pairs(change.old, change.new)
            for part in diff(before, after, (*change.keys, key))
        )
        yield from narrow(inside, watching, ignoring)
        if whole:
            yield from _outside_containers(change)


def _same_types(old: Any, new: Any) -> bool:
    """Whether two values that == takes for equal really are. Far quicker than a diff of them."""
    if type(old) is not type(new):
        return False
    if not isinstance(old, (dict, list)):
        return not isinstance(old, float) or repr(old) == repr(new)
    for key, child in old.items() if isinstance(old, dict) else enumerate(old):
        if type(child) is not str and child is not new[key] and not _same_types(child, new[key]):
            return False
    return True


def _pairs(old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    before, after = paths.children(old), paths.children(new)
    keys = {**before, **after}
    for key in sorted(keys) if isinstance(old, dict) or isinstance(new, dict) else keys:
        yield key, before.get(key, ABSENT), after.get(key, ABSENT)


def _names(watched: Pattern, ignored: Pattern) -> bool:
    """Whether a watch asks for an ignored path by name, and not through a parent or a `*`."""
    last = len(ignored) - 1
    return len(watched) > last and (watched[last] is not None or ignored[last] is None)


def _occurs(pattern: Pattern, change: Change) -> bool:
    sides = (change.old, change.new)
    return bool(pattern) and any(next(paths.find(side, pattern), None) for side in sides)


def _outside_containers(change: Change) -> Iterator[Change]:
    """Yield the scalar that a container replaced or gave way to, which no child's change shows."""
    old, new = (ABSENT if isinstance(s, (dict, list)) else s for s in (change.old, change.new))
    if old is not ABSENT or new is not ABSENT:
        yield Change(change.keys, old, new)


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
    is_ready = in_order or type(value) in SCALARS
    return value if is_ready else json.loads(canonical(value))
