"""A group's record in etcd, under /collectagent/rollout/GROUP/.

Each holder is the key `holders/ID`, the group's memory is `memory`, and every swap rewrites `turn`.
Agents that know only `holders/` and `turn` can share the group: they take a slot only if `turn` is
as they read it, and a swap needs every key to be as it was read.
"""

from __future__ import annotations

import contextlib
from urllib.parse import quote

from collectagent.cloud.route import Route
from collectagent.config.settings import Rollout
from collectagent.errors import DocumentError, Unavailable
from collectagent.metadata.document import Document, canonical, parse
from collectagent.rollout.gateway import Entry, Gateway
from collectagent.rollout.lock import Seen
from collectagent.system.control import Control

_LARGEST_HOLDER = 16 * 1024


class EtcdLock:
    """Its tag is the entries that were read."""

    def __init__(self, group: Rollout, route: Route, control: Control | None) -> None:
        self._etcd = Gateway(group, route, control)
        self._prefix = f"/collectagent/rollout/{quote(group.group, safe='')}/"
        self._holders = self._prefix + "holders/"
        self._memory = self._prefix + "memory"
        self._turn = self._prefix + "turn"

    def close(self) -> None:
        self._etcd.close()

    def read(self) -> Seen:
        return self._seen(self._etcd.read(self._prefix))

    def swap(self, seen: Seen, record: Document) -> Seen | None:
        entries: dict[str, Entry] = seen.tag or {}
        before, after = self._values(self._seen(entries).record), self._values(record)
        changes: dict[str, bytes | None] = {
            key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)
        }
        turn = entries[self._turn].revision if self._turn in entries else 0
        newest = max((entry.revision for entry in entries.values()), default=0)
        done, entries = self._etcd.transact(
            {self._turn: turn}, {**changes, self._turn: b""}, self._prefix, newest
        )
        return self._seen(entries) if done else None

    def _values(self, record: Document) -> dict[str, bytes]:
        holders = {self._holders + member: said for member, said in record["holders"].items()}
        documents = {**holders, self._memory: record["memory"]}
        return {key: canonical(document) for key, document in documents.items()}

    def _seen(self, entries: dict[str, Entry]) -> Seen:
        holders = {
            key.removeprefix(self._holders): _holder(entry.value)
            for key, entry in entries.items()
            if key.startswith(self._holders)
        }
        try:
            memory = parse(entries[self._memory].value) if self._memory in entries else {}
        except DocumentError as error:
            raise Unavailable(
                f"the key {self._memory} in etcd {error}: delete it, "
                "and the group forgets which versions it has passed and rejected",
                final=True,
            ) from None
        return Seen({"holders": holders, "memory": memory}, entries or None)


def _holder(value: bytes) -> Document:
    """An entry that cannot be read may stand for a broken server, so it holds a slot too."""
    with contextlib.suppress(DocumentError):
        if len(value) <= _LARGEST_HOLDER:
            return parse(value)
    return {}
