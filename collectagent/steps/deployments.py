"""What is found out about a software deployment, and doing what its job says."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from collectagent.core.facts import DeploymentFacts, Ending, Job
from collectagent.core.records import Marker, Signal
from collectagent.errors import ConfigError
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document
from collectagent.signals import handles
from collectagent.signals.handles import Handle
from collectagent.signals.outbox import explained, failure
from collectagent.steps.launcher import Launcher, View
from collectagent.steps.scripts import run_deployment
from collectagent.system.host import system_path

_INTERRUPTED = (
    "the deployment was cut short by a crash, a reboot or a stop of the agent, and is not run "
    "twice (see the setting deployments.interrupted)"
)
_WOULD = {
    "run": "would run deployment {}",
    "rerun": "would run deployment {} again",
    "reboot": "would go on with deployment {}, which asked for a reboot",
    "fail": "would report deployment {} as failed, because it was cut short",
    "wait": "would leave deployment {}, which was cut short, to send its own signal",
    "signal": "would signal deployment {} once the hooks have applied it",
    "check": "would signal deployment {} once the health checks have run",
    "inherit": "would pass over deployment {}, which heat-config has run",
}


def facts_of(
    deployment: Deployment, marker: Marker | None, result: Signal | None
) -> DeploymentFacts:
    inputs, ended = deployment.inputs, explained(result) if result else marker
    shown = {
        "id": deployment.id,
        "resource": inputs.get("deploy_resource_name"),
        "action": inputs.get("deploy_action"),
        "seconds": ended.seconds if ended else 0,
    }
    if ended:
        shown |= {"exit_status": ended.exit_status, "output": ended.last_words}
    return DeploymentFacts(
        deployment.id,
        deployment.name,
        deployment.is_metadata,
        deployment.is_metadata and isinstance(deployment.config or {}, dict),
        is_inherited=not marker and _done_by_another_tool(deployment),
        marker=marker,
        shown=shown,
    )


def carry_out(
    job: Job, deployment: Deployment, view: View, launcher: Launcher, earlier: Signal | None
) -> tuple[Ending, Document | None]:
    """How it has ended, and the result for Heat. `earlier` is one that waits for the checks."""
    if not launcher.store.disk.writable:
        ending, result = _without_running(job, deployment, launcher, earlier)
        return ending._replace(notes=[_WOULD[job.reason].format(deployment.name)]), result
    if job.starts:
        reason = "first" if job.reason == "run" else job.reason
        return run_deployment(launcher, deployment, view, reason)
    return _without_running(job, deployment, launcher, earlier)


def handle_of(deployment: Deployment) -> Handle | None:
    with contextlib.suppress(ConfigError):
        return handles.parse(handles.for_deployment(deployment.inputs))
    return None


def _without_running(
    job: Job, deployment: Deployment, launcher: Launcher, earlier: Signal | None
) -> tuple[Ending, Document | None]:
    verdict = job.verdict
    if job.starts:
        return Ending("applied"), {}
    if job.reason == "fail":
        return Ending("failed", _INTERRUPTED), None
    if job.reason == "wait":
        return Ending("not ready", "was cut short, and must send its own signal", events=()), None
    if job.reason == "inherit":
        return Ending("applied", "was run by heat-config", events=()), None
    if not verdict:
        problem = (
            f"a config in the group {deployment.group} must be a map, to be merged into "
            "the metadata: to have it run, give it `group: script`"
        )
        return Ending("failed", problem), None
    if earlier:
        said = {} if verdict.success else failure(verdict.reason)
        stdout = {"deploy_stdout": earlier.data.get("deploy_stdout", "")}
        return Ending(
            "applied", events=() if verdict.success else None
        ), earlier.data | said | stdout
    if not verdict.success:
        return Ending("failed", verdict.reason), None
    printed = launcher.store.joined(verdict.outputs) or verdict.reason
    return Ending("applied"), {
        "deploy_stdout": printed,
        "deploy_stderr": "",
        "deploy_status_code": 0,
    }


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
