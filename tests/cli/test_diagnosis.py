"""`status` and `check`: the cause is on the first screen."""

import os
import pty
import socket

import pytest

from tests.harness import deployment, eventually


def first_screen(done):
    """As a terminal of 80 by 24 wraps it."""
    lines = [line[i : i + 80] for line in done.stdout.splitlines() for i in range(0, len(line), 80)]
    return "".join(lines[:24])


@pytest.fixture
def block(server, sandbox):
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.hook("10-app")
    return sandbox.block()


def test_status_is_not_zero_before_the_first_poll_nor_after_an_edit(server, block):
    assert "has never polled" in server.run("status", expect=3).stdout
    assert not server.state.exists()
    server.once()
    assert server.run("status").stdout.startswith("converged\n")
    assert server.status()["signals"][0]["status"] == "sent"
    server.hook("10-app", "true")
    assert "hook 10-app is due" in server.run("status", expect=5).stdout


def test_a_wrong_key(server, block):
    block["cfn"]["secret_access_key"] = "wrong-secret"
    server.boot(block)
    server.once(timeout=0, expect=3)
    for command in ("status", "check"):
        screen = first_screen(server.run(command, expect=3))
        assert "the access key or its secret is wrong" in screen
        assert "default policy" in screen
        assert "wrong-secret" not in screen


def test_an_unreachable_heat(server, block):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        block["cfn"]["metadata_url"] = f"http://{address}/v1/"
        server.boot(block)
        server.once(timeout=0, expect=3)
        for command in ("status", "check"):
            screen = first_screen(server.run(command, expect=3))
            assert f"cannot connect to {address}" in screen
            assert "cfn.metadata_url is from the boot block" in screen


def test_a_failing_hook_among_many_and_wait_ends_on_it(server, block):
    for number in range(30):
        server.hook(f"{number:02}-fine")
        server.hook(f"{number + 60}-later")
    server.hook("50-broken", "seq 1000; echo no space left; exit 1")
    server.start("--once")
    screen = first_screen(server.run("status", "--wait", expect=1))
    assert screen.startswith("not converged: hook 50-broken failed")
    assert "no space left" in screen
    assert "FAILURE" in screen


def test_an_expired_handle(server, sandbox, block):
    sandbox.metadata = {"completion-handle": sandbox.new_handle(age=1200)}
    assert "most likely expired" in first_screen(server.run("check"))
    server.once(expect=4)
    for command in ("status", "check"):
        assert "most likely expired" in first_screen(server.run(command, expect=4))


def test_check_names_origins_and_faults_and_changes_nothing(server, sandbox, block):
    server.hook("20-typo", watch="rabit")
    server.write("/etc/collectagent/hooks.d/30-plain", "#!/bin/sh\n")
    server.write("/etc/collectagent/templates/etc/a", "{{#a}}")
    lines = [" ".join(line.split()) for line in server.run("check", expect=1).stdout.splitlines()]
    assert [line.split()[:3] for line in lines[:3]] == [
        ["FAIL", "hook", "30-plain"],
        ["FAIL", "templates", lines[1].split()[2]],
        ["warn", "hook", "20-typo"],
    ]
    assert "cfn.secret_access_key *** from the boot block" in lines
    assert (
        f"polling_interval 0.1 from {server.path('/etc/collectagent/collectagent.yaml')}" in lines
    )
    assert (len(sandbox.requests), server.runs, server.state.exists()) == (1, [], False)


def test_colour_is_only_for_a_terminal(server):
    assert "\x1b" not in server.run("status", expect=3).stdout
    ours, theirs = pty.openpty()
    env = {**server.env, "TERM": "xterm", "NO_COLOR": ""}
    server.start("status", stdout=theirs, env=env).wait()
    assert eventually(lambda: os.read(ours, 4096)).startswith(b"\x1b[31mnot converged")
    os.close(ours)
    os.close(theirs)


def test_check_names_what_the_next_run_would_trip_over(server, sandbox):
    listed = [deployment(sandbox, "app", "", group="puppet")]
    sandbox.metadata = {"completion-handle": "7f3a", "deployments": listed}
    server.hook("10-app", user="nobody-yet")
    server.hook("20-early", stage="prepare", watch="/etc/a.conf")
    server.hook("30-reads", reads="etc/a.conf")
    server.hooks.joinpath("40-link").symlink_to("nowhere")
    server.configure(health={"dir": str(server.path("absent"))})
    shown = server.run("check", expect=2).stdout
    for cause in (
        "runs as nobody-yet, and there is no such user yet",
        "runs before the templates, so it cannot watch their files",
        "etc/a.conf is not an absolute path",
        "is a broken link",
        "cannot read health.dir",
        "that is not a handle",
        "no hook for the group puppet",
    ):
        assert cause in shown


def test_status_shows_what_has_run_though_the_settings_no_longer_load(server, block):
    server.once()
    server.write("/var/lib/heat-cfntools/cfn-init-data", "{")
    shown = server.run("status", expect=2).stdout
    assert "cfn-init-data is not valid JSON" in shown and "10-app" in shown


def test_a_step_that_has_failed_cannot_be_lost_with_a_flag(server, sandbox, block):
    own = server.write("own/10-fails", "#!/bin/sh\nexit 1\n", 0o755).parent
    server.once("--hooks-dir", own, expect=1)
    server.once(expect=1)
    service = server.start()
    eventually(lambda: f"ran with --hooks-dir {own}, and has not finished" in service.log())
    assert [signal.success for signal in sandbox.signals] == [False]
