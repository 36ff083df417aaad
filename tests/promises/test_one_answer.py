"""The stack, `--once`, `--dry-run` and `status` tell the same truth."""

import os
import shutil
import signal
import socket
import threading

import pytest

from collectagent.errors import StateError
from collectagent.state.disk import Disk
from collectagent.system import sync
from collectagent.system.control import Control
from tests.fakes import Sandbox
from tests.fakes.messages import Reply
from tests.harness import deployment, eventually, wait_for_polls
from tests.promises.looks import heard, lines

TEMPLATE = "/etc/collectagent/templates/etc/app.conf"
INSTANCE_ID = "/var/lib/cloud/data/instance-id"
FIRST_RUN = "/var/lib/cloud/instance/sem/consume_data"
UUID = "/sys/class/dmi/id/product_uuid"
UNTIL_GO = 'until [ -e "$COLLECTAGENT_ROOT/go" ]; do sleep 0.02; done'


def update(sandbox, **metadata):
    sandbox.metadata = {**metadata, "completion-handle": sandbox.new_handle()}


def test_old_failures_do_not_judge_new_data(server, sandbox):
    once_busy = 'cd "$COLLECTAGENT_ROOT"; [ ! -e busy ] || { rm busy; exit 75; }'
    server.hook("10-first", once_busy)
    server.hook("20-picky", '! grep -qw bad "$COLLECTAGENT_METADATA"')
    update(sandbox, value="bad")
    server.once(expect=1)
    server.write("busy", "")
    update(sandbox, value="good")
    server.once()
    assert server.ran[2:] == ["10-first", "10-first", "20-picky"]
    assert heard(sandbox) == ["FAILURE", "SUCCESS"]


@pytest.mark.parametrize(("text", "status"), [("{{port}}", 0), ("{{#open}}", 1)])
def test_a_template_that_a_hook_installs_comes_before_the_verdict(server, sandbox, text, status):
    template, file = server.path(TEMPLATE), server.path("/etc/app.conf")
    server.hook("10-installer", f"mkdir -p '{template.parent}'; printf '{text}' > '{template}'")
    on_arrival = []
    sandbox.on_signal = lambda received: on_arrival.append((received.success, file.exists()))
    update(sandbox, port=80)
    server.once(expect=status)
    assert on_arrival == [(not status, not status)]


def test_a_setting_that_a_hook_installs_counts_at_once(server, sandbox):
    settings = server.path("/etc/collectagent/collectagent.yaml")
    server.hook("10-installer", f"echo 'completion: {{path: other}}' > '{settings}'")
    sandbox.metadata = {"other": sandbox.new_handle()}
    server.once(timeout=0)
    assert heard(sandbox) == ["SUCCESS"]


def test_a_hook_that_a_script_installs_decides_the_config_after_it(server, sandbox):
    late = server.write("/late", "#!/bin/sh\nexit 9\n", 0o755)
    script = deployment(sandbox, "script", f"mkdir -p '{server.hooks}'; cp {late} {server.hooks}")
    config = deployment(sandbox, "config", {"a": 1}, group="os-apply-config")
    sandbox.metadata = {"deployments": [script, config]}
    server.once(expect=1)
    assert heard(sandbox) == ["SUCCESS", "FAILURE"]
    assert sandbox.signals[1].body["deploy_stderr"] == "hook late exited with status 9"


@pytest.mark.parametrize(("power_cut", "runs"), [(True, 2), (False, 1)])
def test_a_success_counts_in_another_boot_only_once_it_is_synced(server, sandbox, power_cut, runs):
    server.hook("10-app")
    update(sandbox)
    server.once(fault=("kill", 0, "before", ["sync"]), expect=-signal.SIGKILL)
    assert sandbox.signals == []
    assert "waiting for the disk" in server.run("status", expect=5).stdout
    if power_cut:
        server.reboot()
    server.once()
    assert (len(server.ran), heard(sandbox)) == (runs, ["SUCCESS"])


def test_one_sync_serves_every_hook_and_an_idle_poll_needs_none(server, sandbox):
    for name in "abc":
        server.hook(name)
    update(sandbox)
    server.once(fault=("kill", 1, "before", ["sync"]))
    server.once(fault=("kill", 0, "before", ["sync"]))


def test_a_scripts_success_is_not_stored_before_the_sync(server, sandbox):
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", "true")]}
    server.once(fault=("kill", 0, "before", ["sync"]), expect=-signal.SIGKILL)
    server.reboot()
    server.once(expect=1)
    assert heard(sandbox) == ["FAILURE"]


def test_a_sync_that_hangs_has_a_deadline(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(os, "sync", released.wait)
    monkeypatch.setattr(sync, "DEADLINE", 0.1)
    with pytest.raises(StateError, match="have not finished writing"):
        sync.sync_disks(Control())
    released.set()


def test_a_result_too_large_to_send_is_a_failure_everywhere(server, sandbox):
    script = "head -c 1000000 /dev/zero | tr '\\0' x > $heat_outputs_path.big"
    sandbox.metadata = {"deployments": [deployment(sandbox, "big", script, outputs=["big"])]}
    assert "larger than" in lines(server.once(expect=1).stderr, "error")[0]
    assert heard(sandbox) == ["FAILURE"]
    assert "larger than" in server.run("status", expect=1).stdout


@pytest.mark.parametrize("status", [503, 403])
def test_a_signal_is_retried_while_a_later_deployment_runs(server, sandbox, status):
    refusals = [Reply(status)]
    sandbox.intercept = lambda r, _: refusals.pop() if refusals and r.method != "GET" else None
    listed = [deployment(sandbox, "first", "true"), deployment(sandbox, "slow", UNTIL_GO)]
    update(sandbox, deployments=listed)
    server.launch("--once")
    eventually(lambda: len(sandbox.signals) == 2)
    server.write("go", "")
    assert (server.wait(), heard(sandbox)) == (0, ["SUCCESS"] * 3)


def test_a_host_that_never_answers_holds_back_no_change_no_other_host_and_no_stop(server, sandbox):
    server.configure(completion={"timeout": "1h"})
    server.hook("10-app")
    with socket.create_server(("127.0.0.1", 0), backlog=20) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/v1/waitcondition"
        handles = [*(f"{address}/{n}" for n in range(12)), sandbox.new_handle()]
        sandbox.metadata = {"version": 1, "completion-handle": handles}
        agent = server.start()
        eventually(lambda: sandbox.signals)
        sandbox.metadata = {**sandbox.metadata, "version": 2}
        eventually(lambda: len(server.ran) == 2)
        agent.terminate()
        assert agent.wait(30) == 0
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):  # One attempt at a time.
            silent.accept()


def test_a_failed_deployment_gets_the_same_answer_again(server, sandbox):
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", "echo why >&2; exit 3")]}
    server.once(expect=1)
    assert "setup failed" in server.once(expect=1).stderr
    server.run("status", "--wait", expect=1)
    sandbox.metadata = {}
    server.once()
    server.run("status")


def test_a_bad_header_gets_the_same_answer_from_both(server):
    server.hook("10-app", wacth="a")
    server.once(expect=2)
    server.run("status", expect=2)


def test_status_sees_a_boot_and_an_edited_template_before_the_agent_does(server):
    server.hook("10-app", on="boot")
    server.write(TEMPLATE, "one")
    server.once()
    server.reboot()
    assert "due" in server.run("status", "--wait", "--timeout", 0.1, expect=5).stdout
    server.once()
    server.write(TEMPLATE, "two")
    assert "templates is due" in server.run("status", expect=5).stdout


def test_status_goes_by_the_options_that_the_agent_was_given(server, sandbox):
    sandbox.metadata = {"noise": 1}
    hooks = server.hook("10-app").parent.rename(server.path("/elsewhere"))
    config = server.write("/other.yaml", "{ignore: noise, instance_id: pinned}")
    for sandbox.metadata["noise"] in (1, 2):
        server.once("--config", config, "--hooks-dir", hooks)
    assert [hook["status"] for hook in server.status()["hooks"]] == ["applied"]
    assert server.run("get", "noise").stdout == "2\n"


@pytest.mark.parametrize(
    ("flag", "free", "words"), [(os.ST_RDONLY, 99, "is read-only"), (0, 0, "is full")]
)
def test_a_disk_that_cannot_be_written_is_named(tmp_path, monkeypatch, flag, free, words):
    found = os.statvfs_result((4096, 4096, 100, free, free, 100, 50, 50, flag, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: found)
    assert words in Disk(tmp_path, writable=False).obstacle()


def test_status_and_check_name_a_state_that_the_agent_could_not_write(server, sandbox):
    server.once()
    shutil.rmtree(server.state / "snapshots")
    in_the_way = server.write("/var/lib/collectagent/snapshots", "")
    sandbox.metadata = {"version": 2}
    server.once(expect=2)
    for command in ("status", "check"):
        assert f"cannot write {in_the_way}" in server.run(command, expect=2).stdout
    in_the_way.unlink()
    server.once()
    server.run("status")


def test_a_clone_with_only_new_firmware_shows_nothing_of_the_original(server, sandbox):
    server.path(INSTANCE_ID).unlink()
    server.write(UUID, "uuid-1")
    sandbox.metadata = {"name": "the original"}
    server.once()
    server.write(UUID, "uuid-2")
    assert "has never polled" in server.run("status", expect=3).stdout
    server.run("get", expect=3)
    assert "name" not in server.run("history").stdout


def test_a_dry_run_after_a_rebuild_has_the_signal_that_the_run_sends(server, sandbox):
    server.hook("10-app")
    update(sandbox)
    server.once()
    server.write("/etc/machine-id", "disk-2")
    hook, said = server.once("--dry-run").stdout.splitlines()
    assert (hook, said[:20]) == ("would run hook 10-app (first)", "would signal SUCCESS")
    server.once()
    assert heard(sandbox) == ["SUCCESS"] * 2


def test_a_template_that_kills_the_agent_fails_at_the_fifth_time(server, sandbox):
    server.write(TEMPLATE, "#!/bin/sh\nkill -9 $PPID\n", 0o755)
    server.configure(completion={"fail_after": 0}, polling_interval="1h")
    update(sandbox)
    for _ in range(5):
        assert server.start().wait(60) == -signal.SIGKILL
    server.launch()
    eventually(lambda: sandbox.signals)
    assert sandbox.signals[0].reason == "templates was interrupted 5 times in a row"


@pytest.mark.parametrize("firmware", ["", "uuid-1"])
def test_a_boot_without_a_datasource_is_the_same_server(server, sandbox, firmware):
    server.hook("10-app")
    server.write(UUID, firmware)
    for instance, first_run in [("server-1", "a"), ("iid-datasource-none", "b"), ("server-1", "a")]:
        server.write(INSTANCE_ID, instance)
        server.write(FIRST_RUN, first_run)
        server.reboot()
        update(sandbox)
        server.once()
        server.run("signal")
    assert (server.ran, {s.id for s in sandbox.signals}) == (["10-app"], {"server-1"})


def test_new_boot_data_beats_the_block_that_was_polled_with_the_old(server, sandbox):
    sandbox.metadata = {"stack": "old", "os-collect-config": sandbox.block()}
    server.once()
    with Sandbox({"stack": "new"}) as other:
        server.boot(other.block())
        server.once()
    assert server.run("get", "stack").stdout == "new\n"


def test_the_service_warns_when_its_state_is_removed(server, sandbox):
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", "true")]}
    server.launch()
    eventually(lambda: sandbox.signals)
    wait_for_polls(sandbox)
    server.state.rename(server.path("/gone"))
    [warning, *_] = eventually(lambda: lines(server.log(), "warning"))
    assert "deployments may run again" in warning or "is missing" in warning


def test_status_takes_no_lock(server):
    server.once()
    server.run("status", fault=("kill", 0, "before", ["lock"]))
    server.once(fault=("kill", 0, "before", ["lock"]), expect=-signal.SIGKILL)
