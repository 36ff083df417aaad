"""The deployments' lane. Each runs at most once, is never undone, and is signalled by itself.

A marker is written before the run, the result goes to the outbox after it, and the marker says
"done" only when that result has been accepted. So a marker without either means an interruption.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from collectagent.core import health
from collectagent.core.actions import Effect, Forget, Mark, Note, Post, Say
from collectagent.core.facts import DeploymentFacts, Ending, Facts, Job, Verdict
from collectagent.core.records import Marker, Signal, State, result_key
from collectagent.core.runs import MOST_IN_A_ROW
from collectagent.core.words import CHECKS, SOURCES, VERDICT


def follow(state: State, facts: Facts) -> tuple[bool, list[Effect]]:
    """Let go of those that have left. Says whether a new one waits for the other steps."""
    known, state.deployments = state.deployments, {d.id: d.name for d in facts.deployments}
    state.runs_deployments = facts.policy.runs_deployments
    effects: list[Effect] = [Forget(gone) for gone in known if gone not in state.deployments]
    given_up = {deployment.id for deployment in facts.deployments if deployment.is_replaced}
    for signal in facts.signals.values():
        # One from heat-config-notify may be for a deployment that no poll has seen yet.
        was_listed = signal.deployment in known or signal.status in ("refused", "unchecked")
        is_gone = signal.deployment not in state.deployments or signal.deployment in given_up
        if signal.deployment and was_listed and is_gone:
            fate = "been replaced" if signal.deployment in given_up else "left the metadata"
            effects.append(Say("warning", f"{signal.label} has {fate} before its result arrived"))
            effects.append(Post(signal._replace(status="not awaited")))
    return any(d.is_metadata and d.id not in known for d in facts.deployments), effects


def assess(state: State, facts: Facts, deployment: DeploymentFacts) -> Job:
    marker, result = deployment.marker, facts.signals.get(result_key(deployment.id))
    status = marker.status if marker else ""
    if result and result.status == "unchecked":
        return Job(deployment, "check")
    if status in ("done", "waiting") or result:
        return Job(deployment)
    if marker and status == "rebooting":
        return Job(deployment, "reboot", rebooting=marker.boot == facts.now.boot)
    if status == "started":
        return Job(deployment, facts.policy.interrupted, "its run" * deployment.is_running)
    if not status and deployment.is_inherited:
        return Job(deployment, "inherit")
    return Job(deployment, "signal" if deployment.is_metadata else "rerun" if status else "run")


def jobs(state: State, facts: Facts) -> list[Job]:
    """Where deployments are left to another tool, only a result that exists is followed."""
    return [
        assess(state, facts, deployment)
        for deployment in facts.deployments
        if facts.policy.runs_deployments or result_key(deployment.id) in facts.signals
    ]


def released(
    state: State, jobs: Sequence[Job], hold: str, verdict: Verdict | None, checks: Verdict | None
) -> Iterator[Job]:
    """Heat orders deployments itself, so they wait for no other step and for no rollout.

    `checks` is how the health checks have ended, if they have.
    """
    is_checking = any(job.reason == "check" for job in jobs)
    for job in jobs:
        if job.reason and not job.held:
            held = hold or SOURCES * (not state.is_fresh and job.reason != "check")
            if job.reason == "check":
                job = job._replace(verdict=checks, held=held or CHECKS * (not checks))
            elif job.reason == "signal" and job.deployment.is_merged:
                job = job._replace(verdict=verdict, held=held or VERDICT * (not verdict))
            else:  # A script that follows would be blamed for this one's damage, or hide it.
                job = job._replace(held=held or CHECKS * (is_checking and job.starts))
        yield job


def begin(state: State, facts: Facts, job: Job, agent: str) -> list[Effect]:
    if not job.starts:
        return []
    due, earlier = health.make_due(state, disrupts=False), job.deployment.marker or Marker()
    state.cursors.update(due)
    was_healthy = earlier.was_healthy if job.reason == "reboot" else job.was_healthy
    marker = Marker("started", at=facts.time, agent=agent, reboots=earlier.reboots)
    return [Note(due), Mark(job.deployment.id, marker._replace(was_healthy=was_healthy))]


def without_endless_reboots(marker: Marker, ending: Ending) -> Ending:
    if ending.status == "rebooting" and marker.reboots + 1 >= MOST_IN_A_ROW:
        return Ending("failed", f"asked for a reboot {MOST_IN_A_ROW} times in a row")
    return ending


def as_heat_judges(ending: Ending, result: Signal | None) -> Ending:
    if not result:
        return ending
    return ending._replace(status="applied" if result.success else "failed", error=result.reason)


def end(
    facts: Facts, job: Job, marker: Marker, ending: Ending, result: Signal | None
) -> list[Effect]:
    """`marker` is as it stands after the run, and `result` what Heat is to hear, if anything."""
    identifier, time = job.deployment.id, facts.time
    if result:
        if job.starts and result.success and result.status == "pending" and marker.was_healthy:
            result = result._replace(status="unchecked")
        return [Post(result, after_sync=result.success and job.reason != "check")]
    if ending.status == "rebooting":
        waiting = marker._replace(status="rebooting", at=time, boot=facts.now.boot, agent="")
        return [Mark(identifier, waiting._replace(reboots=marker.reboots + 1), after_sync=True)]
    if ending.status == "not ready":
        return [Mark(identifier, Marker("waiting", at=time))]
    if ending.status == "applied":
        return [Mark(identifier, Marker("done", ending.error, at=time))]
    return []
