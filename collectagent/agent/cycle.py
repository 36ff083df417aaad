"""The one cycle: collect, then observe, decide and run until the plan has nothing to run.

`--once`, the service, `--dry-run`, the test kit and the drop-ins all run it.
"""

from __future__ import annotations

import contextlib
import logging
import math
import random
import time
from collections import Counter

from collectagent.agent import inside
from collectagent.agent.chronicle import Chronicle
from collectagent.agent.collect import Collector
from collectagent.agent.facts import Facts, Observer
from collectagent.agent.facts import Mode as Mode
from collectagent.agent.ledger import Ledger
from collectagent.agent.metrics import MetricsFile
from collectagent.agent.plan import Plan, is_fresh, may_change
from collectagent.agent.schedule import Outcome
from collectagent.agent.setup import Setup
from collectagent.agent.slots import Slots
from collectagent.cloud.client import Cloud
from collectagent.errors import AgentError, ConfigError, Exit, StateError
from collectagent.metadata.deployments import replaced
from collectagent.metadata.document import Document
from collectagent.signals.postman import BRIEFLY, Postman
from collectagent.state.store import Store
from collectagent.steps.launcher import Launcher
from collectagent.steps.step import REBOOT, SLOT, Ending, Scene, Task
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import version_of
from collectagent.system.log import Complaints, log
from collectagent.system.output import Output

_REBOOT_COMMAND_TIMEOUT = 120
_LOOK_FOR_REPLIES = 1.0


class Agent:
    def __init__(self, setup: Setup, control: Control, mode: Mode | None = None) -> None:
        self.setup = setup
        self.control = control
        self.mode = mode or Mode()
        self.settings = setup.local
        self.store = Store(self.settings.state_dir, writable=not self.mode.dry, control=control)
        self.cloud = Cloud(control=control)
        self.ledger = Ledger(self.store, self.mode)
        self.chronicle = Chronicle(self.store)
        self.facts: Facts  # Of the last decision, and so is the plan.
        self.plan: Plan
        self._collector = Collector(setup, self.store, self.cloud)
        self._observer = Observer(setup, self.store, self._collector.views, self.mode)
        looker = Observer(setup, self.store, self._collector.views, Mode(looking=True))
        self.metrics = MetricsFile(setup, self.ledger, looker, self.mode)
        self._launcher = Launcher(self.store, control, self)
        self._postman = Postman(self.store, control, setup.courier)
        self._slots = Slots(self.ledger, control, self._poll)
        self._complaints = Complaints()
        self._runs: Counter[str] = Counter()
        self._next_poll = 0.0

    def cycle(self, *, poll: bool = True) -> Outcome:
        """Without `poll` it goes on with the stored data, as between rounds of health checks."""
        with self.metrics.during_cycle(), self.store.lock() as free:
            if not free:
                other = "another agent to finish its cycle"
                return Outcome(Exit.NOT_READY, waiting_for=other, locked=True)
            try:
                self.control.meanwhile = self._meanwhile
                outcome = self._cycle(poll=poll)
            except StateError as error:
                self.store.note_fault(str(error))
                raise
            except ConfigError as error:
                with contextlib.suppress(AgentError):
                    self.ledger.note_problem(str(error))
                raise
            finally:
                self.control.meanwhile = None
                self._launcher.rest()
                with contextlib.suppress(StateError):
                    self.chronicle.close()
            self.store.note_fault("")
            self.metrics.publish(self.facts, self.plan.report)
            return outcome

    def reload(self) -> None:
        try:
            self.setup.reload()
        except AgentError as error:
            log.error("%s; the earlier settings stay in force", error)
            return
        self.close()
        log.info("settings reloaded")
        if self.setup.local.state_dir != self.store.directory:
            log.warning("a new state_dir takes effect only at the next start")

    def close(self) -> None:
        """Drop the connections. The next cycle makes new ones."""
        self.cloud.http.close()
        self._postman.close()
        self._slots.close()

    def _cycle(self, *, poll: bool) -> Outcome:
        self._runs.clear()
        self._launcher.end_orphans(self.setup.local)
        self.ledger.open(self.setup)
        self.chronicle.open()
        self._slots.new_cycle(polls=poll)
        if poll := poll or not self.ledger.state.sources:
            self._poll()
        self._postman.answered_deployment = False
        while self._act(self._decide()):
            pass
        self.ledger.close()
        return self._outcome(polled=poll)

    def _meanwhile(self) -> None:
        self._postman.meanwhile()
        self.metrics.meanwhile()

    def _poll(self) -> None:
        state = self.ledger.state
        before = self._collector.views.before_poll(state, self.setup.settings(state))
        self.ledger.polled(self._collector.poll(state))
        self.settings = self.setup.settings(state)
        after = self._collector.views.newest(state, self.settings)
        self.chronicle.note_change(before, after)
        self.ledger.save()
        self.store.note_poll()
        self._collector.acknowledge()
        self._postman.new_round()
        interval = self.settings.polling_interval
        self._next_poll = time.monotonic() + interval * random.uniform(0.9, 1.1)

    def _decide(self) -> Plan:
        known = {"stopping": self.control.stopping, "runs": self._runs}
        rejected = self.ledger.state.rejected
        self.facts, self.plan = self.ledger.plan(self._observer, **known)
        if (newly := self.ledger.state.rejected) and newly is not rejected:
            self.chronicle.note_rejection(newly.reason)
        self.settings = self.facts.settings
        self.ledger.accept(self.facts, self.plan)
        if self.facts.bad_handle:
            self._complaints.say("handle", self.facts.bad_handle, logging.ERROR)
        for warning in self.plan.report.warnings:
            self._complaints.say(warning, warning)
        return self.plan

    def _act(self, plan: Plan) -> bool:
        """Whether anything has happened that calls for a new decision."""
        if not self.mode.dry and self._slots.follow(self.facts, plan):
            return True
        is_last = not (plan.next or plan.reboot)
        has_delivered = self._deliver(math.inf if is_last and self.mode.once else BRIEFLY)
        if any(task.held == SLOT for task in plan.tasks):
            self._watch_expiry(*(task for task in plan.tasks if task.reason))
            self._postman.meanwhile()
            self._postman.watch_expiry(())
        if plan.reboot and self.facts.scene:
            self._reboot(plan.reboot, self.facts.scene)
        elif plan.next and self.facts.scene:
            self._carry_out(plan, self.facts.scene)
        return has_delivered or not is_last

    def _deliver(self, patience: float) -> bool:
        return not self.mode.dry and self._postman.deliver(
            self.settings, self.plan.withhold, patience
        )

    def _carry_out(self, plan: Plan, scene: Scene) -> None:
        """A step may install a hook or a setting, and an operator may pause: then decide anew."""
        settings = self.setup.settings_version()

        def surroundings() -> object:
            hooks, pause = version_of(self.settings.hooks_dir), self._observer.pause(time.time())
            return hooks, pause, self.setup.settings_version(), self.ledger.state.snapshot

        as_planned, given_up = surroundings(), replaced(scene.view.deployments)
        for task in plan.next:
            ending = self._run(task, scene)
            if surroundings() != as_planned or task.step.names[-1] in given_up:
                break  # Heat would take an outdated result for that of the current action.
            if task.step.at_most_once:  # Heat hears of each before the next runs.
                self._deliver(BRIEFLY)
            if ending.status != "applied" or self.control.stopping:
                break
        if self.setup.settings_version() != settings:
            self.reload()
            self._poll()
        if self.ledger.state.rejected:
            self.ledger.disregard_edits(self._observer.observe(self.ledger.state, time.time()))

    def _run(self, task: Task, scene: Scene) -> Ending:
        step, started = task.step, time.monotonic()
        self._runs[step.label] += 1
        if step.fault:
            ending = step.refusal()._replace(notes=[f"{step.label} cannot run: {step.fault}"])
        elif task.idle:
            ending = Ending("applied", events=())
        else:
            self.ledger.begin(task, scene)
            if self.mode.dry:
                ending = step.rehearse(task, scene, self._launcher)
            else:
                self._watch_expiry(task)
                self.chronicle.announce(task, self.control)
                ending = step.run(task, scene, self._launcher)
                self._postman.watch_expiry(())
        seconds = time.monotonic() - started
        ending = self.ledger.end(task, scene, ending, seconds)
        self.chronicle.note_run(task, ending, seconds)
        return ending

    def _reboot(self, task: Task, scene: Scene) -> None:
        command, said = self.settings.reboot_command, Output("reboot", keep=1000)
        if self.mode.dry:
            self.chronicle.notes.append(f"would reboot for {task.step.label}")
        else:
            log.info("rebooting, as %s has asked", task.step.label)
            order = process.Command(command, timeout=_REBOOT_COMMAND_TIMEOUT, grace=5)
            result = process.run(order, said, said, self.control)
            if result.problem and not self.control.stopping:  # The shutdown may well end it.
                error = f"asked for a reboot, but reboot_command {result.problem}: {said.masked}"
                ending = Ending("failed", error.strip(": \n"), hopeless=True)
                self.chronicle.note_run(task, self.ledger.end(task, scene, ending), 0)
                self._runs[task.step.label] += 1
                return
        self._runs[REBOOT] += 1
        self.ledger.reboot_is_ordered()

    def _watch_expiry(self, *tasks: Task) -> None:
        """Of the handles that wait for these."""
        signals = self.facts.signals
        handles = [handle for task in tasks if (handle := task.step.handle())]
        if not all(task.step.at_most_once for task in tasks):
            handles += [
                listener.handle
                for key, listener in self.facts.listeners.items()
                if key not in signals or signals[key].status == "pending"
            ]
        self._postman.watch_expiry(handles)

    def _outcome(self, *, polled: bool) -> Outcome:
        plan, chronicle = self.plan, self.chronicle
        is_queued = any(task.held == SLOT for task in plan.tasks)  # It may be one of a thousand.
        return Outcome(
            plan.report.exit,
            plan.report.waiting_for,
            failed_poll=not is_fresh(self.ledger.state),
            active=(chronicle.active or self.ledger.news_for_stack) and not is_queued,
            deployed=chronicle.deployed or self._postman.answered_deployment,
            wake_in=plan.wake_in,
            look_in=min(plan.look_in, _LOOK_FOR_REPLIES if self._postman.busy else math.inf),
            checking=any(task.probing and not task.held for task in plan.tasks),
            polled=polled,
        )

    # What a running step may ask.

    def context(self) -> Document:
        handles = [listener.blank.handle for listener in self.facts.listeners.values()]
        return inside.context(self.settings, self.ledger.state, handles)

    def may_change(self, task: Task) -> bool:
        return may_change(self.ledger.state, self.facts, task)

    def about_to_change(self, undo: Document | None = None) -> None:
        self.ledger.about_to_change(undo, disrupts=True)

    def is_withdrawn(self, deployment: str) -> bool:
        if time.monotonic() < self._next_poll:
            return False
        try:
            self._poll()
        except AgentError as error:  # It must not end the script.
            self._complaints.say("poll", str(error), logging.ERROR)
            self._next_poll = time.monotonic() + self.settings.polling_interval
        newest = self._collector.views.newest(self.ledger.state, self.settings)
        if not newest or self.settings.deployments.withdrawn != "stop":
            return False
        return deployment not in {d.id for d in newest.deployments} - replaced(newest.deployments)
