"""The rules by which the members of a group take turns, on the one record that they share.

The record has an entry for each holder of a slot, and a memory of the versions that have passed
and of those that were rejected. It holds digests and reasons, and never a value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from collectagent.core.words import brief, when
from collectagent.metadata.document import Document

_LONGEST_WORDS = 400
_LONGEST_ID = 100
_MOST_PASSED = 20
_MOST_VERDICTS = 200
_YEAR_10000 = 253_402_300_800


class Holder(NamedTuple):
    """A member that has a slot. Release 22e99f4 reads and writes the four fields after the id."""

    id: str
    since: float = 0  # Like `spoke`, by the holder's clock.
    doing: str = "its entry cannot be read"
    failed: bool = False
    at_once: int = 0
    version: str = ""
    phase: str = ""
    spoke: float = 0

    @property
    def description(self) -> str:
        """One line of bounded length, which stays the same until the holder says something new."""
        since = f" since {when(self.since)}" if self.since else ""
        return (
            f"{brief(self.id, _LONGEST_ID)} holds a slot{since}"
            f"{' and has failed' if self.failed else ''}: {brief(self.doing, _LONGEST_WORDS)}"
        ).removesuffix(": ")


class Blame(NamedTuple):
    """A member's verdict on a version. It ends when that member passes on it, or is released."""

    version: str
    by: str
    why: str
    at: float

    @property
    def description(self) -> str:
        who, why = brief(self.by, _LONGEST_ID), brief(self.why, _LONGEST_WORDS)
        return f"{who} has rejected version {self.version[:12]}: {why}"


class Claim(NamedTuple):
    """What a member wants the record to say of it."""

    member: str
    # `ask` is for a slot to change with, and `keep` for one that is in use. `look` takes none.
    kind: Literal["look", "ask", "keep", "free"]
    version: str = ""
    at_once: int = 1
    doing: str = ""
    failed: bool = False
    phase: str = ""
    is_sure: bool = False  # No earlier request of this member can still be on its way.
    speak_every: float = 60
    stamp: str = ""
    passed: str = ""
    blame: Mapping[str, str] = {}


class Group(NamedTuple):
    holders: Sequence[Holder] = ()  # The oldest first.
    passes: Mapping[str, int] = {}  # By version, the latest last.
    verdicts: Sequence[Blame] = ()
    released: Sequence[str] = ()  # Members that an operator has let go, until they have heard.
    stamp: str = ""  # Given when the record is made.

    @classmethod
    def of(cls, record: Document) -> Group:
        """Anybody may have written the record, so nothing in it is taken on trust."""
        memory = record["memory"]
        holders = (_holder(member, entry) for member, entry in record["holders"].items())
        return cls(
            sorted(holders, key=lambda holder: holder.since),
            dict(_rows(memory, "passes", ("", 0))),
            [Blame(*row) for row in _rows(memory, "verdicts", ("", "", "", 0.0))],
            [member for (member,) in _rows(memory, "released", ("",))],
            str(memory.get("stamp") or ""),
        )

    def holder(self, member: str) -> Holder | None:
        return next((holder for holder in self.holders if holder.id == member), None)

    def limit(self, at_once: int) -> int:
        """How many slots there are for a member with this `at_once`: the most careful decides."""
        return min([at_once, *(holder.at_once for holder in self.holders if holder.at_once)])

    def against(self, member: str, version: str) -> Blame | None:
        """The verdict that keeps a member from a version. One who has rejected it may try again."""
        found = [verdict for verdict in self.verdicts if verdict.version == version]
        return found[0] if found and all(verdict.by != member for verdict in found) else None

    def allows(self, claim: Claim) -> bool:
        """Whether a holder may go on to a version. The first to try one is alone with it."""
        own = self.holder(claim.member)
        trying = sum(holder.version == claim.version for holder in self.holders)
        has_room = trying <= self.passes.get(claim.version, 0)
        is_its_own = own is not None and own.version == claim.version
        return not self.against(claim.member, claim.version) and (has_room or is_its_own)

    def admits(self, claim: Claim) -> bool:
        """Whether a member that is not listed gets a slot."""
        limit = self.limit(claim.at_once)
        if claim.kind == "keep":
            return len(self.holders) < limit
        has_room = len(self.holders) < min(limit, 1 + self.passes.get(claim.version, 0))
        return has_room and self.allows(claim) and claim.stamp in ("", self.stamp)

    def dismisses(self, claim: Claim) -> bool:
        """A released member that is healthy again does not bring its slot and its verdict back."""
        return claim.member in self.released and claim.phase == "rejected"


def amended(record: Document, claim: Claim, time: float) -> Document | None:
    """The record with the claim in it, or None if there is nothing to write."""
    group = Group.of(record)
    if claim.kind == "look" or group.dismisses(claim):
        return None
    own, holders = group.holder(claim.member), dict(record["holders"])
    remembered = _with_results(group, claim, time)
    is_listed = claim.kind != "free" and (own is not None or group.admits(claim))
    if is_listed:
        holders[claim.member] = _entry(group, claim, time)
    else:
        holders.pop(claim.member, None)
    # Even the same words are written again, to void a request that is still on its way.
    must_void = not claim.is_sure and (is_listed or claim.kind == "free")
    if holders == record["holders"] and remembered == group and not must_void:
        return None
    stamp = group.stamp or f"{time:.3f}"
    return {"holders": holders, "memory": _memory(remembered._replace(stamp=stamp))}


def released(record: Document, member: str) -> Document | None:
    """The record without a member's slot and verdicts, or None if it has neither."""
    group = Group.of(record)
    verdicts = [verdict for verdict in group.verdicts if verdict.by != member]
    if verdicts == group.verdicts and not group.holder(member):
        return None
    told = [*(other for other in group.released if other != member), member][-_MOST_PASSED:]
    return {
        "holders": {other: entry for other, entry in record["holders"].items() if other != member},
        "memory": _memory(group._replace(verdicts=verdicts, released=told)),
    }


def is_same_group(one: Document, other: Document) -> bool:
    """Compare two sets of settings. Lists of URLs that have one in common lead to one cluster."""
    is_same_etcd = one["etcd"] == other["etcd"] or not set(one["etcd"]).isdisjoint(other["etcd"])
    return is_same_etcd and all(one[name] == other[name] for name in ("group", "s3"))


def _with_results(group: Group, claim: Claim, time: float) -> Group:
    member, passes = claim.member, dict(group.passes)
    known = {verdict.version for verdict in group.verdicts if verdict.by == member}
    verdicts = [v for v in group.verdicts if (v.by, v.version) != (member, claim.passed)]
    verdicts += [
        Blame(version, member, brief(why, _LONGEST_WORDS), float(time))
        for version, why in claim.blame.items()
        if version not in known and version != claim.passed
    ]
    # It is counted by the write that frees the slot, and so only once.
    if claim.passed and claim.kind == "free" and group.holder(member):
        passes[claim.passed] = passes.pop(claim.passed, 0) + 1
    return group._replace(
        passes=dict(list(passes.items())[-_MOST_PASSED:]),
        verdicts=verdicts[-_MOST_VERDICTS:],
        released=[other for other in group.released if other != member],
    )


def _entry(group: Group, claim: Claim, time: float) -> Document:
    own = group.holder(claim.member) or Holder(claim.member)
    said = own._replace(
        since=own.since or time,
        doing=brief(claim.doing, _LONGEST_WORDS),
        failed=claim.failed,
        at_once=claim.at_once,
        version=claim.version if claim.version and group.allows(claim) else own.version,
        phase=claim.phase,
    )
    if said != own or not 0 <= time - own.spoke < claim.speak_every:
        said = said._replace(spoke=time)
    return dict(zip(Holder._fields[1:], said[1:]))


def _holder(member: str, entry: Document) -> Holder:
    """An entry that cannot be read may stand for a broken server, so it holds a slot too."""
    blank = Holder(member, 0.0, spoke=0.0)
    sound = {k: entry[k] for k in Holder._fields[1:] if _is_like(entry.get(k), getattr(blank, k))}
    return blank._replace(**sound)


def _rows(memory: Document, name: str, sample: Sequence[Any]) -> list[Any]:
    rows = memory.get(name)
    return [
        row
        for row in (rows if isinstance(rows, list) else ())
        if isinstance(row, list) and len(row) == len(sample) and all(map(_is_like, row, sample))
    ]


def _is_like(value: Any, sample: Any) -> bool:
    if isinstance(sample, (str, bool)):
        return type(value) is type(sample)
    return type(value) in (int, type(sample)) and 0 <= value < _YEAR_10000


def _memory(group: Group) -> Document:
    return {
        "passes": [list(row) for row in group.passes.items()],
        "verdicts": [list(verdict) for verdict in group.verdicts],
        "released": [[member] for member in group.released],
        "stamp": group.stamp,
    }
