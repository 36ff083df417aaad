"""The lock on real etcd."""

import contextlib
import signal
from pathlib import Path

import pytest
import trustme

from collectagent.errors import Unavailable
from tests.harness import eventually
from tests.interop import etcd as real
from tests.rollout import conftest as shared
from tests.rollout.contract import EMPTY, EtcdContract, crowd, failure, held_by, write
from tests.rollout.relay import Relay
from tests.rollout.released import MixedGroup

etcd, new_etcd = real.etcd, real.new_etcd
group, join, relay = shared.group, shared.join, shared.relay
LOGIN = {"user": real.USER, "password": real.PASSWORD}


class TestOnRealEtcd(EtcdContract, MixedGroup):
    pass


def problem(lock):
    return str(failure(write, lock, EMPTY))


def files_of(cluster):
    names = ("ca_certificate", "client_certificate", "client_key")
    return {name: Path(cluster.settings[name]) for name in names}


def test_a_crowd_outlives_the_leader_and_waits_without_a_majority(new_etcd, join):
    cluster = new_etcd(3, users=True)
    orders = [cluster.urls[n % 3 :] + cluster.urls[: n % 3] for n in range(9)]
    members = [join(*urls, timeout=2, **LOGIN) for urls in orders]
    leader = cluster.leader()
    crowd(members, rounds=4, midway=leader.kill)
    assert leader.process.poll() is not None

    first, leader = leader, cluster.leader()
    [follower] = set(cluster.members) - {first, leader}
    holder = join(follower.url, timeout=2, **LOGIN)
    before = write(holder, held_by("a"))
    leader.kill()
    with pytest.raises(Unavailable):  # A member left alone does not even answer a read.
        holder.read()
    eventually(lambda: "check that most of etcd's members are up" in problem(holder))
    with pytest.raises(Unavailable):
        holder.swap(before, EMPTY)
    cluster.start()
    assert holder.read() == before


def test_a_frozen_leader_is_passed_over_and_changes_nothing_when_it_thaws(new_etcd, join):
    cluster = new_etcd(3)
    leader = cluster.leader()
    lock = join(leader.url, *(url for url in cluster.urls if url != leader.url), timeout=2)
    seen = write(lock, held_by("a"))
    leader.process.send_signal(signal.SIGSTOP)
    lock.swap(seen, EMPTY)
    write(lock, held_by("b"))
    leader.process.send_signal(signal.SIGCONT)
    cluster.start()
    assert join(leader.url).read().record == held_by("b")


def test_certificates(new_etcd, join, tmp_path):
    cluster = new_etcd(tls=True)
    files = files_of(cluster)
    write(join(cluster.url, **files), EMPTY)
    assert "ca_certificate setting" in problem(join(cluster.url))
    assert "https:// in rollout.etcd" in problem(join(cluster.url.replace("https", "http")))
    assert "rollout.client_certificate" in problem(
        join(cluster.url, ca_certificate=files["ca_certificate"])
    )

    certificate, key = real.write_pair(trustme.CA().issue_cert("web.test"), tmp_path, "own")
    files.update(client_certificate=certificate, client_key=key)
    lock = join(cluster.url, **files, **LOGIN)
    assert "rollout.client_certificate" in problem(lock)
    real.write_pair(cluster.authority.issue_cert("web.test", common_name="web"), tmp_path, "own")
    write(lock, EMPTY)

    cluster.enable_users()
    assert "must have no common name" in problem(lock)
    real.write_pair(cluster.authority.issue_cert("web.test"), tmp_path, "own")
    write(lock, EMPTY)


def test_users(new_etcd, join):
    cluster = new_etcd()
    early = join(cluster.url, **LOGIN)
    write(early, EMPTY)
    cluster.enable_users()
    write(early, EMPTY)
    assert "set rollout.user" in problem(join(cluster.url))
    assert "check rollout.user" in problem(join(cluster.url, user=real.USER, password="wrong"))
    cluster.ctl("user", "revoke-role", real.USER, real.USER)
    assert "grant rollout.user readwrite" in problem(early)
    cluster.ctl("user", "grant-role", real.USER, real.USER)
    write(early, EMPTY)
    cluster.ctl("auth", "disable")
    write(early, EMPTY)


def test_a_token_that_expires_or_is_outdated_is_replaced(new_etcd, join, tmp_path):
    _, key = real.write_pair(trustme.CA().issue_cert("etcd.test"), tmp_path, "jwt")
    tokens = f"--auth-token=jwt,priv-key={key},sign-method=ES256,ttl=3s"
    cluster = new_etcd(users=True, flags=[tokens])
    with Relay(cluster.url) as relay:
        lock = join(relay.url, **LOGIN)
        write(lock, EMPTY)
        cluster.ctl("role", "add", "any-change-outdates-every-token")
        write(lock, EMPTY)
        relay.paths.clear()
        eventually(
            lambda: lock.read() and "/v3/auth/authenticate" in relay.paths,
            pause=0.2,
        )


def test_after_a_restore_a_member_reads_the_old_record_and_can_swap_it(new_etcd, join):
    cluster = new_etcd(users=True)
    write(join(cluster.url, **LOGIN), held_by("idle by now"))
    backup = cluster.back_up()
    for _ in range(10):
        write(join(cluster.url, **LOGIN), EMPTY)
    holder = join(cluster.url, timeout=1, **LOGIN)
    lost = write(holder, held_by("a"))
    cluster.restore(backup)
    with contextlib.suppress(Unavailable):  # Its token is from after the backup.
        holder.read()
    assert holder.swap(lost, EMPTY) is None
    assert holder.read().record == held_by("idle by now")
    write(holder, held_by("idle by now", "a"))


def test_an_etcd_without_its_gateway_is_named(new_etcd, join):
    cluster = new_etcd(flags=["--enable-grpc-gateway=false"])
    assert "enable-grpc-gateway" in problem(join(cluster.url))


def test_a_full_database_is_named(new_etcd, join):
    cluster = new_etcd(flags=["--quota-backend-bytes=1"])
    assert "compact and defragment" in problem(join(cluster.url))
