"""Promises 1 to 4: the real cycle, hooks and sandbox, against a model of what they should do."""

import contextlib
import itertools
import json
import random

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from collectagent.agent.cycle import Agent
from collectagent.agent.setup import Setup
from collectagent.config.loader import Loader
from collectagent.system import host
from collectagent.system.control import Control
from tests.fakes import Sandbox
from tests.harness import Server
from tests.promises.looks import out_of_order

HOOKS = ("a", "b")  # Each watches the key of its own name.
VALUES = st.sampled_from([True, 1, "1", [1, 2], [2, 1], {"x": 1, "y": 2}, {"y": 2, "x": 1}, None])
EXITS = st.sampled_from([0, 0, 1, 75])


class Model:
    def __init__(self):
        self.seen = None  # The last answer.
        self.applied, self.failed = {}, {}
        self.said, self.unsent = {}, set()  # By handle.

    def cycle(self, answer, exits, deaf):
        """The hooks that run, and the signals that arrive."""
        self.seen = answer or self.seen
        if not self.seen:
            return [], []
        ran, handle = [], self.seen["completion-handle"]
        for hook in HOOKS:
            wanted = json.dumps(self.seen.get(hook), sort_keys=True)
            if self.applied.get(hook) != wanted:
                ran.append(hook)
                self.applied[hook] = None if exits[hook] else wanted
                self.failed[hook] = exits[hook] == 1
                if exits[hook]:
                    break
        if ran and handle in self.unsent and self.said[handle]:
            self.unsent.remove(handle)
            del self.said[handle]
        failed = any(self.failed.values())
        converged = answer and all(map(self.applied.get, HOOKS))
        if (failed or converged) and self.said.get(handle) != (not failed):
            self.said[handle] = not failed
            self.unsent.add(handle)
        if deaf or handle not in self.unsent:
            return ran, []
        self.unsent.remove(handle)
        return ran, [(handle, self.said[handle])]


class Machine(RuleBasedStateMachine):
    """Every rule ends with a cycle, unless the agent is to miss what it did."""

    def __init__(self, root, monkeypatch):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        self.sandbox = self.cleanup.enter_context(Sandbox({}))
        self.server = Server(root)
        self.server.boot(self.sandbox.block())
        self.server.configure(completion={"fail_after": 0})
        monkeypatch.setenv("COLLECTAGENT_ROOT", str(root))
        for hook in HOOKS:
            self.server.hook(
                hook, f'read s < "$COLLECTAGENT_ROOT/exit-{hook}"; exit $s', watch=hook
            )
            self.server.write(f"/exit-{hook}", "0\n")
        self.model, self.exits = Model(), dict.fromkeys(HOOKS, 0)
        self.handle, self.versions = self.sandbox.new_handle(), [{}]
        self.down = self.deaf = False
        self.agent = self.new_agent()

    def teardown(self):
        self.cleanup.close()

    def new_agent(self):
        agent = Agent(Setup(Loader()), Control())
        self.cleanup.callback(agent.close)
        return agent

    @rule(key=st.sampled_from([*HOOKS, "unwatched"]), value=VALUES, missed=st.booleans())
    def change(self, key, value, missed):
        changed = {**self.versions[-1], key: value}
        self.versions.append({k: v for k, v in changed.items() if v is not None})
        if not missed:
            self.cycle()

    @rule()
    def roll_back(self):
        self.versions = self.versions[:-1] or [{}]
        self.cycle()

    @rule(hook=st.sampled_from(HOOKS), status=EXITS, value=VALUES, deaf=st.booleans())
    def change_with_an_outcome(self, hook, status, value, deaf):
        self.exits[hook], self.deaf = status, deaf
        self.server.write(f"/exit-{hook}", f"{status}\n")
        self.change(hook, value, missed=False)

    @rule()
    def mend_the_hooks(self):
        for hook in HOOKS:
            self.exits[hook] = 0
            self.server.write(f"/exit-{hook}", "0\n")
        self.cycle()

    @rule(down=st.booleans(), deaf=st.booleans())
    def outage(self, down, deaf):
        self.down, self.deaf = down, deaf
        self.cycle()

    @rule(missed=st.booleans())
    def new_handle(self, missed):
        self.handle = self.sandbox.new_handle()
        if not missed:
            self.cycle()

    @rule()
    def update_whose_success_goes_unheard(self):
        self.handle, self.down, self.deaf = self.sandbox.new_handle(), False, True
        self.mend_the_hooks()

    @rule(reboot=st.booleans())
    def restart(self, reboot):
        if reboot:
            self.server.reboot()
        self.agent = self.new_agent()
        self.cycle()

    def cycle(self):
        items = [*self.versions[-1].items(), ("completion-handle", self.handle)]
        random.Random(len(self.sandbox.requests)).shuffle(items)
        self.sandbox.metadata = answer = dict(items)
        out_of_order(self.sandbox, polls=self.down, signals=self.deaf)
        self.sandbox.signals.clear()
        before = len(self.server.ran)
        self.agent.cycle()
        ran, signals = self.model.cycle(None if self.down else answer, self.exits, self.deaf)
        assert self.server.ran[before:] == ran
        assert [(signal.handle, signal.success) for signal in self.sandbox.signals] == signals


def test_the_real_cycle_does_what_the_model_does(tmp_path_factory, monkeypatch):
    hours = itertools.count(3600, 3600)  # So that every back-off is over by the next cycle.
    monkeypatch.setattr(host, "now", lambda: host.Moment(host.boot_id(), next(hours)))
    run_state_machine_as_test(
        lambda: Machine(tmp_path_factory.mktemp("model"), monkeypatch),
        settings=settings(
            max_examples=12,
            stateful_step_count=30,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
