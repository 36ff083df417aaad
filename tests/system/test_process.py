"""The process runner: cancelling, the pid file, encodings, and programs that cannot start."""

import errno
import os
import pwd
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from collectagent.system import groups, process, programs
from collectagent.system.output import Output
from collectagent.system.process import Command
from tests.harness import eventually


@pytest.fixture(autouse=True)
def _ask_at_once(monkeypatch):
    monkeypatch.setattr(process, "_ASK_EVERY", 0.01)


def script(tmp_path, content):
    path = tmp_path / "script"
    path.write_bytes(content)
    path.chmod(0o755)
    return str(path)


def test_a_cancelled_program_is_ended_with_its_children(tmp_path):
    child = tmp_path / "child"
    line = "trap 'exit 0' TERM; sleep 300 & echo $! > pid; mv pid child; wait"
    result = process.run(Command(["sh", "-c", line], cwd=tmp_path, cancelled=child.exists))
    assert result == process.Result(-signal.SIGTERM, "was cancelled", cancelled=True)
    assert not groups.signature(int(child.read_text()))


def test_a_slow_answer_neither_holds_the_program_up_nor_undoes_its_success(tmp_path):
    pid_file, printed = tmp_path / "pid", Output(keep=10**6)

    def yes_once_it_has_ended():
        (tmp_path / "asked").touch()
        eventually(lambda: not groups.leader_in(pid_file))
        return True

    line = "until [ -e asked ]; do sleep 0.01; done; seq 100000"
    command = Command(["sh", "-c", line], cwd=tmp_path, pid_file=pid_file)
    result = process.run(command._replace(cancelled=yes_once_it_has_ended), printed, printed)
    assert result == process.Result(0)
    assert printed.text.split() == [str(number) for number in range(1, 100001)]


@pytest.mark.parametrize("agent_dies_first", [False, True])
def test_the_pid_file_leads_to_the_program_from_its_start(tmp_path, monkeypatch, agent_dies_first):
    if agent_dies_first:
        monkeypatch.setattr(groups.Record, "started", lambda *_: None)
    pid_file, printed, found = tmp_path / "pid", Output(), []

    def look():
        found.append(groups.leader_in(pid_file))
        return bool(printed.text)

    line = "sleep 300 & echo $$; wait"
    process.run(Command(["sh", "-c", line], pid_file=pid_file, cancelled=look), printed)
    assert set(found) == {int(printed.text)}
    assert groups.leader_in(pid_file) is None


def test_no_python_runs_between_the_fork_and_the_exec(tmp_path, monkeypatch):
    given, popen = {}, subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: given.update(k) or popen(*a, **k))
    assert process.run(Command(["true"], pid_file=tmp_path / "pid")).status == 0
    assert "env" in given
    assert "preexec_fn" not in given


def test_text_reaches_a_program_as_utf_8_under_any_locale(tmp_path):
    code = r"""if True:
        import sys
        from collectagent.system.process import Command, run
        assert sys.getfilesystemencoding() != "utf-8"
        line, text = 'printf "%s %s" "$0" "$TEXT"; test -e "$FILE"', "caf\xe9 \u2603"
        sys.exit(run(Command(["sh", "-c", line, text], {"TEXT": text, "FILE": sys.argv[1]})).status)
    """
    file = os.fsencode(tmp_path) + b"/caf\xe9"
    open(file, "w").close()
    env = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert subprocess.check_output([sys.executable, "-c", code, file], env=env).decode() == (
        "café ☃ café ☃"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#!/no/such/sh -e\n", "(#!/no/such/sh) is missing or unusable: install it"),
        (b"#!/usr/bin/env no-such\n", "interpreter (no-such) is missing from the PATH: install it"),
        (b"#!/usr/bin/env -S no-such -u\n", "interpreter (no-such) is missing from the PATH"),
        (b"#!/usr/bin/env sh -e\n", "write `env -S`"),
        (b"#!/bin/sh\r\n", "(CRLF): save it with LF"),
        (b"#!/usr/bin/env sh\r\n", "(CRLF): save it with LF"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "(BOM)"),
    ],
)
def test_the_cause_is_named_before_a_run_and_after_it(tmp_path, content, cause):
    path = script(tmp_path, content)
    assert cause in programs.why_unrunnable(path)
    assert cause in process.run(Command([path]), Output(), Output()).problem


@pytest.mark.parametrize(
    "first", [b"#!/bin/sh -e", b"#! /usr/bin/env sh", b"#!/usr/bin/env -S A=1 sh -e", b"true"]
)
def test_a_sound_script_has_no_cause(tmp_path, first):
    path = script(tmp_path, first + b"\nexit 127\n")
    assert programs.why_unrunnable(path) == programs.why_unrunnable("/bin/sh") == ""
    assert process.run(Command([path])).problem == "exited with status 127"


def test_a_binary_for_another_machine_is_not_given_to_a_shell(tmp_path):
    result = process.run(Command([script(tmp_path, b"\x7fELF\0\0")]))
    assert "not a program for this machine" in result.problem


@pytest.mark.parametrize(
    ("code", "flags", "cause"),
    [(errno.EACCES, os.ST_NOEXEC, "mounted noexec"), (errno.EPERM, 0, "if fapolicyd is on")],
)
def test_a_hardened_server_is_named(tmp_path, monkeypatch, code, flags, cause):
    def refuse(argv, **_options):
        raise OSError(code, os.strerror(code), argv[0])

    monkeypatch.setattr(subprocess, "Popen", refuse)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=flags))
    assert cause in process.run(Command([script(tmp_path, b"#!/bin/sh\n")])).problem


@pytest.mark.parametrize("unset", [(), ("HOME",)])
def test_a_program_gets_a_home_where_the_agent_has_none(monkeypatch, unset):
    monkeypatch.delenv("HOME", raising=False)
    printed = Output()
    process.run(Command(["printenv", "HOME"], unset=unset), printed)
    assert printed.text.strip() == ("" if unset else pwd.getpwuid(os.geteuid()).pw_dir)
