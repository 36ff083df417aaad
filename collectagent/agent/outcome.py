"""How a cycle ended."""

from __future__ import annotations

import math
from typing import NamedTuple

from collectagent.errors import Exit


class Outcome(NamedTuple):
    exit: Exit = Exit.OK
    mishap: Exit = Exit.OK  # A deployment has failed, or a signal been refused, in this cycle.
    waiting_for: str = ""  # Empty when another cycle would change nothing.
    failed_poll: bool = False
    active: bool = False  # Something has changed, or been applied, or been signalled.
    deployed: bool = False  # A deployment was answered, so its dependants are about to appear.
    wake_in: float = math.inf  # A retry, or the end of `fail_after`, comes then.
    locked: bool = False
