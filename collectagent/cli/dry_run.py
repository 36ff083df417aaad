"""`--once --dry-run`: the cycle rehearses each step, and this prints what came of it."""

from __future__ import annotations

from collections.abc import Iterator

from collectagent.agent.cycle import Agent
from collectagent.agent.report import brief
from collectagent.cli.display import say
from collectagent.errors import Exit
from collectagent.steps.step import PAUSE, REBOOT


def dry_run(agent: Agent) -> int:
    agent.cycle()
    if not agent.facts.scene:
        say("nothing would run: a source has never answered")
        return Exit.UNAVAILABLE
    for line in [*_before(agent), *agent.chronicle.notes, *_left_over(agent)] or ["nothing to do"]:
        say(line)
    return Exit.USAGE if agent.facts.bad_handle else Exit.OK


def _before(agent: Agent) -> Iterator[str]:
    state, notes = agent.ledger.state, agent.chronicle.notes
    if state.rejected and not any(note.startswith("would reject") for note in notes):
        yield f"would not try the rejected version again: {brief(state.rejected.reason)}"
    if agent.facts.group and agent.chronicle.would_disrupt and not agent.mode.force:
        yield f"would need a slot in the rollout of {agent.facts.group.group}"


def _left_over(agent: Agent) -> Iterator[str]:
    plan, scene = agent.plan, agent.facts.scene
    for task in plan.tasks:
        if scene and task.reason and task.held and not task.rebooting:
            until = f", waiting for {task.held}" * (task.held in (PAUSE, REBOOT))
            yield f"would hold back {task.step.label} ({task.step.why(task, scene)}){until}"
    would_run = any(cursor.memo.get("rehearsed") for cursor in agent.ledger.state.cursors.values())
    for key, signal in agent.store.outbox.all().items():
        if signal.status == "pending" and key not in plan.withhold and not signal.deployment:
            condition = ", if the hooks succeed" * (signal.success and would_run)
            yield f"would signal {signal.outcome} to {signal.label} as {signal.id}{condition}"
        elif signal.status == "pending" and signal.error:
            yield f"would send {signal.outcome} for {signal.label} again"
