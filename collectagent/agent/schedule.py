"""When to poll next. It keeps no clock, so a simulation can drive it as the service does."""

from __future__ import annotations

import random

from collectagent.agent.outcome import Outcome
from collectagent.config.settings import Settings

_LOCK_RETRY = 0.2
_POLLS_AFTER_DEPLOYMENT = 7  # At the fastest pace, while Heat readies the next one.
_MOST_ACTIVE_IN_A_ROW = 5


class Schedule:
    def __init__(self, chance: random.Random | None = None) -> None:
        self._chance = chance or random.Random()
        self.hurry()

    def hurry(self) -> None:
        self._pause = 0.0  # The last one, before jitter. 0 starts again from the shortest.
        self._holding = 0
        self._active_in_a_row = 0
        self._in_outage = False

    def first(self, settings: Settings) -> float:
        return self._chance.uniform(0, settings.splay)

    def after(self, outcome: Outcome, settings: Settings) -> float:
        if outcome.locked:
            return min(_LOCK_RETRY, settings.polling_interval)
        longest = settings.polling_interval
        shortest = min(settings.min_polling_interval, longest)
        self._active_in_a_row = self._active_in_a_row + 1 if outcome.active else 0
        restless = self._active_in_a_row > _MOST_ACTIVE_IN_A_ROW and not outcome.deployed
        # After an outage a whole fleet finds its change at once, and must not all speed up.
        if (outcome.active or outcome.deployed) and not (restless or self._in_outage):
            self._pause, self._holding = 0, _POLLS_AFTER_DEPLOYMENT * outcome.deployed
        was_relaxed = self._pause >= longest
        self._in_outage = outcome.failed_poll and was_relaxed
        if self._holding and not outcome.failed_poll:
            self._holding -= 1
            self._pause = shortest
        else:
            self._pause = min(max(2 * self._pause, shortest), longest)
        if self._in_outage:
            spread = (1.0, 1.5)
        elif self._pause >= longest and not was_relaxed:
            spread = (0.5, 1.5)  # Gives each server of a fleet its own place in the interval.
        else:
            spread = (0.9, 1.1) if was_relaxed or self._holding else (0.75, 1.25)
        return min(self._pause * self._chance.uniform(*spread), outcome.wake_in)
