"""A group's slots: who may take one, and the transactions that take and free them.

Under /collectagent/rollout/GROUP/, each holder has the key holders/ID, and every take and every
release rewrites the key `turn`. A write is guarded by the revisions that were read before it, so
it does nothing if it has lost a race, arrives twice, or arrives after a later one.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from collectagent.cloud.route import Route
from collectagent.config.settings import Rollout
from collectagent.errors import Unavailable
from collectagent.rollout.gateway import Entry, Gateway
from collectagent.rollout.holder import Holder
from collectagent.system.control import Control

_MOST_RACES = 50  # Each one that is lost has been won by another member.


class Turn(NamedTuple):
    taken: bool
    holders: tuple[Holder, ...]  # The oldest first. They include a member that has taken a slot.


class Semaphore:
    """Every failure is Unavailable. A take or a release that has failed may still have happened."""

    def __init__(
        self, settings: Rollout, route: Route | None = None, control: Control | None = None
    ) -> None:
        self._settings = settings
        self._etcd = Gateway(settings, route or Route(), control)
        self._prefix = f"/collectagent/rollout/{quote(settings.group, safe='')}/"
        self._slots, self._turn = self._prefix + "holders/", self._prefix + "turn"
        # The slots that we wrote last. No request that is still on its way can change these.
        self._settled: dict[str, Entry] = {}

    def close(self) -> None:
        self._etcd.close()

    def holders(self) -> tuple[Holder, ...]:
        return self._holders(self._read())

    def take(self, member: str, doing: str, *, failed: bool = False) -> Turn:
        """A holder keeps its slot, and updates what it says. Waiting or repeating is one read."""
        slot, entries = self._slots + member, self._read()
        for _ in range(_MOST_RACES):
            holders = self._holders(entries)
            own = next((holder for holder in holders if holder.id == member), None)
            if not own and len(holders) >= limit(holders, self._settings.at_once):
                return Turn(False, holders)
            since = (own and own.since) or time.time()
            said = Holder(member, since, doing, failed, self._settings.at_once).entry
            if own and entries[slot] == self._settled.get(slot) and entries[slot].value == said:
                return Turn(True, holders)
            # Even the same words are written again, to void a release that is still on its way.
            changes = {slot: said} if own else {slot: said, self._turn: b""}
            done, entries = self._write(slot, changes, _revisions(entries, *changes))
            if done:
                self._settled[slot] = entries[slot]
                return Turn(True, self._holders(entries))
        raise self._crowded()

    def free(self, member: str) -> bool:
        """Returns once etcd has confirmed that the slot is gone, and says whether there was one."""
        slot, entries, held = self._slots + member, self._read(), False
        for _ in range(_MOST_RACES):
            held = held or slot in entries
            # Even with no slot the turn moves on, to void a take that is still on its way.
            changes = {slot: None, self._turn: b""}
            done, entries = self._write(slot, changes, _revisions(entries, slot))
            if done:
                return held
        raise self._crowded()

    def _read(self) -> dict[str, Entry]:
        if not (self._settings.etcd and self._settings.group):
            missing = "rollout.group" if self._settings.etcd else "rollout.etcd"
            raise Unavailable(
                f"a rollout needs {missing}: set that in the settings file or in the metadata",
                final=True,
            )
        return self._etcd.read(self._prefix)

    def _write(
        self, slot: str, changes: Mapping[str, bytes | None], guards: Mapping[str, int]
    ) -> tuple[bool, dict[str, Entry]]:
        self._settled.pop(slot, None)
        return self._etcd.transact(guards, changes, self._prefix)

    def _holders(self, entries: Mapping[str, Entry]) -> tuple[Holder, ...]:
        found = (
            Holder.from_entry(key.removeprefix(self._slots), entry.value)
            for key, entry in entries.items()
            if key.startswith(self._slots)
        )
        return tuple(sorted(found, key=lambda holder: holder.since))

    def _crowded(self) -> Unavailable:
        return Unavailable(
            f"other servers changed the group {self._settings.group} first, "
            f"{_MOST_RACES} times in a row: try again"
        )


def limit(holders: tuple[Holder, ...], at_once: int) -> int:
    """How many slots there are for a member with this `at_once`: the most careful one decides."""
    return min([at_once, *(holder.at_once for holder in holders if holder.at_once)])


def is_same_group(one: Rollout, other: Rollout) -> bool:
    """Lists of URLs that have one in common lead to one cluster."""
    is_same_etcd = one.etcd == other.etcd or not set(one.etcd).isdisjoint(other.etcd)
    return is_same_etcd and one.group == other.group


def _revisions(entries: Mapping[str, Entry], *keys: str) -> dict[str, int]:
    return {key: entries[key].revision if key in entries else 0 for key in keys}
