"""The two ways to repeat the cycle: until the server has converged, and for ever."""

from __future__ import annotations

import logging
import math
import time

from collectagent import __version__
from collectagent.agent.cycle import Agent
from collectagent.agent.report import brief
from collectagent.agent.schedule import Outcome, Schedule
from collectagent.errors import AgentError, Exit
from collectagent.system.files import explain
from collectagent.system.log import Complaints, log, one_line

_REMIND_EVERY = 30


def converge(agent: Agent, timeout: float) -> int:
    """The timeout bounds waiting, and never a hook or the health checks. With 0, it polls once."""
    control, schedule, poll = agent.control, Schedule(), True
    started, deadline = time.time(), time.monotonic() + timeout
    said, said_at = "", 0.0
    with control.listening():
        while True:
            outcome = agent.cycle(poll=poll)
            if control.stop_signal:
                log.warning("stopped before the work was confirmed")
                return 128 + control.stop_signal
            now = time.monotonic()
            left = math.inf if outcome.checking else deadline - now
            if not outcome.checking and not (outcome.waiting_for and timeout):
                if not outcome.locked:
                    _explain_exit(agent, started)
                return outcome.exit
            if left <= 0:
                worst = None if outcome.locked else agent.plan.report.worst
                why = (
                    f" ({brief(worst.detail, 600)})"
                    if worst and worst.kind != "source" and worst.detail
                    else ""
                )
                log.error(
                    "gave up after %g s of waiting for %s%s", timeout, outcome.waiting_for, why
                )
                return outcome.exit
            if not outcome.checking and (
                outcome.waiting_for != said or now - said_at >= _REMIND_EVERY
            ):
                said, said_at = outcome.waiting_for, now
                log.info("waiting for %s, for up to %.0f s more", said, left)
            pause, poll = schedule.next(outcome, agent.settings)
            control.sleep(min(pause, left))
            if control.stop_signal:
                log.warning("stopped while waiting for %s", outcome.waiting_for)
                return 128 + control.stop_signal
            poll, control.reload = (poll or pause >= left) and bool(timeout), False


def serve(agent: Agent) -> int:
    control, schedule, complaints, poll = agent.control, Schedule(), Complaints(), True
    with control.listening():
        # Ready at once: a hook may start a unit that is ordered after this one.
        control.notify("READY=1")
        log.info("collectagent %s is running", __version__)
        control.sleep(schedule.first(agent.settings))
        while not control.stopping:
            if control.reload:
                control.reload, poll = False, True
                agent.reload()
                schedule.hurry()
            outcome = _cycle(agent, complaints, poll=poll)
            control.notify(f"STATUS={one_line(_summary(outcome))}")
            pause, poll = schedule.next(outcome, agent.settings)
            control.sleep(pause)
        control.notify("STOPPING=1")
        agent.metrics.note_stop()
    log.info("stopped")
    return Exit.OK


def _explain_exit(agent: Agent, started: float) -> None:
    """What went wrong in this run has been logged. What went wrong before it has not."""
    worst = agent.plan.report.worst
    if worst and worst.kind != "source" and 0 < worst.at < started:
        detail = brief(worst.detail, 600).removeprefix(f"{worst.status} ")
        log.error(
            "not converged: %s", worst.headline or worst.sentence + (detail and f" ({detail})")
        )


def _cycle(agent: Agent, complaints: Complaints, *, poll: bool) -> Outcome:
    """Nothing that goes wrong in a cycle ends the service: nobody is there to start it again."""
    try:
        outcome = agent.cycle(poll=poll)
    except (AgentError, OSError) as error:
        text = explain(error) if isinstance(error, OSError) else str(error)
        complaints.say("cycle", text, logging.ERROR)
    except Exception as error:
        if complaints.say("cycle", f"a fault in collectagent: {error!r}", logging.ERROR):
            log.exception("please report this")
    else:
        complaints.settle("cycle")
        return outcome
    return Outcome(Exit.USAGE, failed_poll=True)


def _summary(outcome: Outcome) -> str:
    if outcome.waiting_for:
        return f"waiting for {outcome.waiting_for}"
    return "in trouble: see `collectagent status`" if outcome.exit else "nothing is due"
