"""cfn-init's engine as a step, and for the deployment group of that name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from collectagent import cfn_init
from collectagent.cfn_init import AUTHENTICATION_KEY, INIT_KEY, InitError
from collectagent.config.settings import Settings
from collectagent.core.facts import Ending, Task
from collectagent.errors import AgentError
from collectagent.metadata.document import digest
from collectagent.signals import outbox
from collectagent.state.logs import MOST_BYTES
from collectagent.state.workspace import workspace
from collectagent.steps.launcher import Launcher, View
from collectagent.steps.step import Step
from collectagent.system.control import Control
from collectagent.system.log import log, mask
from collectagent.system.output import Output
from collectagent.system.process import Command, Result


@dataclass
class CfnInit(Step):
    kind = "cfn-init"

    @classmethod
    def of(cls, settings: Settings) -> CfnInit | None:
        if not settings.cfn_init.enabled:
            return None
        watch = ((INIT_KEY,), (AUTHENTICATION_KEY,))
        return cls(fingerprint=digest(settings.cfn_init.config_sets), watch=watch)

    def rehearse(self, task: Task, view: View, launcher: Launcher) -> Ending:
        ending, (settings, _, document, *_) = super().rehearse(task, view, launcher), view
        sets, control = _config_sets(task, settings), launcher.control
        try:
            actions = cfn_init.apply(document, sets, settings, control=control, dry=True)
        except InitError as error:
            return Ending("failed", f"failed: {error}", notes=[f"cfn-init would fail: {error}"])
        return ending._replace(notes=[*ending.notes, *(f"    {action}" for action in actions)])

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        sets = _config_sets(task, view.settings)
        try:
            with workspace(launcher.store) as space:
                with launcher.store.disk.reporting("write"):
                    env = launcher.environment(space, view) | {"COLLECTAGENT_REASON": task.reason}
                ending = apply(view.document, sets, view.settings, launcher, "hook", env)
                if ending.status == "applied" and space.wants_reboot():
                    ending = ending._replace(status="rebooting")
                return ending._replace(signals=outbox.from_notes(space.signals_left(), self.label))
        except AgentError as error:
            return Ending("failed", mask(f"could not be started: {error}"))


def _config_sets(task: Task, settings: Settings) -> Sequence[str]:
    own = settings.cfn_init
    return (
        own.update_config_sets
        if task.cursor.applied and own.update_config_sets
        else own.config_sets
    )


def apply(
    metadata: Mapping[str, Any],
    config_sets: Sequence[str],
    settings: Settings,
    launcher: Launcher,
    kind: str,
    env: Mapping[str, str],
) -> Ending:
    """What it printed is a line for each change, and then its error."""

    def run(command: Command, stdout: Output, stderr: Output, _control: Control) -> Result:
        return launcher.run(kind, command, stdout, stderr)

    for warning in cfn_init.warnings_for(metadata):
        log.warning("cfn-init: %s", warning)
    try:
        control = launcher.control
        actions = cfn_init.apply(metadata, config_sets, settings, control=control, run=run, env=env)
        ending = Ending("applied")
    except InitError as error:
        actions = error.actions
        ending = Ending("failed", f"failed: {error}", hopeless=error.timed_out)
        if error.interrupted:
            ending = Ending("interrupted", "was cut short with the agent")
    lines = filter(None, [*map(str, actions), ending.error])
    return ending._replace(printed={CfnInit.kind: "".join(f"{x}\n" for x in lines)[-MOST_BYTES:]})
