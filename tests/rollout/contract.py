"""What the semaphore does on any etcd. The stand-in and the real one both run these."""

import base64
import json
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from collectagent.errors import Unavailable
from tests.harness import PATIENCE, eventually


def ids(holders):
    return [holder.id for holder in holders]


def put(etcd, key, value):
    body = {"key": base64.b64encode(key).decode(), "value": base64.b64encode(value).decode()}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(f"{etcd.url}/v3/kv/put", json.dumps(body).encode(), PATIENCE).close()


def insist(call, *arguments):
    """As the agent does: again, until etcd has answered."""

    def attempt():
        try:
            return [call(*arguments)]
        except Unavailable:
            return None

    return eventually(attempt, "etcd to answer")[0]


def crowd(semaphores, rounds, midway=lambda: None):
    """Each member takes and frees a slot `rounds` times. Returns the most that held one at once."""
    inside, counts, lock = set(), [], threading.Lock()

    def work(name, semaphore):
        for _ in range(rounds):
            eventually(lambda: insist(semaphore.take, name, "working").taken, "a slot")
            with lock:
                inside.add(name)
                counts.append(len(inside))
                is_midway = len(counts) == len(semaphores) * rounds // 2
            if is_midway:
                midway()
            counts_in_etcd.append(len(insist(semaphore.take, name, "checking").holders))
            inside.remove(name)
            insist(semaphore.free, name)

    counts_in_etcd = []
    with ThreadPoolExecutor(len(semaphores)) as pool:
        list(pool.map(work, map(str, range(len(semaphores))), semaphores))
    assert insist(semaphores[0].holders) == ()
    return max(counts + counts_in_etcd)


class Contract:
    def test_a_full_group_waits_for_a_release(self, etcd, join):
        semaphore = join(etcd.url, at_once=2)
        assert semaphore.holders() == ()
        before = time.time()
        assert semaphore.take("b", "hook 20-web").taken
        assert ids(semaphore.take("a", "templates").holders) == ["b", "a"]
        taken, (first, _) = semaphore.take("c", "waiting")
        assert not taken
        assert first == ("b", first.since, "hook 20-web", False, 2)
        assert before <= first.since <= time.time()
        assert [semaphore.free("b"), semaphore.free("b")] == [True, False]
        assert semaphore.take("c", "its turn").taken
        assert ids(semaphore.holders()) == ["a", "c"]

    def test_a_holder_keeps_its_slot_and_its_time_across_a_crash(self, etcd, join):
        [before] = join(etcd.url).take("a", "working").holders
        turn = join(etcd.url).take("a", "nginx is down", failed=True)
        assert turn == (True, (before._replace(doing="nginx is down", failed=True),))
        assert join(etcd.url).holders() == turn.holders

    def test_waiting_and_repeating_are_one_read_each(self, relay, join):
        holder, waiter = join(relay.url), join(relay.url)
        holder.take("a", "working")
        relay.paths.clear()
        assert not waiter.take("b", "waiting").taken
        assert holder.take("a", "working").taken
        assert relay.paths == ["/v3/kv/range"] * 2
        assert holder.take("a", "checking").holders[0].doing == "checking"

    def test_a_holder_whose_slot_was_released_waits_like_any_other(self, etcd, join):
        holder, other = join(etcd.url), join(etcd.url)
        holder.take("a", "working")
        other.free("a")
        other.take("b", "working")
        assert not holder.take("a", "working").taken
        other.free("b")
        assert ids(holder.take("a", "working").holders) == ["a"]

    def test_the_smallest_at_once_wins(self, etcd, join):
        careful, bold = join(etcd.url, at_once=1), join(etcd.url, at_once=3)
        assert careful.take("a", "").taken
        assert not bold.take("b", "").taken
        careful.free("a")
        assert bold.take("b", "").taken
        assert not careful.take("a", "").taken
        assert bold.take("c", "").taken
        assert careful.take("b", "a holder is never put out").taken
        assert not bold.take("d", "").taken

    def test_names_are_text(self, etcd, join, group):
        tails = ["", "0", "/", "%2F", "/holders", "/holders/a", "/../x", " é\U0001f600"]
        names = ["a", "a/b", "../turn", "turn", "%61", "é \n\0", "\udcff"]
        groups = [join(etcd.url, group=group + tail, at_once=len(names)) for tail in tails]
        for semaphore in groups:
            assert semaphore.holders() == ()
            assert semaphore.take("a", "").taken
        assert all(groups[0].take(name, "").taken for name in names)
        assert sorted(ids(groups[0].holders())) == sorted(names)
        assert groups[0].free("a")
        assert sorted(ids(groups[0].holders())) == sorted(names[1:])
        assert all(ids(semaphore.holders()) == ["a"] for semaphore in groups[1:])

    @pytest.mark.parametrize("entry", [b"", b"\xff", b'{"since": "now"}'])
    def test_an_unreadable_entry_holds_one_slot(self, etcd, join, group, entry):
        put(etcd, f"/collectagent/rollout/{group}/holders/odd one".encode(), entry)
        taken, [holder] = join(etcd.url).take("a", "")
        assert not taken
        assert holder.description == "odd one holds a slot: its entry in etcd cannot be read"
        assert join(etcd.url, at_once=2).take("a", "").taken
        assert join(etcd.url).free("odd one")

    def test_a_race_for_the_last_slot_has_one_winner(self, etcd, relay, join):
        def overtake(deliver):
            join(etcd.url).take("quick", "")
            return deliver()

        relay.on_write = overtake
        taken, holders = join(relay.url).take("slow", "")
        assert (taken, ids(holders)) == (False, ["quick"])

    def test_a_lost_race_is_run_again_while_there_is_room(self, etcd, relay, join):
        def overtake(deliver):
            join(etcd.url, at_once=2).take("quick", "")
            return deliver()

        relay.on_write = overtake
        assert join(relay.url, at_once=2).take("slow", "").taken

    def test_a_release_that_loses_a_race_is_not_believed(self, etcd, relay, join):
        def overtake(deliver):
            relay.on_write = None
            join(etcd.url).take("a", "something new")
            return deliver()

        join(etcd.url).take("a", "")
        relay.on_write = overtake
        assert join(relay.url).free("a")
        assert join(etcd.url).holders() == ()

    def test_a_lost_reply_is_made_good_by_the_next_member(self, etcd, relay, join):
        relay.on_write = relay.lose_reply
        taken, holders = join(relay.url, etcd.url).take("a", "")
        assert (taken, ids(holders)) == (True, ["a"])
        assert join(relay.url, etcd.url).free("a")
        assert join(etcd.url).holders() == ()

    def test_a_lost_reply_is_a_failure_until_a_later_call(self, etcd, relay, join):
        semaphore = join(relay.url)
        for call in (lambda: semaphore.take("a", ""), lambda: semaphore.free("a")):
            before = semaphore.holders()
            relay.on_write = relay.lose_reply
            with pytest.raises(Unavailable, match="closed the connection"):
                call()
            committed = semaphore.holders()
            relay.on_write = None
            call()
            assert before != committed == semaphore.holders()

    @pytest.mark.parametrize("crashes", [False, True])
    @pytest.mark.parametrize(
        ("calls", "left"),
        [
            ("late-take free", []),
            ("late-take take free", []),
            ("take late-free take", ["take"]),
            ("take late-free free take", ["take"]),
            ("late-free take", ["take"]),
            ("take late-update take", ["take"]),
            ("take late-update free", []),
        ],
    )
    def test_a_request_that_arrives_late_does_nothing(self, relay, join, calls, left, crashes):
        semaphore = join(relay.url)

        def make(call):
            return semaphore.free("a") if call == "free" else semaphore.take("a", call)

        for call in calls.split():
            relay.on_write = relay.delay if call.startswith("late-") else None
            if relay.on_write:
                with pytest.raises(Unavailable):
                    make(call.removeprefix("late-"))
                semaphore = join(relay.url) if crashes else semaphore
            else:
                make(call)
        relay.deliver_delayed()
        assert [holder.doing for holder in semaphore.holders()] == left

    @pytest.mark.parametrize("at_once", [1, 3])
    def test_a_crowd_never_exceeds_at_once(self, etcd, join, at_once):
        assert crowd([join(etcd.url, at_once=at_once) for _ in range(8)], rounds=2) <= at_once
