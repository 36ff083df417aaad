"""What a lock does on any store. Each store's test class supplies the fixture `connect`."""

import base64
import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from collectagent.errors import Unavailable
from tests.harness import PATIENCE, eventually

EMPTY = {"holders": {}, "memory": {}}
TOO_BIG = json.dumps({"doing": "x" * 20_000}).encode()


def held_by(*members, **memory):
    return {"holders": {member: {"doing": "work"} for member in members}, "memory": memory}


def write(lock, record):
    written = lock.swap(lock.read(), record)
    assert written is not None
    return written


def failure(call, *arguments):
    with pytest.raises(Unavailable) as caught:
        call(*arguments)
    return caught.value


def crowd(locks, rounds, midway=lambda: None):
    """Each member adds its mark to the record `rounds` times. A lost update would lose a mark."""
    marks, guard = [], threading.Lock()

    def add(lock, mark):
        try:
            seen = lock.read()
            return lock.swap(seen, held_by(**{**seen.record["memory"], mark: True}))
        except Unavailable:
            return None

    def work(name, lock):
        for mark in (f"{name}-{number}" for number in range(rounds)):
            eventually(lambda mark=mark: add(lock, mark), "a swap")
            with guard:
                marks.append(mark)
                is_midway = len(marks) == len(locks) * rounds // 2
            if is_midway:
                midway()

    with ThreadPoolExecutor(len(locks)) as pool:
        list(pool.map(work, range(len(locks)), locks))
    assert sorted(locks[0].read().record["memory"]) == sorted(marks)


class Contract:
    def test_a_new_group_is_empty_and_has_no_tag(self, connect):
        assert connect().read() == (EMPTY, None)

    def test_every_member_reads_what_was_written(self, connect):
        one, other = connect(), connect()
        for record in (held_by("a", "b", passed=["é", 1.5, None]), held_by("b", x={}), EMPTY):
            written = write(one, record)
            assert written.record == record
            assert written.tag is not None
            assert other.read() == written

    def test_what_a_swap_returns_serves_for_the_next(self, connect):
        lock = connect()
        assert lock.swap(write(lock, held_by("a")), held_by("b")).record == held_by("b")

    @pytest.mark.parametrize("start", [None, EMPTY, held_by("a")])
    def test_any_swap_voids_what_was_seen_before_it(self, connect, start):
        slow, quick = connect(), connect()
        if start:
            write(quick, start)
        seen = slow.read()
        written = write(quick, seen.record)
        assert slow.swap(seen, held_by("slow")) is None
        assert slow.read() == written

    def test_a_record_that_has_come_back_has_still_changed(self, connect):
        lock = connect()
        first = write(lock, held_by("a"))
        write(lock, EMPTY)
        write(lock, held_by("a"))
        assert lock.swap(first, EMPTY) is None

    def test_names_are_text(self, connect):
        record = held_by("a", "a/b", "../turn", "turn", "memory", "%61", "é \n\0", "\udcff")
        write(connect(), record)
        assert connect().read().record == record

    def test_a_record_may_be_changed_in_place(self, connect):
        lock = connect()
        seen = write(lock, held_by("a", "b"))
        seen.record["holders"]["a"]["doing"] = "more"
        del seen.record["holders"]["b"]
        assert lock.read().record == held_by("a", "b")
        lock.swap(seen, seen.record)
        assert lock.read().record["holders"] == {"a": {"doing": "more"}}

    def test_a_closed_lock_connects_again(self, connect):
        lock = connect()
        seen = write(lock, held_by("a"))
        lock.close()
        assert lock.swap(seen, EMPTY)

    def test_a_crowd_loses_no_update(self, connect):
        crowd([connect() for _ in range(6)], rounds=3)


class ServerContract(Contract):
    """For a store behind a network. `connect` also takes a URL and a group's name."""

    def test_groups_are_apart_whatever_their_names(self, connect, group):
        tails = ["", "0", "/", "%2F", "/holders", "/holders/a", "/../x", " é\U0001f600", "?a#b"]
        for tail in tails:
            lock = connect(group=group + tail)
            assert lock.read() == (EMPTY, None)
            write(lock, held_by(tail))

    def test_a_read_and_a_swap_are_one_request_each(self, connect, relay):
        lock = connect(relay.url)
        write(lock, held_by("a"))
        relay.paths.clear()
        write(lock, EMPTY)
        assert len(relay.paths) == 2

    def test_a_swap_whose_reply_is_lost_fails_and_has_happened(self, connect, relay):
        lock = connect(relay.url)
        seen = write(lock, EMPTY)
        relay.on_write = relay.lose_reply
        assert "closed the connection" in str(failure(lock.swap, seen, held_by("a")))
        assert lock.read().record == held_by("a")

    def test_a_swap_that_arrives_late_does_nothing(self, connect, relay):
        lock = connect(relay.url)
        seen = write(lock, EMPTY)
        relay.on_write = relay.delay
        failure(lock.swap, seen, held_by("a"))
        written = write(connect(), EMPTY)
        relay.deliver_delayed()
        assert lock.read() == written


class EtcdContract(ServerContract):
    @pytest.fixture
    def connect(self, etcd, join):
        return lambda url=etcd.url, **settings: join(url, **settings)

    @pytest.fixture
    def put(self, etcd, group):
        """Writes one key of the group's, as a person or an older agent does."""

        def put(key, value):
            pair = {"key": f"/collectagent/rollout/{group}/{key}".encode(), "value": value}
            body = json.dumps({name: base64.b64encode(raw).decode() for name, raw in pair.items()})
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(f"{etcd.url}/v3/kv/put", body.encode(), PATIENCE).close()

        return put

    @pytest.mark.parametrize("entry", [b"", b"\xff", b"[]", TOO_BIG], ids=len)
    def test_an_unreadable_holder_counts_and_is_left_alone(self, connect, put, group, entry):
        put("holders/odd", entry)
        lock = connect()
        seen = lock.read()
        assert seen.record["holders"] == {"odd": {}}
        written = lock.swap(seen, {**seen.record, "memory": {"new": 1}})
        assert written.tag[f"/collectagent/rollout/{group}/holders/odd"].value == entry
        assert lock.swap(written, EMPTY).record == EMPTY

    def test_a_holder_that_speaks_without_moving_the_turn_is_a_change(self, connect, put):
        lock = connect()
        seen = write(lock, held_by("old"))
        put("holders/old", b'{"failed": true}')
        assert lock.swap(seen, held_by("old", "new")) is None

    def test_unreadable_memory_is_not_forgotten_in_silence(self, connect, put):
        put("memory", b"{")
        error = failure(connect().read)
        assert error.final
        assert "/memory in etcd is not valid JSON" in str(error)
