"""cfn-init's engine as a step, and for the deployment group of that name."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from collectagent import cfn_init
from collectagent.cfn_init import AUTHENTICATION_KEY, INIT_KEY, InitError
from collectagent.cfn_init.build import Remember
from collectagent.config.settings import Settings
from collectagent.core.facts import Ending, StepFacts, Task
from collectagent.core.records import Cursor
from collectagent.errors import AgentError, ConfigError, DocumentError
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document, digest, parse
from collectagent.signals import outbox
from collectagent.state.logs import MOST_BYTES
from collectagent.state.snapshots import Snapshots
from collectagent.state.workspace import workspace
from collectagent.steps.launcher import Launcher, View
from collectagent.steps.step import Step
from collectagent.system.control import Control
from collectagent.system.log import log, mask
from collectagent.system.output import Output
from collectagent.system.process import Command, Result
from collectagent.templates.rendered import Rendered


@dataclass
class CfnInit(Step):
    kind = "cfn-init"

    @classmethod
    def of(cls, settings: Settings) -> CfnInit:
        watch = ((INIT_KEY,), (AUTHENTICATION_KEY,))
        return cls(fingerprint=digest(settings.cfn_init.config_sets), watch=watch)

    def facts(
        self, cursor: Cursor, newest: View, offered: Collection[str], snapshots: Snapshots
    ) -> StepFacts:
        """Once its files have been put back, it has services to see to, whatever the data."""
        facts = super().facts(cursor, newest, offered, snapshots)
        return facts._replace(behind=list(offered)) if cfn_init.has_been_undone() else facts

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
                ending = apply(view.document, sets, view.settings, launcher, env, _first(launcher))
                if ending.status == "applied" and space.wants_reboot():
                    ending = ending._replace(status="rebooting")
                return ending._replace(signals=outbox.from_notes(space.signals_left(), self.label))
        except AgentError as error:
            return Ending("failed", mask(f"could not be started: {error}"))


def deploy(
    launcher: Launcher, deployment: Deployment, view: View, command: Command
) -> tuple[Document, Result]:
    """Run a deployment of the group cfn-init, and give its result for Heat."""
    config = deployment.config
    try:
        metadata = {INIT_KEY: parse(config) if isinstance(config, str) else config or None}
    except DocumentError as error:
        raise ConfigError(f"a config in the group cfn-init {error}: give it as a map") from None
    metadata[AUTHENTICATION_KEY] = view.document.get(AUTHENTICATION_KEY)
    settings = view.settings._replace(hook_timeout=command.timeout)
    ending = apply(metadata, ["default"], settings, launcher, command.env)
    changes = ending.printed[CfnInit.kind].removesuffix(f"{ending.error}\n" * bool(ending.error))
    status = int(ending.status != "applied")
    result = {"deploy_stdout": changes, "deploy_stderr": ending.error, "deploy_status_code": status}
    return result, Result(status, ending.error, interrupted=ending.status == "interrupted")


def _first(launcher: Launcher) -> Remember:
    """Only a path's first image counts, so a step that is tried for days keeps no more."""
    stored = (launcher.store.snapshots.get(n, hold=False) for n in launcher.agent.undo_record())
    known = {image["target"] for record in stored if record for image in record["files"]}

    def remember(images: list[Rendered]) -> None:
        launcher.agent.before_writing([i for i in images if str(i.target) not in known])

    return remember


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
    env: Mapping[str, str],
    remember: Remember | None = None,
) -> Ending:
    """Without `remember` it is a deployment, which is never undone.

    What it printed is a line for each change, and then its error.
    """
    kind, keep = ("hook", launcher.store.undo_files) if remember else ("deployment", None)

    def run(command: Command, stdout: Output, stderr: Output, _control: Control) -> Result:
        return launcher.run(kind, command, stdout, stderr)

    for warning in cfn_init.warnings_for(metadata):
        log.warning("cfn-init: %s", warning)
    try:
        actions = cfn_init.apply(
            metadata,
            config_sets,
            settings,
            control=launcher.control,
            run=run,
            env=env,
            remember=remember,
            keep=keep,
        )
        ending = Ending("applied")
    except InitError as error:
        actions = error.actions
        ending = Ending("failed", f"failed: {error}", hopeless=error.timed_out)
        if error.interrupted:
            ending = Ending("interrupted", "was cut short with the agent")
    lines = filter(None, [*map(str, actions), ending.error])
    return ending._replace(printed={CfnInit.kind: "".join(f"{x}\n" for x in lines)[-MOST_BYTES:]})
