"""`--once --dry-run`: the cycle rehearses each step, and this prints what came of it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from collectagent.agent.cycle import Agent
from collectagent.agent.setup import Setup
from collectagent.cli.display import say
from collectagent.cli.parser import UsageError
from collectagent.config.loader import Loader
from collectagent.core.words import PAUSE, REBOOT, brief
from collectagent.errors import Exit


def previewing(loader: Loader, file: str | None) -> Setup:
    """Make a setup that reads a file in place of the stack's metadata, if one is named."""
    if file is None:
        return Setup(loader)
    if not file:
        raise UsageError("--metadata is empty: is a variable unset?")
    # The service has no use for these.
    from collectagent.testing.metadata_file import GivenSetup, read_metadata

    return GivenSetup(loader, read_metadata(Path("/dev/stdin" if file == "-" else file)))


def dry_run(agent: Agent, *, is_given: bool) -> int:
    agent.cycle()
    facts, notes = agent.loop.facts, agent.server.chronicle.notes
    if not facts.on_offer:
        say("nothing would run: a source has never answered")
        return Exit.UNAVAILABLE
    for line in [*_before(agent), *notes, *_left_over(agent)] or ["nothing to do"]:
        say(line)
    if is_given and any(note.startswith("the templates would fail:") for note in notes):
        return Exit.HOOK_FAILED  # So that a pipeline can stop before the stack has the change.
    return Exit.USAGE if facts.bad_handle else Exit.OK


def _before(agent: Agent) -> Iterator[str]:
    chronicle, group = agent.server.chronicle, agent.loop.facts.group
    rollback = agent.status.line("rollback")
    if rollback and not any(note.startswith("would reject") for note in chronicle.notes):
        yield f"would not try the rejected version again: {brief(rollback.more['reason'])}"
    if group and chronicle.would_disrupt and not agent.mode.force:
        yield f"would need a slot in the rollout of {group['group']}"


def _left_over(agent: Agent) -> Iterator[str]:
    steps = agent.server.observer.steps
    for task in agent.loop.decision.tasks:
        if task.reason and task.held and not task.rebooting and task.step.label in steps:
            why = steps[task.step.label].why(task, agent.store.snapshots)
            until = f", waiting for {task.held}" * (task.held in (PAUSE, REBOOT))
            yield f"would hold back {task.step.label} ({why}){until}"
    for line in agent.status.lines:
        if line.kind == "deployment" and line.status == "due":
            yield f"would hold back deployment {line.name}"
    for signal in agent.store.outbox.all().values():
        if signal.status == "pending" and not signal.deployment:
            condition = ", if the hooks succeed" * (
                signal.success and agent.server.launcher.has_rehearsed
            )
            yield f"would signal {signal.outcome} to {signal.label} as {signal.id}{condition}"
        elif signal.status == "pending" and signal.error:
            yield f"would send {signal.outcome} for {signal.label} again"
