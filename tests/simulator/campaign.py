"""Running seeds, and counting the transitions that they reach."""

import traceback
from unittest import mock

from collectagent.core import slots
from collectagent.core.phases import CHANGE, SLOT
from tests.simulator.books import Broken
from tests.simulator.fleet import Fleet


class _Counting(dict):
    def __init__(self, reached):
        super().__init__(SLOT)
        self._reached = reached

    def get(self, key, default=None):
        if key in self:
            self._reached[key] += 1
        return super().get(key, default)


def simulate(seed, reached):
    """The story of a fleet that has broken a promise, or None."""
    fleet = Fleet(seed, reached)
    try:
        with mock.patch.object(slots, "SLOT", _Counting(reached)):
            fleet.live()
    except Broken as error:
        return f"{fleet.story()}\nseed {seed}: {error}"
    except Exception as error:
        return f"{fleet.story()}\n{traceback.format_exc()}seed {seed}: {error!r}"
    return None


def never_reached(reached):
    rows = [(phase, condition) for phase, rows in CHANGE.items() for condition, _ in rows]
    return [row for row in (*rows, *SLOT) if not reached[row]]
