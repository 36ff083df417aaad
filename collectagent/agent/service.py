"""Poll for ever."""

from __future__ import annotations

import logging

from collectagent import __version__
from collectagent.agent.cycle import Agent
from collectagent.agent.outcome import Outcome
from collectagent.agent.schedule import Schedule
from collectagent.errors import AgentError, Exit
from collectagent.system.files import explain
from collectagent.system.log import Complaints, log, one_line


def serve(agent: Agent) -> int:
    control, schedule, complaints = agent.control, Schedule(), Complaints()
    with control.listening():
        # Ready at once: a hook may start a unit that is ordered after this one.
        control.notify("READY=1")
        log.info("collectagent %s is running", __version__)
        control.sleep(schedule.first(agent.settings))
        while not control.stopping:
            if control.reload:
                _reload(agent)
                schedule.hurry()
            outcome = _cycle(agent, complaints)
            control.notify(f"STATUS={one_line(_summary(outcome))}")
            control.sleep(schedule.after(outcome, agent.settings))
        control.notify("STOPPING=1")
    log.info("stopped")
    return Exit.OK


def _cycle(agent: Agent, complaints: Complaints) -> Outcome:
    """Nothing that goes wrong in a cycle ends the service: nobody is there to start it again."""
    try:
        outcome = agent.cycle()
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


def _reload(agent: Agent) -> None:
    agent.control.reload = False
    try:
        agent.setup.reload()
    except AgentError as error:
        log.error("%s; the earlier settings stay in force", error)
        return
    agent.cloud.http.close()
    log.info("settings reloaded")
    if agent.setup.local.state_dir != agent.store.directory:
        log.warning("a new state_dir takes effect only at the next start")


def _summary(outcome: Outcome) -> str:
    if outcome.waiting_for:
        return f"waiting for {outcome.waiting_for}"
    return "in trouble: see `collectagent status`" if outcome.exit else "nothing is due"
