"""A fleet on a virtual clock. Its servers boot in the same second, and share nothing but an API."""

import math
import random
from collections import Counter
from typing import NamedTuple

from collectagent.agent.schedule import Pace, Schedule
from collectagent.config.settings import Settings, defaults

SERVERS = 10_000
HOOK_SECONDS = 2  # The same everywhere, which does least to spread the fleet.
FIRST_POLLS = 20  # Seconds after boot: the first cycle, its signal, and the fast polls after it.

_IDLE, _ACTIVE, _FAILED = Pace(), Pace(active=True), Pace(failed_poll=True)


class Story(NamedTuple):
    """In seconds after boot."""

    outage: tuple[float, float] = (120, 720)
    change: float = math.inf
    end: float = 840
    failure_takes: float = 0  # Nothing if the API refuses; the timeout if it is silent.
    settings: Settings = defaults()


class Load(NamedTuple):
    requests: Counter  # Polls and signals, by the second in which they were sent.
    steady: float  # Requests in a second, from an idle fleet that is evenly spread.
    converged: float  # When the last server had polled, applied and signalled all there was.

    def peak(self, start=FIRST_POLLS, end=math.inf):
        """The busiest second, as a multiple of the steady rate."""
        return max(n for second, n in self.requests.items() if start <= second < end) / self.steady


def simulate(story, schedule=Schedule, servers=SERVERS):
    chance, sent = random.Random(1), []
    converged = max(_live(story, schedule(chance), chance, sent) for _ in range(servers))
    return Load(Counter(map(int, sent)), servers / story.settings.polling_interval, converged)


def _live(story, schedule, chance, sent):
    """One server's life, as the service's loop has it. Returns when it converged."""
    (down, up), change, end, failure_takes, settings = story
    last_event = up if change == math.inf else max(up, change)
    now = chance.random() + schedule.first(settings)
    applied, unsent, converged = None, False, math.inf
    while now < end:
        sent.append(now)
        if down <= now < up:
            outcome, now = _FAILED, now + failure_takes
        elif applied != (now >= change):
            applied, unsent = now >= change, True
            outcome, now = _ACTIVE, now + HOOK_SECONDS
        else:
            outcome = _IDLE
        if unsent:
            sent.append(now)
            unsent = down <= now < up
        now += 0.05 + 0.03 * chance.random()  # What Heat takes to answer.
        if converged > now >= last_event and outcome is not _FAILED and not unsent:
            converged = now if applied == (change < math.inf) else converged
        now += schedule.after(outcome, settings)
    return converged
