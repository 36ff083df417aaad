"""The drop-ins and the agent on one server, each with its default state."""

import contextlib
import shutil

import pytest

from collectagent.compat.cfn.hup import default_state_dir, main
from collectagent.state.store import Store
from tests import harness
from tests.harness import eventually
from tests.promises.looks import contents


@pytest.fixture
def agent(server):
    """It has failed on a change, and holds its slot."""
    with contextlib.closing(harness.Server(server.root, server.aws.instance.id)) as agent:
        cfn = {"region": server.aws.region, "metadata_url": server.aws.url, **server.keys}
        cfn |= {"stack_name": "sandbox", "path": "Config.Metadata"}
        agent.configure(cfn=cfn, rollout={"s3": server.aws.bucket.url, "group": "web"})
        agent.hook("10-own", '! grep -q bad "$COLLECTAGENT_METADATA"')
        agent.fail = lambda: [
            (setattr(server.sandbox, "metadata", {"a": value}), agent.once(expect=status))
            for value, status in (("one", 0), ("bad", 1))
        ]
        yield agent


def agents_files(agent):
    return {p: data for p, data in contents(agent.state).items() if "cfn-hup" not in str(p)}


def as_a_release_did(server, hup, *values):
    """One pass for each value, in the agent's directory."""
    for value in values:
        server.sandbox.metadata = {"a": value}
        assert main(["-f"], state_dir=str(server.path("/var/lib/collectagent"))) == 0
    hup.record.write_text("")


def test_neither_touches_the_others_state(server, hup, agent):
    hup.hook()
    agent.fail()
    before = agents_files(agent)
    assert agent.status()["rollout"] and hup.run(a="bad") == ["hook unset bad"]
    assert agents_files(agent) == before
    agent.once(expect=1)
    assert hup.run(a="bad") == []
    assert "hook" in agent.run("cfn-hup", "status").stdout
    assert "10-own" in agent.run("status", expect=1).stdout


@pytest.mark.parametrize("moved_before_a_kill", [None, "snapshots"])
def test_a_releases_state_moves_whole(server, hup, agent, moved_before_a_kill):
    hup.hook()
    as_a_release_did(server, hup, "one", "two")
    assert default_state_dir() == agent.state
    if moved_before_a_kill:
        (agent.state / "cfn-hup").mkdir(0o700)
        shutil.move(agent.state / moved_before_a_kill, agent.state / "cfn-hup")
    assert hup.run(a="three") == ["hook two three"]
    assert [path.name for path in agent.state.iterdir()] == ["cfn-hup"]
    assert agent.run("cfn-hup", "history").stdout.count("applied") == 3


def test_a_state_that_is_in_use_is_not_moved(server, hup, agent, capfd):
    hup.hook()
    as_a_release_did(server, hup, "one")
    with Store(agent.state).lock():
        assert main(["-f"]) != 0 and "earlier cfn-hup is at work" in capfd.readouterr().err
    assert hup.run(a="one") == []


def test_of_a_state_that_both_have_used_only_its_cursors_are_taken(server, hup, agent):
    hup.hook()
    as_a_release_did(server, hup, "one")
    agent.fail()
    before = agents_files(agent)
    assert hup.run(a="bad") == ["hook one bad"]
    assert agents_files(agent) == before


def test_a_drop_in_that_is_sent_to_the_agents_state_is_refused(server, hup, agent, capfd):
    hup.hook()
    agent.fail()
    slots = Store(agent.state, writable=False).load().slots
    assert main(["-f"], state_dir=str(agent.state)) != 0
    assert "another state_dir" in capfd.readouterr().err
    flags = ["--one-time", "--command", "true", "local"]
    server.write("/var/lib/os-collect-config/local-data/data", "{}")
    assert "another state_dir" in agent.run("os-collect-config", *flags, expect=1).stderr
    assert Store(agent.state, writable=False).load().slots == slots != []


def test_the_agent_is_refused_the_state_of_a_running_drop_in(server, agent):
    server.write("/var/lib/os-collect-config/local-data/data", "{}")
    agent.start("os-collect-config", "--command", "true", "local")
    eventually(lambda: Store(agent.state, writable=False).load().good)
    assert "another state_dir" in agent.once(expect=2).stderr
