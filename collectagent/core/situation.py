"""What is due on the data in force, and the conditions that the table of phases names."""

from __future__ import annotations

from collections.abc import Sequence

from collectagent.core import drift, health, lane, rejection, slots, tasks
from collectagent.core.facts import Facts, StepFacts, Task
from collectagent.core.phases import Phase
from collectagent.core.records import HEALTH, TEMPLATES, Data, Rejection, State
from collectagent.core.words import CLOUD_INIT, DRAIN, PAUSE, REBOOT, TURN
from collectagent.metadata.document import digest


class Situation:
    """It is worked out anew whenever the state has changed. It sets the data in force."""

    def __init__(self, state: State, facts: Facts) -> None:
        self.state, self.facts = state, facts
        self.drainers = [step for step in facts.steps if step.stage == "drain"]
        self.jobs = lane.jobs(state, facts)
        self.is_drained = not state.good or all(
            tasks.is_drained(state.cursor(step.label)) for step in self.drainers
        )
        self.unseen: Task | None = None  # The templates, if nothing is sure before a preview.

        self.ahead = [] if state.rejected else self._assess_newest()
        self.wants_turn = any(task.disrupts for task in self.ahead)
        self.has_turn = slots.has_turn(state, facts)
        self.is_held = self.wants_turn and not (self.has_turn and self.is_drained)
        due = self._assess_in_force(self._choose_data())

        rebooting = any(task.rebooting for task in due) or any(job.rebooting for job in self.jobs)
        self.hold = PAUSE if facts.pause else CLOUD_INIT if facts.cloud_init else REBOOT * rebooting
        self.steps = self._in_line(due)
        self.has_steps = any(task.reason and not task.idle for task in self.steps)
        self.checks = self._assess_checks()
        self.must_check = bool(self.checks and self.checks.reason)
        self.drains, self.rejoins = self._assess_drains(), self._assess_rejoins()
        self.tasks = [*self.drains, *self.steps, *filter(None, [self.checks]), *self.rejoins]

        self.failure = self._failure()
        self.doom: Rejection | None = rejection.earned(state, facts, self.failure)
        self.news = rejection.news(state, facts)
        if self.news is None:
            self.unseen = self._templates_on_newest()

    # The conditions.

    @property
    def must_go_back(self) -> bool:
        if not self.state.rejected:
            return self.doom is not None
        is_late = self.state.phase is not Phase.CHECKING and self.must_check
        return self.has_steps or is_late or self.is_reprieved

    @property
    def must_wait(self) -> bool:
        """A server waits in its pool, and on its last good version."""
        return self.is_held and not (self.state.trial.begun or self.rejoins)

    @property
    def has_nothing_to_wait_for(self) -> bool:
        return not self.must_wait

    @property
    def must_drain(self) -> bool:
        if self.is_drained or self.state.rejected:
            return False
        is_pinned = self.state.trial.begun and slots.may_go_on(self.state, self.facts)
        has_more = is_pinned and any(task.disrupts for task in self.steps)
        return has_more or (self.wants_turn and self.has_turn)

    @property
    def has_lost_its_turn(self) -> bool:
        return not (self.must_drain or (self.is_drained and self.has_turn))

    @property
    def has_run_its_steps(self) -> bool:
        """A boot's steps that have failed must not keep a server from the turn that cures them."""
        is_only_booting = self.is_held and not self.state.trial.begun
        return is_only_booting or not (self.has_steps or self.drains)

    @property
    def must_apply(self) -> bool:
        return not self.has_run_its_steps or self.must_drain or self.must_wait

    @property
    def is_healthy(self) -> bool:
        return not (self.must_check or self.has_steps)

    @property
    def must_start_over(self) -> bool:
        return not self.is_healthy or self.must_drain

    @property
    def has_contact(self) -> bool:
        return not rejection.must_confirm(self.state, self.facts)

    @property
    def is_back(self) -> bool:
        return bool(self.state.rejected) and not self.rejoins

    @property
    def has_passed(self) -> bool:
        return not (self.rejoins or self.facts.cloud_init)

    @property
    def has_work(self) -> bool:
        return self.has_steps or self.must_check or bool(self.rejoins)

    @property
    def is_unsettled(self) -> bool:
        state, good = self.state, self.state.good
        is_recorded = good and good.data == state.in_force
        is_recorded = good and is_recorded and good.templates == state.cursor(TEMPLATES)
        return self.has_work or state.trial.begun or not is_recorded or slots.is_in_use(state)

    @property
    def has_watched(self) -> bool:
        return not self.state.watch

    @property
    def is_reprieved(self) -> bool:
        """A rollback that can be finished is finished first."""
        state = self.state
        is_lost = not self.facts.on_offer.get(state.in_force.snapshot)
        is_stuck = is_lost or self.is_stalled or any(task.held == TURN for task in self.steps)
        return bool(self.news) and (state.phase is Phase.REJECTED or is_stuck)

    @property
    def must_run_checks(self) -> bool:
        """A server that waits for its turn runs them only for a script that depends on them."""
        return not self.must_wait or any(job.reason == "check" for job in self.jobs)

    @property
    def next_round(self) -> Task | None:
        """The health checks, if they are undecided and will be run again without any news."""
        checks = self.checks
        if not (checks and checks.reason and checks.cursor.status == "not ready"):
            return None
        return checks if self.must_run_checks and not checks.held else None

    @property
    def is_stalled(self) -> bool:
        """The next step has failed or is not ready, so the rest may take any time."""
        first = next((task for task in self.tasks if task.reason), None)
        if not first or first.ready:
            return False
        is_not_ready = first.wait and first.cursor.status == "not ready"
        return first.has_failed or bool(is_not_ready and first.step.kind != HEALTH)

    # What they are made of.

    def _assess_newest(self) -> list[Task]:
        snapshot = self.state.snapshot
        found = [self._assess(step, snapshot, stored=False) for step in self._steps_in_line()]
        found = [self._foreseen(task) if task.step.kind == TEMPLATES else task for task in found]
        if any(task.disrupts and task.step.kind != TEMPLATES for task in found):
            self.unseen = None
        return found

    def _foreseen(self, task: Task) -> Task:
        """Whether the templates need a turn is known only once they are rendered."""
        state, facts = self.state, self.facts
        if not task.reason or task.routine or task.reason == "drift":
            return task
        if not (slots.takes_turns(facts) or (self.drainers and state.good)):
            return task._replace(disrupts=False)
        is_under_way = state.trial.begun and state.phase is Phase.APPLYING
        if is_under_way or task.cursor.attempted or not state.good:
            return task
        if state.preview.of != preview_key(facts, task):
            self.unseen = task
            return task
        return task if state.preview.changes else task._replace(disrupts=False, idle=True)

    def _choose_data(self) -> str:
        """Which tasks count: those on the `newest` data, `all` on older data, or a `boot`'s."""
        state = self.state
        if state.rejected:
            return "all"
        if not self.is_held:
            state.in_force = state.newest
            return "newest"
        if state.trial.begun:
            return "all"
        state.in_force = state.good.data if state.good else Data()
        return "boot"

    def _assess_in_force(self, which: str) -> list[Task]:
        state, facts, snapshot = self.state, self.facts, self.state.in_force.snapshot
        if not facts.on_offer.get(snapshot):
            return []
        found, stored = self.ahead, bool(state.rejected) or which == "boot"
        if which != "newest":
            found = [self._assess(step, snapshot, stored=stored) for step in self._steps_in_line()]
        if which == "boot":
            return [tasks.for_a_boot(state, facts, task) for task in found]
        if rejection.must_restore(state, facts):
            return [tasks.assess_undo(state, facts, snapshot), *found]
        return found

    def _assess(self, step: StepFacts, snapshot: str, *, stored: bool) -> Task:
        if step.kind != TEMPLATES:
            return tasks.assess(self.state, self.facts, step, snapshot)
        assess = tasks.assess_stored_files if stored else tasks.assess_templates
        return assess(self.state, self.facts, step, snapshot)

    def _steps_in_line(self) -> list[StepFacts]:
        return [step for step in self.facts.steps if step.kind != HEALTH and step.stage != "drain"]

    def _in_line(self, due: Sequence[Task]) -> list[Task]:
        """A rollback waits for no slot, and for no drain that cannot be had."""
        state, may_go_on = self.state, slots.may_go_on(self.state, self.facts)
        if state.rejected:
            is_extra = all(t.reason in ("", "rerun", "drift") for t in due if t.disrupts)
            obstacle = TURN if is_extra and not may_go_on else ""
        else:
            obstacle = TURN if not may_go_on else "" if self.is_drained else DRAIN
        return tasks.in_line(due, self.hold, obstacle)

    def _assess_checks(self) -> Task | None:
        state, facts, snapshot = self.state, self.facts, self.state.in_force.snapshot
        step = facts.steps[-1] if facts.steps else None
        if not (step and step.kind == HEALTH and facts.on_offer.get(snapshot)):
            return None
        task = tasks.assess_health(state, facts, step, snapshot)
        if not task.reason:
            return task
        first = next((t.step.label for t in self.steps if t.reason and t.step.in_line), "")
        return health.timed(task._replace(held=self.hold or first), facts)

    def _assess_drains(self) -> list[Task]:
        state, facts = self.state, self.facts
        if self.is_drained:
            return []
        if state.rejected:  # Each gets one try.
            is_due = any(task.disrupts and not task.held for task in self.steps)
            wanted = [
                s for s in self.drainers if is_due and tasks.is_in_pool(state.cursor(s.label))
            ]
        else:
            wanted = [s for s in self.drainers if not tasks.is_drained(state.cursor(s.label))]
            wanted = wanted if self.must_drain else []
        pause = slots.deferred_for(state, facts)
        found = [tasks.assess_drain(state, facts, step, "drain") for step in wanted]
        return tasks.in_line([t._replace(wait=t.wait or pause) for t in found], self.hold, "")

    def _assess_rejoins(self) -> list[Task]:
        """The hooks rejoin in the reverse of the order in which they drain."""
        state, facts = self.state, self.facts
        if not state.in_force.snapshot:
            return []
        out = [step for step in self.drainers if not tasks.is_in_pool(state.cursor(step.label))]
        found = [tasks.assess_drain(state, facts, step, "rejoin") for step in reversed(out)]
        found += tasks.assess_lost_drains(state, facts)
        hold = self.hold or ("" if state.phase is Phase.REJOINING else "the server to be healthy")
        return tasks.in_line(found, hold, "")

    def _failure(self) -> Task | None:
        """One that is about to be tried again may yet succeed. A rollback gets no patience."""
        facts = self.facts
        for task in self.tasks if not facts.stopping else ():
            has_failed = task.has_failed and (facts.mode.looking or not task.ready)
            if has_failed and (self.state.rejected or not tasks.patience(task, facts)):
                return task
        return None

    def _templates_on_newest(self) -> Task:
        step = next(step for step in self.facts.steps if step.kind == TEMPLATES)
        return Task(step, self.state.cursor(TEMPLATES), "change", self.state.snapshot)


def preview_key(facts: Facts, task: Task) -> str:
    """All on which it depends whether the templates would write anything."""
    cursor = task.cursor
    found = [facts.now.boot, cursor.boot, drift.contents(cursor.files), list(task.changed_files)]
    return f"{task.snapshot} {digest([task.step.fingerprint, *found])[:16]}"
