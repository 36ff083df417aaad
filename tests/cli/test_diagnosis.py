"""`status` and `check`: the cause is on the first screen."""

import os
import pty
import socket

import pytest

from tests.harness import eventually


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
