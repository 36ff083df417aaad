"""The one cycle. `--once`, the service, `--dry-run`, the test kit and the drop-ins all run it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from collectagent.agent import inside
from collectagent.agent.applying import Applier
from collectagent.agent.collect import Collected, Collector
from collectagent.agent.completion import Completion
from collectagent.agent.conclusion import Work, conclude, next_deadline
from collectagent.agent.delivery import Delivery
from collectagent.agent.deploying import Deployer, Task
from collectagent.agent.expiry import ExpiryWatch
from collectagent.agent.outcome import Outcome
from collectagent.agent.planning import Plan, enrol, make_plan
from collectagent.agent.recovery import recover
from collectagent.agent.setup import Setup
from collectagent.agent.verdict import Verdict, judge
from collectagent.apply import progress
from collectagent.apply.launcher import Launcher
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
        expiry = ExpiryWatch()
        self._launcher = Launcher(self.store, control, expiry.tick)
        self._collector = Collector(setup, self.store, self.cloud)
        self._completion = Completion(self.store, expiry)
        self._applier = Applier(self._launcher, self._completion)
        self._deployer = Deployer(self._launcher, expiry)
        self._delivery = Delivery(self.store)
        self._complaints = Complaints()
        self._has_planned = False

    def cycle(self) -> Outcome:
        with self.store.lock() as free:
            if not free:
                other = "another agent to finish its cycle"
                return Outcome(Exit.NOT_READY, waiting_for=other, locked=True)
            try:
                return self._cycle(Work())
            except ConfigError as error:
                self._remember_for_status(error)
                raise

    def _cycle(self, work: Work) -> Outcome:
        state = recover(self.store, self._launcher, self.setup.local)
        collected = self._collect(state)
        view, fresh = collected.view, not collected.errors
        if not view:
            self._deliver(state, work, successes=False)
            return conclude(state, collected, work)
        plan = self._plan(state, view, work)
        if self.mode.dry:
            return self._look_ahead(state, plan, view, fresh=fresh)
        self._applier.carry_out(plan, state, view, work)
        verdict = self._judge(state, plan, view, work, fresh=fresh)
        work.news_for_stack |= self._completion.post(verdict)
        self._deliver(state, work)
        for run in self._deployer.carry_out(view, state.instance, verdict) if fresh else ():
            work.deployments.append(run)
            self._deliver(state, work)
        self._record(state, collected, verdict, work)
        wake_in = next_deadline(state, plan.steps, view.settings, host.now())
        return conclude(state, collected, work)._replace(wake_in=wake_in)

    def _collect(self, state: State) -> Collected:
        if self.mode.handle and not self._has_planned:
            self._completion.owe(state, self.mode.handle)
            self.store.save(state)
        collected = self._collector.collect(state)
        self.settings = collected.settings
        self._launcher.context = lambda: inside.context(
            collected.settings, state.instance, self._completion.handles
        )
        return collected

    def _plan(self, state: State, view: View, work: Work) -> Plan:
        hooks = self.setup.hooks(view.settings)
        state.hooks_dir = str(view.settings.hooks_dir) if self.setup.hooks_are_files else ""
        enrol(state, hooks, view, self.store)
        new_handle = self._completion.find_handles(state, view)
        work.news_for_stack = self._deployer.follow(state, view) or new_handle
        for cursor in state.steps.values():
            if work.news_for_stack or (self.mode.once and not self._has_planned):
                progress.forgive(cursor)
            if self.mode.force and not self._has_planned:
                cursor.status, cursor.reason = "due", "force"
        retry = not self.mode.once
        plan = make_plan(state, hooks, view, self.store, self.control, retry_failures=retry)
        for step, cursor in zip(plan.steps, state.steps.values()):
            progress.review(cursor, step, view)
        self._completion.withdraw(state, something_is_due=any(step.due for step in plan.steps))
        self.store.save(state)
        self._has_planned = True
        if state.problem:
            self._complaints.say("handle", state.problem, logging.ERROR)
        return plan

    def _judge(
        self, state: State, plan: Plan, view: View, work: Work, *, fresh: bool
    ) -> Verdict | None:
        if self.control.stopping:
            return None
        if work.runs:  # One of them may have installed another.
            planned = [(step.hook.name, step.hook.fingerprint) for step in plan.hooks]
            hooks = self.setup.hooks(view.settings)
            fresh = fresh and planned == [(hook.name, hook.fingerprint) for hook in hooks]
        fail_after = 0 if self.mode.once else view.settings.completion.fail_after
        return judge(state, host.now(), fail_after, fresh=fresh)

    def _deliver(self, state: State, work: Work, *, successes: bool = True) -> None:
        if not self.mode.dry:
            courier = self.setup.courier(self.settings, self.cloud)
            self._delivery.deliver(courier, state.instance, work, successes=successes)

    def _record(
        self, state: State, collected: Collected, verdict: Verdict | None, work: Work
    ) -> None:
        self._completion.settle_owed(state)
        if verdict and not self.control.stopping:
            state.settled = state.snapshot
        elif work.runs:
            state.settled = ""
        if runs := [*work.runs, *work.deployments]:
            self.store.history.add_runs(runs, for_last_change=collected.changed)
        self.store.save(state)
        self.store.tidy(state)

    def _look_ahead(self, state: State, plan: Plan, view: View, *, fresh: bool) -> Outcome:
        doomed = bool(plan.template_error) or any(step.hook.fault for step in plan.hooks)
        signals = self._completion.foresee(Verdict(not doomed, "") if doomed or fresh else None)
        self.preview = Preview(plan, self._deployer.tasks(view) if fresh else (), signals)
        return Outcome(Exit.USAGE if state.problem else Exit.OK)

    def _remember_for_status(self, error: ConfigError) -> None:
        with contextlib.suppress(AgentError):
            state = self.store.load()
            state.problem = mask(str(error))
            self.store.save(state)
