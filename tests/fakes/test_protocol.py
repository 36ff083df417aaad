"""The protocol tests, which real Heat passes too, against its stand-in."""

import contextlib

import pytest

from tests.fakes import Sandbox
from tests.protocol import AWKWARD, Handle, HeatProtocol, Pushed, Server


class SandboxHeat:
    def __init__(self, exits):
        self._exits = exits
        self._sandbox = sandbox = exits.enter_context(Sandbox())
        sandbox.metadata = {"extra": AWKWARD, "os-collect-config": sandbox.block("heat")}

    def node(self):
        return self._sandbox.block()["cfn"], self._sandbox.metadata

    def handle(self, kind):
        offer = self._sandbox.new_handle(kind)
        return Handle(offer, lambda: {signal.id: signal.data for signal in self._signals(offer)})

    def server(self, transport):
        name = f"by-{transport}"
        return Server(
            self._sandbox.block("heat")["heat"],
            self._sandbox.deployment_inputs(transport, name),
            lambda: next((signal.success for signal in reversed(self._signals(name))), None),
        )

    def pushed(self, source):
        sandbox = self._exits.enter_context(Sandbox())
        sandbox.metadata = {"os-collect-config": sandbox.block(source), "version": 0}

        def change():
            sandbox.metadata["version"] += 1
            sandbox.publish()
            return sandbox.metadata

        return Pushed(sandbox.block(source)[source], change)

    def _signals(self, handle):
        return [signal for signal in self._sandbox.signals if signal.handle == handle]


@pytest.fixture(scope="module")
def heat():
    with contextlib.ExitStack() as exits:
        yield SandboxHeat(exits)


class TestSandbox(HeatProtocol):
    pass
