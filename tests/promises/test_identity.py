"""Whose state this is: after a snapshot, a rebuild or a rotation."""

import contextlib
import shutil

import pytest

from tests.harness import deployment
from tests.promises.forker import ForkingServer
from tests.promises.looks import contents, heard, out_of_order

INSTANCE_ID = "/var/lib/cloud/data/instance-id"


def test_a_server_booted_from_a_snapshot_starts_afresh_and_sends_none_of_the_others_signals(
    server, sandbox
):
    server.hook("10-app")
    sandbox.metadata = {
        "only_the_original": "had this",
        "completion-handle": sandbox.new_handle(),
        "deployments": [deployment(sandbox, "setup", "true")],
    }
    out_of_order(sandbox, signals=True)
    server.once("--handle", sandbox.new_handle(), timeout=0, expect=4)
    server.run("signal", "--handle", sandbox.new_handle(), "--timeout", 0, expect=4)
    assert len(list(server.state.glob("outbox/*"))) == 4

    server.write(INSTANCE_ID, "server-2")
    server.reboot()
    server.boot(sandbox.block())
    out_of_order(sandbox, polls=True)
    assert "starting afresh" in server.once(timeout=0, expect=3).stderr
    assert (sandbox.signals, server.ran) == ([], ["10-app"])

    out_of_order(sandbox)
    sandbox.metadata = {"completion-handle": (own := sandbox.new_handle())}
    server.once()
    assert [(signal.handle, signal.id) for signal in sandbox.signals] == [(own, "server-2")]
    assert server.runs[1] == ["10-app", "first", []]
    assert not any(b"had this" in content for content in contents(server.state).values())


@pytest.mark.parametrize(("instance", "status"), [("server-2", 3), ("iid-datasource-none", 0)])
def test_before_its_first_poll_a_snapshot_shows_none_of_the_others_data(
    server, sandbox, instance, status
):
    sandbox.metadata = {"name": "the original"}
    server.once()
    server.write(INSTANCE_ID, instance)  # A placeholder says nothing about whose disk it is.
    assert ("the original" in server.run("get", expect=status).stdout) == (status == 0)
    server.run("status", expect=status)


def test_a_snapshot_with_damaged_state_does_not_poll_with_the_others_key(server, sandbox):
    boot_key, boot_block = next(iter(sandbox.keys)), sandbox.block()
    sandbox.keys = {**sandbox.keys, "the-originals": "secret"}
    sandbox.metadata = {"os-collect-config": sandbox.block()}
    server.once()
    server.write(INSTANCE_ID, "server-2")
    server.boot(boot_block)
    (server.state / "state.json").unlink()
    sandbox.metadata = {}
    sandbox.requests.clear()
    server.once()
    assert {request.query["AWSAccessKeyId"] for request in sandbox.requests} == {boot_key}


def test_servers_that_share_a_handle_have_ids_of_their_own(sandbox, forker, tmp_path):
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    for uuid in ("aaaa-1", "aaaa-2"):
        with contextlib.closing(ForkingServer(tmp_path / uuid, forker)) as server:
            server.write(INSTANCE_ID, "iid-datasource-none")  # As on every server of an image.
            server.write("/sys/class/dmi/id/product_uuid", uuid)
            server.boot(sandbox.block())
            server.once()
    assert [signal.id for signal in sandbox.signals] == ["aaaa-1", "aaaa-2"]


@pytest.mark.parametrize("state", ["preserved", "lost"])
@pytest.mark.parametrize("mark", ["/etc/machine-id", "/var/lib/cloud/instance/sem/consume_data"])
def test_a_rebuilt_server_runs_its_hooks_again_and_signals_under_the_same_id(
    server, sandbox, mark, state
):
    server.write(mark, "the first disk")
    server.write("/etc/collectagent/templates/etc/app.conf", "{{port}}")
    server.hook("10-app")
    sandbox.metadata = {"port": 1, "completion-handle": sandbox.new_handle()}
    server.once()

    server.write(mark, "the second disk")
    server.path("/etc/app.conf").unlink()
    if state == "lost":
        shutil.rmtree(server.state)
    server.run("status", expect=3)
    server.once()
    server.once()
    assert server.runs == [server.runs[0]] * 2
    assert server.path("/etc/app.conf").read_text() == "1"
    assert [(signal.success, signal.id) for signal in sandbox.signals] == [(True, "server-1")] * 2


def test_damaged_state_does_not_lose_a_rotated_key(server, sandbox):
    sandbox.keys = {**sandbox.keys, "new": "new-secret"}
    sandbox.metadata = {"os-collect-config": sandbox.block()}
    server.once()
    sandbox.keys = {"new": "new-secret"}
    sandbox.metadata = {**sandbox.metadata, "completion-handle": sandbox.new_handle()}
    (server.state / "state.json").write_bytes(b"")
    server.once(timeout=0)
    assert heard(sandbox) == ["SUCCESS"]
