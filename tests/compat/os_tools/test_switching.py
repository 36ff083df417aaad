"""Taking over a cache that the original has left, and handing one back."""

import shutil

import pytest

from tests.compat.os_tools.old_server import CACHE
from tests.fakes.messages import Reply


@pytest.mark.parametrize(("applied", "runs"), [({"a": 1}, 0), ({"a": 0}, 1)])
def test_the_first_poll_runs_the_command_only_for_what_the_original_had_not_applied(
    old, sandbox, applied, runs
):
    sandbox.metadata = {"a": 1}
    old.leave_as_the_original_would(cfn=applied)
    old.once()
    assert len(old.calls) == runs
    assert old.server.status()["converged"]


def test_what_the_original_did_in_between_is_neither_repeated_nor_missed(old, sandbox):
    old.once()
    sandbox.metadata = {"a": 1}
    old.leave_as_the_original_would(cfn={"a": 1})
    old.once()
    assert len(old.calls) == 1
    old.leave_as_the_original_would(cfn={"a": 2})
    old.once()
    assert len(old.calls) == 2


@pytest.mark.parametrize("damage", ["emptied", "cfn.json.last", "os_config_files.json"])
def test_an_emptied_or_damaged_cache_is_filled_again(old, sandbox, damage):
    old.once()
    shutil.rmtree(old.cache) if damage == "emptied" else old.write(f"{CACHE}/{damage}", "[")
    old.once()
    assert (len(old.calls), old.cached("cfn.json.last")) == (2, {})


def test_another_server_inherits_nothing(old):
    old.once()
    old.write("/var/lib/cloud/data/instance-id", "server-2")
    old.once()
    assert len(old.calls) == 2


def test_the_originals_ec2_data_lasts_until_the_next_boot(old, sandbox):
    url = f"{sandbox.origin}/latest/meta-data"
    old.configure({"collectors": ["ec2"], "ec2": {"metadata_url": url}})
    old.leave_as_the_original_would(ec2={"instance-id": "stale"})
    old.once()
    assert (old.calls, sandbox.requests) == ([], [])
    old.server.reboot()
    sandbox.intercept = lambda request, _: Reply(
        200, b"instance-id" if request.path[-1] == "/" else b"new"
    )
    old.once()
    assert old.cached("ec2.json") == {"instance-id": "new"}


def test_the_last_message_that_the_original_popped_stands_until_the_next(old, sandbox):
    block = sandbox.block("zaqar")
    old.configure(block)
    old.leave_as_the_original_would(zaqar={"os-collect-config": block})
    old.once()
    assert old.calls == []
    assert old.server.status()["converged"]
    sandbox.metadata = {"a": 1}
    sandbox.publish()
    old.once()
    assert (old.calls, old.cached("zaqar.json")) == ([["zaqar.json"]], {"a": 1})


def test_a_removal_that_failed_is_not_taken_for_the_originals_work(old):
    local = old.write(f"{CACHE}/local-data/a", "{}")
    old.once()
    local.unlink()
    old.once("-c", "false", expect=1)
    old.once()
    assert old.calls == [["cfn.json", "a.json"], ["cfn.json"]]
