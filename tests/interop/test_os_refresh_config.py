"""Our os-refresh-config and the real one, given the same phase directories."""

import fcntl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.interop.peers import on_both, seeded

BASE = "/usr/libexec/os-refresh-config"
LOCK = "/var/run/os-refresh-config.lock"
REPORT = 'echo "$0 $# ${A-} ${B-} ${OS_CONFIG_FILES-} $PWD $(umask)"\n'
SH = "#!/bin/sh\n"


def outcome(files, *arguments, env=None, links=None):
    """The status, stdout, and every file under /var afterwards."""

    def scenario(guest):
        for name, (content, mode) in files.items():
            guest.write(f"{BASE}/{name}", content, mode)
        for name, target in (links or {}).items():
            guest.path(f"{BASE}/{name}").symlink_to(target)
        done = guest.run("os-refresh-config", *arguments, env=env, stdin=b"one\ntwo\n")
        return done.returncode, done.stdout.decode(), guest.files("/var")

    return on_both(scenario)


script_names = st.builds(
    str.__add__,
    st.sampled_from(["", "0", "9", "10", "010", "100", "-5", "-"]),
    st.sampled_from(["-a", "-B", "_u", "z", "Z", "-a.sh", "-a~", "-é"]),
)
scripts = st.tuples(
    st.sampled_from(
        [SH + REPORT] * 8
        + [REPORT, SH + 'read line; echo "$line"; true', SH + "echo x > /var/work/made-${0##*/}"]
    ),
    st.sampled_from([0o755] * 5 + [0o644]),
)
environment_files = st.dictionaries(
    st.sampled_from(["9-a.sh", "10-a.sh", "b", ".hidden", "c~", "Z.bash"]),
    st.sampled_from(
        ['export A="${A-}x"', 'export A="${A-}y"', "B=local", "export B=1", "cd /var", "umask 077"]
    ),
)
phases = st.sampled_from(["pre-configure", "configure", "post-configure", "migration", "error"])


@seeded(60)
@given(
    st.dictionaries(st.tuples(phases, script_names), scripts, min_size=8, max_size=20),
    environment_files,
    st.lists(st.tuples(phases, script_names), max_size=2),
)
def test_generated_phases_run_the_same(tree, environment, failing):
    tree = {**tree, **dict.fromkeys(failing, (SH + REPORT + "exit 7", 0o755))}
    files = {f"{phase}.d/{name}": script for (phase, name), script in tree.items()}
    files |= {f"environment.d/{name}": (text, 0o644) for name, text in environment.items()}
    files["environment.d/empty"] = ("", 0o644)  # See the last test.
    real, ours = outcome(files, env={"OS_CONFIG_FILES": "/a:/b"})
    assert ours == real


ONE = {"configure.d/1": (SH + REPORT, 0o755), "error.d/1": (SH + "echo handled", 0o755)}
CASES = {
    "no base": ({}, {}),
    "a failing environment": ({**ONE, "environment.d/a": ("false | true", 0o644)}, {}),
    "an unset variable": ({**ONE, "environment.d/a": ("echo $UNSET", 0o644)}, {}),
    "an environment that exits": ({**ONE, "environment.d/a": ("exit 0", 0o644)}, {}),
    "an environment's argument": ({**ONE, "environment.d/a": ('export A="$1"', 0o644)}, {}),
    "set +e": (
        {**ONE, "configure.d/0": ("exit 1", 0o755), "environment.d/a": ("set +e", 0o644)},
        {},
    ),
    "a script killed by a signal": ({**ONE, "configure.d/0": (SH + "kill -9 $$", 0o755)}, {}),
    "a file for a phase": ({**ONE, "pre-configure.d": ("", 0o644)}, {}),
    "a subdirectory": ({**ONE, "configure.d/sub/1": (SH + REPORT, 0o755)}, {}),
    "symlinks": (ONE, {"links": {"configure.d/2": "1", "configure.d/3": "absent"}}),
    "a symlinked phase": (ONE, {"links": {"migration.d": "configure.d"}}),
    "a script that adds one": (
        {**ONE, "pre-configure.d/1": (f"cp {BASE}/configure.d/1 {BASE}/configure.d/2", 0o755)},
        {},
    ),
    "another rule for names": (
        {**ONE, **{f"configure.d/{n}.sh": (SH + REPORT, 0o755) for n in ("1.5", "1.25", "a")}},
        {"env": {"RUN_PARTS_REGEX": r"^[[:digit:].]+\.sh$"}},
    ),
    "another base": (
        {"other/migration.d/1": (SH + REPORT, 0o755)},
        {"env": {"OS_REFRESH_CONFIG_BASE_DIR": f"{BASE}/other"}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_written_cases_end_the_same(case):
    files, options = CASES[case]
    real, ours = outcome(files, **options)
    assert ours == real


@pytest.mark.parametrize(
    "arguments",
    ["--print-base", "--print-phases", "--log-level LOUD", "--timeout 0", "--lockfile /var/l"],
)
def test_flags_mean_the_same(arguments):
    real, ours = outcome(ONE, *arguments.split())
    assert ours == real


def test_a_timeout_ends_the_same():
    real, ours = outcome({**ONE, "configure.d/2": (SH + "sleep 60", 0o755)}, "--timeout", "4")
    assert ours == real
    assert (real[0], real[1].split()[-1]) == (1, "handled")


def test_a_held_lock_ends_the_same():
    def scenario(guest):
        guest.write(f"{BASE}/error.d/1", SH + REPORT, 0o755)
        with guest.path(LOCK).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            done = guest.run("os-refresh-config")
        return done.returncode, done.stdout

    assert on_both(scenario) == [(11, b"")] * 2


def test_only_ours_runs_a_phase_when_there_is_nothing_to_source():
    real, ours = outcome({**ONE, "environment.d/a~": ("", 0o644)})
    assert (real[0], ours[0]) == (1, 0)
