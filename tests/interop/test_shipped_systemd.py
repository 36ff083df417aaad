"""restart-units and the units-active check, against a real systemd."""

import contextlib
import sys
import time
from pathlib import Path

import pytest

from tests.harness import eventually
from tests.interop.systemd import Manager

CHECK = Path(__file__).parents[2] / "health/10-units-active"


@pytest.fixture
def systemd(server):
    server.run("install-service", "--hook", "restart-units")
    with contextlib.closing(Manager(server)) as manager:
        reloaded = server.path("/reloaded")
        manager.write(
            "app.service",
            f"[Service]\nExecStart=/bin/sleep 300\nExecReload=/bin/touch {reloaded}\n"
            "Restart=always\nRestartSec=0\n",
        )
        yield manager


def test_a_reload_starts_a_stopped_unit_and_then_keeps_its_process(systemd, server, sandbox):
    server.write("/etc/collectagent/restart-units.conf", "app reload version\n")
    seen = []
    for version in (1, 2):
        sandbox.metadata = {"version": version}
        systemd.systemctl("restart", "collectagent-once")
        seen.append((systemd.show("MainPID", "app"), server.path("/reloaded").exists()))
    assert seen == [(seen[0][0], False), (seen[0][0], True)]
    assert seen[0][0] != "0"


def test_the_check_tells_a_crash_from_a_restart_that_was_asked_for(systemd, server):
    def check(since):
        variables = (f"PATH={server.path('/tools')}", f"COLLECTAGENT_CHECK_SINCE={since}")
        return systemd.inside("env", *variables, sys.executable, CHECK, expect=None).stderr.strip()

    server.write("/etc/collectagent/health-units.conf", "app\n")
    began = time.clock_gettime(time.CLOCK_BOOTTIME)
    assert check(began) == "app is inactive (dead)"
    systemd.systemctl("start", "app")
    assert check(began) == ""
    systemd.kill("-KILL", systemd.show("MainPID", "app"))
    eventually(lambda: check(began) == "app ended and was restarted during the checks (1 in all)")
    assert check(time.clock_gettime(time.CLOCK_BOOTTIME)) == ""
    systemd.systemctl("restart", "app")
    assert check(began) == ""
    server.write("/etc/collectagent/health-units.conf", "app absent\n")
    assert check(began) == "there is no unit absent"
