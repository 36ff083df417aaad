"""Converge, then exit."""

from __future__ import annotations

import time

from collectagent.agent.cycle import Agent
from collectagent.agent.schedule import Schedule
from collectagent.errors import worst
from collectagent.system.log import log

_REMIND_EVERY = 30


def converge(agent: Agent, timeout: float) -> int:
    """The timeout bounds waiting, and never a running hook. With 0, there is one cycle."""
    control, schedule = agent.control, Schedule()
    deadline = time.monotonic() + timeout
    said, said_at, mishaps = "", 0.0, set()
    with control.listening():
        while True:
            outcome = agent.cycle()
            if control.stop_signal:
                log.warning("stopped before the work was confirmed")
                return 128 + control.stop_signal
            now = time.monotonic()
            mishaps.add(outcome.mishap)
            status = worst([outcome.exit, *mishaps])
            if not outcome.waiting_for or not timeout:
                return status
            if now >= deadline:
                log.error("gave up after %g s of waiting for %s", timeout, outcome.waiting_for)
                return status
            if outcome.waiting_for != said or now - said_at >= _REMIND_EVERY:
                said, said_at = outcome.waiting_for, now
                log.info("waiting for %s, for up to %.0f s more", said, deadline - now)
            control.sleep(min(schedule.after(outcome, agent.settings), deadline - now))
            if control.stop_signal:
                log.warning("stopped while waiting for %s", said)
                return 128 + control.stop_signal
            control.reload = False
