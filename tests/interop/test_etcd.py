"""The semaphore on real etcd."""

import contextlib
import signal
from pathlib import Path

import pytest
import trustme

from collectagent.errors import Unavailable
from tests.harness import eventually
from tests.interop import etcd as real
from tests.rollout import conftest as shared
from tests.rollout.contract import Contract, crowd, ids
from tests.rollout.relay import Relay

etcd, new_etcd = real.etcd, real.new_etcd
group, join, relay = shared.group, shared.join, shared.relay
LOGIN = {"user": real.USER, "password": real.PASSWORD}


class TestOnRealEtcd(Contract):
    pass


def problem(semaphore):
    with pytest.raises(Unavailable) as caught:
        semaphore.take("a", "")
    return str(caught.value)


def files_of(cluster):
    names = ("ca_certificate", "client_certificate", "client_key")
    return {name: Path(cluster.settings[name]) for name in names}


def test_a_crowd_outlives_the_leader_and_waits_without_a_majority(new_etcd, join):
    cluster = new_etcd(3, users=True)
    orders = [cluster.urls[n % 3 :] + cluster.urls[: n % 3] for n in range(9)]
    members = [join(*urls, at_once=2, timeout=2, **LOGIN) for urls in orders]
    leader = cluster.leader()
    assert crowd(members, rounds=4, midway=leader.kill) <= 2
    assert leader.process.poll() is not None

    first, leader = leader, cluster.leader()
    [follower] = set(cluster.members) - {first, leader}
    holder = join(follower.url, timeout=2, **LOGIN)
    before = holder.take("a", "working")
    leader.kill()
    with pytest.raises(Unavailable):  # Not even a holder hears "yes" from a member left alone.
        holder.take("a", "working")
    eventually(lambda: "check that most of etcd's members are up" in problem(holder))
    with pytest.raises(Unavailable):
        holder.free("a")
    cluster.start()
    assert holder.take("a", "working") == before


def test_a_frozen_leader_is_passed_over_and_changes_nothing_when_it_thaws(new_etcd, join):
    cluster = new_etcd(3)
    leader = cluster.leader()
    semaphore = join(leader.url, *(url for url in cluster.urls if url != leader.url), timeout=2)
    semaphore.take("a", "")
    leader.process.send_signal(signal.SIGSTOP)
    assert semaphore.free("a")
    assert semaphore.take("b", "").taken
    leader.process.send_signal(signal.SIGCONT)
    cluster.start()
    assert ids(join(leader.url).holders()) == ["b"]


def test_certificates(new_etcd, join, tmp_path):
    cluster = new_etcd(tls=True)
    files = files_of(cluster)
    assert join(cluster.url, **files).take("a", "").taken
    assert "ca_certificate setting" in problem(join(cluster.url))
    assert "https:// in rollout.etcd" in problem(join(cluster.url.replace("https", "http")))
    assert "rollout.client_certificate" in problem(
        join(cluster.url, ca_certificate=files["ca_certificate"])
    )

    certificate, key = real.write_pair(trustme.CA().issue_cert("web.test"), tmp_path, "own")
    files.update(client_certificate=certificate, client_key=key)
    semaphore = join(cluster.url, **files, **LOGIN)
    assert "rollout.client_certificate" in problem(semaphore)
    real.write_pair(cluster.authority.issue_cert("web.test", common_name="web"), tmp_path, "own")
    assert semaphore.take("a", "renewed, with no restart").taken

    cluster.enable_users()
    assert "must have no common name" in problem(semaphore)
    real.write_pair(cluster.authority.issue_cert("web.test"), tmp_path, "own")
    assert semaphore.free("a")


def test_users(new_etcd, join):
    cluster = new_etcd()
    early = join(cluster.url, **LOGIN)
    assert early.take("a", "before etcd wants a password").taken
    cluster.enable_users()
    assert early.take("a", "after").taken
    assert "set rollout.user" in problem(join(cluster.url))
    assert "check rollout.user" in problem(join(cluster.url, user=real.USER, password="wrong"))
    cluster.ctl("user", "revoke-role", real.USER, real.USER)
    assert "grant rollout.user readwrite" in problem(early)
    cluster.ctl("user", "grant-role", real.USER, real.USER)
    assert early.take("a", "granted again").taken
    cluster.ctl("auth", "disable")
    assert early.free("a")


def test_a_token_that_expires_or_is_outdated_is_replaced(new_etcd, join, tmp_path):
    _, key = real.write_pair(trustme.CA().issue_cert("etcd.test"), tmp_path, "jwt")
    tokens = f"--auth-token=jwt,priv-key={key},sign-method=ES256,ttl=3s"
    cluster = new_etcd(users=True, flags=[tokens])
    with Relay(cluster.url) as relay:
        semaphore = join(relay.url, **LOGIN)
        semaphore.take("a", "")
        cluster.ctl("role", "add", "any-change-outdates-every-token")
        assert semaphore.take("a", "").taken
        relay.paths.clear()
        eventually(
            lambda: semaphore.take("a", "").taken and "/v3/auth/authenticate" in relay.paths,
            pause=0.2,
        )


def test_after_a_restore_a_holder_takes_its_slot_again(new_etcd, join):
    cluster = new_etcd(users=True)
    join(cluster.url, at_once=2, **LOGIN).take("idle by now", "")
    backup = cluster.back_up()
    for _ in range(10):
        join(cluster.url, **LOGIN).free("idle by now")
    holder = join(cluster.url, at_once=2, timeout=1, **LOGIN)
    holder.take("a", "broken", failed=True)
    cluster.restore(backup)
    with contextlib.suppress(Unavailable):  # Its token is from after the backup.
        holder.holders()
    assert ids(holder.take("a", "broken", failed=True).holders) == ["idle by now", "a"]


def test_an_etcd_without_its_gateway_is_named(new_etcd, join):
    cluster = new_etcd(flags=["--enable-grpc-gateway=false"])
    assert "enable-grpc-gateway" in problem(join(cluster.url))


def test_a_full_database_is_named(new_etcd, join):
    cluster = new_etcd(flags=["--quota-backend-bytes=1"])
    assert "compact and defragment" in problem(join(cluster.url))
