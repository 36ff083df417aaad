import json
from contextlib import closing

import pytest

from tests.fakes.messages import HANG_UP
from tests.rollout.others import Others


@pytest.fixture
def member(bare_server, etcd, group):
    bare_server.configure(rollout={"etcd": etcd.url, "group": group, "at_once": 3})
    return bare_server


def test_it_shows_the_holders_and_frees_one(member, etcd, group):
    assert member.run("rollout").stdout == f"group {group}: 0 of 3 slots taken\n"
    with closing(Others(etcd.url, group, 3)) as one, closing(Others(etcd.url, group, 2)) as two:
        one.take("server-1", "hook 20-web", version="v2", phase="applying")
        two.take("gone", "exit 1\n\x1b[2J", failed=True, blame={"v1": "it gave 502"})
    head, own, spoke, other, _, version, verdict = member.run("rollout").stdout.splitlines()
    assert spoke.startswith("    applying, and last spoke ")
    assert version == "version v2: passed by 0 servers"
    assert verdict == "gone has rejected version v1: it gave 502"
    assert head.endswith("2 of 2 slots taken (at_once is 3 here, but a holder's is 2)")
    assert own.startswith("  this server: server-1 holds a slot since 20")
    assert other.endswith(r"UTC and has failed: exit 1 | \x1b[2J")

    assert "freed the slot of gone" in member.run("rollout", "release", "-v", "gone").stdout
    assert "-a holds no slot" in member.run("rollout", "release", "--", "-a", expect=2).stderr
    shown = json.loads(member.run("rollout", "--json").stdout)
    assert all(shown["holders"][0].pop(key).endswith("Z") for key in ("since", "spoke"))
    assert [shown["holders"][0].pop(key) for key in ("version", "phase")] == ["v2", "applying"]
    assert shown == {
        "group": group,
        "at_once": 3,
        "instance": "server-1",
        "version": "v2",
        "passed": 0,
        "rejections": [],
        "holders": [{"id": "server-1", "doing": "hook 20-web", "failed": False, "at_once": 3}],
    }


def test_an_outage_is_no_release(member, etcd):
    etcd.failure = HANG_UP
    done = member.run("rollout", "release", "gone", expect=3)
    assert done.stdout == ""
    assert "cannot use etcd" in done.stderr


def test_release_needs_an_id(member, etcd):
    assert "needs a holder's id" in member.run("rollout", "release", "", expect=2).stderr
    assert "'free' is not expected" in member.run("rollout", "free", "a", expect=2).stderr
    assert etcd.requests == 0


def test_the_group_may_come_from_polled_metadata(server, sandbox, etcd):
    assert "this server is in no group" in server.run("rollout", expect=2).stderr
    rollout = {"etcd": [etcd.url], "group": "web"}
    sandbox.metadata = {"os-collect-config": {**sandbox.block(), "rollout": rollout}}
    server.once()
    assert server.run("rollout").stdout == "group web: 0 of 1 slots taken\n"
