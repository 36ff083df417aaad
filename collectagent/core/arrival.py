"""Picking up after whatever came before: a crash, a rebuild, another server, or a new poll."""

from __future__ import annotations

from typing import Any

from collectagent.core import lane, runs
from collectagent.core.actions import Effect, Forget, Mark, Save, Say, Withdraw
from collectagent.core.facts import Arrival, Ending, Facts, Mode
from collectagent.core.phases import Phase
from collectagent.core.records import (
    HEALTH,
    TEMPLATES,
    UNDO,
    Cursor,
    Data,
    Marker,
    Signal,
    State,
    Trial,
    result_key,
)
from collectagent.core.tasks import assess, is_owed_a_rejoin
from collectagent.errors import ConfigError

_MOST_ABSENT_STEPS = 20
_MOST_OWED = 10


def arrive(state: State, found: Arrival, mode: Mode) -> tuple[State, list[Effect]]:
    """The state with which a cycle begins. `mode` has a handle only until that is stored."""
    state, effects = _claim(state.copy(), found, mode)
    effects += _heed_boot_data(state, found)
    if mode.looking:
        return state, [effect for effect in effects if not isinstance(effect, Say)]
    _require_the_same_kind(state, found)
    _require_the_same_steps(state, found)
    state.options = dict(found.options)
    if not mode.once:
        state.settings_read = found.settings_read
    if not (state.service and found.service_is_alive):
        state.service = "" if mode.once else found.process
    is_held = state.held_since and state.held_since.boot == found.now.boot
    # At a later boot no user data runs, and cloud-init may wait for a unit that waits for us.
    if found.cloud_init and not (is_held or state.good):
        state.held_since = found.now
    if mode.handle:
        effects += _owe(state, found, mode.handle)
    # Before the poll: snapshots without a state.json would look like damage.
    return state, [*effects, Save()] if mode.handle or not found.has_state else effects


def meet(state: State, facts: Facts) -> tuple[bool, list[Effect]]:
    """Note the steps, handles and deployments that there are, and whether the stack has news."""
    mode, is_first = facts.mode, facts.is_first
    _enrol(state, facts)
    known, state.handles = state.handles, [x.blank.handle_key for x in facts.listeners.values()]
    is_news, effects = lane.follow(state, facts)
    is_news = is_news or not set(state.handles) <= set(known)
    if is_news or (is_first and mode.once):
        forgive(state)
    _recover(state, facts)
    _owe_what_a_boot_has_loaded(state, facts)
    if is_first and mode.rerun:
        effects += _ask_again(state, facts, mode.rerun)
    if is_forced := is_first and mode.force:
        state.cursors |= {name: state.cursor(name)._replace(asked="force") for name in state.steps}
    if state.rejected and (is_news or is_forced):
        state.rejected = state.rejected._replace(pardoned=True)
    if is_news:
        state.slots = [slot._replace(since=None, obstacle="") for slot in state.slots]
    return is_news, effects


def forgive(state: State) -> None:
    """Every step that has not succeeded is tried again at once, and with a new clock."""
    state.deferred = None
    for label, cursor in state.cursors.items():
        if cursor.status != "rebooting" and (cursor.ended or cursor.attempts):
            cursor = runs.afresh(cursor)
            state.cursors[label] = cursor._replace(ended=None, failing_since=None, hopeless=False)


def forget_answered_handles(state: State, signals: list[Signal]) -> None:
    """A handle from `--handle` is remembered only until it has heard."""
    heard = [signal.handle for signal in signals if signal.status in ("sent", "not awaited")]
    state.owed = [given for given in state.owed if given not in heard]


def _claim(state: State, found: Arrival, mode: Mode) -> tuple[State, list[Effect]]:
    effects: list[Effect] = []
    if found.owner != "this server":
        # The names stay, so that no hook inherits a replaced tool's record of another disk.
        state.cursors = dict.fromkeys(state.cursors, Cursor())
    if found.owner == "another server":
        words = f"the state belongs to server {state.instance}, not {found.instance}"
        effects += [Say("warning", f"{words}: starting afresh"), Forget(None)]
        boot_data = {} if found.has_given_id else state.boot_data
        state = State(cursors=state.cursors, boot_data=boot_data)
    elif found.owner == "its earlier disk":
        effects.append(Say("warning", "this server has been rebuilt: its hooks run again"))
        effects += [Withdraw(key) for key, signal in found.signals.items() if not signal.deployment]
        state.disk, state.service, state.settled, state.phase = {}, "", "", Phase.STEADY
        state.good = state.before = state.rejected = state.watch = None
        state.in_force, state.trial = Data(), Trial()
        state.sources = {} if mode.looking else state.sources  # This disk has not polled.
    state.instance, state.disk = found.instance, {**state.disk, **found.disk}
    return state, effects


def _heed_boot_data(state: State, found: Arrival) -> list[Effect]:
    known, new = state.boot_data, found.boot_data
    if not new or new.items() <= known.items():
        return []
    state.boot_data = {**new, "instance": state.instance}
    if not (state.block and known and known["mark"] != new["mark"]):
        return []
    state.block, state.sources = {}, {}
    return [Say("warning", "the boot data has been replaced, and now says where to poll")]


def _require_the_same_kind(state: State, found: Arrival) -> None:
    """A drop-in, which has no options, may take over from the agent, but not work beside it."""
    is_in_use = (state.service and found.service_is_alive) or (state.options and state.slots)
    if is_in_use and bool(state.options) != bool(found.options):
        other = "collectagent" if state.options else "a drop-in for another tool"
        raise ConfigError(
            f"{other} is running on this state directory, or has a slot in it: "
            "stop that, or give one of them another state_dir"
        )


def _require_the_same_steps(state: State, found: Arrival) -> None:
    """An agent that cannot see a step that has failed would take the server for converged."""
    unfinished = [name for name in state.steps if state.cursor(name).status != "applied"]
    if found.lost_options and unfinished:
        raise ConfigError(
            f"the last agent here ran with {found.lost_options}, and has not finished "
            f"{unfinished[0]}: give this one the same, or move that path away"
        )


def _owe(state: State, found: Arrival, given: Any) -> list[Effect]:
    """Whoever names a handle wants to hear how it answers now, and not how one once did."""
    refused = {key: s.handle for key, s in found.signals.items() if s.status == "refused"}
    others = (other for other in state.owed if other not in (given, *refused.values()))
    state.owed = [*others, given][-_MOST_OWED:]
    return [Withdraw(key) for key, handle in refused.items() if handle == given]


def _enrol(state: State, facts: Facts) -> None:
    """Give each step a cursor. One that is switched off for a while keeps its own."""
    cursors, labels = state.cursors, [step.label for step in facts.steps]
    for step in (step for step in facts.steps if step.label not in cursors):
        cursors[step.label] = Cursor(step.inherited, step.inherited and step.fingerprint)
    state.steps = labels
    if len(cursors) > len(labels):
        absent = sorted(cursors.keys() - {UNDO, *labels}, key=lambda name: cursors[name].at)
        needless = [name for name in absent if not is_owed_a_rejoin(cursors[name])]
        for name in {*needless[:-_MOST_ABSENT_STEPS], *{TEMPLATES, HEALTH}.intersection(absent)}:
            del cursors[name]
        if facts.is_first and facts.mode.force:
            state.cursors = {n: c for n, c in cursors.items() if n not in absent or n in needless}


def _recover(state: State, facts: Facts) -> None:
    """This comes after any forgiving, or a step that always kills the agent would never fail."""
    alive = {step.label for step in facts.steps if step.is_running}
    for label, cursor in state.cursors.items():
        if cursor.status == "running" and label not in alive:
            ending = Ending("interrupted", "was cut short with the agent")
            state.cursors[label], _ = runs.stopped(cursor, ending, facts.now, facts.time)


def _owe_what_a_boot_has_loaded(state: State, facts: Facts) -> None:
    """Services have started on the new files, so their hooks must run even if those go back."""
    templates, snapshot = state.cursors.get(TEMPLATES), state.in_force.snapshot
    if not (state.trial.undo and templates) or templates.boot == facts.now.boot:
        return
    for step in (step for step in facts.steps if step.kind == "hook" and not step.stage):
        task = assess(state, facts, step, snapshot)
        may_be_written = step.files and templates.attempted and task.cursor.applied != snapshot
        if task.changed_files or step.behind or may_be_written:
            state.cursors[step.label] = task.cursor._replace(owed=True)


def _ask_again(state: State, facts: Facts, name: str) -> list[Effect]:
    if name in state.steps:
        state.cursors[name] = state.cursors[name]._replace(asked="rerun")
        return []
    return [Mark(name, Marker("again", at=facts.time)), Withdraw(result_key(name))]
