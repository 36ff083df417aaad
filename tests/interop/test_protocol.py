"""The protocol tests against the real servers. If one fails here, the sandbox has to follow."""

import json
import uuid

import pytest

from tests.interop.cloud import TRANSPORTS, eventually
from tests.protocol import AWKWARD, Handle, HeatProtocol, Pushed, Server

NEVER_ENOUGH_SIGNALS = 100


class RealHeat:
    def __init__(self, cloud):
        self._cloud = cloud

    def node(self):
        stack = self._cloud.create("compute.yaml", Extra=AWKWARD)
        metadata = stack.boot_metadata("NovaCompute0Config")
        return {
            **metadata["os-collect-config"]["cfn"],
            "metadata_url": self._cloud.cfn_url,
        }, metadata

    def handle(self, kind):
        if kind == "swift":
            stack = self._cloud.create("swift-wait.yaml", count=NEVER_ENOUGH_SIGNALS)
            offer = stack.boot_metadata("config")["handle"]["ref"]
            return Handle(offer, lambda: json.loads(stack.show()["outputs"]["data"] or "{}") or {})
        if kind == "aws":
            stack = self._cloud.create("compute.yaml", Count=NEVER_ENOUGH_SIGNALS)
            offer = stack.boot_metadata("NovaCompute0Config")["completion-handle"]
            resource, data_key = "CompletionHandle", "Data"
        else:
            stack = self._cloud.create(
                "native-wait.yaml",
                signal_transport=f"{kind.upper()}_SIGNAL",
                count=NEVER_ENOUGH_SIGNALS,
            )
            offer = stack.boot_metadata("config")["handle"]
            resource, data_key = "handle", "data"
        # Heat keeps a handle's signals as its metadata.
        return Handle(offer, lambda: {k: v[data_key] for k, v in stack.metadata(resource).items()})

    def server(self, transport):
        stack = self._cloud.create(
            "deployments.yaml", config_transport="POLL_SERVER_HEAT", signal_transport=transport
        )
        block = stack.boot_metadata("server")["os-collect-config"]["heat"]
        [first] = eventually(
            lambda: [d for d in stack.metadata("server")["deployments"] if d["name"] == "10-first"],
            "the first deployment",
        )
        inputs = [item for item in first["inputs"] if item["name"].startswith("deploy_")]
        outcomes = {"CREATE_COMPLETE": True, "CREATE_FAILED": False}
        return Server(
            block, inputs, lambda: outcomes.get(stack.resource("first")["resource_status"])
        )

    def pushed(self, source):
        stack = self._cloud.create(
            "deployments.yaml", config_transport=TRANSPORTS[source], signal_transport="NO_SIGNAL"
        )
        stack.wait()

        def change():
            stack.update(message=uuid.uuid4().hex)
            assert stack.wait()["status"] == "UPDATE_COMPLETE"
            return stack.metadata("server")

        return Pushed(stack.metadata("server")["os-collect-config"][source], change)


@pytest.fixture(scope="module")
def heat(module_cloud):
    return RealHeat(module_cloud)


class TestRealHeat(HeatProtocol):
    pass
