"""A stack update that changes the transport, met by the real command."""

import pytest

from tests.fakes import Sandbox
from tests.harness import deployment, eventually, wait_for_polls


def announcing(old_block, new_block):
    """As Heat leaves it: the old section stays, with every value null."""
    old = old_block["collectors"][0]
    return {old: dict.fromkeys(old_block[old]), **new_block}


@pytest.mark.parametrize(
    ("old", "new"), [("cfn", "request"), ("heat", "zaqar"), ("request", "heat"), ("zaqar", "cfn")]
)
def test_switch_runs_no_hook_and_leaves_no_old_value(bare_server, sandbox, old, new):
    server, values = bare_server, {"kept": 1, "dropped": 1}

    def offer(cloud, block, **metadata):
        cloud.metadata = {"os-collect-config": block, **metadata}
        cloud.publish()

    with Sandbox() as successor:
        offer(sandbox, sandbox.block(old), **values)
        server.boot(sandbox.block(old))
        server.configure()
        server.hook("50-all")
        agent = server.start()
        eventually(lambda: server.runs)

        block = announcing(sandbox.block(old), successor.block(new))
        offer(successor, block, **values)
        offer(sandbox, block, **values)
        wait_for_polls(successor, 6)
        assert len(server.runs) == 1

        requests_to_old = len(sandbox.requests)
        offer(successor, block, kept=2)
        [[_, _, changes]] = eventually(lambda: server.runs[1:])
        assert {c["path"]: c["kind"] for c in changes} == {"kept": "changed", "dropped": "removed"}
        assert (len(sandbox.requests), agent.poll()) == (requests_to_old, None)


def test_old_source_goes_on_while_the_new_one_is_refused(server, sandbox):
    block = announcing(sandbox.block("cfn"), sandbox.block("heat"))
    block["heat"] = {**block["heat"], "password": "never-set"}
    server.hook("50-all")
    for version in (1, 2):
        sandbox.metadata = {"os-collect-config": block, "version": version}
        assert "Keystone refuses" in server.once().stderr
    assert [changes[0]["new"] for _, _, changes in server.runs] == [1, 2]


@pytest.mark.parametrize("transport", ["HEAT_SIGNAL", "ZAQAR_SIGNAL"])
def test_signal_goes_to_the_deployments_region_though_another_comes_first(
    server, sandbox, transport
):
    sandbox.metadata = {"deployments": [deployment(sandbox, "work", "true", transport=transport)]}
    server.once()
    assert [signal.success for signal in sandbox.signals] == [True]
    assert not [request for request in sandbox.requests if "wrong" in request.path]
