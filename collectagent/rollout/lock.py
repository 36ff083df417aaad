"""A group's lock: one record, which a member reads, and swaps if nobody has changed it since.

A store knows nothing of turns. Those rules are in `core`.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from collectagent.metadata.document import Document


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


def empty_record() -> Document:
    return {"holders": {}, "memory": {}}
