"""Promise 8: the real cycle against a model that knows health, rollback, pause and reboot."""

import contextlib
import itertools

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from collectagent.agent.cycle import Agent
from collectagent.agent.setup import Setup
from collectagent.config.loader import Loader
from collectagent.state.records import Pause
from collectagent.state.store import PAUSE, Store
from collectagent.system import host
from collectagent.system.control import Control
from tests.fakes import Sandbox
from tests.harness import Server
from tests.promises.looks import out_of_order

HOOK = """
    cd "$COLLECTAGENT_ROOT"
    grep -o '"value":"[a-z]*' "$COLLECTAGENT_METADATA" | cut -d'"' -f4 > serving
    if grep -q kernel serving && [ "$COLLECTAGENT_REASON" != reboot ]; then
        touch "$COLLECTAGENT_RUN/reboot"
    fi
    ! grep -q fails serving
"""


class Model:
    """The hook fails on "fails", its check on "sick", and "kernel" needs a reboot."""

    def __init__(self, handle):
        self.newest = self.applied = self.good = "one"
        self.handle, self.said = handle, True
        self.rejected = None
        self.reboot = ""  # "asked", and then "done".
        self.paused = False

    def cycle(self, answer):
        """The reasons for which the hook runs, the signals, and whether it has converged."""
        if answer:
            self.newest, handle = answer
            if handle != self.handle:
                self.handle, self.said, self.rejected = handle, None, None
        self.rejected = self.rejected if self.rejected == self.newest else None
        reasons = []
        while self.is_behind and not (self.paused or self.reboot == "asked"):
            reasons.append(self._run())
        if self.rejected:
            verdict = False if self.paused or not self.is_behind else None
        else:
            verdict = True if answer and not self.is_behind else None
            self.good = self.good if self.is_behind else self.newest
        signals = [verdict] if verdict not in (None, self.said) else []
        self.said = self.said if verdict is None else verdict
        return reasons, signals, verdict is True

    @property
    def in_force(self):
        return self.good if self.rejected else self.newest

    @property
    def is_behind(self):
        return self.applied != self.in_force

    def _run(self):
        usual = "change" if self.applied else "retry"
        reason = "reboot" if self.reboot else "rollback" if self.rejected else usual
        value, self.applied, self.reboot = self.in_force, None, ""
        if value == "kernel" and reason != "reboot":
            self.reboot = "asked"
            return reason
        self.applied = None if value == "fails" else value
        self.rejected = value if value in ("fails", "sick") else self.rejected
        return reason


class Machine(RuleBasedStateMachine):
    def __init__(self, root, monkeypatch):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        self.sandbox = self.cleanup.enter_context(Sandbox({}))
        self.server = server = Server(root)
        server.boot(self.sandbox.block())
        server.configure(on_failure="rollback", reboot_command="true")
        server.hook("10-app", HOOK, watch="value")
        check = '#!/bin/sh\n! grep -q sick "$COLLECTAGENT_ROOT/serving"\n'
        server.write("/etc/collectagent/health.d/10-app", check, 0o755)
        monkeypatch.setenv("COLLECTAGENT_ROOT", str(root))
        self.value, self.handle, self.down = "one", self.sandbox.new_handle(), False
        self.sandbox.metadata = {"value": self.value, "completion-handle": self.handle}
        self.model, self.agent = Model(self.handle), self.new_agent()
        self.agent.cycle()

    def teardown(self):
        self.cleanup.close()

    def new_agent(self):
        agent = Agent(Setup(Loader()), Control())
        self.cleanup.callback(agent.close)
        return agent

    @rule(value=st.sampled_from(["one", "two", "fails", "sick", "kernel"]), update=st.booleans())
    def change(self, value, update):
        self.value, self.handle = value, self.sandbox.new_handle() if update else self.handle
        self.cycle()

    @rule(state=st.sampled_from(["paused", "down", "well", "well"]))
    def circumstances(self, state):
        self.model.paused, self.down = state == "paused", state == "down"
        orders = Store(self.server.state).orders
        orders.put(PAUSE, Pause()) if self.model.paused else orders.remove(PAUSE)
        self.cycle()

    @rule(reboot=st.booleans())
    def restart(self, reboot):
        if reboot:
            self.server.reboot()
            self.model.reboot = self.model.reboot and "done"
        self.agent = self.new_agent()
        self.cycle()

    def cycle(self):
        self.sandbox.metadata = {"value": self.value, "completion-handle": self.handle}
        out_of_order(self.sandbox, polls=self.down)
        self.sandbox.signals.clear()
        before = len(self.server.runs)
        outcome = self.agent.cycle()
        assert self.model.cycle(None if self.down else (self.value, self.handle)) == (
            [reason for _, reason, _ in self.server.runs[before:]],
            [signal.success for signal in self.sandbox.signals],
            outcome.exit == 0,
        )
        if self.model.applied:
            assert self.server.path("serving").read_text() == f"{self.model.applied}\n"


def test_the_real_cycle_does_what_the_model_does(tmp_path_factory, monkeypatch):
    hours = itertools.count(3600, 3600)  # So that all patience is over by the next decision.
    monkeypatch.setattr(host, "now", lambda: host.Moment(host.boot_id(), next(hours)))
    run_state_machine_as_test(
        lambda: Machine(tmp_path_factory.mktemp("model"), monkeypatch),
        settings=settings(
            max_examples=12,
            stateful_step_count=25,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
