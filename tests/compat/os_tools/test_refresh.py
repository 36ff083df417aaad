"""os-refresh-config: phases, names and order, environment.d, the lock and the timeout."""

import fcntl
import functools
import os

import pytest

from collectagent.compat.os_tools import refresh
from collectagent.system import groups

BASE = "/usr/libexec/os-refresh-config"
LOCK = "/var/run/os-refresh-config.lock"


@pytest.fixture
def tool(call):
    return functools.partial(call, refresh.main)


@pytest.fixture
def script(disk):
    def write(name, body='echo "${0##*/}"', mode=0o755):
        return disk.write(f"{BASE}/{name}", f"#!/bin/sh\n{body}\n", mode)

    return write


def test_phases_run_in_order_and_scripts_by_their_leading_number(tool, script):
    names = ["-5", "0-a", "Zed", "_u", "abc", "9-b", "010-z", "10-B", "10-a", "100-c"]
    for name in names:
        script(f"configure.d/{name}")
    for phase in ("migration", "pre-configure", "post-configure", "error"):
        script(f"{phase}.d/{phase}")
    assert tool().stdout.split() == ["pre-configure", *names, "post-configure", "migration"]


def test_what_is_skipped_is_logged(tool, script, disk):
    script("configure.d/10-dotted.sh")
    script("configure.d/20-plain", mode=0o644)
    script("elsewhere/30-dormant")
    disk(f"{BASE}/migration.d").symlink_to("elsewhere")
    outcome = tool()
    assert outcome[:2] == (0, "")
    assert "10-dotted.sh: its name is not allowed" in outcome.stderr
    assert "20-plain: it is not executable" in outcome.stderr
    assert "migration.d: it is a symlink" in outcome.stderr


def test_the_rule_for_names_can_be_a_posix_expression(tool, script, monkeypatch):
    script("configure.d/10-a.sh")
    script("configure.d/a")
    monkeypatch.setenv("RUN_PARTS_REGEX", r"^[[:digit:]]+-.*\.sh$")
    assert tool().stdout == "10-a.sh\n"
    monkeypatch.setenv("RUN_PARTS_REGEX", "(")
    assert tool().status == 1


def test_the_first_failure_ends_the_run_and_starts_the_error_handlers(tool, script):
    script("configure.d/1", "exit 7")
    script("configure.d/2")
    script("migration.d/3")
    script("error.d/handler", "echo handled; exit 3")
    outcome = tool()
    assert outcome[:2] == (1, "handled\n")
    assert "the configure phase exited with status 7" in outcome.stderr


def test_environment_files_are_sourced_by_bash_without_showing_values(tool, script, disk):
    disk.write(f"{BASE}/environment.d/9-b.sh", 'export A="$A-nine"; B=unexported; cd /; umask 077')
    disk.write(f"{BASE}/environment.d/10-a.sh", "export A=s3cret")
    disk.write(f"{BASE}/configure.d/bash", '[[ $A ]] && echo "$A ${B-} $PWD $(umask)"', 0o755)
    outcome = tool()
    assert outcome.stdout == "s3cret-nine  / 0077\n"
    assert "s3cret" not in outcome.stderr


def test_a_failing_line_in_an_environment_file_fails_the_phase(tool, script, disk):
    disk.write(f"{BASE}/environment.d/a", "false | true\n")
    script("configure.d/1")
    assert tool()[:2] == (1, "")


def test_any_path_will_do_and_nothing_is_left_behind(tool, disk, monkeypatch):
    disk.write("/root/a b$(c)'*/configure.d/1", "#!/bin/sh\necho ran; false", 0o755)
    disk("/tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(disk("/tmp")))
    monkeypatch.setenv("OS_REFRESH_CONFIG_BASE_DIR", "a b$(c)'*")
    assert tool()[:2] == (1, "ran\n")
    assert os.listdir(disk("/tmp")) == []


def test_the_lock_names_its_holder_during_the_run_and_is_emptied_after(tool, script, disk):
    script("configure.d/1", f"cat {disk(LOCK)}")
    assert tool().stdout.startswith(f"Locked by pid=={os.getpid()} ")
    assert disk(LOCK).read_text() == ""


def test_a_held_lock_is_status_11_and_runs_nothing(tool, script, disk):
    script("configure.d/1")
    script("error.d/1")
    with open(disk.write(LOCK, "the holder")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert tool()[:2] == (11, "")
    assert disk(LOCK).read_text() == "the holder"


def test_a_timeout_ends_a_script_and_its_orphan_and_bounds_the_error_handlers(tool, script, disk):
    script("configure.d/1", "(timeout 60 sleep 60 & echo $! > orphan); sleep 60")
    script("error.d/1", "echo handled; sleep 60")
    outcome = tool("--timeout", 1)
    assert outcome[:2] == (1, "handled\n")
    assert "was ended by --timeout 1" in outcome.stderr
    assert not groups.signature(int(disk("/root/orphan").read_text()))
    with disk(LOCK).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_being_stopped_ends_the_script_too(tool, script, disk):
    script("configure.d/1", f"echo $$ > pid; kill {os.getpid()}; sleep 60")
    script("error.d/1")
    assert tool()[:2] == (143, "")
    assert not groups.signature(int(disk("/root/pid").read_text()))


def test_the_older_base_counts_only_while_the_newer_one_is_missing(tool, disk):
    assert tool()[:2] == (0, "")
    for base in ("/opt/stack/os-config-refresh", BASE):
        disk(base).mkdir(parents=True)
        assert tool("--print-base").stdout == f"{disk(base)}\n"
