"""A kill at every lasting effect of a cycle. tests/interop/test_crashes.py goes further."""

import itertools
import os
import shutil
import signal
import stat

import pytest

from collectagent.system import files
from tests.harness import deployment, eventually, is_running
from tests.promises import faults
from tests.promises.looks import files_in, heard, pid_in
from tests.promises.story import Story


def test_a_kill_before_any_effect_loses_no_change_and_no_signal(server, sandbox):
    story = Story(server, sandbox, ["templates", "deployment"])
    # What is tidied away differs from update to update, so counting all effects can skip a request.
    requests = story.kill_at_every_effect("before", ["send"])
    struck = "\n".join([*story.kill_at_every_effect("before"), *requests])
    for effect in (
        *("send GET", "send PUT", "send POST", "send body", "spawn", "unlink", "state.json"),
        *("app.conf", "05-reload", "/scripts/", "/outbox/", "/deployments/", "/history/"),
    ):
        assert effect in struck


@pytest.mark.slow
def test_a_kill_after_any_effect_is_mended_even_if_the_data_goes_back(server, sandbox):
    struck = Story(server, sandbox, ["hooks"]).kill_at_every_effect("after", then=["rollback"])
    assert sum("spawn" in effect for effect in struck) == 2


@pytest.mark.slow
def test_a_kill_anywhere_forgets_no_signal_of_a_hooks_own(server, sandbox):
    story = Story(server, sandbox, ["own signal"])
    assert any("/outbox/" in effect for effect in story.kill_at_every_effect("after", ["rename"]))


@pytest.mark.parametrize(("side", "exists"), [("before", False), ("after", True)])
def test_a_kill_falls_on_the_side_that_it_names(server, side, exists):
    server.once(fault=("kill", 0, side, ["rename"]), expect=-signal.SIGKILL)
    assert len([path for path in files_in(server.state) if path.suffix == ".json"]) == exists


def test_a_handle_from_the_command_line_survives_a_kill_in_the_first_poll(server, sandbox):
    fault = ("kill", 0, "before", ["send"])
    server.once("--handle", sandbox.new_handle(), fault=fault, expect=-signal.SIGKILL)
    server.once()
    assert heard(sandbox) == ["SUCCESS"]


def test_a_kill_leaves_no_partial_file_for_good(server, sandbox):
    server.write("/etc/collectagent/templates/etc/app/app.conf", "{{password}}")
    sandbox.metadata = {"password": "in a partial file"}
    (directory := server.path("/etc/app")).mkdir()
    for number in itertools.count():
        shutil.rmtree(server.state, ignore_errors=True)
        server.once(fault=("kill", number, "before", ["rename"]), expect=-signal.SIGKILL)
        if files_in(directory):
            break
    assert not (directory / "app.conf").exists()
    server.once()
    assert os.listdir(directory) == ["app.conf"]


def test_a_write_is_synced_before_its_rename_and_its_directory_after(tmp_path, monkeypatch):
    """A kill cannot show this, since the page cache outlives it. A power cut would."""
    target, synced = tmp_path / "file", []

    def note(descriptor):
        found = os.fstat(descriptor)
        synced.append(
            ("directory" if stat.S_ISDIR(found.st_mode) else found.st_size, target.exists())
        )

    monkeypatch.setattr(os, "fsync", note)
    files.write_atomically(target, b"data")
    files.remove_durably(target)
    assert synced == [(4, False), ("directory", True), ("directory", False)]


@pytest.mark.parametrize(
    "work",
    [
        pytest.param("echo $$ > worker; kill -9 $PPID; exec sleep 300", id="the hook itself"),
        pytest.param("sleep 300 & echo $! > worker; kill -9 $PPID; yes", id="only its child"),
    ],
)
def test_what_a_killed_agent_left_running_never_overlaps_the_rerun(server, work):
    server.configure(stop_grace=0.2)
    server.hook(
        "10-app",
        f"""
        cd "$COLLECTAGENT_ROOT"
        exec 9> lock
        flock -n 9 || touch overlapped
        [ "$COLLECTAGENT_REASON" = retry ] && exit
        echo $$ > leader
        {work}
        """,
    )
    server.once(expect=-signal.SIGKILL)
    worker, leader = pid_in(server.path("worker")), pid_in(server.path("leader"))
    eventually(lambda: leader == worker or not is_running(leader))
    assert is_running(worker)
    assert "an earlier agent left running" in server.once().stderr
    assert [reason for _, reason, _ in server.runs] == ["first", "retry"]
    assert not server.path("overlapped").exists()
    assert not is_running(worker)


def test_a_process_that_has_only_the_pid_of_an_orphan_is_left_alone(server):
    server.once()
    stranger = server.start("300", command="sleep", start_new_session=True)
    (server.state / "hook.pid").write_text(f"{stranger.pid} 1 boot-1")
    assert "left running" not in server.once().stderr
    assert stranger.poll() is None


def test_a_deployment_that_a_kill_cut_short_fails_and_says_so(server, sandbox):
    script = 'echo ran >> "$COLLECTAGENT_ROOT/script"; kill -9 $PPID'
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", script)]}
    server.once(expect=-signal.SIGKILL)
    server.once(expect=1)
    assert heard(sandbox) == ["FAILURE"]
    assert "cut short" in sandbox.signals[0].body["deploy_stderr"]
    assert server.path("script").read_text() == "ran\n"


def test_a_killed_service_leaves_no_lock_behind(server, sandbox):
    server.hook("10-app")
    server.once(fault=("kill", 0, "after", faults.LASTING), expect=-signal.SIGKILL)
    server.once(timeout=0)
    assert server.ran == ["10-app"]
