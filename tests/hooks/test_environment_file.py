import subprocess

FILE = "/etc/collectagent/environment"
HOSTILE = {
    "COMMANDS": "$(touch ran) `touch ran` ${HOME} %h",
    "QUOTES": "a\"; touch ran; \"b 'c'",
    "LINES": "one\nINJECTED=1\r\n# two\\\n",
    "BACKSLASHES": "\\n \\\\ \\",
    "SPACES": " \té 😀 ",
    "EMPTY": "",
}


def as_a_shell_reads_it(kit):
    script = 'set -a; . "$0"; exec env -0'
    printed = subprocess.check_output(
        ["/bin/sh", "-c", script, kit.path(FILE)], cwd=kit.root, env={}
    )
    found = dict(entry.split("=", 1) for entry in printed.decode().split("\0")[:-1])
    return {name: value for name, value in found.items() if name not in ("PWD", "SHLVL", "_")}


def test_a_shell_reads_back_every_value_and_runs_none(shipped):
    kit = shipped("environment-file")
    kit.run({"environment": {**HOSTILE, "ON": True, "LIST": [1, "a"], "UNSET": None}})
    assert as_a_shell_reads_it(kit) == {**HOSTILE, "ON": "true", "LIST": '[1, "a"]'}
    assert not kit.path("/ran").exists()
    assert kit.path(FILE).stat().st_mode & 0o777 == 0o600


def test_what_no_file_can_hold_changes_nothing_and_a_rollback_succeeds(shipped):
    kit, good = shipped("environment-file"), {"environment": {"A": "1"}}
    kit.run(good)
    for variables, complaint in [
        ({"A": "2", "B=$(touch ran)\nC": "x"}, "is not a variable's name"),
        ({"A": "a\0b"}, "environment.A holds a NUL"),
        ({"A": "\ud800"}, "is not text"),
        (["A=1"], "must be a map"),
    ]:
        assert complaint in kit.run({"environment": variables}).signal.reason
        assert as_a_shell_reads_it(kit) == {"A": "1"}
    assert kit.run(good).signal.status == "SUCCESS"
    kit.run({})
    assert as_a_shell_reads_it(kit) == {}
