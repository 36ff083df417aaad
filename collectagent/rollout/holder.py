"""A server that holds a slot, and the entry in which it says so."""

from __future__ import annotations

import time
from typing import NamedTuple

from collectagent.errors import DocumentError
from collectagent.metadata.document import canonical, parse
from collectagent.system.log import mask, one_line

_LONGEST_DOING = 400
_LONGEST_ID_SHOWN = 100
_LARGEST_ENTRY = 16 * 1024
_YEAR_10000 = 253_402_300_800


class Holder(NamedTuple):
    """`since` is by the holder's clock. It and `at_once` are 0 if the entry cannot be read."""

    id: str
    since: float
    doing: str
    failed: bool
    at_once: int

    @classmethod
    def from_entry(cls, member: str, entry: bytes) -> Holder:
        """An entry that cannot be read may stand for a broken server, so it holds a slot too."""
        try:
            said = parse(entry) if len(entry) <= _LARGEST_ENTRY else {}
        except DocumentError:
            said = {}
        since, doing, failed, at_once = map(said.get, ("since", "doing", "failed", "at_once"))
        if (
            isinstance(since, (int, float))
            and 0 <= since < _YEAR_10000
            and isinstance(doing, str)
            and isinstance(failed, bool)
            and isinstance(at_once, int)
            and at_once > 0
        ):
            return cls(member, since, doing, failed, at_once)
        return cls(member, 0, "its entry in etcd cannot be read", False, 0)

    @property
    def entry(self) -> bytes:
        """The whole group reads it, so it has no secrets."""
        doing = _shortened(mask(self.doing), _LONGEST_DOING)
        return canonical(
            {"since": self.since, "doing": doing, "failed": self.failed, "at_once": self.at_once}
        )

    @property
    def description(self) -> str:
        """One line of bounded length, which stays the same until the holder says something new."""
        since = time.strftime(" since %Y-%m-%d %H:%M:%S UTC", time.gmtime(self.since))
        return (
            f"{_shown(self.id, _LONGEST_ID_SHOWN)} holds a slot{since if self.since else ''}"
            f"{' and has failed' if self.failed else ''}: {_shown(self.doing, _LONGEST_DOING)}"
        ).removesuffix(": ")


def _shown(text: str, longest: int) -> str:
    return _shortened(one_line(mask(text)), longest)


def _shortened(text: str, longest: int) -> str:
    """A failure's first words name the step, and its last say the most."""
    if len(text) <= longest:
        return text
    gap = " [...] "
    half = (longest - len(gap)) // 2
    return text[:half] + gap + text[-half:]
