"""A group's lock: one record, which a member reads, and swaps if nobody has changed it since.

A store knows nothing of turns. Those rules are in `core`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from collectagent.errors import Unavailable
from collectagent.metadata.document import Document

_MOST_RACES = 50  # Each one that is lost has been won by another member.


class Seen(NamedTuple):
    record: Document  # {"holders": {member: {...}}, "memory": {...}}, always with both keys.
    tag: Any  # The store's own. None if it has no record: none was written, or it was deleted.


class Lock(Protocol):
    """Every failure is Unavailable, which is final if only a person can mend it."""

    def read(self) -> Seen:
        """The record as it is now."""

    def swap(self, seen: Seen, record: Document) -> Seen | None:
        """The record as written, or None if the store has changed since `seen`.

        Every swap changes the tag, so a request that arrives late or twice does nothing. A swap
        that raised may still have happened. So may one that gave None, since a request whose
        reply is lost is sent again, and then meets its own write.
        """

    def close(self) -> None:
        """Drop the connections. The next call opens new ones."""


def amend(
    lock: Lock, change: Callable[[Document, bool], Document | None]
) -> tuple[Document, Document]:
    """The record as it was first found, and as it is after the change.

    `change` is given the record, and whether a race has been lost. It returns None to leave it.
    """
    first = seen = lock.read()
    for races in range(_MOST_RACES):
        if (record := change(seen.record, bool(races))) is None:
            return first.record, seen.record
        if written := lock.swap(seen, record):
            return first.record, written.record
        seen = lock.read()
    raise Unavailable(f"other servers changed the group first, {_MOST_RACES} times in a row")


def empty_record() -> Document:
    return {"holders": {}, "memory": {}}
