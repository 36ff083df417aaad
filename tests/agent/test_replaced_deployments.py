"""A signal names no action, so the result of one that Heat has given up would answer the next."""

import pytest

from collectagent.metadata.deployments import listed_in, replaced, with_configs
from tests.harness import deployment, eventually

HOLD = 'cd "$COLLECTAGENT_ROOT"; touch started; until [ -e go ]; do sleep 0.02; done; echo old'


def entry(sandbox, minute, config="echo new", action="CREATE", resource="setup"):
    made = deployment(sandbox, resource, config, transport="HEAT_SIGNAL")
    for item in made["inputs"]:
        item["value"] = action if item["name"] == "deploy_action" else item["value"]
    return {**made, "creation_time": f"2026-01-01T00:0{minute}:00Z"}


def heard(sandbox):
    return [signal.body["deploy_stdout"] for signal in eventually(lambda: sandbox.signals)]


@pytest.mark.parametrize(
    ("first", "second", "resource", "is_replaced"),
    [
        ("UPDATE", "CREATE", "setup", True),
        ("CREATE", "CREATE", "another", False),
        ("CREATE", "DELETE", "setup", False),  # Heat clears the old one away.
        ("DELETE", "CREATE", "setup", False),
    ],
)
def test_only_a_later_create_of_the_same_resource_replaces(
    sandbox, first, second, resource, is_replaced
):
    old, new = entry(sandbox, 1, action=first), entry(sandbox, 2, action=second, resource=resource)
    found = replaced(listed_in({"deployments": [new, old]}))
    assert found == ({old["id"]} if is_replaced else set())


@pytest.mark.parametrize(("policy", "still_listed"), [("finish", False), ("stop", True)])
def test_result_of_a_withdrawn_script_is_not_sent(server, sandbox, policy, still_listed):
    server.configure(deployments={"withdrawn": policy})
    sandbox.metadata = {"deployments": [old := entry(sandbox, 1, HOLD)]}
    agent = server.start("-v")
    eventually(server.path("started").exists)
    sandbox.metadata = {"version": 2, "deployments": [*[old] * still_listed, entry(sandbox, 2)]}
    if policy == "finish":
        eventually(lambda: "version" in agent.log())
        server.write("go", "")
    assert heard(sandbox) == ["new\n"]


def test_result_of_one_that_was_replaced_while_the_agent_was_away_is_not_sent(server, sandbox):
    sandbox.metadata = {"deployments": [entry(sandbox, 1, "echo old"), entry(sandbox, 2)]}
    assert "has been replaced" in server.once().stderr
    assert heard(sandbox) == ["new\n"]


def test_a_key_that_the_fix_removes_is_gone_while_the_failed_config_is_still_listed(sandbox):
    failed, fix = entry(sandbox, 1, {"bad": 1}, "UPDATE"), entry(sandbox, 2, {"good": 1})
    other = entry(sandbox, 0, {"other": 1}, resource="another")
    listed = [{**each, "group": "os-apply-config"} for each in (other, failed, fix)]
    assert with_configs({"deployments": listed}).keys() == {"deployments", "good", "other"}
