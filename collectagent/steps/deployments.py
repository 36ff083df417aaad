"""A software deployment as a step: each id runs at most once, and only its signal is retried.

A marker is written before the run, the result goes to the outbox after it, and the marker says
"done" only when that result has been accepted. So a marker without either means an interruption.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from collectagent.errors import ConfigError, Exit
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document
from collectagent.signals import handles
from collectagent.signals.handles import Handle
from collectagent.signals.outbox import explained, failure
from collectagent.state.records import Cursor, Marker, Signal
from collectagent.steps.launcher import Launcher
from collectagent.steps.scripts import run_deployment
from collectagent.steps.step import Ending, Scene, Standing, Step, Task
from collectagent.system.host import system_path

_INTERRUPTED = (
    "the deployment was cut short by a crash, a reboot or a stop of the agent, and is not run "
    "twice (see the setting deployments.interrupted)"
)
# By the reason why it is due. The first three start its program.
_WOULD = {
    "run": "would run deployment {}",
    "rerun": "would run deployment {} again",
    "reboot": "would go on with deployment {}, which asked for a reboot",
    "fail": "would report deployment {} as failed, because it was cut short",
    "wait": "would leave deployment {}, which was cut short, to send its own signal",
    "signal": "would signal deployment {} once the hooks have applied it",
    "inherit": "would pass over deployment {}, which heat-config has run",
}
STARTS = tuple(_WOULD)[:3]


@dataclass(init=False)
class Script(Step):
    """Heat orders deployments itself, so they wait for no other step and for no rollout."""

    kind = "deployment"
    at_most_once = True
    in_line = False

    def __init__(
        self, deployment: Deployment, marker: Marker | None, signal: Signal | None, *, alive: bool
    ) -> None:
        """`signal` is its result, until that is delivered. `alive`: an agent is running it."""
        super().__init__(deployment.name, watch=())
        self.deployment, self.marker, self.signal, self._alive = deployment, marker, signal, alive

    @property
    def names(self) -> tuple[str, ...]:
        resource = str(self.deployment.inputs.get("deploy_resource_name") or self.name)
        return resource, *super().names, self.deployment.id

    def assess(self, cursor: Cursor, scene: Scene) -> Task:
        task, status = Task(self, cursor), self.marker.status if self.marker else ""
        if status in ("done", "waiting") or self.signal:
            return task
        if self.marker and status == "rebooting":
            return task._replace(reason="reboot", rebooting=self.marker.boot == scene.now.boot)
        if status == "started":
            reason = scene.view.settings.deployments.interrupted
            return task._replace(reason=reason, held="its run" if self._alive else "")
        if not status and _done_by_another_tool(self.deployment):
            return task._replace(reason="inherit")
        reason = "signal" if self.deployment.is_metadata else "rerun" if status else "run"
        return task._replace(reason=reason)

    def rehearse(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        ending = Ending("applied", result={})
        if task.reason not in STARTS:
            ending = self.run(task, scene, launcher)
        return ending._replace(notes=[_WOULD[task.reason].format(self.name)])

    def run(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        if task.reason in STARTS:
            reason = "first" if task.reason == "run" else task.reason
            return run_deployment(launcher, self.deployment, scene.newest or scene.view, reason)
        if task.reason == "fail":
            return Ending("failed", _INTERRUPTED)
        if task.reason == "wait":
            return Ending("not ready", "was cut short, and must send its own signal", events=())
        if task.reason == "inherit":
            return Ending("applied", "was run by heat-config", events=())
        return Ending("applied", result=self._passed_on(task))

    def handle(self) -> Handle | None:
        with contextlib.suppress(ConfigError):
            return handles.parse(handles.for_deployment(self.deployment.inputs))
        return None

    def standing(self, task: Task) -> Standing:
        marker, signal, inputs = self.marker, self.signal, self.deployment.inputs
        more = {
            "id": self.deployment.id,
            "resource": inputs.get("deploy_resource_name"),
            "action": inputs.get("deploy_action"),
        }
        if ended := (explained(signal) if signal else marker):
            more |= {"exit_status": ended.exit_status, "output": ended.last_words}
            more |= {"seconds": ended.seconds}
        if signal:
            detail = f"{signal.outcome}: {signal.error}" if signal.error else signal.outcome
            trouble = Exit.UNDELIVERED if signal.success else Exit.HOOK_FAILED
            return Standing(signal.status, detail, signal.at, trouble, more)
        if not marker or marker.status == "again":
            return Standing("due", trouble=Exit.NOT_READY, more=more)
        if task.reason:
            status = "running" if self._alive else "interrupted"
            if marker.status == "rebooting":
                status = "rebooting" if task.rebooting else "due"
            return Standing(status, "", marker.at, Exit.NOT_READY, more)
        if marker.failed:
            return Standing("failed", marker.outcome, marker.at, Exit.HOOK_FAILED, more)
        # One that waits may have signalled in a way that the agent cannot see.
        waiting = "for the script's own signal" if marker.status == "waiting" else ""
        return Standing(marker.status, waiting or marker.outcome, marker.at, more=more)

    def _passed_on(self, task: Task) -> Document:
        if not task.verdict:
            return failure(
                f"a config in the group {self.deployment.group} must be a map, to be merged into "
                "the metadata: to have it run, give it `group: script`"
            )
        if not task.verdict.success:
            return failure(task.verdict.reason)
        said = task.verdict.data() or task.verdict.reason
        return {"deploy_stdout": said, "deploy_stderr": "", "deploy_status_code": 0}


class Config(Script):
    """Its config is merged into the metadata, so its result is that of the other steps."""

    needs_verdict = True
    changes_server = False


def step_for(
    deployment: Deployment, marker: Marker | None, signal: Signal | None, *, alive: bool
) -> Script:
    merged = deployment.is_metadata and isinstance(deployment.config or {}, dict)
    return (Config if merged else Script)(deployment, marker, signal, alive=alive)


def _done_by_another_tool(deployment: Deployment) -> bool:
    if "/" in deployment.id:
        return False
    directories = {
        "HEAT_CONFIG_DEPLOYED": "/var/lib/heat-config/deployed",
        "HEAT_CONFIG_DEPLOYED_OLD": "/var/run/heat-config/deployed",
    }
    markers = [
        Path(os.environ.get(variable) or system_path(default), f"{deployment.id}.json")
        for variable, default in directories.items()
    ]
    markers.append(system_path("/var/lib/os-apply-config-deployments/deployed") / deployment.id)
    return any(map(os.path.isfile, markers))
