"""A template whose cfn-hup runs cfn-init, on a server whose agent applies the Init key itself."""

import contextlib
import os

import pytest

from collectagent.compat.cfn import init_handover
from collectagent.rollout.stores import open_lock
from collectagent.state import workspace
from tests import harness
from tests.harness import COMMAND, eventually
from tests.rollout.contract import EMPTY, held_by, write

NOTE = 'echo {} $(cat "$COLLECTAGENT_ROOT/etc/app") >> "$COLLECTAGENT_ROOT/trace"'


@pytest.fixture
def guest(server, hup, monkeypatch):
    """Has applied "one", and cfn-hup has taken that for its baseline."""
    directory = server.path("/opt/aws/bin")
    directory.mkdir(parents=True)
    for name in ("cfn-hup", "cfn-init"):
        (directory / name).symlink_to(COMMAND)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    with contextlib.closing(harness.Server(server.root, server.aws.instance.id)) as guest:
        guest.cfn_init = f"cfn-init -s {server.aws.arn} -r Config -u {server.aws.url}"
        action = f'{guest.cfn_init} -c update; echo "exit $?" >> %(record)s'
        hup.hook(triggers="post.update", path="Config.Metadata", action=action)
        check = '#!/bin/sh\n! grep bad "$COLLECTAGENT_ROOT/etc/app"\n'
        guest.write("/etc/collectagent/health.d/app", check, 0o755)
        guest.cfn = {"region": server.aws.region, "metadata_url": server.aws.url, **server.keys}
        guest.cfn |= {"stack_name": "sandbox", "path": "Config.Metadata"}
        configure(guest)
        publish(server, "one")
        guest.once()
        guest.run("--no-daemon", command="cfn-hup")
        yield guest


def configure(guest, **more):
    cfn_init = {"enabled": True, "config_sets": "install", "update_config_sets": "update"}
    settings = {"cfn": guest.cfn, "cfn_init": cfn_init, "health": {"within": 0.2}}
    guest.configure(**{**settings, **more})


def publish(server, version, **more_commands):
    def config(name, **commands):
        commands = {"a": NOTE.format(name), **commands}
        return {
            "files": {"/etc/app": {"content": version}},
            "commands": {key: {"command": command} for key, command in commands.items()},
        }

    configs = {"install": config("install"), "update": config("update", **more_commands)}
    configs["inner"] = config("inner")
    sets = {name: [name] for name in configs}
    server.sandbox.metadata = {"AWS::CloudFormation::Init": {"configSets": sets, **configs}}


def trace(server):
    return server.path("/trace").read_text().splitlines()


def test_with_no_service_the_action_applies_a_change_with_every_guard(server, guest, hup):
    for version in ("two", "bad"):
        publish(server, version)
        guest.run("--no-daemon", command="cfn-hup")
    assert trace(server) == ["install one", "update two", "update bad", "update two"]
    assert hup.recorded == ["exit 0", "exit 1"]
    assert "collectagent has not applied this version" in hup.log


def test_a_version_that_the_agent_has_rejected_is_not_applied_again(server, guest, hup):
    publish(server, "bad")
    guest.once(expect=1)
    before = trace(server)
    guest.run("--no-daemon", command="cfn-hup")
    assert (trace(server), hup.recorded) == (before, ["exit 1"])
    assert server.path("/etc/app").read_text() == "one"


def test_beside_the_service_the_action_waits_for_its_turn(server, guest, hup):
    rollout = {"s3": server.aws.bucket.url, "group": "web"}
    configure(guest, rollout=rollout)
    settings = server.settings(server.keys, rollout=rollout)
    with contextlib.closing(open_lock(settings, settings.rollout, None)) as lock:
        write(lock, held_by("another server"))
        guest.start()
        publish(server, "two")
        guest.start("--no-daemon", command=server.path("/opt/aws/bin/cfn-hup"))
        log = server.path("/var/log/cfn-init-cmd.log")
        try:
            eventually(lambda: log.exists() and "for a slot" in log.read_text(), "it to wait")
            assert (trace(server), hup.recorded) == (["install one"], [])
        finally:  # Or the action would outlive the test.
            eventually(lambda: lock.swap(lock.read(), EMPTY))
    assert eventually(lambda: hup.recorded) == ["exit 0"]
    assert trace(server) == ["install one", "update two"]


def test_a_command_that_calls_cfn_init_gets_the_version_under_way(server, guest):
    for version, status in (("two", 0), ("bad", 1)):
        publish(server, version, b=f"{guest.cfn_init} -c inner")
        guest.once(expect=status)
    assert trace(server)[-4:] == ["update bad", "inner bad", "update two", "inner two"]


def test_an_action_that_names_other_config_sets_is_told_of_the_setting(server, guest):
    configure(guest, cfn_init={"enabled": True, "config_sets": "install"})
    publish(server, "two")
    guest.run("--no-daemon", command="cfn-hup")
    assert "set cfn_init.update_config_sets" in server.path("/var/log/cfn-init.log").read_text()


@pytest.mark.parametrize(
    ("enabled", "stack", "resource", "is_the_agents"),
    [
        (True, "shop", "Web", True),
        (True, "arn:aws:cloudformation:eu-west-1:1:stack/shop/id", "Web", True),
        (True, "arn:openstack:heat::tenant:stacks/shop/id", "Web", True),
        (True, None, None, True),
        (True, "shop", "Other", False),
        (True, "shop-nested", "Web", False),
        (False, "shop", "Web", False),
    ],
)
def test_only_the_agents_own_init_key_is_handed_over(
    server, monkeypatch, enabled, stack, resource, is_the_agents
):
    text = f"cfn: {{stack_name: shop/id, path: Web.Metadata}}\ncfn_init: {{enabled: {enabled}}}"
    server.write("/etc/collectagent/collectagent.yaml", text)
    assert not init_handover.agent_for(stack, resource)  # Outside an action.
    server.write(f"/run/{workspace.CONTEXT}", "{}")
    monkeypatch.setenv(workspace.VARIABLE, str(server.path("/run")))
    assert bool(init_handover.agent_for(stack, resource)) == is_the_agents
