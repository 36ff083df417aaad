"""Taking, keeping and freeing this server's slot in a rollout, as the plan says."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from logging import INFO
from pathlib import Path

from collectagent.agent.facts import Facts
from collectagent.agent.ledger import Ledger
from collectagent.agent.plan import Plan
from collectagent.cloud.route import Route
from collectagent.config.settings import Rollout
from collectagent.errors import Unavailable
from collectagent.metadata.document import Document, digest
from collectagent.rollout import Semaphore
from collectagent.rollout.semaphore import is_same_group
from collectagent.signals.outbox import Verdict
from collectagent.state.records import Slot
from collectagent.system.control import Control
from collectagent.system.log import Complaints, log, mask

_FILES = ("ca_certificate", "client_certificate", "client_key")
_MOST_CONNECTIONS = 2  # To the group that a server leaves, and to the one that it joins.


class Slots:
    """A slot goes from asked to ready, to changing, to freeing. One that etcd denies is lost."""

    def __init__(self, ledger: Ledger, control: Control, poll: Callable[[], None]) -> None:
        self._ledger = ledger
        self._control = control
        self._poll = poll
        self._semaphores: dict[str, Semaphore] = {}
        self._complaints = Complaints()
        self._has_asked = False  # In this cycle.
        self._said: tuple[bool, str] | None = None  # To the group, since the last poll.
        self._given_up: set[tuple[str, str]] = set()  # Until the next poll: a status, and a group.

    def new_cycle(self, *, polls: bool) -> None:
        """A waiting server asks in every cycle. A holder speaks after each poll, and with news."""
        self._has_asked = False
        if polls:
            self._said, self._given_up = None, set()

    def follow(self, facts: Facts, plan: Plan) -> bool:
        """Whether the slots are other than they were."""
        before = self._ledger.state.slots
        own = _own(before, facts, plan)
        slots = [replace(slot, status="freeing") for slot in before if not _is_same(slot, own)]
        # Each is on disk before etcd is asked: a request that seems to fail may still count.
        self._ledger.note_slots([*slots, own] if own else slots)
        slots = [left for slot in slots if (left := self._free(slot, facts))]
        if own and plan.doing:
            slots.append(self._take(own, facts, plan.doing))
        self._ledger.note_slots(slots)
        return slots != before

    def close(self) -> None:
        while self._semaphores:
            self._semaphores.popitem()[1].close()

    def _take(self, slot: Slot, facts: Facts, doing: Verdict) -> Slot:
        is_waiting, saying = slot.status in ("asked", "lost"), (doing.success, doing.reason)
        is_repeat = self._has_asked if is_waiting else saying == self._said
        if is_repeat or _attempt(slot) in self._given_up:
            return slot
        self._has_asked, self._said = True, saying
        try:
            semaphore = self._semaphore(slot, facts)
            turn = semaphore.take(
                self._ledger.state.instance, doing.reason, failed=not doing.success
            )
        except Unavailable as error:
            return self._unanswered(slot, error, give_up=error.final or slot.status != "asked")
        has_begun = slot.status in ("changing", "lost")
        if not turn.taken:  # For one that had a slot, etcd has been restored or an operator acted.
            holders = "; ".join(holder.description for holder in turn.holders)
            self._complaints.say("rollout", f"waiting for a slot in the rollout: {holders}", INFO)
            return replace(slot, status="lost" if has_begun else "asked", detail=holders)
        self._complaints.settle("rollout")
        if not is_waiting:
            return replace(slot, detail="")
        log.info("took a slot in the rollout of %s", slot.group["group"])
        self._poll()  # The data may have gone stale while this server waited.
        return Slot(slot.group, "changing" if has_begun else "ready", at=time.time())

    def _free(self, slot: Slot, facts: Facts) -> Slot | None:
        if _attempt(slot) in self._given_up:
            return slot
        try:
            if self._semaphore(slot, facts).free(self._ledger.state.instance):
                log.info("freed its slot in the rollout of %s", slot.group["group"])
        except Unavailable as error:
            return self._unanswered(slot, error, give_up=True)
        self._complaints.settle("rollout")
        return None

    def _unanswered(self, slot: Slot, error: Unavailable, *, give_up: bool) -> Slot:
        """Work, and above all a rollback, must not wait for a silent etcd at every step."""
        if give_up:
            self._given_up.add(_attempt(slot))
        self._complaints.say("rollout", f"rollout: {error}")
        return replace(slot, detail=mask(str(error)))

    def _semaphore(self, slot: Slot, facts: Facts) -> Semaphore:
        route = Route.of(facts.settings)
        if (key := digest([slot.group, repr(route)])) not in self._semaphores:
            if len(self._semaphores) >= _MOST_CONNECTIONS:
                self.close()
            self._semaphores[key] = Semaphore(group_of(slot), route, self._control)
        return self._semaphores[key]


def group_of(slot: Slot) -> Rollout:
    stored = slot.group
    files: Document = {name: Path(stored[name]) if stored[name] else None for name in _FILES}
    return Rollout(**{**stored, **files, "etcd": tuple(stored["etcd"])})


def _own(slots: list[Slot], facts: Facts, plan: Plan) -> Slot | None:
    """A change is finished under the slot with which it began, even in a group that it leaves."""
    kept = [slot for slot in slots if slot.status != "freeing"]
    wanted = facts.group and Slot(_stored(facts.group), at=facts.time)
    for slot in kept if plan.slot else ():
        if wanted and _is_same(slot, wanted):
            return replace(slot, group=wanted.group)  # Its password may be new.
        if plan.slot == "keep":
            return slot
    return wanted if plan.slot == "take" else None


def _is_same(slot: Slot, other: Slot | None) -> bool:
    return other is not None and is_same_group(group_of(slot), group_of(other))


def _attempt(slot: Slot) -> tuple[str, str]:
    return slot.status, digest(slot.group)


def _stored(group: Rollout) -> Document:
    files = {name: str(getattr(group, name) or "") for name in _FILES}
    return {**group._asdict(), **files, "etcd": list(group.etcd)}
