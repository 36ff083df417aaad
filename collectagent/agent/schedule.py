"""When the next cycle comes.

It keeps no clock, so a simulation can drive it as the service does.
"""

from __future__ import annotations

import math
import random
from typing import NamedTuple

from collectagent.config.settings import Settings

_LOCK_RETRY = 0.2
_POLLS_AFTER_DEPLOYMENT = 7  # At the fastest pace, while Heat readies the next one.
_MOST_ACTIVE_IN_A_ROW = 5  # Beyond that, it is a value that changes by itself.

# Each pause is multiplied by a random number from one of these ranges.
_STEADY = (0.9, 1.1)
_SCATTER = (0.5, 1.5)  # While slowing down: gives each server its own place in the interval.
_OUTAGE = (1.0, 1.3)  # Spares the API, yet has a fleet back well within two intervals.
_LATE = (1.0, 1.5)  # A hook that fails on a whole fleet must not keep that fleet in step.
_LOOK = (0.8, 1.2)


class Pace(NamedTuple):
    """What the last cycle means for the time of the next."""

    failed_poll: bool = False
    active: bool = False  # Something has changed, or been applied, or been signalled.
    deployed: bool = False  # A deployment was answered, so its dependants are about to appear.
    wake_in: float = math.inf  # A retry, or the end of `fail_after`, comes then.
    look_in: float = math.inf  # A cycle without a poll is due then.
    polled: bool = True
    locked: bool = False  # Another agent was in the middle of its own cycle.


class Schedule:
    """The pause starts from `min_polling_interval`, and doubles up to `polling_interval`."""

    def __init__(self, chance: random.Random | None = None) -> None:
        self._chance = chance or random.Random()
        self._has_answered = False
        self.hurry()

    def hurry(self) -> None:
        self._pause = 0.0  # The last one, before jitter. 0 starts again from the shortest.
        self._fast_polls_left = 0
        self._active_in_a_row = 0
        self._in_outage = False
        self._until_poll = 0.0

    def first(self, settings: Settings) -> float:
        return self._chance.uniform(0, settings.splay)

    def next(self, pace: Pace, settings: Settings) -> tuple[float, bool]:
        """The pause before the next cycle, and whether that one polls."""
        if pace.polled or pace.active:
            self._until_poll = self.after(pace, settings)
        until_poll = min(self._until_poll, math.inf if pace.polled else pace.wake_in)
        pause = min(until_poll, pace.look_in * self._chance.uniform(*_LOOK))
        self._until_poll = until_poll - pause
        return pause, pause == until_poll

    def after(self, pace: Pace, settings: Settings) -> float:
        """Seconds until the next poll."""
        if pace.locked:
            return min(_LOCK_RETRY, settings.polling_interval)
        self._active_in_a_row = self._active_in_a_row + 1 if pace.active else 0
        self._has_answered |= not pace.failed_poll
        if self._expects_more(pace):
            self._pause = 0
            self._fast_polls_left = _POLLS_AFTER_DEPLOYMENT if pace.deployed else 0
        jitter = self._advance(pace, settings)
        pause = self._pause * self._chance.uniform(*jitter)
        if pace.wake_in <= max(pause, self._pause):  # No poll is spent just before a retry.
            return pace.wake_in * self._chance.uniform(*_LATE)
        return pause

    def _expects_more(self, pace: Pace) -> bool:
        if self._in_outage:  # After one, a whole fleet finds its change at once.
            return False
        return pace.deployed or 0 < self._active_in_a_row <= _MOST_ACTIVE_IN_A_ROW

    def _advance(self, pace: Pace, settings: Settings) -> tuple[float, float]:
        """Set the next pause, and return its jitter."""
        longest = settings.polling_interval
        shortest = min(settings.min_polling_interval, longest)
        if self._pause >= longest:
            self._pause, self._in_outage = longest, pace.failed_poll
            return _OUTAGE if self._in_outage else _STEADY
        self._in_outage = False
        if self._fast_polls_left and not pace.failed_poll:
            self._pause, self._fast_polls_left = shortest, self._fast_polls_left - 1
            return _STEADY
        self._pause, self._fast_polls_left = min(max(2 * self._pause, shortest), longest), 0
        # A lost API may be owed a signal with each poll. One that is yet to answer is owed none.
        if pace.failed_poll and self._has_answered and self._pause > longest / 4:
            self._pause = longest
        return _SCATTER
