"""The two ways to repeat the cycle: until the server has converged, and for ever."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable

from collectagent import __version__
from collectagent.agent.cycle import Agent
from collectagent.agent.schedule import Pace, Schedule
from collectagent.core.status import Line, Status
from collectagent.core.words import brief
from collectagent.errors import AgentError, Exit
from collectagent.system.files import explain
from collectagent.system.log import Complaints, log, one_line

_REMIND_EVERY = 30
_LOCKED = Status(
    lines=[Line("agent", "", "is busy", trouble=Exit.NOT_READY)],
    waiting_for="another agent to finish its cycle",
)


def converge(agent: Agent, timeout: float, waits: Callable[[Status], object] | None = None) -> int:
    """The timeout bounds waiting, and never a hook or the health checks. With 0, it polls once.

    `waits` says whether a status is worth waiting out, if not whenever it names something.
    """
    control, schedule, poll = agent.control, Schedule(), True
    started, deadline = time.time(), time.monotonic() + timeout
    said, said_at = "", 0.0
    with control.listening():
        while True:
            pace = agent.cycle(poll=poll)
            status = _LOCKED if pace.locked else agent.status
            if control.stop_signal:
                log.warning("stopped before the work was confirmed")
                return 128 + control.stop_signal
            awaited = status.waiting_for if pace.locked or not waits or waits(status) else ""
            now = time.monotonic()
            left = math.inf if status.is_checking else deadline - now
            if not status.is_checking and not (awaited and timeout):
                _explain_exit(status, started)
                return status.exit
            if left <= 0:
                log.error("gave up after %g s of waiting for %s%s", timeout, awaited, _why(status))
                return status.exit
            if not status.is_checking and (awaited != said or now - said_at >= _REMIND_EVERY):
                said, said_at = awaited, now
                log.info("waiting for %s, for up to %.0f s more", said, left)
            pause, poll = schedule.next(pace, agent.settings)
            control.sleep(min(pause, left))
            if control.stop_signal:
                log.warning("stopped while waiting for %s", awaited)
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
            pace, status = _cycle(agent, complaints, poll=poll)
            control.notify(f"STATUS={one_line(_summary(status))}")
            pause, poll = schedule.next(pace, agent.settings)
            control.sleep(pause)
        control.notify("STOPPING=1")
        agent.metrics.note_stop()
    log.info("stopped")
    return Exit.OK


def _why(status: Status) -> str:
    worst = status.worst
    return (
        f" ({brief(worst.detail, 600)})"
        if worst and worst.kind != "source" and worst.detail
        else ""
    )


def _explain_exit(status: Status, started: float) -> None:
    """What went wrong in this run has been logged. What went wrong before it has not."""
    worst = status.worst
    if worst and worst.kind != "source" and 0 < worst.at < started:
        detail = brief(worst.detail, 600).removeprefix(f"{worst.status} ")
        log.error(
            "not converged: %s", worst.headline or worst.sentence + (detail and f" ({detail})")
        )


def _cycle(agent: Agent, complaints: Complaints, *, poll: bool) -> tuple[Pace, Status]:
    """Nothing that goes wrong in a cycle ends the service: nobody is there to start it again."""
    try:
        pace = agent.cycle(poll=poll)
    except (AgentError, OSError) as error:
        text = explain(error) if isinstance(error, OSError) else str(error)
        complaints.say("cycle", text, logging.ERROR)
    except Exception as error:
        if complaints.say("cycle", f"a fault in collectagent: {error!r}", logging.ERROR):
            log.exception("please report this")
    else:
        complaints.settle("cycle")
        return pace, _LOCKED if pace.locked else agent.status
    return Pace(failed_poll=True), Status(lines=[Line("agent", "", "failed", trouble=Exit.USAGE)])


def _summary(status: Status) -> str:
    if status.waiting_for:
        return f"{status.phase.value}: waiting for {status.waiting_for}"
    return "in trouble: see `collectagent status`" if status.exit else "nothing is due"
