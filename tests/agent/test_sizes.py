"""What is shared or put off to save time must not show."""

import os

from collectagent.state.disk import Disk
from collectagent.state.snapshots import Snapshots
from collectagent.system import files
from tests.harness import deployment


def test_a_hook_that_spoils_all_that_it_is_given_harms_no_other(server, sandbox):
    sandbox.metadata = {"b": 1, "a": {"z": 1, "y": 2}}
    spoil = """
        for file in "$COLLECTAGENT_RUN"/*.json; do echo spoilt > "$file"; done
        for file in "$COLLECTAGENT_ROOT"/var/lib/collectagent/snapshots/*; do echo > "$file"; done
        rm "$(command -v collectagent)"
    """
    server.hook("10-spoil", spoil)
    server.hook("20-read", 'collectagent get a > "$COLLECTAGENT_ROOT/got"')
    server.env["PATH"] = os.defpath
    server.once()
    assert server.path("got").read_text().split() == ['{"y":', "2,", '"z":', "1}"]
    assert list((server.state / "run").iterdir()) == []


def test_a_deployment_that_another_source_hides_is_new_only_once(server, sandbox):
    server.write("/var/lib/os-collect-config/local-data/own", '{"deployments": []}')
    server.configure(collectors=["cfn", "local"])
    sandbox.metadata = {"deployments": [deployment(sandbox, "hidden", "#!/bin/sh\n")]}
    server.once()
    sandbox.metadata |= {"a": 1}
    server.once()
    assert len(sandbox.signals) == 1
    assert "hidden" not in server.run("diff").stdout


def test_versions_share_what_they_have_in_common_even_when_read_again(tmp_path):
    written = Snapshots(Disk(tmp_path, writable=True))
    names = [written.put({"same": [1], "n": n}) for n in range(2)]
    for snapshots in (written, Snapshots(Disk(tmp_path, writable=True))):
        old, new = map(snapshots.get, names)
        assert old["same"] is new["same"]


def test_a_crowded_directory_is_swept_too_but_not_at_each_write(tmp_path, monkeypatch):
    for number in range(60):
        (tmp_path / str(number)).touch()
    files.write_atomically(tmp_path / "a", b"", durable=False)
    (abandoned := tmp_path / f"{files.PARTIAL_PREFIX}{os.getpid()}-0").touch()
    files.write_atomically(tmp_path / "a", b"", durable=False)
    assert abandoned.exists()
    clock = files.time.monotonic
    monkeypatch.setattr(files.time, "monotonic", lambda: clock() + 60)
    files.write_atomically(tmp_path / "a", b"", durable=False)
    assert not abandoned.exists()
