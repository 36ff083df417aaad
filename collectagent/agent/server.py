"""The real server, as the loop's machine: the state directory, the steps and the network."""

from __future__ import annotations

import contextlib
import logging
import math
import random
import time
from collections.abc import Callable, Sequence

from collectagent.agent import inside
from collectagent.agent.chronicle import Chronicle
from collectagent.agent.collect import Collector
from collectagent.agent.observe import Observer, rollout_of
from collectagent.agent.setup import Setup
from collectagent.cloud.client import Cloud
from collectagent.cloud.route import Route
from collectagent.core.actions import Deliver, Effect, Forget, Mark, Note, Post, Save, Withdraw
from collectagent.core.facts import Arrival, Ending, Facts, Job, Mode, Task
from collectagent.core.records import UNDO, Marker, Moment, Signal, State, marker_key, result_key
from collectagent.errors import AgentError
from collectagent.metadata.deployments import Deployment, replaced
from collectagent.metadata.document import Document, digest
from collectagent.rollout.lock import Lock
from collectagent.rollout.stores import open_lock
from collectagent.signals import handles, outbox
from collectagent.signals.postman import BRIEFLY, Postman, record
from collectagent.state.store import Store
from collectagent.steps import deployments
from collectagent.steps.launcher import Launcher
from collectagent.steps.templates import Templates, Undo
from collectagent.system import host, process
from collectagent.system.control import Control
from collectagent.system.files import version_of
from collectagent.system.log import Complaints, log, mask
from collectagent.system.output import Output
from collectagent.templates import changeset
from collectagent.templates.rendered import Rendered

_REBOOT_COMMAND_TIMEOUT = 120
_LONGEST_OUTPUT_IN_CURSOR = 1024
_MOST_LOCKS = 2  # Of the group that a server leaves, and of the one that it joins.


class Server:
    """Over a store that cannot be written it changes only memory, as a dry run and a look need."""

    def __init__(
        self, setup: Setup, control: Control, mode: Mode, complaints: Complaints | None = None
    ) -> None:
        self.setup, self.control, self.mode = setup, control, mode
        writable = not (mode.dry or mode.looking)
        self.store = Store(setup.local.state_dir, writable=writable, control=control)
        self.cloud = Cloud(control=control)
        self.collector = Collector(setup, self.store, self.cloud, complaints)
        self.observer = Observer(setup, self.store, self.collector.views, mode)
        self.chronicle = Chronicle(self.store)
        self.launcher = Launcher(self.store, control, self)
        self.postman = Postman(self.store, control, setup.courier)
        self._locks: dict[str, Lock] = {}
        self._unsaved: Post | None = None  # A script may have filled the disk.
        self._next_poll = 0.0
        self._as_observed: object = None
        # Of the step that is running.
        self._state, self._facts = State(), Facts(host.now())
        self._undoing = False
        self._before_writing: Callable[[str], None] = lambda _undo: None

    def close(self) -> None:
        """Drop the connections. The next cycle makes new ones."""
        self.cloud.http.close()
        self.postman.close()
        while self._locks:
            self._locks.popitem()[1].close()

    def reload(self) -> str:
        """Read the settings again. If they cannot be used, say why, and keep the earlier ones."""
        try:
            self.setup.reload()
        except AgentError as error:
            return str(error)
        self.close()
        log.info("settings reloaded")
        if self.setup.local.state_dir != self.store.directory:
            log.warning("a new state_dir takes effect only at the next start")
        return ""

    # What the loop asks.

    def load(self) -> State:
        state = self.store.load()
        if self._unsaved:
            self.apply(state, self._unsaved)
        return state

    def clock(self) -> tuple[Moment, float]:
        return host.now(), time.time()

    def arrival(self, state: State) -> Arrival:
        return self.observer.arrival(state)

    def observe(self, state: State) -> Facts:
        self._facts = self.observer.observe(state)
        self._as_observed = self._surroundings(state)
        return self._facts

    def apply(self, state: State, effect: Effect) -> None:
        store = self.store
        if isinstance(effect, Post) and effect.signal.deployment:
            self._unsaved = effect
        if isinstance(effect, (Save, Mark, Post)) and effect.after_sync:
            store.sync()
        if isinstance(effect, Save):
            store.save(state, lazily=effect.lazily)
        elif isinstance(effect, Note):
            store.note(effect.cursors, unsynced=effect.unsynced)
        elif isinstance(effect, Mark):
            store.markers.put(marker_key(effect.deployment), effect.marker)
        elif isinstance(effect, Post):
            data = effect.signal.data if effect.outputs is None else store.joined(effect.outputs)
            record(store, effect.signal._replace(data=data))
            self._unsaved = None
        elif isinstance(effect, Withdraw):
            store.outbox.remove(effect.key)
        elif isinstance(effect, Forget):
            store.forget(effect.deployment)
        else:
            self.chronicle.say(effect)

    def poll(self, state: State) -> None:
        views = self.collector.views
        before = views.before_poll(state, self.setup.settings(state))
        found = self.collector.poll(state)
        state.block, state.sources, state.problem = found.block, found.sources, ""
        state.snapshot = found.snapshot or state.snapshot
        if self.mode.looking:
            return
        settings = self.setup.settings(state)
        self.chronicle.note_change(before, views.newest(state, settings))
        self.store.save(state)
        self.store.note_poll()
        self.collector.acknowledge()
        self.postman.new_round()
        self._next_poll = time.monotonic() + settings.polling_interval * random.uniform(0.9, 1.1)

    def probe(self, state: State) -> str:
        self.close()
        return self.collector.probe(state)

    def lock(self, group: Document) -> Lock:
        settings = self.observer.settings
        if (key := digest([group, repr(Route.of(settings))])) not in self._locks:
            while len(self._locks) >= _MOST_LOCKS:
                self._locks.popitem()[1].close()
            self._locks[key] = open_lock(settings, rollout_of(group), self.control)
        return self._locks[key]

    def foresee(self, task: Task) -> Ending:
        step = self.observer.steps[task.step.label]
        assert isinstance(step, Templates)
        return step.foresee(task, self.observer.view(task.snapshot), self.launcher)

    def run(self, state: State, task: Task, before_writing: Callable[[str], None]) -> Ending:
        step = Undo() if task.step.kind == UNDO else self.observer.steps[task.step.label]
        self._state, self._undoing, self._before_writing = state, task.undoing, before_writing
        view, started = self.observer.view(task.snapshot), time.monotonic()
        if step.fault:
            return step.refusal()._replace(notes=[f"{step.label} cannot run: {step.fault}"])
        if self.mode.dry:
            ending = step.rehearse(task, view, self.launcher)
            self.launcher.has_rehearsed |= bool(ending.memo.get("rehearsed"))
            return ending
        self.chronicle.announce(task, self.control)
        self.watch_expiry()
        ending = self._keeping_settings_sound(lambda: step.run(task, view, self.launcher))
        self.postman.watch_expiry(())
        if len(ending.output) > _LONGEST_OUTPUT_IN_CURSOR:
            kept = self.store.snapshots.put({"output": ending.output})
            ending = ending._replace(output="", kept=kept)
        return ending._replace(seconds=time.monotonic() - started)

    def deploy(self, state: State, job: Job) -> tuple[Ending, Document | None]:
        deployment, view, started = self._listed(job), self.observer.newest, time.monotonic()
        assert view
        self._state, self._undoing, self._before_writing = state, False, lambda _undo: None
        said: Document | None = None

        def carry_out() -> Ending:
            nonlocal said
            earlier = self._facts.signals.get(result_key(deployment.id))
            ending, said = deployments.carry_out(job, deployment, view, self.launcher, earlier)
            return ending

        self.chronicle.announce_deployment(job, deployment.group, self.control)
        self.postman.watch_expiry(filter(None, [deployments.handle_of(deployment)]))
        ending = self._keeping_settings_sound(carry_out)
        self.postman.watch_expiry(())
        return ending._replace(seconds=time.monotonic() - started), said

    def marker(self, deployment: str) -> Marker | None:
        marker = self.store.markers.get(marker_key(deployment)) or Marker("started")
        result = self.store.outbox.get(result_key(deployment))
        has_answered = marker.status == "done" or (result and result.status != "unchecked")
        return None if has_answered else marker

    def result(self, job: Job, ending: Ending, said: Document | None) -> Signal | None:
        if ending.status == "failed":
            said = outbox.failure(ending.error)
        if said is None:
            return None
        signal = outbox.for_deployment(self._listed(job), said, self._state.instance)
        seconds = job.deployment.shown["seconds"] if job.reason == "check" else ending.seconds
        return signal._replace(seconds=round(seconds, 3))

    def reboot(self, label: str) -> str:
        if self.mode.dry:
            self.chronicle.notes.append(f"would reboot for {label}")
            return ""
        log.info("rebooting, as %s has asked", label)
        command, said = self.observer.settings.reboot_command, Output("reboot", keep=1000)
        order = process.Command(command, timeout=_REBOOT_COMMAND_TIMEOUT, grace=5)
        problem = process.run(order, said, said, self.control).problem
        if not problem or self.control.stopping:  # The shutdown may well end it.
            return ""
        return f"reboot_command {problem}: {said.masked}".strip(": \n")

    def deliver(self, order: Deliver) -> bool:
        patience = math.inf if order.patiently else BRIEFLY
        settings = self.observer.settings
        return not self.mode.dry and self.postman.deliver(settings, order.withhold, patience)

    def tell(self, work: Task | Job, ending: Ending) -> None:
        self.chronicle.note_run(work, ending)

    def has_moved_on(self, state: State) -> bool:
        """A step may install a hook or a setting, and an operator may pause."""
        return self.control.stopping or self._surroundings(state) != self._as_observed

    def watch_expiry(self) -> None:
        """Warn of the handles that may expire while they wait for the steps."""
        signals = self._facts.signals
        waiting = (
            listener.blank.handle
            for key, listener in self._facts.listeners.items()
            if key not in signals or signals[key].status == "pending"
        )
        self.postman.watch_expiry(filter(None, map(handles.parse, waiting)))

    # What a running step may ask.

    def context(self, *, confined: bool) -> Document:
        settings, instance, undoing = self.observer.settings, self._state.instance, self._undoing
        return inside.context(
            settings, instance, self.handles(), undoing=undoing, confined=confined
        )

    def handles(self) -> Sequence[object]:
        return [listener.blank.handle for listener in self._facts.listeners.values()]

    def before_writing(self, images: Sequence[Rendered]) -> None:
        stored = {"files": [image.to_json() for image in images]}
        self._before_writing(self.store.snapshots.put(stored) if images else "")

    def undo_record(self) -> Sequence[str]:
        return self._state.trial.undo

    def is_withdrawn(self, deployment: str) -> bool:
        if time.monotonic() < self._next_poll:
            return False
        settings = self.observer.settings
        try:
            self.poll(self._state)
        except AgentError as error:  # It must not end the script.
            self.launcher.complaints.say("poll", str(error), logging.ERROR)
            self._next_poll = time.monotonic() + settings.polling_interval
        newest = self.collector.views.newest(self._state, settings)
        if not newest or settings.deployments.withdrawn != "stop":
            return False
        return deployment not in {d.id for d in newest.deployments} - replaced(newest.deployments)

    def _keeping_settings_sound(self, run: Callable[[], Ending]) -> Ending:
        """With a settings file that cannot be read, the agent would never start again."""
        version = self.setup.settings_version()
        ending = run()
        if self.setup.settings_version() == version:
            return ending
        if not (problem := self.reload()):
            self.poll(self._state)
            return ending
        with contextlib.suppress(AgentError):
            found, sound = self.setup.settings_as_found(), self.setup.sound_settings
            place = self.store.keep_replaced(found.name, found.content or b"")
            changeset.restore([sound])
            problem += f" [the earlier file is back, and this one is kept in {place}]"
        error = mask(f"left settings that cannot be used: {problem}")
        return ending._replace(status="failed", error=error, last_words="", hopeless=True)

    def _surroundings(self, state: State) -> object:
        hooks = version_of(self.observer.settings.hooks_dir)
        return hooks, self.observer.pause(), self.setup.settings_version(), state.snapshot

    def _listed(self, job: Job) -> Deployment:
        return self.observer.deployments[job.deployment.id]
