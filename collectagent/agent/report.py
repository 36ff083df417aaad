"""The part of a plan that says how the server stands. `status` and `--once` both exit by it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from collectagent.agent.collect import FOREIGN_BOOT_DATA
from collectagent.agent.facts import Facts
from collectagent.agent.identity import has_foreign_boot_data
from collectagent.errors import Exit, worst
from collectagent.metadata import paths
from collectagent.state.records import Reading, Signal, Slot, State
from collectagent.steps.step import PAUSE, REBOOT, SLOT, TEMPLATES, Task
from collectagent.steps.templates import drifted_files, is_to_be_repaired, keeps_drifting

DRIFT = "{} has drifted: something else has changed it since it was rendered"
_REFUSAL_MATTERS_FOR = 12 * 3600  # No wait condition waits longer.
_LONG_WAIT_FOR_SLOT = 600


class Item(NamedTuple):
    kind: str  # agent, rollback, pause, rollout, source, signal, or a kind of step.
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


class Report(NamedTuple):
    items: Sequence[Item] = ()
    drifted: Sequence[str] = ()
    advice: Mapping[str, str] = {}  # By the path that will not keep still.
    warnings: Sequence[str] = ()  # Those two among them.
    waiting_for: str = ""  # Empty when another cycle would change nothing.
    final: bool = False  # It has failed, the stack has been told, and only news will change that.

    @property
    def exit(self) -> Exit:
        return worst(item.trouble for item in self.items)

    @property
    def worst(self) -> Item | None:
        code = self.exit
        return next((item for item in self.items if code and item.trouble == code), None)


def of(
    state: State,
    facts: Facts,
    tasks: Sequence[Task],
    signals: Mapping[str, Signal],
    *,
    told: bool = False,
) -> Report:
    """`told`: the steps have come to a verdict."""
    items = [
        *_agent(state, facts, tasks, signals),
        *_rollback(state, tasks),
        *_pause(facts, tasks),
        *_rollout(state, facts, tasks),
        *(_source(name, reading, facts) for name, reading in state.sources.items()),
        *map(_step, tasks),
        *(_signal(s, facts) for s in signals.values() if not (s.deployment and facts.scene)),
    ]
    unsent = [signal for signal in signals.values() if signal.status == "pending"]
    troubles = [item for item in items if item.trouble]
    is_over = all(item.status in ("failed", "refused", "due", "in force") for item in troubles)
    is_over = is_over and any(item.trouble != Exit.NOT_READY for item in troubles)
    drift, advice = _drift(facts, tasks), _advice(facts)
    return Report(
        items,
        list(drift),
        advice,
        [*drift.values(), *advice.values(), *_warnings(state, facts, tasks, signals)],
        " and ".join(_waits(state, facts, tasks, unsent)),
        final=told and is_over and not unsent and not any(_is_new_work(task) for task in tasks),
    )


def brief(text: str, longest: int = 300) -> str:
    """Its start names a step, and its end says the most."""
    line = " | ".join(filter(None, map(str.strip, text.splitlines())))
    if len(line) <= longest:
        return line
    return f"{line[: longest // 3]} [...] {line[-longest * 2 // 3 :]}"


def _step(task: Task) -> Item:
    standing = task.step.standing(task)
    seconds = standing.more.get("seconds", task.cursor.seconds)
    item = Item(task.step.kind, task.step.name, *standing)
    return item._replace(more={**standing.more, "seconds": seconds})


def _is_new_work(task: Task) -> bool:
    return task.ready and not task.has_failed


def _agent(
    state: State, facts: Facts, tasks: Sequence[Task], signals: Mapping[str, Signal]
) -> Iterator[Item]:
    def item(status: str, detail: str, trouble: Exit) -> Item:
        return Item("agent", "", status, detail, trouble=trouble)

    if facts.disk_fault:
        yield item("is unable to store its state", facts.disk_fault, Exit.USAGE)
    if problem := (facts.mode.looking and state.problem) or facts.bad_handle:
        yield item("misconfigured", problem, Exit.USAGE)
    elif not state.sources:
        advice = "start the service, or run `collectagent --once`"
        where = f"state_dir is {facts.settings.state_dir}"
        yield item("has never polled", f"{advice} ({where})", Exit.UNAVAILABLE)
    elif not facts.scene and all(r.snapshot or r.optional for r in state.sources.values()):
        yield item("is catching up", "its copy of the metadata is lost", Exit.UNAVAILABLE)
    if facts.service_is_gone:
        remedy = "the service that was polling is not running: start it again"
        yield item("has stopped", remedy, Exit.UNAVAILABLE)._replace(at=facts.polled_at)
    if facts.unsynced and not any(task.reason for task in tasks):
        yield item("is waiting for the disk", "what the steps wrote is not synced", Exit.NOT_READY)
    has_work = any(task.reason for task in tasks) or facts.listeners.keys() - signals.keys()
    if facts.cloud_init and (has_work or not state.good):
        limit = f"it holds its steps for at most {facts.settings.cloud_init_timeout:g} s"
        yield item("is waiting for cloud-init to finish", limit, Exit.NOT_READY)


def _rollback(state: State, tasks: Sequence[Task]) -> Iterator[Item]:
    if not ((rejected := state.rejected) and state.good):
        return
    unfinished = [task for task in tasks if task.reason and not task.step.at_most_once]
    has_failed = any(task.has_failed for task in unfinished)
    status = "failed" if has_failed else "under way" if unfinished else "in force"
    detail = (
        f"the newest version is rejected ({brief(rejected.reason, 400)}), "
        f"and rolled back to the last good one, of {when(state.good.at)}"
    )
    more = {"reason": rejected.reason, "rejected": rejected.snapshot, "in_force": state.in_force}
    headline = f"the change is rolled back, because {brief(rejected.reason.partition(': ')[0])}"
    culprits = (t.step.label for t in tasks if rejected.reason.startswith(f"{t.step.label} "))
    yield Item(
        "rollback",
        next(culprits, ""),
        status,
        detail,
        rejected.at,
        Exit.HOOK_FAILED,
        more,
        headline,
    )


def _pause(facts: Facts, tasks: Sequence[Task]) -> Iterator[Item]:
    if pause := facts.pause:
        until = when(pause.until) if pause.until else "`collectagent resume`"
        detail = f"every step is paused until {until}" + (pause.reason and f": {pause.reason}")
        trouble = Exit.NOT_READY if any(task.held == PAUSE for task in tasks) else Exit.OK
        more = {"reason": pause.reason, "until": pause.until}
        yield Item("pause", "", "in force", detail, pause.at, trouble, more)


def _rollout(state: State, facts: Facts, tasks: Sequence[Task]) -> Iterator[Item]:
    def item(slot: Slot, status: str, trouble: Exit) -> Item:
        return Item("rollout", slot.group["group"], status, slot.detail, slot.at, trouble)

    is_waiting = any(task.held == SLOT for task in tasks)
    has_failed = state.rejected or any(task.has_failed for task in tasks)  # Other items say so.
    passed_over = ("freeing",) if is_waiting else ("freeing", "asked")
    kept = [slot for slot in state.slots if slot.status not in passed_over]
    if is_waiting and facts.group and not kept:
        yield Item("rollout", facts.group.group, "waiting for a slot", trouble=Exit.NOT_READY)
    for slot in kept:
        status = "holding a slot" if slot.status in ("ready", "changing") else "waiting for a slot"
        yield item(slot, status, Exit.OK if has_failed else Exit.NOT_READY)
    for slot in state.slots:
        if slot.status == "freeing":
            trouble = Exit.NOT_READY if _must_be_freed(slot, facts) else Exit.OK
            yield item(slot, "freeing its slot", trouble)


def _must_be_freed(slot: Slot, facts: Facts) -> bool:
    """`--force` is for when etcd is down, and the etcd of an earlier group may be gone for good."""
    group = facts.group
    is_current = group and (group.group, [*group.etcd]) == (slot.group["group"], slot.group["etcd"])
    return slot.status == "freeing" and bool(is_current) and not facts.mode.force


def _source(name: str, reading: Reading, facts: Facts) -> Item:
    if not reading.error:
        return Item("source", name, "answered", at=facts.polled_at)
    status = "failing" if reading.snapshot else "has never answered"
    trouble = Exit.OK if reading.optional else Exit.UNAVAILABLE
    return Item("source", name, status, reading.error, reading.answered_at, trouble)


def _signal(signal: Signal, facts: Facts) -> Item:
    recent = facts.time - signal.at < _REFUSAL_MATTERS_FOR and not signal.heard_before
    undelivered = signal.status == "pending" or (signal.status == "refused" and recent)
    said = signal.outcome + (f" ({signal.author})" if signal.author else "")
    detail = f"{said}: {signal.error}" if signal.error else said
    trouble = Exit.UNDELIVERED if undelivered else Exit.OK
    return Item("signal", signal.label, signal.status, detail, signal.at, trouble)


def _drift(facts: Facts, tasks: Sequence[Task]) -> dict[str, str]:
    found = {}
    for task in tasks:
        if task.step.kind == TEMPLATES and facts.scene and not task.cursor.attempted:
            for name in drifted_files(task.cursor, facts.scene):
                if is_to_be_repaired(name, task.cursor, facts.scene):
                    remedy = "it is to be repaired"
                elif keeps_drifting(name, task.cursor):
                    remedy = "it keeps drifting, so it is left alone until `rerun templates`"
                else:
                    remedy = "`collectagent rerun templates` writes it again"
                found[name] = f"{DRIFT.format(name)}; {remedy}"
    return found


def _advice(facts: Facts) -> dict[str, str]:
    """To ignore a path that a step watches by name would lose that step's changes."""
    named = [pattern for step in facts.steps for pattern in step.watch if any(pattern)]

    def is_named(path: str) -> bool:
        keys = tuple(map(str, paths.parse(path)))
        return any(paths.overlaps(pattern, keys) for pattern in named)

    return {path: advice for path, advice in facts.restless.items() if not is_named(path)}


def _warnings(
    state: State, facts: Facts, tasks: Sequence[Task], signals: Mapping[str, Signal]
) -> Iterator[str]:
    if facts.settings_are_unread and not facts.service_is_gone:
        yield "the service has not read the edited settings yet: `systemctl reload collectagent`"
    if has_foreign_boot_data(state) and not state.problem:
        yield FOREIGN_BOOT_DATA.format(state.boot_data["instance"])
    is_awaited = facts.listeners.keys() - signals.keys() or any(
        task.reason and task.step.needs_verdict for task in tasks
    )
    waits = [facts.time - slot.at for slot in state.slots if slot.status == "asked"]
    if is_awaited and max(waits, default=0) > _LONG_WAIT_FOR_SLOT:
        yield (
            "this server has waited over 10 minutes for its turn, and the stack is waiting for "
            "it: Heat's signed URLs expire after 15, and a wait condition at its timeout"
        )


def _waits(state: State, facts: Facts, tasks: Sequence[Task], unsent: list[Signal]) -> list[str]:
    failing = {name: r for name, r in state.sources.items() if r.error and not r.optional}
    waits = [f"the {name} source" for name, reading in failing.items() if not reading.final]
    unfinished = [task for task in tasks if task.reason and not task.step.at_most_once]
    if unfinished and not (failing or any(task.has_failed for task in unfinished)):
        if (first := unfinished[0]).held not in (PAUSE, REBOOT):  # Neither is the agent's to end.
            waits.append(first.held or first.step.label)
    elif facts.cloud_init:
        waits.append("cloud-init to finish")
    if any(_must_be_freed(slot, facts) for slot in state.slots):
        waits.append("etcd to free this server's slot")
    return waits + [f"{signal.label} to accept {signal.outcome}" for signal in unsent]


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))
