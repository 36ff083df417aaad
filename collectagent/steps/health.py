"""The health checks: one step, which is due whenever another has changed the server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectagent.config.settings import Settings
from collectagent.metadata.document import Document, digest
from collectagent.state.records import Cursor
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import Launcher
from collectagent.steps.step import HEALTH, Ending, Scene, Step, Task
from collectagent.system import host
from collectagent.system.host import Moment

_BETWEEN_ROUNDS = 1.0
_MOST_WINDOWS = 3  # Of `within`, where each new change begins another.


@dataclass
class Health(Step):
    """Each run is one round of the checks, so that polls and signals go on between them."""

    kind = HEALTH
    changes_server = False

    checks: Sequence[Hook] = ()

    @classmethod
    def of(cls, checks: Sequence[Hook]) -> Health:
        fingerprint = digest([[check.name, check.fingerprint] for check in checks])
        return cls(fingerprint=fingerprint, watch=(), checks=checks)

    def assess(self, cursor: Cursor, scene: Scene) -> Task:
        task = super().assess(cursor, scene)
        return task._replace(probing=bool(task.reason) and cursor.status == "not ready")

    def differs(self, snapshot: str, scene: Scene) -> bool:
        return False

    def pause(self, cursor: Cursor, settings: Settings) -> float:
        if cursor.status == "failed":
            since_failure = replace(cursor, attempts=cursor.memo.get("failures", 1))
            return super().pause(since_failure, settings)
        return min(_BETWEEN_ROUNDS, settings.polling_interval)

    def rehearse(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        names = ", ".join(check.name for check in self.checks)
        return Ending("applied", notes=[f"would run the health checks ({names})"])

    def run(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        limits, started = scene.view.settings.health, host.now()
        memo: Document = dict(task.cursor.memo) if _goes_on(task, started) else {"since": started}
        # It outlasts a change, but neither a round that passes nor a new handle.
        carried = task.cursor.memo.get("unwell") if task.news or task.cursor.ended else None
        unwell, memo["unwell"] = Moment(*(carried or started)), None
        since, failures = Moment(*memo["since"]), memo.get("failures", 0)
        if task.cursor.status == "failed":  # A unit that restarted long ago may be steady now.
            memo["watching"] = started
        ending = self._round(task, scene, launcher, Moment(*memo.get("watching", since)))
        if ending.status == "interrupted":
            return ending
        if ending.status == "applied":
            passing = Moment(*memo.setdefault("passing", started))
            if started.since(passing) >= limits.steady_for:
                return ending
            status = f"passes, but has yet to stay so for {limits.steady_for:g} s"
            return ending._replace(status="not ready", error=status, memo=memo, events=())
        was_passing = memo.pop("passing", None)
        now = host.now()
        is_late = now.since(since) >= limits.within or (
            unwell.boot == now.boot and now.since(unwell) >= _MOST_WINDOWS * limits.within
        )
        cannot_run = any(check.fault for check in self.checks)
        if not (was_passing or failures or is_late or cannot_run):
            return ending._replace(status="not ready", memo={**memo, "unwell": unwell}, events=())
        return ending._replace(hopeless=True, memo={**memo, "failures": failures + 1})

    def _round(self, task: Task, scene: Scene, launcher: Launcher, since: Moment) -> Ending:
        printed = {}
        for check in self.checks:
            timed = replace(check, env={"COLLECTAGENT_CHECK_SINCE": f"{since.seconds:.3f}"})
            ending = check.refusal() if check.fault else timed.run(task, scene, launcher)
            printed[f"health check {check.name}"] = "".join(ending.printed.values())
            if ending.status == "interrupted" or launcher.control.stopping:
                return Ending("interrupted", "checks were cut short with the agent")
            if ending.status not in ("applied", "rebooting"):
                error = f"check {check.name} {ending.error}"
                return Ending("failed", error, ending.last_words, printed=printed)
        return Ending("applied", printed=printed)


def _goes_on(task: Task, now: Moment) -> bool:
    """With the rounds before it. A change, an edit, a new handle and a boot each start anew."""
    cursor = task.cursor
    same_boot = cursor.ended is not None and cursor.ended.boot == now.boot
    return same_boot and "since" in cursor.memo and not task.news
