"""Promise 9 on real etcd, with a fault at each request that a real agent makes."""

import contextlib
import uuid

import pytest

from collectagent.config.settings import Rollout, Settings
from collectagent.core import group as rules
from collectagent.errors import Unavailable
from collectagent.rollout.stores import open_lock
from tests.harness import Server, eventually
from tests.interop.etcd import Cluster
from tests.rollout.group import Group, WatchedEtcd, strike_each_request
from tests.rollout.relay import forward


class WatchedCluster(WatchedEtcd):
    """Passes each request on to one member."""

    def __init__(self, directory, cluster, name):
        self.member = cluster.members[0]
        self.group = open_lock(Settings(), Rollout(etcd=tuple(cluster.urls), group=name), None)
        super().__init__(directory)

    @property
    def holders(self):
        def read():
            with contextlib.suppress(Unavailable):
                return [rules.Group.of(self.group.read().record).holders]

        return {holder.id: holder for holder in eventually(read, "a leader")[0]}

    def carry_out(self, request):
        return forward(request, self.member.url)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd"), 3) as cluster:
        yield cluster


@pytest.fixture
def group(sandbox, cluster, tmp_path):
    name = uuid.uuid4().hex
    with (
        WatchedCluster(tmp_path, cluster, name) as etcd,
        contextlib.closing(etcd.group),
        Group(sandbox, etcd, Server.forker) as group,
    ):
        group.rollout["group"] = name
        yield group


@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("killed before", "good"),
        ("killed after", "broken"),
        ("killed, and late", "good"),
        ("killed, and late", "broken"),
        ("reply lost", "good"),
    ],
)
def test_the_promise_holds_under_a_fault_at_each_request(group, fault, change):
    strike_each_request(group, fault, change)


def test_the_promise_holds_when_the_leader_dies_at_each_request(group, cluster):
    def kill_the_leader():
        cluster.start()
        leader = cluster.leader()
        group.etcd.member = next(member for member in cluster.members if member is not leader)
        leader.kill()

    try:
        strike_each_request(group, "none", "good", meanwhile=kill_the_leader)
    finally:
        cluster.start()
