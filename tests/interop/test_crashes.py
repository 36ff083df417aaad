"""The long enumerations: every effect of a cycle, scratch files too, and a disk that fails."""

import subprocess

import pytest

from tests.harness import COMMAND
from tests.promises.faults import EVERY_KIND, LASTING
from tests.promises.story import Story

PARTS = ["templates", "hooks", "deployment"]


def test_a_kill_after_any_effect_at_all(server, sandbox):
    story = Story(server, sandbox, ["templates", "deployment"])
    struck = story.kill_at_every_effect("after", EVERY_KIND, ["restart", "rollback", "outage"])
    assert {effect.split()[2] for effect in struck} == set(EVERY_KIND)


@pytest.mark.parametrize(
    ("side", "way"), [("before", "rollback"), ("after", "restart"), ("after", "outage")]
)
def test_a_kill_in_an_update(server, sandbox, side, way):
    struck = Story(server, sandbox, PARTS).kill_at_every_effect(side, then=[way])
    assert {effect.split()[2] for effect in struck} == set(LASTING)


@pytest.mark.parametrize(("side", "way"), [("before", "outage"), ("after", "restart")])
def test_a_kill_in_the_first_boot(server, sandbox, side, way):
    struck = Story(server, sandbox, PARTS, first_boot=True).kill_at_every_effect(side, then=[way])
    assert {effect.split()[2] for effect in struck} == set(LASTING)


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_kill_around_a_hook_that_signals_by_itself(server, sandbox, side):
    struck = Story(server, sandbox, ["own signal", "deployment"]).kill_at_every_effect(side)
    assert any("30-signal" in effect for effect in struck)


@pytest.mark.parametrize(
    ("code", "words"), [("ENOSPC", "No space left"), ("EROFS", "Read-only file system")]
)
def test_a_disk_that_fails_at_any_write(server, sandbox, code, words):
    story = Story(server, sandbox, ["templates", "deployment"])
    struck = "\n".join(story.break_disk_at_every_write(code, words))
    assert all(place in struck for place in ("/etc/app/", "hook.pid", "/scripts/", "/outbox/"))


# Runs in a mount namespace of its own, so the small disk goes with it.
FILL_A_REAL_DISK = """
    mount -t tmpfs -o size=1m,mode=700 tmpfs "$STATE" || exit
    "$COMMAND" --once || exit
    for free in 0 4 8 12 16 24 32 48 64; do
        echo "{\\"free\\": $free}" > "$DATA"
        head -c ${free}k /dev/zero > "$STATE/room"
        cat /dev/zero > "$STATE/filler" 2>&-
        rm "$STATE/room"
        "$COMMAND" --once
        rm "$STATE/filler"
        "$COMMAND" --once && grep -q "free.:$free}" "$COLLECTAGENT_ROOT/applied" || exit
    done
    mount -o remount,ro "$STATE" && ! "$COMMAND" --once
    mount -o remount,rw "$STATE" && "$COMMAND" --once
"""


def test_a_real_disk_that_is_full_or_read_only(server):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root")
    server.hook("10-app", 'cp "$COLLECTAGENT_METADATA" "$COLLECTAGENT_ROOT/applied"')
    server.state.mkdir()
    data = server.write("/var/lib/os-collect-config/local-data/site", "{}")
    env = {**server.env, "STATE": str(server.state), "DATA": str(data), "COMMAND": COMMAND}
    log = server.run("--mount", "sh", "-c", FILL_A_REAL_DISK, command="unshare", env=env).stderr
    assert "No space left on device" in log
    assert "Read-only file system" in log
    assert "damaged" not in log
    assert "preexec" not in log
