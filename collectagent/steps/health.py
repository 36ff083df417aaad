"""The health checks as one step. Each run is one round, so that polls and signals go on between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectagent.core.facts import Ending, Task
from collectagent.core.records import HEALTH
from collectagent.metadata.document import digest
from collectagent.state.snapshots import Snapshots
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import Launcher, View
from collectagent.steps.step import Step


@dataclass
class Health(Step):
    kind = HEALTH

    checks: Sequence[Hook] = ()

    @classmethod
    def of(cls, checks: Sequence[Hook]) -> Health:
        fingerprint = digest([[check.name, check.fingerprint] for check in checks])
        return cls(fingerprint=fingerprint, watch=(), checks=checks)

    def differs(self, old: str, new: str, snapshots: Snapshots) -> bool:
        return False

    def rehearse(self, task: Task, view: View, launcher: Launcher) -> Ending:
        names = ", ".join(check.name for check in self.checks)
        return Ending("applied", notes=[f"would run the health checks ({names})"])

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        printed, cannot_run = {}, any(check.fault for check in self.checks)
        for check in self.checks:
            timed = replace(check, env={"COLLECTAGENT_CHECK_SINCE": f"{task.since:.3f}"})
            ending = check.refusal() if check.fault else timed.run(task, view, launcher)
            printed[f"health check {check.name}"] = "".join(ending.printed.values())
            if ending.status == "interrupted" or launcher.control.stopping:
                return Ending("interrupted", "checks were cut short with the agent")
            if ending.status not in ("applied", "rebooting"):
                error = f"check {check.name} {ending.error}"
                return Ending(
                    "failed", error, ending.last_words, hopeless=cannot_run, printed=printed
                )
        return Ending("applied", printed=printed)
