"""How the server stands. `status`, `--once`, the metrics and the service's own line all show it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from collectagent.core import drift, slots
from collectagent.core.facts import Facts, Job, Task
from collectagent.core.phases import Phase, SlotPhase
from collectagent.core.records import HEALTH, Marker, Reading, Signal, Slot, State, result_key
from collectagent.core.situation import Situation
from collectagent.core.tasks import is_owed_a_rejoin
from collectagent.core.words import CLOUD_INIT, PAUSE, REBOOT, SOURCES, TURN, brief, when
from collectagent.errors import Exit, worst

_REFUSAL_MATTERS_FOR = 12 * 3600  # No wait condition waits longer.
_LONG_WAIT_FOR_SLOT = 600
_AT_AN_END = ("failed", "refused", "due", "in force", "held back")


class Line(NamedTuple):
    kind: str  # agent, change, rollback, pause, rollout, source, signal, or a kind of step.
    name: str
    status: str
    detail: str = ""
    at: float = 0
    trouble: Exit = Exit.OK
    more: Mapping[str, Any] = {}  # For programs.
    headline: str = ""  # In place of its kind, name and status.

    @property
    def sentence(self) -> str:
        subject = f"{self.kind} {self.name}".strip()
        is_verb = self.status.startswith(("has", "is", "failed"))
        return self.headline or f"{subject} {self.status if is_verb else f'is {self.status}'}"


class Status(NamedTuple):
    phase: Phase = Phase.STEADY
    lines: Sequence[Line] = ()
    drifted: Sequence[str] = ()
    warnings: Sequence[str] = ()
    is_drained: bool = False  # A drain hook has taken it out of its pool, or may have.
    waiting_for: str = ""  # Empty when another cycle would change nothing.
    is_checking: bool = False  # It waits only for what ends by itself, so no timeout applies.
    final: bool = False  # It has failed, the stack has been told, and only news will change that.

    @property
    def exit(self) -> Exit:
        return worst(line.trouble for line in self.lines)

    @property
    def worst(self) -> Line | None:
        code = self.exit
        return next((line for line in self.lines if code and line.trouble == code), None)

    def line(self, kind: str) -> Line | None:
        return next((line for line in self.lines if line.kind == kind), None)


def without_data(state: State, facts: Facts, signals: Mapping[str, Signal]) -> Status:
    """While a source that counts has never answered, or its stored answer is lost."""
    lines = [
        *_agent(state, facts, has_work=False),
        *_rollback(state, (), has_failed=False),
        *_pause(facts, ()),
        *_rollout(state, facts, is_waiting=False, has_failed=False),
        *(_source(name, reading, facts) for name, reading in state.sources.items()),
        *(_signal(signal, facts) for signal in signals.values()),
    ]
    waits = [*_failing_sources(state), *_loose_ends(state, facts, signals)]
    return Status(state.phase, lines, warnings=facts.warnings, waiting_for=" and ".join(waits))


def of(now: Situation, jobs: Sequence[Job], signals: Mapping[str, Signal], *, told: bool) -> Status:
    """`told`: the steps have come to a verdict."""
    state, facts, tasks = now.state, now.facts, shown_tasks(now)
    due = [task for task in tasks if task.reason]
    has_failed = any(task.has_failed for task in due)
    has_work = bool(due or any(j.reason for j in jobs) or facts.listeners.keys() - signals.keys())
    lines = [
        *_agent(state, facts, has_work=has_work),
        *_rollback(state, tasks, has_failed=has_failed),
        *_pause(facts, [*due, *jobs]),
        *_rollout(state, facts, is_waiting=now.is_held and not now.hold, has_failed=has_failed),
        *(_source(name, reading, facts) for name, reading in state.sources.items()),
        *_deferral(now),
        *(_step(task) for task in tasks if task.step.kind != HEALTH and task.reason != "rejoin"),
        *(_deployment(job, signals.get(result_key(job.deployment.id))) for job in jobs),
        *(_step(task) for task in tasks if task.step.kind == HEALTH),
        *_change(state, facts),
        *(_step(task) for task in tasks if task.reason == "rejoin"),  # It waits for all of those.
        *(_signal(signal, facts) for signal in signals.values() if not signal.deployment),
    ]
    waits = [
        *(_failing_sources(state) or _next_wait(now, due)),
        *_loose_ends(state, facts, signals),
    ]
    drifted = drift.remedies(state, facts)
    is_busy = any(t.ready and not t.has_failed for t in due) or any(job.ready for job in jobs)
    return Status(
        state.phase,
        lines,
        list(drifted),
        [*drifted.values(), *facts.advice.values(), *facts.warnings, *_long_wait(now, signals)],
        bool(now.rejoins) and any(is_owed_a_rejoin(task.cursor) for task in now.rejoins),
        " and ".join(waits),
        is_checking(now),
        final=told and not is_busy and _is_over(lines, signals),
    )


def shown_tasks(now: Situation) -> list[Task]:
    """One for each step: what it has to do now, or else once the server has its turn."""
    state, found = now.state, {task.step.label: task for task in reversed(now.tasks) if task.reason}
    for task in now.ahead if now.is_held else ():
        if task.reason:
            found.setdefault(task.step.label, task._replace(held=now.hold or TURN))
    known = [found.pop(s.label, Task(s, state.cursor(s.label))) for s in now.facts.steps]
    return [*found.values(), *known]


def is_checking(now: Situation) -> bool:
    state = now.state
    if now.must_check:
        return now.next_round is not None
    is_canary = bool(state.watch and state.watch.is_canary) and not (now.hold or now.has_steps)
    return is_canary or state.phase is Phase.CONFIRMING


def _is_over(lines: Sequence[Line], signals: Mapping[str, Signal]) -> bool:
    troubles = [line for line in lines if line.trouble]
    return (
        all(line.status in _AT_AN_END for line in troubles)
        and any(line.trouble != Exit.NOT_READY for line in troubles)
        and not any(signal.status == "pending" for signal in signals.values())
    )


def _agent(state: State, facts: Facts, *, has_work: bool) -> Iterator[Line]:
    def line(status: str, detail: str, trouble: Exit) -> Line:
        return Line("agent", "", status, detail, trouble=trouble)

    if facts.disk_fault:
        yield line("is unable to store its state", facts.disk_fault, Exit.USAGE)
    if problem := (facts.mode.looking and state.problem) or facts.bad_handle:
        yield line("misconfigured", problem, Exit.USAGE)
    elif not state.sources:
        advice = "start the service, or run `collectagent --once`"
        where = f"state_dir is {facts.policy.state_dir}"
        yield line("has never polled", f"{advice} ({where})", Exit.UNAVAILABLE)
    elif not facts.on_offer and all(r.snapshot or r.optional for r in state.sources.values()):
        yield line("is catching up", "its copy of the metadata is lost", Exit.UNAVAILABLE)
    if facts.service_is_gone:
        remedy = "the service that was polling is not running: start it again"
        yield line("has stopped", remedy, Exit.UNAVAILABLE)._replace(at=facts.polled_at)
    if facts.unsynced and not has_work:
        yield line("is waiting for the disk", "what the steps wrote is not synced", Exit.NOT_READY)
    if facts.cloud_init and (has_work or not state.good):
        limit = f"it holds its steps for at most {facts.policy.cloud_init_timeout:g} s"
        yield line("is waiting for cloud-init to finish", limit, Exit.NOT_READY)


def _deferral(now: Situation) -> Iterator[Line]:
    if now.is_held and slots.deferred_for(now.state, now.facts):
        detail = "a drain hook has exited 75, and is asked again after polling_interval"
        yield Line("change", "", "put off by a drain hook", detail, trouble=Exit.NOT_READY)


def _change(state: State, facts: Facts) -> Iterator[Line]:
    """Describe the phases of which no step's line speaks."""
    if state.phase is Phase.CONFIRMING:
        yield Line("change", "", "confirming contact", state.trial.silence, 0, Exit.NOT_READY)
    elif watch := state.watch:
        detail = f"the checks go on for {facts.policy.watch_for:g} s"
        detail += ", and the group waits for this first server" * watch.is_canary
        detail += f"; the last round failed: {watch.error}" * bool(watch.failures)
        trouble = Exit.NOT_READY if watch.is_canary else Exit.OK
        yield Line("change", "", "being watched", detail, trouble=trouble)


def _rollback(state: State, tasks: Sequence[Task], *, has_failed: bool) -> Iterator[Line]:
    if not ((rejected := state.rejected) and state.good):
        return
    is_done = state.phase is Phase.REJECTED
    status = "failed" if has_failed else "in force" if is_done else "under way"
    went = "is rolled back" if is_done else "is being rolled back"
    went = "could not be rolled back" if has_failed else went
    because = (
        f"{'and was rejected ' * has_failed}because {brief(rejected.reason.partition(': ')[0])}"
    )
    detail = (
        f"the newest version is rejected ({brief(rejected.reason, 400)}), "
        f"and {went} to the last good one, of {when(state.good.at)}"
    )
    headline, trouble = f"the change {went}, {because}", Exit.HOOK_FAILED
    if has_failed:
        headline = f"the rollback failed: {headline}"
    elif rejected.cause in ("silence", "outage"):
        headline = f"the change {went}, because the sources do not answer"
        detail = f"{headline} ({brief(rejected.reason)}); an outage does not condemn it"
        trouble = Exit.UNAVAILABLE
    in_force = state.in_force.snapshot
    more = {"reason": rejected.reason, "rejected": rejected.snapshot, "in_force": in_force}
    culprits = (t.step.label for t in tasks if rejected.reason.startswith(f"{t.step.label} "))
    name = next(culprits, "")
    yield Line("rollback", name, status, detail, rejected.at, trouble, more, headline)


def _pause(facts: Facts, work: Sequence[Task | Job]) -> Iterator[Line]:
    if pause := facts.pause:
        until = when(pause.until) if pause.until else "`collectagent resume`"
        detail = f"every step is paused until {until}" + (pause.reason and f": {pause.reason}")
        trouble = Exit.NOT_READY if any(each.held == PAUSE for each in work) else Exit.OK
        more = {"reason": pause.reason, "until": pause.until}
        yield Line("pause", "", "in force", detail, pause.at, trouble, more)


def _rollout(state: State, facts: Facts, *, is_waiting: bool, has_failed: bool) -> Iterator[Line]:
    def line(slot: Slot, status: str, trouble: Exit) -> Line:
        name = slot.group["group"]
        headline = f"this server is {status} in the rollout of {name}"
        return Line("rollout", name, status, slot.detail, slot.at, trouble, headline=headline)

    slot, usual = slots.own(state), Exit.OK if has_failed or state.rejected else Exit.NOT_READY
    if slot and is_waiting and (why := slots.obstacle(state, facts)):
        headline = f"this server is held back, because {brief(why)}"
        yield line(slot, "held back", Exit.HOOK_FAILED)._replace(headline=headline)
    elif slot and slots.is_listed(state):
        yield line(slot, "holding a slot", usual)
    elif slot and (is_waiting or slot.phase is SlotPhase.LOST):
        yield line(slot, "waiting for a slot", usual)
    for slot in state.slots:
        if slot.phase is SlotPhase.FREEING:
            trouble = Exit.NOT_READY if _must_be_freed(slot, facts) else Exit.OK
            yield line(slot, "freeing its slot", trouble)


def _must_be_freed(slot: Slot, facts: Facts) -> bool:
    """`--force` is for when the lock is down, and an earlier group's may be gone for good."""
    return slot.phase is SlotPhase.FREEING and slot.group == facts.group and not facts.mode.force


def _source(name: str, reading: Reading, facts: Facts) -> Line:
    if not reading.error:
        return Line("source", name, "answered", at=facts.polled_at)
    status = "failing" if reading.snapshot else "has never answered"
    trouble = Exit.OK if reading.optional else Exit.UNAVAILABLE
    return Line("source", name, status, reading.error, reading.answered_at, trouble)


def _step(task: Task) -> Line:
    cursor, more = task.cursor, {"seconds": task.cursor.seconds}
    status, detail, at, trouble = "due", task.reason, 0.0, Exit.NOT_READY
    if not task.reason:
        status, detail, at, trouble = "applied", cursor.reason, cursor.at, Exit.OK
    elif task.has_failed:
        status, detail, at, trouble = "failed", cursor.error, cursor.at, Exit(cursor.code)
    elif cursor.status == "running":
        status, detail, at = "running", cursor.reason, cursor.at
    elif task.rebooting or (cursor.status in ("interrupted", "not ready") and not task.news):
        status, detail, at = cursor.status, cursor.error, cursor.at
    return Line(task.step.kind, task.step.name, status, detail, at, trouble, more)


def _deployment(job: Job, result: Signal | None) -> Line:
    deployment, marker = job.deployment, job.deployment.marker or Marker("again")
    line = Line("deployment", deployment.name, "due", "", 0, Exit.NOT_READY, deployment.shown)
    if result and result.status == "unchecked":
        return line._replace(status="waiting for the health checks", at=result.at)
    if result:
        detail = f"{result.outcome}: {result.error}" if result.error else result.outcome
        trouble = Exit.UNDELIVERED if result.success else Exit.HOOK_FAILED
        return line._replace(status=result.status, detail=detail, at=result.at, trouble=trouble)
    if marker.status == "again":
        return line
    if marker.status == "rebooting":
        return line._replace(status="rebooting" if job.rebooting else "due", at=marker.at)
    if job.reason:
        return line._replace(
            status="running" if deployment.is_running else "interrupted", at=marker.at
        )
    # One that waits may have signalled in a way that the agent cannot see.
    detail = "for the script's own signal" if marker.status == "waiting" else marker.outcome
    status, trouble = ("failed", Exit.HOOK_FAILED) if marker.failed else (marker.status, Exit.OK)
    return line._replace(status=status, detail=detail, at=marker.at, trouble=trouble)


def _signal(signal: Signal, facts: Facts) -> Line:
    recent = facts.time - signal.at < _REFUSAL_MATTERS_FOR and not signal.heard_before
    undelivered = signal.status == "pending" or (signal.status == "refused" and recent)
    said = signal.outcome + (f" ({signal.author})" if signal.author else "")
    detail = f"{said}: {signal.error}" if signal.error else said
    trouble = Exit.UNDELIVERED if undelivered else Exit.OK
    return Line("signal", signal.label, signal.status, detail, signal.at, trouble)


def _long_wait(now: Situation, signals: Mapping[str, Signal]) -> Iterator[str]:
    slot, facts = slots.own(now.state), now.facts
    if slot and slot.phase is SlotPhase.ASKED and facts.time - slot.at > _LONG_WAIT_FOR_SLOT:
        is_awaited = any(job.reason == "signal" for job in now.jobs)
        if is_awaited or facts.listeners.keys() - signals.keys():
            yield (
                "this server has waited over 10 minutes for its turn, and the stack is waiting for "
                "it: Heat's signed URLs expire after 15, and a wait condition at its timeout"
            )


def _failing_sources(state: State) -> list[str]:
    failing = [(n, r) for n, r in state.sources.items() if r.error and not r.optional]
    return [f"the {name} source" for name, reading in failing if not reading.final]


def _next_wait(now: Situation, due: Sequence[Task]) -> list[str]:
    state = now.state
    if not state.is_fresh or now.hold in (PAUSE, REBOOT) or any(task.has_failed for task in due):
        return []  # None of these is the agent's to end.
    if now.hold:
        return [CLOUD_INIT]
    if now.is_held and slots.obstacle(state, now.facts):
        return []
    if slots.deferred_for(state, now.facts) and now.is_held:
        return ["the drain hooks to agree"]
    first = next((task for task in now.tasks if task.reason), None) or next(iter(due), None)
    if first:
        return [first.held or first.step.label]
    return [SOURCES] if state.rejected and state.rejected.cause == "outage" else []


def _loose_ends(state: State, facts: Facts, signals: Mapping[str, Signal]) -> Iterator[str]:
    if any(_must_be_freed(slot, facts) for slot in state.slots):
        yield "the group's lock to free this server's slot"
    for signal in signals.values():
        if signal.status == "pending":
            yield f"{signal.label} to accept {signal.outcome}"
