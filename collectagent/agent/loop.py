"""The one loop: observe, decide and act, until a decision has nothing more to do.

The service, `--once`, a dry run, `status`, the test kit, the drop-ins and the simulator all run
it. It decides nothing, and reaches the world only through its `Machine`.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from collectagent.core import arrival, group, lane, rejection, runs, slots
from collectagent.core.actions import (
    Action,
    Consult,
    Deliver,
    Deploy,
    Effect,
    Foresee,
    Poll,
    Probe,
    Reboot,
    Run,
    Save,
    Say,
)
from collectagent.core.decide import Decision, decide, foreseen
from collectagent.core.facts import Arrival, Asked, Ending, Facts, Job, Mode, Task
from collectagent.core.records import Marker, Moment, Signal, State
from collectagent.core.words import REBOOT
from collectagent.errors import Unavailable
from collectagent.metadata.document import Document
from collectagent.rollout.lock import Lock, amend

_POLL_AFTER_SCRIPTS_EVERY = 1.0


class Machine(Protocol):
    """A server: its disk, its clock, its steps and its connections."""

    def load(self) -> State: ...

    def clock(self) -> tuple[Moment, float]: ...

    def arrival(self, state: State) -> Arrival: ...

    def observe(self, state: State) -> Facts: ...

    def apply(self, state: State, effect: Effect) -> None: ...

    def poll(self, state: State) -> None:
        """Put what the sources say into the state, and store that."""

    def probe(self, state: State) -> str:
        """Why the sources do not answer on a new connection, if they do not."""

    def lock(self, group: Document) -> Lock: ...

    def foresee(self, task: Task) -> Ending: ...

    def run(self, state: State, task: Task, before_writing: Callable[[str], None]) -> Ending:
        """A step that replaces files first hands over a snapshot of them as they are."""

    def deploy(self, state: State, job: Job) -> tuple[Ending, Document | None]: ...

    def marker(self, deployment: str) -> Marker | None:
        """Read its marker anew, or give None if the deployment has given its own result."""

    def result(self, job: Job, ending: Ending, said: Document | None) -> Signal | None: ...

    def reboot(self, label: str) -> str:
        """What has gone wrong, if anything."""

    def deliver(self, order: Deliver) -> bool:
        """Whether anything has come of it."""

    def tell(self, work: Task | Job, ending: Ending) -> None: ...

    def has_moved_on(self, state: State) -> bool:
        """Whether the facts of the last decision are no longer those on which to run steps."""


class Loop:
    def __init__(self, machine: Machine, mode: Mode) -> None:
        self.machine, self.mode = machine, mode
        self.state = State()
        self.facts: Facts  # Of the last decision.
        self.decision: Decision
        self.has_news = self.is_open = False
        self._is_first = True
        self._process = ""  # Names this agent in what it has begun.
        self._runs: Counter[str] = Counter()
        self._asked: dict[str, Asked] = {}
        self._said: tuple[Consult, Moment] | None = None  # As a holder, and when.

    def open(self, *, poll: bool) -> bool:
        """Each cycle starts from what is on disk. Says whether it has polled."""
        self._runs.clear()
        self._asked = {topic: a._replace(is_stale=True) for topic, a in self._asked.items()}
        self.has_news = self.is_open = False
        state = self.state = self.machine.load()
        self.is_open = True
        mode = self.mode if self._is_first else self.mode._replace(handle=None)
        found = self.machine.arrival(state)
        self._process = found.process
        self.state, effects = arrival.arrive(state, found, mode)
        self._apply(effects)
        if poll := poll or not (self.state.sources or self.mode.looking):
            self._poll()
        self.speak()
        return poll

    def turn(self) -> bool:
        """Make one decision, and carry it out. Says whether another is due."""
        again = self._decide().again
        for action in self.decision.actions:
            again |= self._perform(action)
        return again

    def look(self) -> Decision:
        """The decision that an agent would come to, of which nothing is carried out."""
        while not self._decide().status.lines:
            pass
        return self.decision

    def close(self) -> None:
        arrival.forget_answered_handles(self.state, list(self.facts.signals.values()))
        self._apply([Save()])

    def speak(self) -> None:
        """A holder renews its entry while its steps run, or the others would take it for dead."""
        if not (self._said and slots.is_listed(self.state)):  # Another agent may have freed it.
            return
        (asking, at), now = self._said, self.machine.clock()[0]
        if now.since(at) >= asking.claim.speak_every:
            self._said = None  # A request waits too, and so comes here.
            with contextlib.suppress(Unavailable):  # The next decision reports it.
                self._amend(asking)
            self._said = asking, now

    def _decide(self) -> Decision:
        self.facts = self.machine.observe(self.state)._replace(
            mode=self.mode, is_first=self._is_first, runs=self._runs, asked=self._asked
        )
        self.decision = decide(self.state, self.facts)
        self.state, self.has_news = self.decision.state, self.has_news or self.decision.has_news
        self._is_first = self._is_first and not self.facts.on_offer
        return self.decision

    def _perform(self, action: Action) -> bool:
        if isinstance(action, Deliver):
            return self.machine.deliver(action)
        if isinstance(action, Poll):
            self._poll()
        elif isinstance(action, Probe):
            self._runs[rejection.PROBE] += 1
            silence = self.machine.probe(self.state)
            rejection.probed(self.state, self._now(), silence)
            self._asked = self._asked if silence else {}  # The lock may be within reach again.
        elif isinstance(action, Consult):
            self._consult(action)
        elif isinstance(action, Foresee):
            foreseen(self.state, action, self.machine.foresee(action.task))
        elif isinstance(action, Run):
            self._run(action)
        elif isinstance(action, Deploy):
            self._deploy(action)
        elif isinstance(action, Reboot):
            self._reboot(action.asker)
        else:
            self.machine.apply(self.state, action)
        return False

    def _apply(self, effects: Iterable[Effect]) -> None:
        for effect in effects:
            self.machine.apply(self.state, effect)

    def _now(self) -> Facts:
        now, time = self.machine.clock()
        return self.facts._replace(now=now, time=time)

    def _poll(self) -> None:
        self._asked = {}
        self.machine.poll(self.state)

    def _consult(self, asking: Consult) -> None:
        claim, self._said = asking.claim, None
        asked = Asked(slots.gist(claim))
        try:
            before, after = map(group.Group.of, self._amend(asking))
        except Unavailable as error:
            asked = asked._replace(error=str(error), final=error.final)
            said: Iterable[Say] = [slots.unanswered(self.state, self._now(), asking, asked)]
        else:
            said = slots.answered(self.state, self._now(), asking, before, after)
        self._apply(list(said))
        self._asked[slots.topic(asking.group, claim)] = asked
        if claim.kind != "free" and slots.is_listed(self.state):
            self._said = asking, self.machine.clock()[0]

    def _amend(self, asking: Consult) -> tuple[Document, Document]:
        def change(record: Document, has_raced: bool) -> Document | None:
            # Another's write has voided any request of ours that was still on its way.
            claim = asking.claim._replace(is_sure=True) if has_raced else asking.claim
            return group.amended(record, claim, self.machine.clock()[1])

        return amend(self.machine.lock(asking.group), change)

    def _run(self, order: Run) -> None:
        for number, task in enumerate(order.tasks):
            ending = self._run_one(task, () if number else order.behind)
            if ending.status != "applied" or self.machine.has_moved_on(self.state):
                break

    def _run_one(self, task: Task, behind: Iterable[str]) -> Ending:
        def before_writing(undo: str) -> None:
            self._apply(runs.before_writing(self.state, self.facts, task, undo))

        self._runs[task.step.label] += 1
        self._apply([runs.begin(self.state, self._now(), task, self._process, behind)])
        self._apply(runs.release_own_signals(self.facts, task))
        return self._end(task, self.machine.run(self.state, task, before_writing))

    def _end(self, task: Task, ending: Ending) -> Ending:
        ending, effects = runs.end(self.state, self._now(), task, ending)
        self._apply(effects)
        self.machine.tell(task, ending)
        return ending

    def _deploy(self, order: Deploy) -> None:
        polled: Moment | None = None
        for job in order.jobs:
            self._runs[job.deployment.label] += 1
            self._apply(lane.begin(self.state, self._now(), job, self._process))
            ending = self._conclude(job, *self.machine.deploy(self.state, job))
            # Heat would take the result of one that it has replaced for that of the replacement.
            now = self.machine.clock()[0]
            if job.starts and not (polled and now.since(polled) < _POLL_AFTER_SCRIPTS_EVERY):
                self._poll()
                polled = now
            if job.deployment.is_replaced or self.machine.has_moved_on(self.state):
                break
            self.machine.deliver(Deliver())  # Heat hears of each before the next runs.
            if ending.status != "applied":
                break

    def _conclude(self, job: Job, ending: Ending, said: Document | None) -> Ending:
        if marker := self.machine.marker(job.deployment.id):
            ending = lane.without_endless_reboots(marker, ending)
            result = self.machine.result(job, ending, said)
            self._apply(lane.end(self._now(), job, marker, ending, result))
            ending = lane.as_heat_judges(ending, result)
        else:
            ending = ending._replace(events=())
        self.machine.tell(job, ending)
        return ending

    def _reboot(self, asker: Task | Job) -> None:
        label = asker.step.label if isinstance(asker, Task) else asker.deployment.label
        if not (problem := self.machine.reboot(label)):
            self._runs[REBOOT] += 1
            self.state.reboot_ordered = self.machine.clock()[0]
            self._apply([Save()])
            return
        self._runs[label] += 1
        ending = Ending("failed", f"asked for a reboot, but {problem}", hopeless=True)
        if isinstance(asker, Task):
            self._end(asker, ending)
        else:
            self._conclude(asker, ending, None)
