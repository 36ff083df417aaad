import json
import os
import re

import pytest

from collectagent.cfn_init import INIT_KEY
from collectagent.compat.cfn import init
from tests.cfn_init.machine import symlink, tar, zipped
from tests.harness import COMMAND, eventually


def writing(text):
    return {INIT_KEY: {"config": {"files": {"/f": {"content": text}}}}}


def running(line, **keys):
    return {INIT_KEY: {"config": {"commands": {"c": {"command": line, "cwd": "/", **keys}}}}}


@pytest.fixture
def run(in_process):
    return in_process(init.main)


@pytest.fixture
def run_file(server, run):
    return lambda metadata, line="": run(line, server.write("/in.json", json.dumps(metadata)))


@pytest.fixture
def on_aws(server):
    return f"-s sandbox -r Config --region {server.aws.region} -u {server.aws.url}"


def test_the_stacks_metadata_is_applied_silently_and_saved_in_private(server, run, on_aws):
    server.sandbox.metadata = writing("a")
    assert run(on_aws) == (0, "", "")
    assert server.path("/f").read_text() == "a"
    saved = server.path("/var/lib/cfn-init/data/metadata.json")
    assert json.loads(saved.read_text()) == writing("a")
    assert saved.parents[1].stat().st_mode & 0o777 == 0o700
    assert "GET" in server.path("/var/log/cfn-wire.log").read_text()


def test_config_sets_are_chosen(server, run_file):
    configs = {n: running(f"echo {n} >> ran")[INIT_KEY]["config"] for n in "ab"}
    metadata = {INIT_KEY: {"configSets": {"x": "a", "y": "b"}, **configs}}
    assert run_file(metadata, "--configset 'y, x'")[0] == 0
    assert run_file(metadata, "-c x,z")[0] == 1
    assert server.path("/ran").read_text() == "b\na\n"


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("", 1, "You must specify"),
        ("-s sandbox", 1, "You must specify"),
        ("a b", 1, "more than one input"),
        ("-s sandbox a", 1, "more than one input"),
        ("/no/such", 1, "cannot read /no/such"),
        ("/dev/null", 1, "not valid JSON"),
        ("--resume", 2, "no such option"),
        ("--command-timeout soon a", 2, "not a duration"),
        ("--signal Web a", 2, "--signal needs"),
    ],
)
def test_bad_input(server, run, line, status, said):
    found, printed, errors = run(line)
    assert (found, printed) == (status, "") and said in errors


def test_a_missing_init_key_is_exit_0_but_for_heat(server, run_file):
    status, _, said = run_file({"other": 1})
    assert status == 0 and "Could not find" in said
    server.speak_heats_dialect()
    assert run_file({"other": 1})[0] == run_file({INIT_KEY: {"a": {}}})[0] == 1


def test_a_failure_is_explained_and_the_logs_hold_no_secret(server, run_file):
    metadata = running("echo said $TOKEN; exit 4 # --password=inline", env={"TOKEN": "hunter22"})
    said = "Error occurred during build: config: commands: c: the command exited with status 4"
    assert run_file(metadata, "-v") == (1, "", f"{said}: said ***\n")
    steps, output = (server.path(f"/var/log/cfn-init{n}.log") for n in ("", "-cmd"))
    assert re.fullmatch(r"[\d-]{10} [\d:]{8},\d{3} \[INFO\] c: said \*\*\*\n", output.read_text())
    assert f"[ERROR] {said}" in steps.read_text()
    assert not re.search("hunter22|inline", steps.read_text())
    assert {log.stat().st_mode & 0o007 for log in (steps, output)} == {0}


def test_a_dry_run_prints_its_plan_and_its_warnings_and_writes_nothing(server, run_file):
    metadata = writing("a")
    metadata[INIT_KEY]["config"]["comands"] = {}
    status, printed, said = run_file(metadata, "--dry-run")
    assert (status, printed) == (0, "config: files: write /f (new)\n")
    assert "did you mean commands?" in said
    assert [path.name for path in server.root.iterdir()] == ["in.json"]


def test_the_outcome_can_be_signalled(server, run, run_file, on_aws):
    handle = server.sandbox.new_handle()
    line = f"--command-timeout 0.2 --signal '{handle}'"
    assert run_file(running("echo stuck; exec sleep 60"), line)[0] == 1
    server.sandbox.metadata = writing("a")
    assert run(f"{on_aws} --signal Config")[0] == 0
    failure, success = eventually(lambda: server.sandbox.signals[1:] and server.sandbox.signals)
    assert not failure.success and failure.reason.endswith("timed out after 0.2 s: stuck")
    assert success.success


def test_on_heat_without_keys_the_newest_metadata_is_used(server, run, monkeypatch):
    server.speak_heats_dialect()
    server.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(writing("boot")))
    assert run("") == (0, "", "")
    assert server.path("/f").read_text() == "boot"
    assert server.path("/var/log/cfn-init.log").read_text().startswith("INFO [20")
    with monkeypatch.context() as in_action:
        in_action.setenv("CFN_NEW_METADATA_FILE", server.write("/new", json.dumps(writing("new"))))
        assert run("-s sandbox -r Config")[0] == 0
    server.path("/f").unlink()
    assert run("")[0] == 0
    assert server.path("/f").read_text() == "new"


def test_an_action_never_applies_the_boot_data_again(server, run, monkeypatch):
    server.move_to_heat()
    server.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(writing("boot")))
    monkeypatch.setenv("CFN_NEW_METADATA_FILE", server.write("/new", '{"config": {}}'))
    status, _, said = run("-s sandbox -r Config")
    assert status == 1 and "would apply old metadata" in said


def test_runs_take_turns_and_a_nested_one_does_not_wait(bare_server):
    def metadata(name, line):
        return bare_server.write(name, json.dumps(running(line)))

    metadata("/inner", "echo inner >> ran")
    waiting = "until [ -e go ]; do sleep 0.05; done; echo first >> ran"
    first = bare_server.start("cfn-init", metadata("/1", f"{COMMAND} cfn-init - <inner; {waiting}"))
    eventually(bare_server.path("/ran").exists)
    second = bare_server.start("cfn-init", metadata("/2", "echo second >> ran"))
    eventually(
        lambda: "waiting for another" in bare_server.path("/var/log/cfn-init.log").read_text()
    )
    bare_server.write("/go", "")
    assert (first.wait(), second.wait()) == (0, 0)
    assert bare_server.path("/ran").read_text().split() == ["inner", "first", "second"]


def test_names_are_utf_8_whatever_the_locale(bare_server):
    bare_server.write("/é.tar", tar({"tär": symlink("é")}))
    bare_server.write("/é.zip", zipped({"zïp": ("é".encode(), 0o120777)}))
    config = {
        "sources": {"/out": "/é.tar", "/out/": "/é.zip"},
        "files": {"/out/é": {"content": "é"}, "/out/lïnk": {"content": "é", "mode": "120777"}},
        "commands": {"é": {"command": "printf $A > cömmand", "env": {"A": "é"}, "cwd": "/out"}},
    }
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    text = json.dumps({INIT_KEY: {"config": config}})
    bare_server.run("cfn-init", "-", input=text, env={**bare_server.env, **ascii_only})
    found = {
        os.fsencode(p.name).decode(): p.read_bytes() for p in bare_server.path("/out").iterdir()
    }
    assert found == dict.fromkeys(["tär", "zïp", "é", "lïnk", "cömmand"], "é".encode())
