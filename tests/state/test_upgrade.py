"""The state of every released format opens whole, and its server carries on."""

import contextlib
import dataclasses
import itertools
import json
import shutil
import signal

import pytest

from collectagent.core import records
from collectagent.state.layout import state_from_json
from collectagent.state.store import Store
from collectagent.state.upgrade import FORMAT
from tests import releases
from tests.fakes.etcd import Etcd
from tests.promises import faults
from tests.promises.looks import contents, lines
from tests.rollout.others import Others
from tests.state import half_way, in_a_group

FORMATS = range(1, FORMAT + 1)


@pytest.fixture
def stack():
    with Etcd() as etcd, contextlib.closing(half_way.Stack(etcd)) as stack:
        stack.metadata = half_way.metadata(81, "done", "unsent")
        yield stack


@pytest.fixture
def release(tmp_path):
    """Gives the command of a release."""
    return lambda commit: releases.extracted(commit, tmp_path / commit) / "command"


def inherit(server, stack, number):
    shutil.rmtree(server.state, ignore_errors=True)
    shutil.copytree(half_way.RELEASED / f"format-{number}", server.state)
    half_way.furnish(server, stack)
    server.write("/etc/app.conf", "port = 81\n")
    for name in ("runs", "mended"):
        server.path(name).unlink(missing_ok=True)
    stack.signals.clear()


def said(stack):
    return {(name, body.get("Status", body.get("deploy_stdout"))) for name, body in stack.signals}


@pytest.mark.parametrize("number", FORMATS)
def test_it_opens_whole_and_looking_changes_nothing(bare_server, stack, number):
    inherit(bare_server, stack, number)
    before = contents(bare_server.state)
    state = Store(bare_server.state, writable=False).load()
    assert state.steps == ["templates", "hook 10-reload", "hook 20-picky"]
    assert state.cursors["hook 10-reload"].output == "reloaded\n"
    assert state.cursors["hook 20-picky"].error == "exited with status 1"

    status = bare_server.status()
    assert [d["status"] for d in status["deployments"]] == ["done", "pending"]
    assert [(s["status"], s["detail"][:7]) for s in status["signals"]] == [("pending", "FAILURE")]
    assert bare_server.run("get", "port").stdout == "81\n"
    assert "  - port: 80\n  + port: 81\n" in bare_server.run("diff").stdout
    assert contents(bare_server.state) == before


@pytest.mark.parametrize("number", FORMATS)
def test_a_server_left_half_way_carries_on_with_nothing_repeated_or_lost(
    bare_server, stack, number
):
    inherit(bare_server, stack, number)
    file = bare_server.path("/etc/app.conf").stat().st_ino
    assert lines(bare_server.once(expect=1).stderr, "warning") == []
    assert said(stack) == {("Handle", "FAILURE"), ("unsent", "unsent has run\n")}

    bare_server.write("mended", "")
    bare_server.once()
    change = {"path": "port", "kind": "changed", "old": 80, "new": 81}
    assert bare_server.runs == [["20-picky", "retry", [change]]] * 2
    assert [stack.signals[-1][1][key] for key in ("Status", "Data")] == ["SUCCESS", "reloaded\n"]
    assert len(stack.signals) == 3
    assert not bare_server.path("deployed").exists()
    assert bare_server.path("/etc/app.conf").stat().st_ino == file
    assert json.loads((bare_server.state / "state.json").read_bytes())["format"] == FORMAT


@pytest.mark.parametrize("side", ["before", pytest.param("after", marks=pytest.mark.slow)])
def test_an_upgrade_survives_a_kill_at_any_write(bare_server, stack, side):
    for count in itertools.count():
        inherit(bare_server, stack, 1)
        bare_server.write("mended", "")
        fault = ("kill", count, side, faults.LASTING[:3])
        if bare_server.once(fault=fault, expect=None).returncode != -signal.SIGKILL:
            break
        assert lines(bare_server.once().stderr, "warning") == []
        assert set(bare_server.ran) == {"20-picky"}
        assert {("Handle", "SUCCESS"), ("unsent", "unsent has run\n")} <= said(stack)
        assert not bare_server.path("deployed").exists()
    assert count > 5


@pytest.mark.parametrize("commit", ["a693ee8", "22e99f4"])
def test_an_upgrade_sees_drift_and_neither_rewrites_nor_restarts(
    bare_server, stack, release, commit
):
    half_way.furnish(bare_server, stack)
    stack.metadata = half_way.metadata(80)
    bare_server.once(command=release(commit))
    bare_server.path("runs").unlink()
    edited = bare_server.write("/etc/app.conf", "port = 82\n")
    bare_server.once()
    assert (bare_server.ran, edited.read_text()) == ([], "port = 82\n")
    assert "/etc/app.conf has drifted" in bare_server.run("status").stdout


# What runs, what the server then serves, and what the stack hears.
IN_A_GROUP = {
    "waiting": (["10-before change", "20-restart change"], "81", "SUCCESS"),
    "holding": (["20-restart retry"], "81", "SUCCESS"),
    "rolling-back": (["20-restart rollback"], "80", "FAILURE"),
}


def finish(server, stack, name, **options):
    if name == "waiting":
        Others(stack.etcd.url, "web").free("other")
    return server.once(**{"expect": int(name == "rolling-back"), **options})


def assert_finished(server, stack, name):
    _, port, outcome = IN_A_GROUP[name]
    assert [server.path(file).read_text() for file in ("serving", "/etc/app.conf")] == [port] * 2
    assert {body["Status"] for _, body in stack.signals} == {outcome}
    holders = json.loads(server.run("rollout", "--json", expect=None).stdout)["holders"]
    assert [holder["failed"] for holder in holders] == [True] * (outcome == "FAILURE")


@pytest.mark.parametrize("number", FORMATS[1:])
@pytest.mark.parametrize("name", IN_A_GROUP)
def test_the_stored_state_of_a_member_opens_whole(bare_server, stack, name, number):
    in_a_group.inherit(bare_server, stack, name, number)
    assert bare_server.run("get", "port").stdout == ("81\n" if name == "holding" else "80\n")
    assert "damaged" not in finish(bare_server, stack, name).stderr
    assert_finished(bare_server, stack, name)


@pytest.mark.parametrize("name", IN_A_GROUP)
def test_a_member_that_is_upgraded_repeats_and_loses_nothing(bare_server, stack, release, name):
    """In place, since a copy of the state takes its templates for edited."""
    in_a_group.leave(bare_server, stack, name, release("22e99f4"))
    if name == "waiting":
        assert "other holds a slot" in bare_server.once(timeout=0, expect=5).stderr
        assert (bare_server.ran, stack.signals) == ([], [])
    assert "damaged" not in finish(bare_server, stack, name).stderr
    assert [f"{hook} {reason}" for hook, reason, _ in bare_server.runs] == IN_A_GROUP[name][0]
    assert_finished(bare_server, stack, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", IN_A_GROUP)
def test_a_members_upgrade_survives_a_kill_at_any_write(bare_server, stack, name):
    for count in itertools.count():
        in_a_group.inherit(bare_server, stack, name, 2)
        fault = ("kill", count, "after", faults.LASTING[:3])
        if finish(bare_server, stack, name, fault=fault, expect=None).returncode != -signal.SIGKILL:
            break
        assert "damaged" not in finish(bare_server, stack, name).stderr
        assert_finished(bare_server, stack, name)
    assert count > 5


def test_the_first_change_after_an_upgrade_has_a_version_to_go_back_to(tmp_path):
    stored = json.loads((half_way.RELEASED / "format-1/state.json").read_bytes())
    old = stored["content"]
    store = Store(tmp_path)

    def upgraded():
        data = store.disk.seal(old).replace(b'"format":%d' % FORMAT, b'"format":1')
        return store.disk.unseal("state.json", data, state_from_json)

    assert upgraded().good is None
    dict(old["cursors"])["20-picky"]["status"] = "applied"
    good = upgraded().good
    assert (good.data.snapshot, list(good.templates.files)) == (old["snapshot"], ["/etc/app.conf"])


def test_the_stored_fields_are_those_of_this_format():
    """A change here is a new format, with an entry in upgrade.py and a fixture."""
    kinds = [kind for kind in vars(records).values() if isinstance(kind, type)]
    fields = {
        kind.__name__: [*getattr(kind, "_fields", ())] or [f.name for f in dataclasses.fields(kind)]
        for kind in kinds
        if kind.__module__ == records.__name__
    }
    assert fields == json.loads((half_way.RELEASED / f"fields-{FORMAT}.json").read_text())
