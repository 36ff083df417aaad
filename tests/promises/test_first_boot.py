"""The service beside cloud-init, boot data that came with a disk, and cfn-init as a step."""

import os

import pytest

from tests.harness import COMMAND, deployment, eventually, wait_for_polls
from tests.promises.looks import heard, lines

INIT = "AWS::CloudFormation::Init"


@pytest.fixture
def booting(server, sandbox):
    server.write("/run/cloud-init/status.json", "{}")
    sandbox.metadata = {
        "completion-handle": sandbox.new_handle(),
        "deployments": [deployment(sandbox, "setup", "true")],
    }
    return server


def test_the_service_holds_its_steps_until_cloud_init_has_finished(booting, sandbox):
    booting.start()
    wait_for_polls(sandbox)
    assert "waiting for cloud-init" in booting.run("status", expect=5).stdout
    booting.run("status", "--wait", "--timeout", 0.3, expect=5)  # Not from user data.
    assert sandbox.signals == []
    booting.hook("10-from-user-data", "exit 1")
    booting.configure(completion={"fail_after": 0})
    booting.write("/run/cloud-init/result.json", "{}")
    eventually(lambda: sandbox.signals)
    assert booting.ran[0] == "10-from-user-data"


def test_a_later_boot_is_not_held(booting, sandbox):
    booting.hook("10-app", on="boot")
    booting.once()
    booting.reboot()
    booting.start()
    booting.run("status", "--wait")
    assert len(booting.ran) == 2


def test_the_hold_has_a_limit(booting, sandbox):
    booting.configure(cloud_init_timeout=0.3)
    booting.start()
    eventually(lambda: len(sandbox.signals) == 2)


@pytest.mark.parametrize("words", ["--once", "status --wait"])
def test_user_data_that_waits_for_the_agent_does_not_deadlock(booting, sandbox, words):
    booting.start()
    wait_for_polls(sandbox)
    user_data = f"#!/bin/sh\n{COMMAND} {words} && {COMMAND} status; exit $?\n"
    booting.run(command=booting.write("/usr/bin/cloud-init", user_data, 0o755))
    assert heard(sandbox) == ["SUCCESS"] * 2


@pytest.mark.parametrize("is_written_anew", [False, True])
def test_a_copied_disk_uses_boot_data_only_if_it_was_written_for_it(
    server, sandbox, is_written_anew
):
    server.once()
    server.write("/var/lib/cloud/data/instance-id", "server-2")
    server.reboot()
    sandbox.metadata = {"deployments": [deployment(sandbox, "the original's", "true")]}
    sandbox.requests.clear()
    if not is_written_anew:
        for _ in range(2):
            server.once(expect=2)
        assert "written for another instance (server-1)" in server.run("status", expect=2).stdout
        server.run("check", expect=2)
        assert sandbox.requests == []
    os.utime(server.path("/var/lib/heat-cfntools/cfn-init-data"))
    server.once()
    assert heard(sandbox) == ["SUCCESS"]


def init(greeting, command="true"):
    files = {"/etc/motd": {"content": greeting}}
    return {"config": {"files": files, "commands": {"10-go": {"command": command}}}}


def test_cfn_init_is_off_by_default_and_runs_only_for_its_own_keys(server, sandbox):
    sandbox.metadata = {INIT: init("hello", 'echo >> "$COLLECTAGENT_ROOT/count"'), "other": 1}
    server.once()
    server.configure(cfn_init={"enabled": True})
    assert "write /etc/motd" in server.once("--dry-run").stdout
    assert not server.path("/etc/motd").exists()
    server.once()
    sandbox.metadata = {**sandbox.metadata, "other": 2}
    server.once()
    assert (server.path("/etc/motd").read_text(), server.path("count").read_text()) == (
        "hello",
        "\n",
    )
    assert "write /etc/motd" in server.run("logs", "cfn-init").stdout


def test_a_failed_cfn_init_is_explained_and_rolled_back_with_the_hooks_it_ships(server, sandbox):
    server.configure(cfn_init={"enabled": True}, on_failure="rollback")
    for greeting, command, status in [("one", "true", 0), ("two", "echo no luck; exit 3", 1)]:
        block = init(greeting, command)
        hook = f'#!/bin/sh\necho {greeting} >> "$COLLECTAGENT_ROOT/hooked"\n'
        block["config"]["files"]["/etc/collectagent/hooks.d/10-own"] = {
            "content": hook,
            "mode": "000755",
        }
        sandbox.metadata = {INIT: block, "completion-handle": sandbox.new_handle()}
        server.once(expect=status)
    assert all(words in sandbox.signals[1].reason for words in ("10-go", "no luck", "rolled back"))
    assert len(lines(server.once(expect=1).stderr, "error")) == 1  # It is not tried again.
    assert server.path("/etc/motd").read_text() == "one"
    assert server.path("hooked").read_text() == "one\none\n"  # The failure had held it back.


def test_the_group_cfn_init_is_built_in(server, sandbox):
    configs = {"good": init("hello"), "bad": init("hello", "echo no luck; exit 3")}
    listed = [deployment(sandbox, name, c, group="cfn-init") for name, c in configs.items()]
    sandbox.metadata = {"deployments": listed}
    server.once(expect=1)
    assert (heard(sandbox), server.path("/etc/motd").read_text()) == (
        ["SUCCESS", "FAILURE"],
        "hello",
    )
    assert "no luck" in sandbox.signals[1].body["deploy_stderr"]


def test_nothing_is_rendered_or_started_before_the_deployment_has_arrived(server, sandbox):
    server.write("/etc/collectagent/templates/app.conf", "{{#port}}port {{port}}{{/port}}")
    server.configure(render_root=str(server.root))
    server.hook("10-start")
    script = deployment(sandbox, "install", "true")
    for listed in ([], [script]):
        sandbox.metadata = {"deployments": listed}
        assert "waiting for the stack's deployment" in server.once(timeout=0.1, expect=5).stderr
        assert not server.ran and not server.path("app.conf").exists()
    assert len(sandbox.signals) == 1

    config = deployment(sandbox, "app", {"port": 80}, group="os-apply-config")
    sandbox.metadata = {"deployments": [script, config]}
    server.once()
    assert [reason for _, reason, _ in server.runs] == ["first"]
    assert server.path("app.conf").read_text() == "port 80"


@pytest.mark.parametrize("cause", ["a script", "a handle", "data", "--force"])
def test_hooks_do_not_wait_for_a_deployment_that_may_never_come(server, sandbox, cause):
    server.hook("10-start")
    listed = [deployment(sandbox, "install", "true")] * (cause == "a script")
    sandbox.metadata = {"deployments": listed, **({"port": 80} if cause == "data" else {})}
    flags = {"a handle": ["--handle", sandbox.new_handle()], "--force": ["--force"]}
    server.once(*flags.get(cause, ()))
    assert server.ran == ["10-start"]
