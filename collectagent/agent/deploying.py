"""Software deployments: each id runs at most once, and only its signal is retried.

A marker is written before the run, the result goes to the outbox after it, and the marker says
"done" only when that result has been accepted. So a marker without either means an interruption.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from collectagent.agent import delivery
from collectagent.agent.expiry import ExpiryWatch
from collectagent.agent.verdict import Verdict
from collectagent.apply.launcher import Launcher
from collectagent.apply.run_deployment import failure, is_failure, run_deployment
from collectagent.apply.view import View
from collectagent.errors import ConfigError
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document
from collectagent.signals import handles
from collectagent.state.records import Marker, Signal, State
from collectagent.state.store import deployment_signal_key, marker_key
from collectagent.system.host import system_path
from collectagent.system.log import log, mask

_INTERRUPTED = (
    "the deployment was cut short by a crash, a reboot or a stop of the agent, and is not run "
    "twice (see the setting deployments.interrupted)"
)


class Task(NamedTuple):
    deployment: Deployment
    action: str  # run, rerun, fail, wait, signal (once the hooks have applied it), or inherit.


class Deployer:
    def __init__(self, launcher: Launcher, expiry: ExpiryWatch) -> None:
        self._expiry = expiry
        self._launcher = launcher
        self._store = launcher.store
        self._finished: set[str] = set()
        self._markers_seen: list[str] = []
        self._unsaved: dict[str, Document] = {}  # A script may have filled the disk.

    def follow(self, state: State, view: View) -> bool:
        """Let go of the deployments that have left. Whether a new one waits for the hooks."""
        known, state.deployments = state.deployments, {d.id: d.name for d in view.deployments}
        state.runs_deployments = view.settings.deployments.enabled
        for key, signal in self._store.outbox.all().items():
            # One from heat-config-notify may be for a deployment that no poll has seen yet.
            was_listed = signal.deployment in known or signal.status == "refused"
            if signal.deployment and was_listed and signal.deployment not in state.deployments:
                log.warning("%s has left the metadata before its result arrived", signal.label)
                delivery.record(self._store, key, signal._replace(status="not awaited"))
        for identifier in known.keys() - state.deployments.keys():
            self._store.remove_script(identifier)
        return any(d.is_metadata and d.id not in known for d in view.deployments)

    def tasks(self, view: View) -> list[Task]:
        if not (view.deployments and view.settings.deployments.enabled):
            return []
        # An operator deletes a marker to have its deployment run again.
        if (markers := self._store.markers.keys()) != self._markers_seen:
            self._finished, self._markers_seen = set(), markers
        open_ones = (d for d in view.deployments if d.id not in self._finished)
        return [Task(d, action) for d in open_ones if (action := self._action(d, view))]

    def carry_out(self, view: View, instance: str, verdict: Verdict | None) -> Iterator[list[str]]:
        """Yields after each, with its result on disk, so that Heat hears before the next runs."""
        for deployment, action in self.tasks(view):
            if self._launcher.control.stopping:
                return
            result = self._result(deployment, action, view, verdict)
            # A script may have given its own result, through heat-config-notify.
            if result is not None and self._action(deployment, view):
                self._unsaved = {deployment.id: result}
                signal = result_signal(deployment, result, instance)
                delivery.record(self._store, deployment_signal_key(deployment.id), signal)
                self._unsaved = {}
                (log.info if signal.success else log.error)("%s %s", signal.label, signal.reason)
                yield [signal.label, action, "applied" if signal.success else "failed"]

    def _action(self, deployment: Deployment, view: View) -> str:
        marker = self._store.markers.get(marker_key(deployment.id))
        if marker and marker.status == "done":
            self._finished.add(deployment.id)
        if marker and marker.status != "started":
            return ""
        if self._store.outbox.get(deployment_signal_key(deployment.id)):
            return ""
        if marker:
            return view.settings.deployments.interrupted
        if _done_by_another_tool(deployment):
            return "inherit"
        return "signal" if deployment.is_metadata else "run"

    def _result(
        self, deployment: Deployment, action: str, view: View, verdict: Verdict | None
    ) -> Document | None:
        key = marker_key(deployment.id)
        if deployment.id in self._unsaved:
            return self._unsaved[deployment.id]
        if action == "fail":
            return failure(_INTERRUPTED)
        if action == "signal":
            return _metadata_result(deployment, verdict)
        if action == "inherit":
            self._store.markers.put(key, Marker("done", "was run by heat-config", at=time.time()))
        elif action == "wait":
            log.warning(
                "deployment %s was cut short, and must send its own signal", deployment.name
            )
            self._store.markers.put(key, Marker("waiting", at=time.time()))
        else:
            self._store.markers.put(key, Marker("started", at=time.time()))
            log.info("running deployment %s (%s)", deployment.name, deployment.group)
            self._expiry.watch_deployment(deployment)
            result, interrupted = run_deployment(self._launcher, deployment, view)
            if not interrupted or view.settings.deployments.interrupted == "fail":
                return result
        return None


def result_signal(deployment: Deployment, result: Document, instance: str) -> Signal:
    given = handles.for_deployment(deployment.inputs)
    failed = is_failure(deployment, result)
    last_words = str(result.get("deploy_stderr") or "").strip().rpartition("\n")[2]
    code = result.get("deploy_status_code")
    reason = f"failed with status {code}: {mask(last_words)[-300:]}" if failed else "succeeded"
    label = f"deployment {deployment.name}"
    signal = Signal(given, "", label, instance, not failed, reason.rstrip(": "), result)
    signal = signal._replace(deployment=deployment.id, instance=instance, at=time.time())
    try:
        return signal if handles.parse(given) else signal._replace(status="not awaited")
    except ConfigError as error:
        return signal._replace(status="refused", error=str(error))


def _metadata_result(deployment: Deployment, verdict: Verdict | None) -> Document | None:
    if deployment.config and not isinstance(deployment.config, dict):
        return failure(
            f"a config in the group {deployment.group} must be a map, to be merged into the "
            "metadata: to have it run, give it `group: script`"
        )
    if not verdict:
        return None
    if not verdict.success:
        return failure(verdict.reason)
    return {
        "deploy_stdout": verdict.data or verdict.reason,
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
