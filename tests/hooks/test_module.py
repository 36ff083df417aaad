"""collectagent.hook, under a Python that can import no library."""

import errno
import json
import os
import subprocess
import sys
import textwrap

import pytest

from collectagent import hook


@pytest.fixture
def python_hook(hook_kit):
    def install(body):
        start = f'#!/bin/sh\nexec "{sys.executable}" -S <<"EOF"\nfrom collectagent import hook\n'
        script = f"{start}run = hook.current()\n{textwrap.dedent(body)}\nEOF\n"
        hook_kit.write("/etc/collectagent/hooks.d/10-python", script, 0o755)

    return install


def test_a_hook_reads_its_run_and_writes_its_output(hook_kit, python_hook):
    python_hook("""
        found = [run.get("hosts.*.ip"), run.get("absent", None), str(hook.path("/etc/x"))]
        run.output([run.reason, run.previous, run.metadata, run.changes, *found])
    """)
    before, after = {"hosts": [{"ip": "a"}]}, {"hosts": [{"ip": "é"}]}
    changes = [["hosts.0.ip", "changed", "a", "é"]]
    wanted = ["change", before, after, changes, ["é"], None, str(hook_kit.path("/etc/x"))]
    assert json.loads(hook_kit.run(before=before, after=after).signal.data) == wanted


def test_changed_looks_inside_a_whole_value_that_came_or_went(hook_kit, python_hook):
    asked = ["db", "db.port", "db.absent", "mq.host", "same", "*.host", '"/a"', "/a"]
    python_hook(f"run.output([path for path in {asked!r} if run.changed(path)])")
    result = hook_kit.run(
        before={"mq": {"host": "a"}, "same": 1}, after={"db": {"port": None}, "same": 1, "/a": 1}
    )
    assert json.loads(result.output) == ["db", "db.port", "mq.host", "*.host", '"/a"']


@pytest.mark.parametrize(
    ("body", "status", "ending"),
    [
        ("run.get('db.port')", "failed", "the metadata has no db.port"),
        ("hook.fail('no disk')", "failed", "status 1: no disk"),
        ("hook.not_ready('no database')", "not ready", "is not ready: no database"),
    ],
)
def test_each_way_to_stop_says_why(hook_kit, python_hook, body, status, ending):
    python_hook(body)
    result = hook_kit.run({})
    assert result.status == status
    assert result.error.endswith(ending)


def test_a_hook_that_is_started_by_hand_is_told_how_to_run():
    code = "from collectagent import hook; hook.current()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("COLLECTAGENT_METADATA is not set: run this hook through")


@pytest.mark.parametrize("status", [0, 2])
def test_asking_for_a_reboot_ends_the_hook_as_the_command_ended(hook_kit, by_hand, status):
    hook_kit.fake("collectagent", f"exit {status}")
    hook_kit.write("/asks", "from collectagent import hook\nhook.reboot()\nprint('went on')")
    done = by_hand(hook_kit.path("/asks"))
    assert (done.returncode, done.stdout) == (status, "")
    assert hook_kit.calls == [["collectagent", "reboot"]]


def test_a_write_makes_directories_and_keeps_a_mode_unless_given_one(tmp_path):
    file, modes = tmp_path / "a/b", []
    for content, mode in [("é", None), (b"\xff", 0o600), ("last", None)]:
        hook.write(file, content, mode)
        modes.append(file.stat().st_mode & 0o777)
    assert (modes, file.read_text()) == ([0o644, 0o600, 0o600], "last")


def test_a_file_that_is_a_mount_is_written_in_place(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (tmp_path / "hosts").write_text("old and long")
    monkeypatch.setattr(os, "replace", refuse)
    hook.write(tmp_path / "hosts", "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]
