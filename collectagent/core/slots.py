"""This server's side of a rollout: when it asks for a slot, what it says, and what it hears."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from collectagent.core.actions import Consult, Say
from collectagent.core.facts import Asked, Facts
from collectagent.core.group import Claim, Group, Holder, is_same_group
from collectagent.core.phases import SLOT, Phase, SlotPhase
from collectagent.core.records import Moment, Slot, State
from collectagent.metadata.document import Document, digest

_MOST_BLAMED = 10
_TIME_TO_POLL = 10  # Seconds, beyond three polling intervals, in which another member has polled.
_UNUSED = (SlotPhase.ASKED, SlotPhase.READY)
_WAITING = (SlotPhase.ASKED, SlotPhase.LOST)


class Words(NamedTuple):
    """What a holder tells its group."""

    doing: str = "applying a change"
    failed: bool = False


def takes_turns(facts: Facts) -> bool:
    return bool(facts.group) and not (facts.mode.force or facts.mode.dry)


def own(state: State) -> Slot | None:
    """The one that is not being freed. It may be in a group that this server is leaving."""
    return next((slot for slot in state.slots if slot.phase is not SlotPhase.FREEING), None)


def name_of(state: State, facts: Facts, snapshot: str) -> str:
    """What every member calls a version. Steps and ignored paths count where only they differ."""
    name, whole = facts.names.get(snapshot, ("", ""))
    good = state.good.data.snapshot if state.good else ""
    good_name, good_whole = facts.names.get(good, ("", ""))
    if not name or name != good_name:
        return name
    ignored = [whole] * (whole != good_whole)
    return digest([name, *ignored, *(step.content for step in facts.steps)])[:32]


def deferred_for(state: State, facts: Facts) -> float:
    """Seconds for which a server that has given its turn away does not want another."""
    if not state.deferred:
        return 0
    return max(0, facts.policy.polling_interval - facts.now.since(state.deferred))


def has_turn(state: State, facts: Facts) -> bool:
    """Whether this server may go on to the newest version."""
    if deferred_for(state, facts):
        return False
    if not takes_turns(facts):
        return True
    slot = own(state)
    if not (slot and slot.is_polled and slot.version == name_of(state, facts, state.snapshot)):
        return False
    is_ready = slot.phase is SlotPhase.READY and (state.is_fresh or slot.is_visit)
    return is_ready or slot.phase is SlotPhase.CHANGING


def may_go_on(state: State, facts: Facts) -> bool:
    """Whether it may go on with the version that is in force."""
    slot = own(state)
    # Half a change may have cut it off, and only a whole one is confirmed or undone.
    if slot and slot.phase is SlotPhase.LOST and not state.is_fresh:
        return any(asked.error for asked in facts.asked.values())
    if state.trial.begun and not (slot or state.rejected or state.is_fresh):  # By `--force`.
        return True
    return not (takes_turns(facts) and state.good) or bool(slot and slot.phase not in _WAITING)


def is_listed(state: State) -> bool:
    """As far as this server knows, the group's record has it among the holders."""
    slot = own(state)
    return bool(slot and slot.phase not in _WAITING and not slot.is_visit)


def is_in_use(state: State) -> bool:
    """It has a slot that is to be freed once it has passed, and that no watch keeps."""
    slot = own(state)
    return bool(slot and slot.phase not in _UNUSED and not (state.watch and state.watch.is_canary))


def move(state: State, event: str, **fields: Any) -> None:
    """Apply an event of the table to this server's slot."""
    if (slot := own(state)) and (not slot.is_visit or event in ("granted", "denied")):
        moved = slot._replace(phase=SLOT.get((slot.phase, event), slot.phase), **fields)
        state.slots = [moved if other is slot else other for other in state.slots]


def ask_or_give_back(state: State, facts: Facts, *, wants: bool, is_free: bool) -> None:
    """`wants`: the newest version needs a turn. `is_free`: nothing else keeps it from using one."""
    slot, group = own(state), facts.group
    is_visit = not state.good
    # A server that cannot poll could not use a slot, and would keep it from the rest.
    is_keen = wants and takes_turns(facts) and (is_visit or (is_free and state.is_fresh))
    if slot and slot.is_visit and not (is_keen and is_visit):
        state.slots = [other for other in state.slots if other is not slot]
    elif slot and not (is_keen and group and is_same_group(slot.group, group)):
        move(state, "needless")
    if group:  # Its password may be new.
        same = [is_same_group(other.group, group) for other in state.slots]
        state.slots = [s._replace(group=group) if ok else s for s, ok in zip(state.slots, same)]
        if is_keen and not (own(state) or any(same)):
            state.slots = [*state.slots, Slot(group, at=facts.time, is_visit=is_visit)]


def blame(state: State, facts: Facts, why: str) -> None:
    """A server that has failed holds the rest back by its slot, and by its verdict for good."""
    if not (facts.group and takes_turns(facts) and state.good):
        return
    if not own(state):  # The change had passed. A slot that is still being freed is taken back.
        group = facts.group
        others = [slot for slot in state.slots if not is_same_group(slot.group, group)]
        state.slots = [*others, Slot(group, at=facts.time)]
    slot = own(state)
    assert slot
    names = [slot.version, state.trial.name]
    names += [] if state.rejected else [name_of(state, facts, state.in_force.snapshot)]
    blamed = {**dict.fromkeys(filter(None, names), why), **slot.blame}
    move(state, "used")
    move(state, "broken", blame=dict(list(blamed.items())[:_MOST_BLAMED]), passed="")


def consultation(state: State, facts: Facts, words: Words, *, wants: bool) -> Consult | None:
    """A waiting server asks in every cycle. A holder speaks after each poll, and with news."""
    for slot in sorted(state.slots, key=lambda slot: slot.phase is not SlotPhase.FREEING):
        claim = _claim(state, facts, slot, words, wants=wants)
        asked = facts.asked.get(topic(slot.group, claim))
        is_waiting = slot.phase in _WAITING or (wants and slot.version != claim.version)
        if not asked:
            return Consult(slot.group, claim)
        if asked.error:  # Work, and above all a rollback, must not wait for a silent lock.
            is_due = asked.is_stale and slot.phase is SlotPhase.ASKED and not asked.final
        else:
            is_due = asked.claim != gist(claim) or (
                asked.is_stale and is_waiting and not slot.halted
            )
        if is_due:
            return Consult(slot.group, claim)
    return None


def topic(group: Document, claim: Claim) -> str:
    return f"{claim.kind == 'free'} {group}"


def gist(claim: Claim) -> str:
    """What makes a claim worth a request of its own."""
    return repr(claim if claim.is_sure else (claim.kind, claim.version, claim.blame))


def answered(
    state: State, facts: Facts, asking: Consult, before: Group, group: Group
) -> Iterator[Say]:
    """`before` is the record as it was found, and `group` as the claim has left it."""
    claim, name = asking.claim, asking.group["group"]
    if claim.kind == "free":
        state.slots = [slot for slot in state.slots if not _is_freeing(slot, asking)]
        if before.holder(claim.member):
            yield Say("info", f"freed its slot in the rollout of {name}")
        return
    slot, entry = own(state), group.holder(claim.member)
    assert slot
    if group.dismisses(claim):
        move(state, "finished", blame={})
        return
    barred = group.against(claim.member, claim.version)
    may_try = not barred and (slot.is_visit or bool(entry and entry.version == claim.version))
    if slot.stamp not in ("", group.stamp):
        yield Say("warning", f"the record of group {name} has been lost, or replaced by another")
    if entry and slot.phase in _WAITING:
        yield Say("info", f"took a slot in the rollout of {name}")
    _note_turn(state, facts, claim, group, may_try=may_try)
    if not may_try or not (entry or slot.is_visit):
        yield _note_wait(state, facts, claim, group)
    if entry and not may_try:
        move(state, "needless")


def unanswered(state: State, facts: Facts, asking: Consult, asked: Asked) -> Say:
    error, final = asked.error, asked.final
    slot, complaint = own(state), Say("warning", f"rollout: {error}", "rollout")
    if asking.claim.kind == "free" or not slot:
        state.slots = [
            s._replace(detail=error) if _is_freeing(s, asking) else s for s in state.slots
        ]
        return complaint
    since = Moment(*slot.heard.get("", ("", *facts.now))[1:])
    waited, wanted = facts.now.since(since), asking.claim.version
    is_stuck = waited >= slot.group["fail_after"]
    obstacle = f"it cannot ask for its turn: {error}" if is_stuck else ""
    _update(state, detail=error, heard={"": ["", *since]}, obstacle=obstacle, wanted=wanted)
    if slot.is_visit and (final or waited >= facts.policy.within):
        move(state, "granted", version=wanted, is_polled=True)
        return complaint._replace(text=f"{complaint.text}; a first boot goes ahead without it")
    return complaint


def obstacle(state: State, facts: Facts) -> str:
    """Why the stack is not to wait for this server any longer, if there is a reason."""
    slot = own(state)
    return slot.obstacle if slot and slot.wanted == name_of(state, facts, state.snapshot) else ""


def _claim(state: State, facts: Facts, slot: Slot, words: Words, *, wants: bool) -> Claim:
    if slot.phase is SlotPhase.FREEING:
        return Claim(state.instance, "free", passed=slot.passed, blame=slot.blame)
    version = name_of(state, facts, state.snapshot) if wants else slot.version
    # After the record was lost, those who hold slots must have had time to say so again.
    is_early = slot.reset and facts.now.since(slot.reset) < _time_to_poll(facts)
    if slot.is_visit or (is_early and slot.phase is SlotPhase.ASKED):
        return Claim(state.instance, "look", version)
    return Claim(
        state.instance,
        "ask" if slot.phase in _UNUSED else "keep",
        version,
        slot.group["at_once"],
        *words,
        phase=state.phase.value,
        is_sure=slot.phase not in _WAITING,
        speak_every=min(slot.group["fail_after"] / 4, 60),
        stamp=slot.stamp,
        blame=slot.blame,
    )


def _note_turn(state: State, facts: Facts, claim: Claim, group: Group, *, may_try: bool) -> None:
    slot = own(state)
    assert slot
    is_granted = may_try if slot.is_visit else bool(group.holder(claim.member))
    is_lost = slot.stamp not in ("", group.stamp)
    fields: dict[str, Any] = {"stamp": group.stamp, "reset": facts.now if is_lost else slot.reset}
    if is_granted and slot.phase in _WAITING:  # The data may have gone stale while it waited.
        fields |= {"is_polled": slot.is_visit, "at": facts.time}
    if is_granted and may_try:
        fields |= {"detail": "", "since": None, "heard": {}, "obstacle": "", "halted": False}
        fields |= {"is_barred": False, "version": claim.version}
        if slot.version != claim.version:
            fields["is_canary"] = not group.passes.get(claim.version)
    elif slot.version == claim.version and group.against(claim.member, claim.version):
        fields["version"] = ""
    move(state, "granted" if is_granted else "denied", **fields)


def _note_wait(state: State, facts: Facts, claim: Claim, group: Group) -> Say:
    slot, now = own(state), facts.now
    assert slot
    others = [holder for holder in group.holders if holder.id != claim.member]
    since = slot.since if slot.since and slot.wanted == claim.version else now
    heard = {h.id: _heard(h, slot.heard.get(h.id), now) for h in others if h.failed or h.spoke}
    limit = slot.group["fail_after"]
    stuck = [h for h in others if h.id in heard and now.since(Moment(*heard[h.id][1:])) >= limit]
    barred = group.against(claim.member, claim.version)
    rejecter = barred and group.holder(barred.by)
    why = ""
    if barred and not (rejecter and not rejecter.failed):
        why = barred.description
    elif stuck and not slot.is_visit:
        why = stuck[0].description + f" [it has been silent for {limit:g} s]" * (
            not stuck[0].failed
        )
    # A new handle or version may bring a new try, once the one who has failed has polled it.
    is_early = now.since(since) < _time_to_poll(facts) and (barred or (stuck and stuck[0].failed))
    lines = [holder.description for holder in others] + ([barred.description] if barred else [])
    _update(
        state,
        detail="; ".join(lines),
        since=since,
        wanted=claim.version,
        heard=heard,
        is_barred=bool(barred),
        halted=bool(why) or (bool(others) and all(holder.failed for holder in others)),
        obstacle="" if is_early else why,
    )
    return Say("info", f"waiting for a slot in the rollout: {'; '.join(lines)}", "rollout")


def _heard(holder: Holder, last: Any, now: Moment) -> list[Any]:
    """Silence is timed by this server's clock. A holder that has failed says nothing new."""
    words = f"failed on {holder.version}" if holder.failed else f"{holder.spoke}"
    return list(last) if last and last[0] == words else [words, *now]


def _update(state: State, **fields: Any) -> None:
    slot = own(state)
    state.slots = [other._replace(**fields) if other is slot else other for other in state.slots]


def _is_freeing(slot: Slot, asking: Consult) -> bool:
    return slot.phase is SlotPhase.FREEING and slot.group == asking.group


def _time_to_poll(facts: Facts) -> float:
    return 3 * facts.policy.polling_interval + _TIME_TO_POLL


def gives_way(state: State, facts: Facts) -> bool:
    """A holder that is well on its old version lets go, if it cannot use its slot."""
    slot = own(state)
    is_idle = state.phase is Phase.WAITING and not state.watch
    return is_idle and bool(slot and (slot.is_barred or deferred_for(state, facts)))
