"""An agent: the loop on the real server, one cycle at a time under the state's lock."""

from __future__ import annotations

import contextlib
import logging
import math

from collectagent.agent.loop import Loop
from collectagent.agent.metrics import MetricsFile
from collectagent.agent.observe import Observer
from collectagent.agent.schedule import Pace
from collectagent.agent.server import Server
from collectagent.agent.setup import Setup
from collectagent.config.settings import Settings
from collectagent.core.facts import Mode as Mode
from collectagent.core.status import Status
from collectagent.errors import AgentError, ConfigError, StateError
from collectagent.system.control import Control
from collectagent.system.log import Complaints, log, mask

_LOOK_FOR_REPLIES = 1.0


class Agent:
    def __init__(self, setup: Setup, control: Control, mode: Mode | None = None) -> None:
        self.setup, self.control, self.mode = setup, control, mode or Mode()
        self.server = Server(setup, control, self.mode)
        self.store = self.server.store
        self.loop = Loop(self.server, self.mode)
        self.status = Status()
        looker = Observer(setup, self.store, self.server.collector.views, Mode(looking=True))
        self.metrics = MetricsFile(setup, self.loop, looker)
        self._complaints = Complaints()

    @property
    def settings(self) -> Settings:
        return self.server.observer.settings

    def cycle(self, *, poll: bool = True) -> Pace:
        """Without `poll` it goes on with the stored data, as between rounds of health checks."""
        with self.metrics.during_cycle(), self.store.lock() as free:
            if not free:
                return Pace(locked=True)
            try:
                self.control.meanwhile = self._meanwhile
                pace = self._cycle(poll=poll)
            except StateError as error:
                self.store.note_fault(str(error))
                raise
            except ConfigError as error:
                self._note_problem(error)
                raise
            finally:
                self.control.meanwhile = None
                self.server.launcher.rest()
                with contextlib.suppress(StateError):
                    self.server.chronicle.close()
            self.store.note_fault("")
            self.metrics.publish(self.loop.facts, self.status)
            return pace

    def reload(self) -> None:
        if problem := self.server.reload():
            log.error("%s; the earlier settings stay in force", problem)

    def _cycle(self, *, poll: bool) -> Pace:
        server, loop, chronicle = self.server, self.loop, self.server.chronicle
        server.launcher.end_orphans(self.setup.local)
        chronicle.open()
        polled = loop.open(poll=poll)
        server.postman.answered_deployment = False
        while self._turn():
            pass
        loop.close()
        self.store.tidy(loop.state)
        decision, self.status = loop.decision, loop.decision.status
        if decision.is_queued:
            server.watch_expiry()
            server.postman.meanwhile()
            server.postman.watch_expiry(())
        return Pace(
            failed_poll=not loop.state.is_fresh,
            active=(chronicle.active or loop.has_news) and not decision.is_queued,
            deployed=chronicle.deployed or server.postman.answered_deployment,
            wake_in=decision.wake_in,
            look_in=min(decision.look_in, _LOOK_FOR_REPLIES if server.postman.busy else math.inf),
            polled=polled,
        )

    def _turn(self) -> bool:
        again = self.loop.turn()
        if self.loop.facts.bad_handle:
            self._complaints.say("handle", self.loop.facts.bad_handle, logging.ERROR)
        for warning in self.loop.decision.status.warnings:
            self._complaints.say(warning, warning)
        return again

    def _meanwhile(self) -> None:
        self.server.postman.meanwhile()
        self.metrics.meanwhile()
        self.loop.speak()

    def _note_problem(self, error: ConfigError) -> None:
        """Store why a cycle cannot go on, for `status` to show."""
        if self.loop.is_open:
            self.loop.state.problem = mask(str(error))
            with contextlib.suppress(AgentError):
                self.store.save(self.loop.state)
