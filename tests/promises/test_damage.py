"""State that is damaged or newer, and a disk that cannot be written."""

import json
import shutil

import pytest

from collectagent.state.disk import FORMAT, Disk
from tests.harness import deployment, eventually, wait_for_polls
from tests.promises.looks import contents, files_in, heard, lines, out_of_order

HARM = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}
APPLY = 'cp "$COLLECTAGENT_METADATA" "$COLLECTAGENT_ROOT/${0##*/}.applied"'


def applied(server, hook):
    return json.loads(server.path(f"{hook}.applied").read_text())["version"]


@pytest.fixture
def busy(server, sandbox):
    """It has every kind of state file, with two signals unsent and a change yet to be seen."""
    server.hook("10-app", APPLY, watch="version")
    server.hook("20-idle", APPLY, watch="other")
    finished = deployment(sandbox, "finished", 'echo ran >> "$COLLECTAGENT_ROOT/finished"')
    sandbox.metadata = {"version": 1, "deployments": [finished]}
    server.once()
    out_of_order(sandbox, signals=True)
    unsent = deployment(sandbox, "unsent", 'echo ran >> "$COLLECTAGENT_ROOT/unsent"')
    sandbox.metadata = {
        "version": 2,
        "deployments": [finished, unsent],
        "completion-handle": sandbox.new_handle(),
    }
    server.once(timeout=0, expect=4)
    out_of_order(sandbox)
    sandbox.metadata = {**sandbox.metadata, "version": 3}
    return server


@pytest.mark.slow
@pytest.mark.parametrize("harm", HARM)
def test_each_state_file_may_be_lost_and_the_agent_converges(busy, sandbox, tmp_path, harm):
    saved = shutil.copytree(busy.state, tmp_path / "saved")
    names = [path.relative_to(saved) for path in files_in(saved)]
    assert {"state.json", "snapshots", "outbox", "deployments", "history"} <= {
        name.parts[0] for name in names
    }
    for name in names:
        is_marker = name.parts[0] == "deployments"
        if is_marker and harm == "deleted":  # That is how an operator asks for a rerun.
            continue
        shutil.rmtree(busy.state)
        shutil.copytree(saved, busy.state)
        busy.path("10-app.applied").unlink()
        sandbox.signals.clear()
        sandbox.deployment_inputs("NO_SIGNAL", "unsent")  # It waits for a signal again.
        HARM[harm](busy.state / name)

        log = busy.once(expect=None).stderr
        warnings = lines(log, "warning")
        is_read = name.parts[0] in ("state.json", "snapshots", "outbox", "history")
        can_be_missed = harm != "deleted" or name.parts[0] in ("state.json", "snapshots")
        assert len(warnings) == (is_read and can_be_missed), (name, log)
        assert all(str(name) in warning for warning in warnings)
        assert len(list(busy.state.glob("damaged/*"))) == (is_read and harm != "deleted"), name
        assert applied(busy, "10-app") == 3
        told = {str(signal.handle): signal.success for signal in sandbox.signals}
        lost_result = name.name.startswith("deployment-")
        assert told == {sandbox.metadata["completion-handle"]: True, "unsent": not lost_result}
        assert busy.path("finished").read_text() == busy.path("unsent").read_text() == "ran\n"
        assert lines(busy.once(expect=None).stderr, "warning") == [], name


def test_all_state_files_emptied_at_once_get_one_warning(busy, sandbox):
    for path in files_in(busy.state):
        path.write_bytes(b"")
    assert len(lines(busy.once().stderr, "warning")) == 1
    assert applied(busy, "10-app") == 3
    assert heard(sandbox)[-1] == "SUCCESS"
    assert busy.path("finished").read_text() == "ran\n"


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"\xff\x00" * 50, id="binary"),
        pytest.param(b"[]", id="a list"),
        pytest.param(b"[" * 100_000, id="deep"),
        pytest.param(b'{"format": "x"}', id="no number"),
        pytest.param(Disk(None, writable=False).seal({"a": 1}), id="sealed, with other fields"),
    ],
)
def test_nonsense_in_the_state_is_set_aside(server, content):
    server.hook("10-app")
    server.once()
    (server.state / "state.json").write_bytes(content)
    assert len(lines(server.once().stderr, "warning")) == 1
    assert (server.state / "damaged/state.json").read_bytes() == content
    assert server.ran == ["10-app"] * 2


def test_the_service_outlives_the_removal_of_its_whole_state(server, sandbox):
    server.hook("10-app", '[ -e "$COLLECTAGENT_ROOT/armed" ] || exit 0; rm -r "$STATE"')
    server.env["STATE"] = str(server.state)
    sandbox.metadata = {"version": 1}
    server.launch()
    eventually(lambda: server.ran)
    wait_for_polls(sandbox, 2)
    server.write("/armed", "")
    sandbox.metadata = {"version": 2, "completion-handle": sandbox.new_handle()}
    eventually(lambda: sandbox.signals)
    wait_for_polls(sandbox)
    assert (server.ran, heard(sandbox)) == (["10-app"] * 2, ["SUCCESS"])
    assert server.state.stat().st_mode & 0o777 == 0o700


def test_state_of_a_newer_format_is_refused_and_left_alone(busy, sandbox):
    (busy.state / "state.json").write_text(json.dumps({"format": FORMAT + 1, "shape": "unknown"}))
    before, runs = contents(busy.state), busy.ran
    for words in (["--once"], ["--once", "--dry-run"], ["status"]):
        assert "newer collectagent" in busy.run(*words, expect=2).stderr
    busy.run("signal", "--handle", sandbox.new_handle())
    busy.launch()
    eventually(lambda: "newer collectagent" in busy.log())
    assert (contents(busy.state), busy.ran) == (before, runs)


@pytest.mark.parametrize(
    ("code", "words"), [("ENOSPC", "No space left"), ("EROFS", "Read-only file system")]
)
def test_a_disk_that_fails_is_reported_and_nothing_is_damaged(busy, sandbox, code, words):
    before, runs = contents(busy.state), busy.ran
    error = busy.once(fault=("break_disk", 0, code), expect=2).stderr
    assert words in error
    assert str(busy.state) in error
    assert (contents(busy.state), busy.ran) == (before, runs)
    assert lines(busy.once().stderr, "warning") == []
    assert applied(busy, "10-app") == 3


def test_the_service_reports_a_failing_disk_once_and_goes_on(server, sandbox):
    server.once()
    sandbox.metadata = {"version": 2}  # First, or an idle poll would fail at another write.
    server.launch(fault=("break_disk", 0, "EROFS"))
    wait_for_polls(sandbox, 4)
    [error] = lines(server.log(), "error")
    assert "Read-only file system" in error


def test_with_no_room_for_a_runs_files_the_stack_hears_that(server, sandbox):
    server.hook("10-app")
    sandbox.metadata = {
        "completion-handle": sandbox.new_handle(),
        "deployments": [deployment(sandbox, "setup", "true")],
    }
    server.write("/var/lib/collectagent/run", "a file, where a directory is needed", 0o600)
    server.once(expect=1)
    to_handle, to_deployment = sandbox.signals
    assert heard(sandbox) == ["FAILURE", "FAILURE"]
    assert str(server.state / "run") in to_handle.reason
    assert str(server.state / "run") in to_deployment.body["deploy_stderr"]


def test_a_result_that_cannot_be_stored_yet_is_not_lost(server, sandbox):
    outbox = server.state / "outbox"
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", f"touch '{outbox}'")]}
    server.launch()
    eventually(lambda: lines(server.log(), "error"))
    outbox.unlink()
    eventually(lambda: sandbox.signals)
    assert heard(sandbox) == ["SUCCESS"]


def test_damaged_state_does_not_lose_a_handle_from_the_command_line(server, sandbox):
    out_of_order(sandbox, signals=True)
    server.once("--handle", sandbox.new_handle(), timeout=0, expect=4)
    (server.state / "state.json").write_bytes(b"")
    out_of_order(sandbox)
    server.once()
    assert heard(sandbox) == ["SUCCESS"]
