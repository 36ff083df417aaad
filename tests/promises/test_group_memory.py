"""A group of real agents: the canary, its memory, and what those who are held back say."""

import contextlib
import json
import signal

import pytest

from tests.fakes.etcd import Etcd
from tests.harness import Server, eventually
from tests.promises.web import TEMPLATE, Web, update

CHANGED = "pool drain, web change, pool rejoin"


@pytest.fixture
def join(tmp_path, sandbox):
    """Makes a member, which has yet to boot."""
    update(sandbox, "one")
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(Etcd())

        def join(name, **rollout):
            server = stack.enter_context(contextlib.closing(Server(tmp_path / name, name)))
            return Web(server, sandbox, rollout={"group": "web", "etcd": [etcd.url], **rollout})

        yield join


def booted(join, names, **rollout):
    members = [join(name, **rollout) for name in names]
    for member in members:
        member.once()
    return members


def record(member):
    return json.loads(member.server.run("rollout", "--json").stdout)


def waits(member):
    return member.once(timeout=0, expect=5) == ""


def stall(member):
    """It is killed half-way through the change, and so keeps its slot."""
    member.on("web change", "kill -9 $PPID; exit", once=True)
    member.once(expect=-signal.SIGKILL)


def test_the_canary_is_alone_for_its_watch_and_then_the_group_ramps_up(join, sandbox):
    a, b, c, d = booted(join, "abcd", at_once=3)
    a.configure(health={"within": 0.001, "watch_for": 600})
    update(sandbox, "two")
    canary = a.server.start("--once")
    eventually(lambda: a.server.status()["phase"] == "watching")
    eventually(lambda: record(b)["holders"][0]["phase"] == "watching")
    assert (waits(b), a.heard, a.stands()) == (True, "", ("watching", "two", 5))
    assert b.stands() == ("waiting", "one", 5)
    canary.kill()
    a.configure(health={"within": 0.001})
    assert (a.once(), a.heard) == (CHANGED, "SUCCESS")

    stall(b)
    stall(c)
    assert waits(d)
    shown = d.server.run("rollout").stdout
    assert "passed by 1 server" in shown and "applying" in shown
    b.once()
    assert d.once() == CHANGED


def test_a_rejected_version_reaches_no_other_member_old_or_new(join, sandbox):
    a, b = booted(join, "ab")
    update(sandbox, "bad")
    bad = sandbox.metadata
    a.once(expect=1)
    assert waits(b)
    update(sandbox, "one")
    assert a.once() == ""
    assert record(a)["holders"] == []

    sandbox.metadata, new = bad, join("c")  # The revert has yet to reach these.
    assert waits(b) and waits(new)
    assert not new.server.path("/etc/web.conf").exists()
    assert "a has rejected version" in b.server.run("rollout").stdout
    assert "a has rejected version" in new.server.run("status", expect=5).stdout
    assert "ended its verdict" in b.server.run("rollout", "release", "a").stdout
    assert b.once(expect=1).startswith("pool drain, web change")


@pytest.mark.slow
def test_one_who_is_held_back_tells_the_stack_who_rejected_what(join, sandbox):
    a, b = booted(join, "ab")
    update(sandbox, "bad")
    a.once(expect=1)
    assert b.once(timeout=30, expect=1) == ""
    assert b.heard.startswith("this server is held back, because a has rejected version")
    assert "health check up exited with status 1: bad" in b.heard
    assert b.stands() == ("waiting", "one", 1)
    update(sandbox, "two")
    a.once()
    assert (b.once(), b.heard) == (CHANGED, "SUCCESS")


def test_a_dead_holder_is_named_and_a_slow_one_is_not(join, sandbox):
    a, b = booted(join, "ab", fail_after=0.5)
    update(sandbox, "two")
    stall(a)
    assert b.once(expect=1) == ""
    assert "because a holds a slot" in b.heard and "silent" in b.heard
    a.on("web retry", "while [ ! -e go ]; do sleep 0.02; done")
    a.server.start("--once")
    spoken = set()
    eventually(lambda: spoken.add(record(b)["holders"][0]["spoke"]) or len(spoken) > 2)
    a.server.write("go", "")
    eventually(lambda: a.heard)
    assert (b.once(), b.heard) == (CHANGED, "SUCCESS")


def test_a_server_that_gives_its_turn_away_holds_no_slot(join, sandbox):
    a, b = booted(join, "ab")
    a.on("pool drain", "exit 75")
    update(sandbox, "two")
    a.once(timeout=0, expect=5)
    assert b.once(timeout=0) == CHANGED


def test_rollback_by_hand_halts_the_group(join, sandbox):
    a, b = booted(join, "ab")
    update(sandbox, "two")
    a.once()
    a.server.run("rollback", "--reason", "too slow")
    assert waits(b)
    assert [(v["by"], v["why"]) for v in record(b)["rejections"]] == [
        ("a", "it was rejected by hand: too slow")
    ]


def test_rollback_by_hand_says_when_the_group_has_not_heard(join, sandbox):
    [a] = booted(join, "a")
    update(sandbox, "two")
    a.once()
    a.configure(rollout={"group": "web", "etcd": [sandbox.origin]})
    assert "the group is not halted" in a.server.run("rollback", expect=3).stderr
    assert a.serving == "one"


def test_a_waiting_server_boots_whole_on_the_last_good_version(join, sandbox):
    a, b = join("a"), join("b")
    b.hook("60-start", "collectagent get web > started", on="boot, change")
    for member in (a, b):
        member.once()
    update(sandbox, "two")
    stall(a)
    assert waits(b)
    b.server.reboot()
    b.server.path("/etc/web.conf").unlink()
    b.server.write(TEMPLATE, "edited {{web}}")
    b.on("start boot", "exit 75", once=True)
    started = b.server.write("started", "")
    b.server.start()
    assert eventually(started.read_text) == "one\n"
    assert (b.trace(), b.server.path("/etc/web.conf").read_text()) == (
        "start boot, start retry",
        "one",
    )


def test_a_waiting_server_whose_state_is_damaged_still_waits(join, sandbox):
    a, b = booted(join, "ab")
    update(sandbox, "two")
    stall(a)
    assert waits(b)
    (b.server.state / "state.json").write_text("damaged")
    assert (b.once(timeout=0, expect=5), b.serving) == ("pool rejoin", "one")
    a.once()
    b.once()
    assert b.serving == "two"
