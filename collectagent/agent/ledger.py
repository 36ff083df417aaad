"""The one place where the state changes, through a few named transitions.

Over a store that cannot be written they change only memory. That is how a dry run and `status`
come to the plan that a real run would.
"""

from __future__ import annotations

import os
import time
from dataclasses import replace
from typing import Any

from collectagent.agent import identity
from collectagent.agent.collect import Poll
from collectagent.agent.facts import Facts, Mode, Observer
from collectagent.agent.plan import Plan, decide, steps_mark
from collectagent.agent.setup import Setup
from collectagent.metadata.deployments import replaced
from collectagent.metadata.document import Document
from collectagent.signals import outbox
from collectagent.signals.postman import record
from collectagent.state.records import Cursor, Marker, Signal, Slot, State, Version
from collectagent.state.store import PAUSE, Store, deployment_signal_key, marker_key, signal_key
from collectagent.steps.deployments import STARTS, Script
from collectagent.steps.step import HEALTH, TEMPLATES, Ending, Scene, Task
from collectagent.system import cloud_init, groups, host
from collectagent.system.log import log, mask

MOST_ATTEMPTED = 32
MOST_IN_A_ROW = 5  # Interruptions, or reboots. Without a limit, either could go on for ever.
_MOST_ABSENT_STEPS = 20
_MOST_OWED = 10
_LONGEST_OUTPUT_IN_CURSOR = 1024


class Ledger:
    def __init__(self, store: Store, mode: Mode) -> None:
        self.state = State()
        self.news_for_stack = False  # A new handle, or a deployment that waits for the steps.
        self._store = store
        self._mode = mode
        self._is_open = self._has_met = False
        self._listening: set[str] = set()
        self._unsaved: Signal | None = None  # A script may have filled the disk.

    def save(self) -> None:
        self._store.save(self.state)

    # At the start of a cycle.

    def open(self, setup: Setup) -> None:
        """Pick up after whatever came before: a crash, a rebuild, or another server."""
        self._is_open = False
        self.state = self._store.load()
        self._is_open, self.news_for_stack = True, False
        self._claim(setup)
        self._heed_boot_data(setup.boot_data())
        state, mode, now = self.state, self._mode, host.now()
        for cursor in state.cursors.values():
            if cursor.status == "running" and not (mode.looking and groups.is_alive(cursor.agent)):
                _stop(cursor, Ending("interrupted", "was cut short with the agent"))
        if mode.looking:
            return
        options, earlier = setup.options(), state.options.get("hooks_dir")
        if earlier and os.path.isdir(earlier) and earlier != str(setup.local.hooks_dir):
            self._warn(f"the last agent here had its hooks in {earlier}, and this one has not")
        state.options = options
        if not mode.once:
            state.settings_read = setup.settings_read
        if not groups.is_alive(state.service):
            state.service = "" if mode.once else groups.own_signature()
        is_held = state.held_since and state.held_since.boot == now.boot
        # At a later boot no user data runs, and cloud-init may wait for a unit that waits for us.
        if mode.after_cloud_init and not (is_held or state.good) and cloud_init.is_at_work():
            state.held_since = now
        if mode.handle and not self._has_met:
            self._owe(mode.handle)
        # Before the poll: snapshots without a state.json would look like damage.
        if mode.handle or not self._store.has_state:
            self.save()
        if self._unsaved:
            self._store_result(self._unsaved)

    def _claim(self, setup: Setup) -> None:
        state, settings = self.state, setup.local
        # The names stay, so that no hook inherits a replaced tool's record of another disk.
        blank = {name: Cursor() for name in state.cursors}
        owner, instance = identity.owner(state, settings), identity.instance(state, settings)
        if owner == "another server":
            self._warn(
                f"the state belongs to server {state.instance}, not {instance}: starting afresh"
            )
            self._store.history.clear()
            self._store.logs.keep_only(())
            self._store.orders.remove(PAUSE)
            boot_data = {} if settings.instance_id else state.boot_data
            state = self.state = State(cursors=blank, boot_data=boot_data)
        elif owner == "its earlier disk":
            self._warn("this server has been rebuilt: its hooks run again")
            for key, signal in self._store.outbox.all().items():
                if not signal.deployment:
                    self._store.outbox.remove(key)
            state.cursors, state.disk, state.service = blank, {}, ""
            state.good, state.rejected, state.undo, state.settled = None, None, "", ""
            state.sources = {} if self._mode.looking else state.sources  # This disk has not polled.
        state.instance, state.disk = instance, state.disk | host.marks()

    def _heed_boot_data(self, found: Document) -> None:
        state, known = self.state, self.state.boot_data
        if not found or found.items() <= known.items():
            return
        if state.block and known and known["mark"] != found["mark"]:
            self._warn("the boot data has been replaced, and now says where to poll")
            state.block, state.sources = {}, {}
        state.boot_data = {**found, "instance": state.instance}

    def _owe(self, given: Any) -> None:
        """Whoever names a handle wants to hear how it answers now, and not how one once did."""
        refused = {
            k: s.handle for k, s in self._store.outbox.all().items() if s.status == "refused"
        }
        others = (other for other in self.state.owed if other not in (given, *refused.values()))
        self.state.owed = [*others, given][-_MOST_OWED:]
        for key in (key for key, handle in refused.items() if handle == given):
            self._store.outbox.remove(key)

    def polled(self, poll: Poll) -> None:
        state = self.state
        state.block, state.sources, state.problem = poll.block, poll.sources, ""
        state.snapshot = poll.snapshot or state.snapshot

    def note_problem(self, text: str) -> None:
        """For `status`, when a cycle cannot go on."""
        if self._is_open:
            self.state.problem = mask(text)
            self.save()

    # Around each decision.

    def plan(self, observer: Observer, **known: Any) -> tuple[Facts, Plan]:
        """Observe and decide, again if the plan is to go back or forth. `known` is for Facts."""
        while True:
            facts = observer.observe(self.state, time.time())._replace(**known)
            if facts.scene and self._meet(facts, facts.scene):
                continue
            plan = decide(self.state, facts)
            if plan.boot_first and not (plan.reject or plan.retry):
                facts = observer.observe(self.state, facts.time, last_good=True)._replace(**known)
                plan = decide(self.state, facts)
            if not (plan.reject or plan.retry):
                return facts, plan
            if plan.retry:
                self._try_again(blindly=plan.retry == "unwatched data")
            else:
                self.state.rejected = plan.reject
            self._forgive()
            self.save()

    def _meet(self, facts: Facts, scene: Scene) -> bool:
        """Note the steps, handles and deployments that there are. Whether that ends a rollback."""
        state, is_first = self.state, not self._has_met
        self._has_met, self._listening = True, set(facts.listeners)
        self._enrol(facts, scene)
        known, state.handles = state.handles, [each.handle.key for each in facts.listeners.values()]
        is_news = self._follow_deployments(facts) or not set(state.handles) <= set(known)
        self.news_for_stack |= is_news
        if is_news or (is_first and self._mode.once):
            self._forgive()
        if is_first and self._mode.rerun:
            self._ask_again(facts, self._mode.rerun)
        is_forced = is_first and self._mode.force
        for name in state.steps if is_forced else ():
            state.cursors[name].asked = "force"
        is_retried = bool(state.rejected) and (is_news or is_forced)
        if is_retried:
            self._try_again(blindly=False)
        return is_retried or (is_first and bool(self._mode.rerun))

    def _try_again(self, *, blindly: bool) -> None:
        state = self.state
        state.rejected, state.blind_retries = None, state.blind_retries + 1 if blindly else 0

    def _enrol(self, facts: Facts, scene: Scene) -> None:
        """Give each step a cursor. One that is switched off for a while keeps its own."""
        state, steps = self.state, [step for step in facts.steps if not step.at_most_once]
        for step in steps:
            if step.label not in state.cursors:
                cursor = state.cursors[step.label] = Cursor()
                if (applied := step.inherited(scene.view)) is not None:
                    cursor.applied = self._store.snapshots.put(applied)
                    cursor.fingerprint = step.fingerprint
        state.steps = [step.label for step in steps]
        absent = sorted(state.cursors.keys() - state.steps, key=lambda n: state.cursors[n].at)
        for name in {*absent[:-_MOST_ABSENT_STEPS], *{TEMPLATES, HEALTH}.intersection(absent)}:
            del state.cursors[name]

    def _follow_deployments(self, facts: Facts) -> bool:
        """Let go of those that have left. Whether a new one waits for the other steps."""
        state = self.state
        known, state.deployments = state.deployments, {d.id: d.name for d in facts.deployments}
        state.runs_deployments = facts.settings.deployments.enabled
        given_up = replaced(facts.deployments) if facts.signals else set()
        for key, signal in facts.signals.items():
            # One from heat-config-notify may be for a deployment that no poll has seen yet.
            was_listed = signal.deployment in known or signal.status == "refused"
            is_gone = signal.deployment not in state.deployments or signal.deployment in given_up
            if signal.deployment and was_listed and is_gone:
                fate = "been replaced" if signal.deployment in given_up else "left the metadata"
                self._warn(f"{signal.label} has {fate} before its result arrived")
                record(self._store, key, signal._replace(status="not awaited"))
        for identifier in known.keys() - state.deployments.keys():
            self._store.remove_script(identifier)
        return any(d.is_metadata and d.id not in known for d in facts.deployments)

    def _forgive(self) -> None:
        """Try again at once, and with a new clock."""
        for cursor in self.state.cursors.values():
            if cursor.status == "failed":
                cursor.reboots = 0
            if cursor.status != "rebooting":
                cursor.ended, cursor.failing_since = None, None
                cursor.hopeless, cursor.attempts = False, 0

    def _ask_again(self, facts: Facts, name: str) -> None:
        step = facts.step_named(name)
        if isinstance(step, Script):
            self._store.markers.put(marker_key(step.deployment.id), Marker("again", at=time.time()))
            self._store.outbox.remove(deployment_signal_key(step.deployment.id))
        else:
            self.state.cursors[step.label].asked = "rerun"

    def accept(self, facts: Facts, plan: Plan) -> None:
        """Store what the plan has found. No SUCCESS is stored before the work is on disk."""
        state = self.state
        if facts.scene:
            for task in plan.tasks:
                if not task.step.at_most_once:
                    _review(task, facts.scene)
            state.settled = state.snapshot
        if state.rejected:
            state.rejected.snapshot = state.snapshot
        if plan.settled:
            self._approve()
        if plan.post or not (plan.next and self._store.journal.unsynced):  # One sync serves all.
            self.save()
        for key in plan.withdraw:
            if facts.signals[key].status == "pending" and key in facts.listeners:
                label = facts.signals[key].label
                log.info("SUCCESS for %s is withdrawn until the hooks catch up", label)
            self._store.outbox.remove(key)
        for key, signal in plan.post.items():
            self._store.outbox.put(key, signal._replace(at=time.time()))
        self.news_for_stack |= bool(plan.post)

    def _approve(self) -> None:
        state = self.state
        templates = state.cursors.get(TEMPLATES) or Cursor()
        sources = [[name, r.snapshot] for name, r in state.sources.items() if r.snapshot]
        version = Version(state.snapshot, sources, state.block, templates.files, templates.kept)
        if version != state.good:
            state.good = replace(version, at=time.time())
        state.undo, state.blind_retries = "", 0

    def close(self) -> None:
        """A handle from `--handle` is remembered only until it has heard."""
        signals = self._store.outbox.all().values() if self.state.owed else ()
        heard = [s.handle for s in signals if s.status in ("sent", "not awaited")]
        self.state.owed = [given for given in self.state.owed if given not in heard]
        self.save()
        self._store.tidy(self.state)

    # Around each run.

    def begin(self, task: Task, scene: Scene) -> None:
        """It is on disk that the step has begun, before it does anything."""
        step, agent = task.step, groups.own_signature()
        if isinstance(step, Script):
            if task.reason in STARTS:
                self.about_to_change(disrupts=False)
                reboots = step.marker.reboots if step.marker else 0
                marker = Marker("started", at=time.time(), agent=agent, reboots=reboots)
                self._store.markers.put(marker_key(step.deployment.id), marker)
            return
        cursor = self.state.cursors[step.label] = replace(task.cursor)
        if step.changes_server:
            self.about_to_change(disrupts=task.disrupts)
            self._release_own_signals(step.label)
        if task.news:
            snapshot = scene.view.snapshot
            cursor.attempted = [*(s for s in cursor.attempted if s != snapshot), snapshot]
            del cursor.attempted[1 : 1 + max(0, len(cursor.attempted) - MOST_ATTEMPTED)]
            cursor.attempts = 0
            cursor.reboots = 0 if cursor.status == "failed" else cursor.reboots
        cursor.attempted_files = {name: task.files.get(name, "") for name in task.changed_files}
        cursor.attempted_fingerprint, cursor.attempts = step.fingerprint, cursor.attempts + 1
        cursor.status, cursor.reason, cursor.asked = "running", task.reason, ""
        cursor.agent, cursor.at = agent, time.time()
        self._store.save_cursor(step.label, cursor)

    def about_to_change(self, undo: Document | None = None, *, disrupts: bool) -> None:
        """From here on the health checks are due, and a slot is kept until they have passed."""
        state = self.state
        health = state.cursors.get(HEALTH)
        reason = "rollback" if state.rejected else "change" if state.good else "first"
        if health and (health.attempted or health.asked != reason):
            # Steps that keep changing something must not put off the verdict for ever.
            is_undecided = disrupts and health.status == "not ready" and not state.rejected
            memo = {"unwell": health.memo.get("unwell")} if is_undecided else {}
            state.cursors[HEALTH] = Cursor(
                health.applied, health.fingerprint, memo=memo, asked=reason
            )
            self._store.save_cursor(HEALTH, state.cursors[HEALTH])
        slots = [slot for slot in state.slots if disrupts and slot.status == "ready"]
        for slot in slots:
            slot.status = "changing"
        if undo:
            state.undo = self._store.snapshots.put(undo)
        if slots or undo:
            self.save()

    def end(self, task: Task, scene: Scene, ending: Ending, seconds: float = 0) -> Ending:
        """The ending as it is stored, which may be worse than the one given."""
        step = task.step
        if isinstance(step, Script):
            return self._end_deployment(step, ending, seconds)
        for note in ending.signals:
            if signal := outbox.from_note(note, step.label):
                self._store.outbox.put(signal_key(signal), signal)
        cursor = self.state.cursors[step.label]
        if ending.status == "due":
            cursor = replace(task.cursor, memo=dict(ending.memo))
        elif ending.status == "applied":
            cursor = _success(task, scene, ending)
        else:
            ending = _stop(cursor, ending)
            cursor.hopeless |= ending.status == "failed" and self._mode.once
            cursor.memo = dict(ending.memo) or cursor.memo
        if ending.status != "due":
            self._keep(cursor, ending)
            cursor.seconds = round(seconds, 3)
        self.state.cursors[step.label] = cursor
        unsynced = ending.status in ("applied", "rebooting") and step.kind != HEALTH
        self._store.save_cursor(step.label, cursor, unsynced=unsynced and not task.idle)
        return ending

    def _keep(self, cursor: Cursor, ending: Ending) -> None:
        is_long = len(ending.output) > _LONGEST_OUTPUT_IN_CURSOR
        kept = {"output": ending.output} if is_long else ending.kept
        if kept or cursor.output or ending.output or ending.printed:
            cursor.output = "" if is_long else ending.output
            cursor.kept = self._store.snapshots.put(kept) if kept else ""

    def _end_deployment(self, step: Script, ending: Ending, seconds: float) -> Ending:
        store, key = self._store, marker_key(step.deployment.id)
        marker = store.markers.get(key) or Marker("started")
        if marker.status == "done" or store.outbox.get(deployment_signal_key(step.deployment.id)):
            return ending._replace(events=())  # It has given its own result, by heat-config-notify.
        if ending.status == "rebooting" and marker.reboots + 1 >= MOST_IN_A_ROW:
            ending = Ending("failed", f"asked for a reboot {MOST_IN_A_ROW} times in a row")
        if ending.status == "rebooting":
            store.sync()
            waiting = Marker("rebooting", at=time.time(), boot=host.boot_id())
            store.markers.put(key, waiting._replace(reboots=marker.reboots + 1))
        elif ending.status == "not ready":
            store.markers.put(key, Marker("waiting", at=time.time()))
        elif ending.status == "applied" and ending.result is None:
            store.markers.put(key, Marker("done", ending.error, at=time.time()))
        elif ending.status != "interrupted":
            result = outbox.failure(ending.error) if ending.result is None else ending.result
            signal = outbox.for_deployment(step.deployment, result, self.state.instance)
            self._store_result(signal._replace(seconds=round(seconds, 3)))
            return ending._replace(
                status="applied" if signal.success else "failed", error=signal.reason
            )
        return ending

    def _store_result(self, signal: Signal) -> None:
        self._unsaved = signal
        if signal.success:
            self._store.sync()
        record(self._store, signal_key(signal), signal)
        self._unsaved = None

    def _release_own_signals(self, author: str) -> None:
        """A signal of a hook's own stands until that hook runs again; one by hand, until any."""
        for key, signal in self._store.outbox.all().items() if self._listening else ():
            if signal.author in (author, outbox.BY_HAND) and key in self._listening:
                if signal.status == "pending" and signal.success:
                    self._store.outbox.remove(key)
                else:
                    self._store.outbox.put(key, signal._replace(author=""))

    def disregard_edits(self, facts: Facts) -> None:
        """A step of a rollback may put back an older hook or template. That is no one's edit."""
        if self.state.rejected:
            self.state.rejected.steps = steps_mark(facts)

    def reboot_is_ordered(self) -> None:
        self.state.reboot_ordered = host.now()
        self.save()

    def note_slots(self, slots: list[Slot]) -> None:
        if slots != self.state.slots:
            self.state.slots = slots
            self.save()

    def _warn(self, text: str) -> None:
        if not self._mode.looking:
            log.warning("%s", text)


def _review(task: Task, scene: Scene) -> None:
    """Show in the cursor what the plan has found."""
    cursor = task.cursor
    if not task.reason:
        cursor.status, cursor.error, cursor.failing_since = "applied", "", None
        cursor.checked, cursor.ended, cursor.hopeless = task.step.mark(scene.view), None, False
    elif not cursor.attempted and not (task.step.fault and cursor.status == "failed"):
        cursor.status, cursor.reason, cursor.error = "due", task.reason, ""


def _success(task: Task, scene: Scene, ending: Ending) -> Cursor:
    return Cursor(
        scene.view.snapshot,
        task.step.fingerprint,
        scene.now.boot,
        dict(task.files if ending.files is None else ending.files),
        task.step.mark(scene.view),
        status="applied",
        reason=task.reason,
        memo=dict(ending.memo),
        at=time.time(),
    )


def _stop(cursor: Cursor, ending: Ending) -> Ending:
    """A run has ended without success."""
    now = host.now()
    cursor.interruptions = cursor.interruptions + 1 if ending.status == "interrupted" else 0
    cursor.reboots += ending.status == "rebooting"
    if cursor.interruptions >= MOST_IN_A_ROW:  # Perhaps it kills the agent itself.
        error = f"was interrupted {cursor.interruptions} times in a row"
        ending = ending._replace(status="failed", error=error)
    elif ending.status == "rebooting" and cursor.reboots >= MOST_IN_A_ROW:
        error = f"asked for a reboot {MOST_IN_A_ROW} times in a row"
        ending = ending._replace(status="failed", error=error, hopeless=True)
    if ending.status == "failed":
        cursor.failing_since = cursor.failing_since or now
        cursor.hopeless, cursor.code = cursor.hopeless or ending.hopeless, ending.code
    elif ending.status != "interrupted":
        cursor.failing_since, cursor.hopeless = None, False
    cursor.status, cursor.error, cursor.ended, cursor.at = (
        ending.status,
        ending.error,
        now,
        time.time(),
    )
    return ending
