"""Taking, keeping and freeing this server's slot in a rollout, as the plan says."""

from __future__ import annotations

import time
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
from collectagent.state.records import Slot
from collectagent.system.control import Control
from collectagent.system.log import Complaints, log, mask

_FILES = ("ca_certificate", "client_certificate", "client_key")


class Slots:
    """A slot goes from asked to taken, to ready after a poll, to changing, to freeing."""

    def __init__(self, ledger: Ledger, control: Control) -> None:
        self._ledger = ledger
        self._control = control
        self._semaphores: dict[str, Semaphore] = {}
        self._complaints = Complaints()
        self._done: set[object] = set()  # So that no request is made twice.
        self._mistaken = False

    def new_cycle(self, *, polls: bool) -> None:
        """Between polls only a waiting server asks, and not with settings that etcd refuses."""
        if polls:
            self._done, self._mistaken = set(), False
        elif not self._mistaken:
            self._done.discard("take")

    def follow(self, facts: Facts, plan: Plan) -> bool:
        """Whether the slots are other than they were."""
        before = self._ledger.state.slots
        own = next((slot for slot in before if plan.slot and _is_own(slot, facts, plan)), None)
        # Each is on disk before etcd is asked: a request that seems to fail may still count.
        slots = [replace(s, status="freeing") for s in before if s is not own]
        if plan.slot == "take" and facts.group and (not own or own.status == "freeing"):
            own = Slot(_stored(facts.group), at=facts.time)
        elif own and facts.group and _is_same_group(own, facts.group):
            own = replace(own, group=_stored(facts.group))
        self._ledger.note_slots([*slots, *filter(None, [own])])
        slots = [left for slot in slots if (left := self._free(slot, facts))]
        if own and plan.doing:
            slots.append(self._take(own, facts, plan.doing.reason, failed=not plan.doing.success))
        self._ledger.note_slots(slots)
        return slots != before

    def have_polled(self) -> None:
        """Since the slot was taken, so the data did not go stale while this server waited."""
        slots = self._ledger.state.slots
        self._ledger.note_slots(
            [replace(slot, status="ready") if slot.status == "taken" else slot for slot in slots]
        )

    def close(self) -> None:
        while self._semaphores:
            self._semaphores.popitem()[1].close()

    def _take(self, slot: Slot, facts: Facts, doing: str, *, failed: bool) -> Slot:
        request = "take" if slot.status == "asked" else (doing, failed)
        if request in self._done:
            return slot
        self._done |= {request, (doing, failed)}
        self._done.discard(("free", slot.group["group"]))
        try:
            turn = self._semaphore(slot, facts).take(self._member, doing, failed=failed)
        except Unavailable as error:
            return self._unanswered(slot, error)
        if not turn.taken:  # For one that had a slot, etcd has been restored or an operator acted.
            holders = "; ".join(holder.description for holder in turn.holders)
            self._complaints.say("rollout", f"waiting for a slot in the rollout: {holders}", INFO)
            return replace(slot, status="asked", detail=holders)
        self._complaints.settle("rollout")
        if slot.status != "asked":
            return replace(slot, detail="")
        log.info("took a slot in the rollout of %s", slot.group["group"])
        return replace(slot, status="taken", detail="", at=time.time())

    def _free(self, slot: Slot, facts: Facts) -> Slot | None:
        if (request := ("free", slot.group["group"])) in self._done:
            return slot
        self._done = {request}
        try:
            if self._semaphore(slot, facts).free(self._member):
                log.info("freed its slot in the rollout of %s", slot.group["group"])
        except Unavailable as error:
            return self._unanswered(slot, error)
        self._complaints.settle("rollout")
        return None

    def _unanswered(self, slot: Slot, error: Unavailable) -> Slot:
        self._mistaken = error.final
        self._complaints.say("rollout", f"rollout: {error}")
        return replace(slot, detail=mask(str(error)))

    @property
    def _member(self) -> str:
        return self._ledger.state.instance

    def _semaphore(self, slot: Slot, facts: Facts) -> Semaphore:
        route = Route.of(facts.settings)
        if (key := digest([slot.group, repr(route)])) not in self._semaphores:
            if len(self._semaphores) > 1:
                self.close()
            self._semaphores[key] = Semaphore(_settings(slot.group), route, self._control)
        return self._semaphores[key]


def _is_own(slot: Slot, facts: Facts, plan: Plan) -> bool:
    """A change is finished under the slot with which it began, even in a group that it leaves."""
    if plan.slot == "keep":
        return slot.status in ("ready", "changing")
    return facts.group is not None and _is_same_group(slot, facts.group)


def _is_same_group(slot: Slot, group: Rollout) -> bool:
    endpoints = set(slot.group["etcd"])
    is_same_etcd = endpoints == set(group.etcd) or bool(endpoints.intersection(group.etcd))
    return is_same_etcd and slot.group["group"] == group.group


def _stored(group: Rollout) -> Document:
    files = {name: str(getattr(group, name) or "") for name in _FILES}
    return {**group._asdict(), **files, "etcd": list(group.etcd)}


def _settings(stored: Document) -> Rollout:
    files: Document = {name: Path(stored[name]) if stored[name] else None for name in _FILES}
    return Rollout(**{**stored, **files, "etcd": tuple(stored["etcd"])})
