import os
import signal

import pytest

from collectagent.cfn_init import InitError
from collectagent.state import workspace
from collectagent.system import process


def run(machine, line, **keys):
    return machine.apply(commands={"c": {"command": line, "cwd": "/", **keys}})


def test_commands_go_by_code_point_and_a_test_may_skip_one(machine):
    commands = {name: {"command": "true"} for name in ("a", "B", "9", "10")}
    commands["B"]["test"], commands["a"]["test"] = ["true"], "false"
    assert machine.apply(commands=commands) == ["run 10", "run 9", "run B"]


def test_a_list_is_not_read_by_a_shell(machine):
    run(machine, ["touch", "a; b", 5])
    assert machine.path("/a; b").exists() and machine.path("/5").exists()


def test_a_failure_has_the_last_words_without_secrets(machine):
    line = r"echo start; printf '\377 %s\n' $DB_PASSWORD >&2; exit 3"
    with pytest.raises(InitError) as error:
        run(machine, line, env={"DB_PASSWORD": "hunter22"})
    said = "config: commands: c: the command exited with status 3: start | \ufffd ***"
    assert (str(error.value), error.value.interrupted, error.value.timed_out) == (
        said,
        False,
        False,
    )


@pytest.mark.parametrize(("flag", "ignored"), [("Yes", True), (1, True), ("on", False)])
def test_ignore_errors(machine, flag, ignored):
    commands = {"a": {"command": "false", "ignoreErrors": flag}}
    if ignored:
        assert machine.apply(commands=commands) == ["run a"]
    else:
        with pytest.raises(InitError):
            machine.apply(commands=commands)


@pytest.mark.parametrize(
    ("env", "heat", "seen"),
    [(None, False, "i a "), ({}, False, "i a "), ({}, True, "  "), ({"OWN": 1}, False, "  1")],
)
def test_env_replaces_the_environment(machine, monkeypatch, env, heat, seen):
    monkeypatch.setenv("INHERITED", "i")
    machine.settings["cfn.dialect"] = "heat" if heat else "aws"
    line = 'printf %s "$INHERITED $ADDED $OWN" > "${COLLECTAGENT_ROOT:?}/seen"'
    config = {"commands": {"c": {"command": line, "env": env}}}
    machine.apply_init({"config": config}, env={"ADDED": "a"})
    assert machine.read("/seen") == seen


def test_a_missing_cwd_is_fatal_but_heat_skips(machine):
    with pytest.raises(InitError, match="its cwd"):
        run(machine, "true", cwd="/absent", ignoreErrors=True)
    machine.speak_heats_dialect()
    assert run(machine, "true", cwd="/absent") == []


def test_a_test_that_cannot_start_is_no_answer(machine):
    with pytest.raises(InitError, match="its test could not be started"):
        run(machine, "true", test=["/no/such"])


def test_a_child_that_holds_the_pipe_is_not_awaited(machine):
    run(machine, "sleep 100 & echo $! > pid")
    os.kill(int(machine.read("/pid")), signal.SIGKILL)


def test_a_time_limit_ends_even_an_ignored_command(machine):
    machine.settings["hook_timeout"] = 0.1
    with pytest.raises(InitError, match=r"timed out after 0\.1 s") as error:
        run(machine, "exec sleep 100", ignoreErrors=True)
    assert error.value.timed_out


def test_a_stop_lets_no_further_command_start(machine):
    started = []

    def runner(command, *rest):
        started.append(command.argv[-1])
        machine.control.stop_signal = signal.SIGTERM
        return process.run(command, *rest)

    commands = {"a": {"command": "true"}, "b": {"command": "false"}}
    with pytest.raises(InitError) as error:
        machine.apply_init({"config": {"commands": commands}}, run=runner)
    assert (started, error.value.interrupted) == (["true"], True)


def test_defaults_fill_in_what_is_not_written(machine):
    defaults = """echo '{"command": "touch made", "cwd": "/absent"}'"""
    machine.apply(commands={"c": {"defaults": defaults, "cwd": "/"}})
    assert machine.path("/made").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_runas_takes_a_whole_line(machine):
    with pytest.raises(InitError, match=r"status 1: nobody$"):
        machine.apply(commands={"c": {"command": "id -un; false", "runas": "nobody"}})


def test_a_command_has_a_home_though_cfn_init_has_none(machine, monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    run(machine, 'test -d "$HOME"')
    run(machine, 'test -z "$HOME"', env={"ONLY": "this"})


def test_nothing_runs_between_a_request_for_a_reboot_and_the_reboot(machine):
    space = workspace.Workspace(machine.root)

    def asking(*arguments):
        space.ask_for_reboot()
        return process.run(*arguments)

    config = {"commands": {"a": {"command": "true"}, "b": {"command": "false"}}}
    done = machine.apply_init(
        {"config": config}, run=asking, env={workspace.VARIABLE: str(space.path)}
    )
    assert [action.item for action in done] == ["a"]
