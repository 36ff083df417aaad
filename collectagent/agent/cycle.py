"""The one cycle. `--once`, the service, `--dry-run`, the test kit and the drop-ins all run it."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from collectagent.agent import inside
from collectagent.agent.applying import Applier
from collectagent.agent.collect import Collected, Collector
from collectagent.agent.completion import Completion
from collectagent.agent.delivery import Delivery
from collectagent.agent.deploying import Deployer, Task
from collectagent.agent.outcome import Outcome
from collectagent.agent.planning import Plan, enrol, make_plan
from collectagent.agent.recovery import recover
from collectagent.agent.setup import Setup
from collectagent.agent.verdict import Verdict, judge, patience_left
from collectagent.apply import progress
from collectagent.apply.launcher import Launcher
from collectagent.apply.plan import back_off
from collectagent.apply.view import View
from collectagent.cloud.client import Cloud
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.state.records import Signal, State
from collectagent.state.store import Store
from collectagent.system import host
from collectagent.system.control import Control
from collectagent.system.log import Complaints, mask


class Mode(NamedTuple):
    once: bool = False  # Stored back-off is ignored, and a failure is final and told at once.
    force: bool = False
    dry: bool = False
    handle: Any = None


class Preview(NamedTuple):
    plan: Plan
    deployments: Sequence[Task]
    signals: Sequence[Signal]


class Agent:
    def __init__(self, setup: Setup, control: Control, mode: Mode | None = None) -> None:
        self.setup = setup
        self.control = control
        self.mode = mode or Mode()
        self.settings = setup.local
        self.store = Store(self.settings.state_dir, writable=not self.mode.dry)
        self.cloud = Cloud(control=control)
        self.preview: Preview | None = None  # Left by a dry run.
        self._launcher = Launcher(self.store, control)
        self._collector = Collector(setup, self.store, self.cloud)
        self._applier = Applier(self._launcher)
        self._deployer = Deployer(self._launcher)
        self._completion = Completion(self.store)
        self._delivery = Delivery(self.store)
        self._complaints = Complaints()
        self._first_plan = True
        self._deployment_failed = self._signal_refused = False
        self._launcher.tick = self._completion.warn_of_expiry

    def cycle(self) -> Outcome:
        with self.store.lock() as free:
            if not free:
                return Outcome(Exit.NOT_READY, "another agent to finish its cycle", locked=True)
            try:
                return self._cycle()
            except ConfigError as error:
                self._remember_for_status(error)
                raise

    def _cycle(self) -> Outcome:
        state = self._recover()
        collected = self._collect(state)
        view, fresh = collected.view, not collected.errors
        if not view or self.control.stopping:
            return self._conclude(state, collected, self._deliver(state, successes=False))
        plan, has_new_listener = self._plan(state, view)
        if self.mode.dry:
            return self._look_ahead(state, plan, collected, view)
        self._applier.carry_out(plan, state, view, self._completion.witness)
        verdict = self._judge(state, plan, view, fresh=fresh)
        posted = self._completion.post(verdict)
        self._deliver(state)
        if fresh:
            self._deployer.carry_out(view, state.instance, verdict, lambda: self._deliver(state))
        pending = self._deliver(state)
        self._record(state, view, changed=collected.changed, verdict=verdict)
        outcome = self._conclude(state, collected, pending)
        return outcome._replace(active=outcome.active or posted or has_new_listener)

    def _recover(self) -> State:
        state = recover(self.store, self._launcher, self.setup.local)
        self._applier.runs, self._deployer.runs = [], []
        self._delivery.begin_cycle()
        if self.mode.handle and self._first_plan:
            state.owed = [self.mode.handle]
        return state

    def _collect(self, state: State) -> Collected:
        collected = self._collector.collect(state)
        self.settings = collected.settings
        self._launcher.context = lambda: inside.context(
            collected.settings, state.instance, self._completion.handles
        )
        return collected

    def _plan(self, state: State, view: View) -> tuple[Plan, bool]:
        hooks = self.setup.hooks(view.settings)
        state.hooks_dir = str(view.settings.hooks_dir) if self.setup.hooks_are_files else ""
        enrol(state, hooks, view, self.store)
        new_handle = self._completion.find_handles(state, view)
        has_new_listener = self._deployer.follow(state, view) or new_handle
        for cursor in state.steps.values():
            if has_new_listener or (self.mode.once and self._first_plan):
                progress.forgive(cursor)
            if self.mode.force and self._first_plan:
                cursor.status, cursor.reason = "due", "force"
        self._first_plan = False
        retry = not self.mode.once
        plan = make_plan(state, hooks, view, self.store, self.control, retry_failures=retry)
        for step, cursor in zip(plan.steps, state.steps.values()):
            progress.review(cursor, step, view)
        self._completion.withdraw(state, something_is_due=any(step.due for step in plan.steps))
        self.store.save(state)
        if state.problem:
            self._complaints.say("handle", state.problem, logging.ERROR)
        return plan, has_new_listener

    def _judge(self, state: State, plan: Plan, view: View, *, fresh: bool) -> Verdict | None:
        if self.control.stopping:
            return None
        if self._applier.runs:  # One of them may have installed another.
            planned = [(step.hook.name, step.hook.fingerprint) for step in plan.hooks]
            hooks = self.setup.hooks(view.settings)
            fresh = fresh and planned == [(hook.name, hook.fingerprint) for hook in hooks]
        return judge(state, host.now(), self._fail_after, fresh=fresh)

    def _deliver(self, state: State, *, successes: bool = True) -> list[Signal]:
        if self.mode.dry:
            return []
        courier = self.setup.courier(self.settings, self.cloud)
        return self._delivery.deliver(courier, state.instance, successes=successes)

    def _record(self, state: State, view: View, *, changed: bool, verdict: Verdict | None) -> None:
        self._completion.settle_owed(state)
        if verdict and not self.control.stopping:
            state.settled = view.snapshot
        elif self._applier.runs:
            state.settled = ""
        if runs := [*self._applier.runs, *self._deployer.runs]:
            self.store.history.add_runs(runs, for_last_change=changed)
        self.store.save(state)
        self.store.tidy(state)

    def _look_ahead(self, state: State, plan: Plan, collected: Collected, view: View) -> Outcome:
        doomed = plan.template_error or any(step.hook.fault for step in plan.hooks)
        verdict = Verdict(not doomed, "") if doomed or not collected.errors else None
        unsent = {k: s for k, s in self.store.outbox.all().items() if s.status == "pending"}
        signals = (unsent | self._completion.wanted(verdict)).values()
        mine = [signal for signal in signals if signal.instance == state.instance]
        self.preview = Preview(plan, self._deployer.tasks(view), mine)
        if collected.errors:
            return self._conclude(state, collected, [])._replace(exit=Exit.UNAVAILABLE)
        return Outcome(Exit.USAGE if state.problem else Exit.OK)

    def _conclude(self, state: State, collected: Collected, pending: Sequence[Signal]) -> Outcome:
        ended, runs = self._delivery.ended, [*self._applier.runs, *self._deployer.runs]
        self._signal_refused |= any(signal.status == "refused" for signal in ended)
        self._deployment_failed |= any(end == "failed" for _, _, end in self._deployer.runs)
        steps = state.steps if collected.view else {}
        failed = any(cursor.status == "failed" for cursor in steps.values())
        unfinished = [] if failed else [n for n, c in steps.items() if c.status != "applied"]
        unsettled = bool(collected.view) and not failed and state.settled != state.snapshot
        troubles = [
            (failed, self._applier.failure),
            (self._deployment_failed, Exit.HOOK_FAILED),
            (collected.errors or not collected.view, Exit.UNAVAILABLE),
            (state.problem, Exit.USAGE),
            (unfinished or unsettled, Exit.NOT_READY),
            (pending or self._signal_refused, Exit.UNDELIVERED),
        ]
        waits = [f"the {name} source" for name, e in collected.errors.items() if not e.final]
        waits += [f"{signal.label} to accept {signal.outcome}" for signal in pending]
        if not collected.errors:
            waits += unfinished[:1] or ["hooks that have just been installed"] * unsettled
        return Outcome(
            next((code for found, code in troubles if found), Exit.OK),
            waiting_for=" and ".join(waits),
            failed_poll=bool(collected.errors),
            active=collected.changed or any(end == "applied" for _, _, end in runs),
            deployed=any(signal.deployment for signal in ended if signal.status == "sent")
            or any(end == "applied" for _, _, end in self._deployer.runs),
            wake_in=self._next_deadline(state, collected.view) if collected.view else math.inf,
        )

    def _next_deadline(self, state: State, view: View) -> float:
        unfinished = [cursor for cursor in state.steps.values() if cursor.status != "applied"]
        now = host.now()
        pauses = [back_off(cursor, view, now) for cursor in unfinished if not self._gave_up(cursor)]
        patience = [patience_left(cursor, now, self._fail_after) for cursor in unfinished]
        return min((seconds for seconds in (*pauses, *patience) if seconds), default=math.inf)

    def _gave_up(self, cursor: Any) -> bool:
        return self.mode.once and cursor.status == "failed"

    @property
    def _fail_after(self) -> float:
        return 0 if self.mode.once else self.settings.completion.fail_after

    def _remember_for_status(self, error: ConfigError) -> None:
        with contextlib.suppress(AgentError):
            state = self.store.load()
            state.problem = mask(str(error))
            self.store.save(state)
