"""Telling a late message from a new one.

Heat posts a server's metadata once for each deployment, from concurrent workers, so an older
version often arrives after a newer one. Messages carry no version. But a deployment's id is never
used twice, so a message that only undoes what has just happened is an older one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Seconds by which a message may be late. A deployment that really is removed so soon after it
# came stays listed until the next message, which does less harm than never seeing one.
LATEST = 10


class Seen(NamedTuple):
    listed: Sequence[str] = ()  # The ids of the deployments in the newest version.
    moved: Mapping[str, float] = {}  # When each id that has just come or gone did so.

    def after(self, ids: set[str], posted: float) -> Seen | None:
        """None if the message that lists these ids has been overtaken."""
        recent = {name: at for name, at in self.moved.items() if abs(posted - at) <= LATEST}
        moving = ids.symmetric_difference(self.listed)
        if moving and moving <= recent.keys():
            return None
        return Seen(sorted(ids), recent | dict.fromkeys(moving, posted))
