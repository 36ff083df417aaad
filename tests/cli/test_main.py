import pytest

from collectagent import __version__
from collectagent.cli.main import COMMANDS, main


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["statsu"], "did you mean status?"),
        (["--onse"], "'--onse' is not expected"),
        (["--dry-run"], "--dry-run needs --once"),
        (["--daemon"], "--daemon needs --pidfile"),
        (["--once", "status"], "do not go with status"),
        (["--handle", "x", "status"], "--handle does not go with status"),
        (["--once", "--timeout", "soon"], "'soon' is not a duration"),
        (["--once", "--config", "/no/such.yaml"], "/no/such.yaml: No such file"),
        (["--once", "--hooks-dir", ""], "--hooks-dir is empty"),
        (["--once", "--hooks-dir", "/no/such"], "cannot read hooks_dir /no/such"),
        (["--once", "--handle", ""], "--handle: it is empty"),
        (
            ["--once", "--handle", "curl -X POST http://127.0.0.1/ True"],
            "'True', which is not understood",
        ),
        (["signal", "--handle", "ftp://x"], "that is not a handle"),
        (["signal"], "the metadata has no handle at completion-handle"),
        (["signal", "--id", ""], "--id is empty"),
        (["signal", "--handle", "x", "--handle-file", "y"], "exclude each other"),
        (["signal", "--handle-file", "/dev/null"], "/dev/null is empty"),
        (["signal", "--handle-file", "/no/such"], "cannot read /no/such"),
        (["--once", "--daemon"], "exclude each other"),
        (["--config", "x", "cfn-init"], "keeps its own options"),
        (["pause", "--for", "0"], "must be more than 0"),
        (["history", "-n", "0"], "at least 1"),
        (["get", "--state-dir", ""], "is a variable unset?"),
        (["--once", "--state-dir", "/etc/passwd"], "is not a directory"),
        (["get", "a..b"], "'a..b' is not a path"),
        (["diff", "99"], "there is no event 99"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_2(server, words, cause):
    [line] = server.run(*words, expect=2).stderr.splitlines()
    assert cause in line


def test_with_nothing_to_read_once_says_where_it_looked(bare_server):
    [line] = bare_server.once(expect=2).stderr.splitlines()
    assert "cfn-init-data" in line


def test_global_options_work_on_either_side_of_the_command(server, sandbox, tmp_path):
    sandbox.metadata = {"a": "b"}
    server.once("--state-dir", tmp_path / "s")
    assert server.run("--state-dir", tmp_path / "s", "get", "a").stdout == "b\n"
    assert server.run("get", "a", "--state-dir", tmp_path / "s").stdout == "b\n"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert "example" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"collectagent {__version__}\n"
