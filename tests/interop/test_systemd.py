"""The units that install-service writes, under a real systemd."""

import contextlib
import os
import subprocess

import pytest

from tests.harness import COMMAND, eventually
from tests.hooks.test_environment_file import HOSTILE
from tests.interop.systemd import Manager

BOTH = pytest.mark.parametrize("unit", ["collectagent", "collectagent-once"])
HOLD = 'until [ -e "$COLLECTAGENT_ROOT/go" ]; do sleep .05; done'


@pytest.fixture
def systemd(server, sandbox):
    sandbox.metadata = {"completion-handle": sandbox.new_handle(), "version": 1}
    server.run("install-service")
    with contextlib.closing(Manager(server)) as manager:
        yield manager


@pytest.fixture(scope="module")
def cloud_init_units(tmp_path_factory):
    """Debian's package, unpacked and not installed."""
    directory = tmp_path_factory.mktemp("cloud-init")
    subprocess.run(["apt-get", "-qq", "download", "cloud-init"], cwd=directory, check=True)
    subprocess.run(["dpkg-deb", "-x", *directory.glob("*.deb"), directory], check=True)
    return next(directory.rglob("cloud-final.service")).parent


def verify(directories, *units):
    env = {
        **os.environ,
        "SYSTEMD_UNIT_PATH": ":".join(map(str, [*directories, "/lib/systemd/system"])),
    }
    command = ["systemd-analyze", "verify", "--man=no", *units]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def heard(sandbox):
    signals = eventually(lambda: sandbox.signals, "a signal")
    return ["SUCCESS" if signal.success else "FAILURE" for signal in signals]


def test_systemd_finds_no_fault_in_the_units(bare_server):
    bare_server.run("install-service")
    units = bare_server.path("/etc/systemd/system")
    assert verify([units], "collectagent.service", "collectagent-once.service") == (0, "")


def test_a_boot_with_cloud_init_has_no_ordering_cycle(bare_server, cloud_init_units):
    bare_server.run("install-service")
    enable = ["enable", "collectagent", "collectagent-once"]
    bare_server.run("--root", bare_server.root, *enable, command="systemctl")
    units = bare_server.path("/etc/systemd/system")
    stages = "cloud-init-local.service cloud-init.service cloud-config.service cloud-final.service"
    wants = f"[Unit]\nWants=cloud-init.target {stages}\n"
    bare_server.write("/etc/systemd/system/multi-user.target.d/cloud-init.conf", wants)
    assert "cycle" not in verify([units, cloud_init_units], "multi-user.target")[1]
    too_late = "[Unit]\nAfter=cloud-final.service\n"
    bare_server.write("/etc/systemd/system/collectagent.service.d/late.conf", too_late)
    assert "ordering cycle" in verify([units, cloud_init_units], "multi-user.target")[1]


def test_the_service_is_ready_before_its_hooks_then_converges_reloads_and_stops(
    systemd, server, sandbox
):
    server.hook("10-hold", HOLD)
    systemd.systemctl("start", "collectagent")
    systemd.wait_for("StatusText", "running hook 10-hold")
    server.write("/go", "")
    assert heard(sandbox) == ["SUCCESS"]
    server.run("status", "--wait")
    pid = systemd.show("MainPID")
    systemd.systemctl("reload", "collectagent")
    eventually(lambda: "settings reloaded" in systemd.log)
    assert systemd.show("MainPID") == pid
    systemd.systemctl("stop", "collectagent")
    assert (systemd.show("Result"), server.ran) == ("success", ["10-hold"])


@pytest.mark.parametrize(
    ("code", "state", "word"), [(0, "active", "SUCCESS"), (3, "failed", "FAILURE")]
)
def test_the_boot_unit_ends_as_its_hooks_do(systemd, server, sandbox, code, state, word):
    server.hook("10-hook", f"exit {code}")
    systemd.systemctl("start", "collectagent-once", expect=None)
    assert (systemd.show("ActiveState", "collectagent-once"), heard(sandbox)) == (state, [word])


@BOTH
def test_the_watchdog_spares_a_long_hook(systemd, server, sandbox, unit):
    systemd.amend(unit, "WatchdogSec=4")
    server.configure(cfn={"timeout": 2})
    server.hook("10-long", "sleep 10")
    systemd.systemctl("start", unit)
    assert heard(sandbox) == ["SUCCESS"]
    assert (systemd.show("NRestarts", unit), server.ran) == ("0", ["10-long"])


@BOTH
def test_the_watchdog_ends_a_wedged_agent(systemd, server, unit):
    systemd.amend(unit, "WatchdogSec=4\nRestartSec=2")
    server.configure(cfn={"timeout": 2})
    server.hook("10-hold", HOLD)
    systemd.systemctl("start", "--no-block", unit)
    eventually(lambda: server.ran)
    systemd.kill("-STOP", systemd.show("MainPID", unit))
    systemd.wait_for("Result", "watchdog", unit)
    if unit == "collectagent":
        server.write("/go", "")
        server.run("status", "--wait")
        assert [reason for _, reason, _ in server.runs] == ["first", "retry"]


def test_a_hook_can_restart_the_agents_own_unit(systemd, server, sandbox):
    server.configure(stop_grace=600)  # Were the restart awaited, this would be a deadlock.
    server.hook("10-restart", "systemctl restart collectagent.service")
    systemd.systemctl("start", "collectagent")
    assert heard(sandbox) == ["SUCCESS"]
    eventually(lambda: systemd.log.count(" is running") == 2, "a second start")
    server.run("status", "--wait")
    assert server.ran == ["10-restart"]


def test_a_daemon_that_a_hook_starts_goes_on_writing_after_a_restart(systemd, server, sandbox):
    server.hook("10-daemon", f'({HOLD}; echo more && touch "$COLLECTAGENT_ROOT/alive") &')
    systemd.systemctl("start", "collectagent")
    heard(sandbox)
    systemd.systemctl("restart", "collectagent")
    server.write("/go", "")
    eventually(server.path("/alive").exists)
    assert systemd.show("KillMode") == "process"


def test_a_stop_outlasts_a_hook_that_ignores_term(systemd, server):
    server.configure(stop_grace=1)
    server.hook("10-stubborn", f"trap '' TERM; touch \"$COLLECTAGENT_ROOT/deaf\"; {HOLD}")
    systemd.systemctl("start", "collectagent")
    eventually(server.path("/deaf").exists)
    systemd.systemctl("stop", "collectagent")
    assert systemd.show("Result") == "success"
    assert "was interrupted because the agent stopped" in systemd.log


def test_odd_paths_reach_the_agent_as_they_were_given(systemd, server, sandbox):
    command, hooks = server.path("/a b%h$HOME;é/collectagent"), "/ ; \"b\" 'c' ${HOME} %h\\n"
    command.parent.mkdir()
    command.symlink_to(COMMAND)
    server.write(f"{hooks}/10-hook", "#!/bin/sh\n", 0o755)
    state = server.path(f"/state{hooks}")
    server.run(
        "install-service",
        "--command",
        command,
        "--hooks-dir",
        server.path(hooks),
        "--state-dir",
        state,
    )
    systemd.systemctl("start", "collectagent-once")
    assert sandbox.signals[0].reason == "1 hook applied"
    assert (state / "state.json").exists()
    assert verify([server.path("/etc/systemd/system")], "collectagent.service") == (0, "")


def test_the_shipped_hooks_restart_a_unit_with_exactly_its_environment(systemd, server, sandbox):
    server.run("install-service", "--hook", "environment-file", "--hook", "restart-units")
    server.write("/etc/collectagent/restart-units.conf", "app environment\n")
    program = 'env -0 > "$COLLECTAGENT_ROOT/seen"; [ -z "$BROKEN" ]'
    systemd.write(
        "app.service",
        "[Unit]\nStartLimitBurst=1\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        f"EnvironmentFile={server.path('/etc/collectagent/environment')}\n"
        f"ExecStart=/bin/sh {server.write('/app', program)}\n",
    )
    for environment, state in [(HOSTILE, "active"), ({"BROKEN": 1}, "failed"), (HOSTILE, "active")]:
        sandbox.metadata = {"environment": environment}
        systemd.systemctl("restart", "collectagent-once", expect=None)
        assert systemd.show("ActiveState", "app") == state
    entries = server.path("/seen").read_bytes().decode().split("\0")
    assert {f"{name}={value}" for name, value in HOSTILE.items()} <= set(entries)


def test_the_hosts_hook_writes_a_file_that_is_a_mount_as_in_a_container(systemd, server, sandbox):
    server.run("install-service", "--hook", "etc-hosts")
    mounted = server.write("/mounted-hosts", "127.0.0.1 localhost\n")
    systemd.inside("mount", "--bind", mounted, server.write("/etc/hosts", ""))
    sandbox.metadata = {"hosts": {"db": "10.0.0.5"}}
    systemd.systemctl("start", "collectagent-once")
    assert mounted.read_text().splitlines()[::2] == ["127.0.0.1 localhost", "10.0.0.5 db"]
