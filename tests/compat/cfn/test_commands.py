"""The real command, under the tools' old names."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import harness
from tests.cloud.proxy import Proxy
from tests.compat.cfn.hup import RECORD
from tests.harness import COMMAND, eventually, is_running


@pytest.fixture
def guest(server, monkeypatch):
    directory = server.path("/opt/aws/bin")
    directory.mkdir(parents=True)
    for name in ("cfn-hup", "cfn-signal", "cfn-get-metadata"):
        (directory / name).symlink_to(COMMAND)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    with contextlib.closing(harness.Server(server.root, server.aws.instance.id)) as guest:
        yield guest


def test_action_calls_the_other_tools_by_name_and_status_reports_it(server, guest, hup):
    where = f"--stack {server.aws.arn} --url {server.aws.url} --resource Config"
    action = f'cfn-signal -e 1 -d "$(cfn-get-metadata {where} -k a)" "$CFN_NEW_METADATA"'
    hup.configure("completion-handle=Resources.Config.Metadata.handle")
    hup.hook(path="Config.Metadata.handle", action=action)
    server.sandbox.metadata = {"a": "blue", "handle": server.sandbox.new_handle()}
    assert guest.run("status", command="cfn-hup", expect=None).returncode != 0
    guest.run("--no-daemon", command="cfn-hup", cwd="/")
    # The action's own signal takes the place of the pass's SUCCESS.
    assert [(heard.success, heard.data) for heard in server.sandbox.signals] == [(False, "blue")]
    status = json.loads(guest.run("status", "--json", command="cfn-hup", expect=None).stdout)
    assert [(hook["name"], hook["status"]) for hook in status["hooks"]] == [("hook", "applied")]


def test_daemon_detaches_polls_reloads_and_stops(server, guest, hup):
    pid_file = server.path("/var/run/cfn-hup.pid")
    hup.configure("interval=0.1s", "umask=27")
    hup.hook(action=f"{RECORD}; echo $(umask) $PWD >> %(record)s")
    server.sandbox.metadata = {"a": 1}
    guest.run(command="cfn-hup")
    pid = int(pid_file.read_text())
    try:
        eventually(lambda: hup.recorded == ["hook unset 1", "0027 /"])
        assert f"already running as process {pid}" in guest.run("cfn-hup").stderr
        assert int(pid_file.read_text()) == pid
        hup.hook("late")
        os.kill(pid, signal.SIGHUP)
        eventually(lambda: "late unset 1" in hup.recorded)
    finally:
        os.kill(pid, signal.SIGTERM)
    eventually(lambda: not is_running(pid))
    assert not pid_file.exists()
    assert "hook late succeeded" in hup.log


def test_action_whose_handle_has_expired_is_not_run_again(server, guest, hup):
    hup.hook(action=f'{RECORD}; cfn-signal -e $? "$CFN_NEW_METADATA"')
    server.sandbox.metadata = {"a": server.sandbox.new_handle(age=3600)}
    for _ in range(2):
        guest.run("cfn-hup", "--no-daemon")
    assert len(hup.recorded) == 1
    assert "SUCCESS is refused" in hup.log and "most likely expired" in hup.log


def test_actions_tools_use_the_proxy_of_the_file(server, guest, hup):
    where = f"--stack {server.aws.arn} --url {server.aws.url} --resource Config"
    hup.hook(action=f'cfn-signal "$(cfn-get-metadata {where} -k a)"')
    server.sandbox.metadata = {"a": (handle := server.sandbox.new_handle("s3"))}
    with Proxy() as proxy:
        hup.configure(f"http-proxy={proxy.origin}")
        guest.run("cfn-hup", "--no-daemon")
    assert [r.path for r in proxy.requests] == [server.aws.url] * 2 + [handle.split("?")[0]]


def test_restart_from_an_action_lets_it_finish_and_leaves_one_daemon(server, guest, hup):
    """As Ubuntu's init script does it, and for longer than any stop would be allowed."""
    pid_file = server.path("/var/run/cfn-hup.pid")
    server.write("/etc/collectagent/collectagent.yaml", "stop_grace: 0\n")
    hup.configure("interval=0.1s")
    restart = f"kill $(cat {pid_file}); cfn-hup && sleep 5.2 && echo finished >> %(record)s"
    hup.hook("restart", action=restart)
    hup.hook("then", path="Config.Metadata.b", action=f"{RECORD}; echo $PATH >> %(record)s")
    server.sandbox.metadata = {"a": 1}
    guest.run(command="cfn-hup")
    first = int(pid_file.read_text())
    try:
        eventually(lambda: not is_running(first))
        server.sandbox.metadata = {"a": 1, "b": 2}
        eventually(lambda: len(hup.recorded) == 3)
        assert hup.recorded[:2] == ["finished", "then unset 2"]
        assert hup.recorded[2].count("/cfn-hup/run/") == 1  # Nothing of the restarting action's.
    finally:
        os.kill(second := int(pid_file.read_text()), signal.SIGTERM)
    eventually(lambda: not is_running(second))


def test_real_tool_that_is_running_is_left_alone(server, guest, hup):
    hup.hook()
    script = server.write("/real/cfn-hup", "import time; time.sleep(600)")
    real = guest.start(script, command=sys.executable)
    pid_file = Path(server.write("/var/run/cfn-hup.pid", f"{real.pid}\n"))
    assert f"the real tool is already running as process {real.pid}" in guest.run("cfn-hup").stderr
    assert (pid_file.read_text(), server.sandbox.requests) == (f"{real.pid}\n", [])


def test_foreground_survives_kill_9_as_one_instance_without_firing_again(server, guest, hup):
    hup.configure("interval=0.1s")
    hup.hook()
    server.sandbox.metadata = {"a": 1}
    first = guest.start("cfn-hup", "--foreground")
    eventually(lambda: "succeeded" in first.log())
    harness.wait_for_polls(server.sandbox, 1)
    first.kill()
    first.wait()
    second = guest.start("cfn-hup", "--foreground")
    server.sandbox.metadata = {"a": 2}
    eventually(lambda: "succeeded" in second.log())
    assert "already running" in guest.run("cfn-hup", "--foreground", expect=1).stderr
    second.terminate()
    assert second.wait(harness.PATIENCE) == 0
    assert hup.recorded == ["hook unset 1", "hook 1 2"]


def test_child_of_pid_1_stays_in_the_foreground(server, guest, hup):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system allows no PID namespace")
    server.write("/opt/aws/bin/systemctl", "#!/bin/sh\nexit 1\n", 0o755)  # Not this machine's.
    hup.hook(action="kill $PPID")
    server.sandbox.metadata = {"a": 1}
    done = guest.run(*unshare[1:], "sh", "-c", "cfn-hup; exit $?", command="unshare")
    assert "running hook hook" in done.stderr


def test_sigterm_during_an_action_never_yields_success(server, guest, hup):
    server.write("/etc/collectagent/collectagent.yaml", "stop_grace: 0\n")
    hup.configure("completion-handle=Resources.Config.Metadata.handle")
    hup.hook(action="trap 'exit 0' TERM; kill $PPID; sleep 600 & wait")
    server.sandbox.metadata = {"a": 1, "handle": server.sandbox.new_handle("s3")}
    guest.run("cfn-hup", "--foreground")
    assert not server.sandbox.signals
    assert "interrupted" in guest.run("cfn-hup", "status", expect=None).stdout


class TestNativeAgent:
    @pytest.fixture(autouse=True)
    def configured(self, server, guest):
        server.aws.instance.role = "web"
        cfn = {"region": server.aws.region, "metadata_url": server.aws.url}
        cfn |= {"stack_name": "sandbox", "path": "Config.Metadata"}
        guest.configure(cfn=cfn, completion={"resource": "Config"})

    @pytest.mark.parametrize("code", [0, 1])
    def test_resource_hears_how_the_hooks_went_despite_throttling(self, server, guest, code):
        server.aws.throttled = 2
        guest.hook("10-site", f"exit {code}")
        guest.once(expect=code)
        assert [(heard.handle, heard.id, heard.success) for heard in server.sandbox.signals] == [
            ("Config", server.aws.instance.id, code == 0)
        ]

    def test_server_added_later_converges_though_nobody_waits(self, server, guest):
        server.aws.stack_status = "CREATE_COMPLETE"
        assert "no longer awaited" in guest.once().stderr
        assert [signal["status"] for signal in guest.status()["signals"]] == ["not awaited"]

    def test_hook_may_signal_the_resource_by_itself(self, server, guest):
        guest.hook("10-site", "collectagent signal --failure")
        guest.once(expect=None)
        assert [heard.success for heard in server.sandbox.signals] == [False]

    def test_validation_error_ends_the_wait_at_once(self, server, guest):
        server.sandbox.metadata = None
        assert "stack sandbox is in eu-west-1 and has Config" in guest.once(expect=3).stderr
        assert len(server.calls) == 1
