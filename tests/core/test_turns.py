"""How a group takes turns, and what it remembers."""

import pytest

from collectagent.core import group
from collectagent.core.group import Claim, Group
from collectagent.core.phases import Phase
from tests.core.stories import POLICY, Story
from tests.simulator.fleet import SILENCE, Fleet


def record_after(*claims):
    record = {"holders": {}, "memory": {}}
    for time, claim in enumerate(claims, 1):
        record = group.amended(record, claim, time) or record
    return record


def holders(*claims):
    return list(record_after(*claims)["holders"])


def ask(member, version="v", at_once=3):
    return Claim(member, "ask", version, at_once)


def passes(member):
    return ask(member), Claim(member, "free", passed="v")


def rejects(member):
    return ask(member), Claim(member, "free", blame={"v": "it fails"})


@pytest.mark.parametrize(("passed", "at_once"), [("", 1), ("x", 2), ("xy", 3), ("xyz", 3)])
def test_each_pass_lets_one_more_change_at_once_up_to_the_ceiling(passed, at_once):
    earlier = [claim for member in passed for claim in passes(member)]
    assert len(holders(*earlier, *map(ask, "abcde"))) == at_once


def test_a_repeated_request_counts_one_pass():
    assert Group.of(record_after(*passes("x"), passes("x")[1])).passes == {"v": 1}


def test_the_most_careful_holder_sets_the_limit():
    assert holders(*passes("x"), *passes("y"), ask("a", at_once=1), ask("b")) == ["a"]


def test_a_verdict_outlasts_the_slot_and_bars_only_others_from_only_that_version():
    assert holders(*rejects("a"), ask("b")) == []
    assert holders(*rejects("a"), ask("a")) == ["a"]
    assert holders(*rejects("a"), ask("b", "fixed")) == ["b"]


def test_a_verdict_ends_when_its_author_passes_or_is_released():
    assert holders(*rejects("a"), *passes("a"), ask("b")) == ["b"]
    released = group.released(record_after(*rejects("a")), "a")
    assert list(group.amended(released, ask("b"), 9)["holders"]) == ["b"]


@pytest.mark.parametrize("junk", [None, 5, "x", [None, 5, ["v"], ["v", "many"]], {"a": 1}], ids=str)
def test_an_entry_that_cannot_be_read_holds_a_slot(junk):
    memory = dict.fromkeys(("passes", "verdicts", "released"), junk)
    record = {"holders": {"a": {"since": junk, "at_once": junk}}, "memory": memory}
    assert not Group.of(record).admits(ask("b"))


@pytest.mark.parametrize("flaw", ["refused", "hook fails", "unhealthy", "late", "cuts"])
def test_a_bad_version_reaches_one_server_and_the_rest_say_who_has_rejected_it(flaw):
    story = Story(3, at_once=3)
    story.update(flaw)
    for server in story.servers[1:]:
        assert story.ran(server) == []
        assert "held back, because s0 has rejected version" in story.heard(server)
    story.update()
    assert (story.versions, story.lock.record["holders"]) == ([2, 2, 2], {})


def test_a_revert_that_the_failed_server_gets_first_lets_nobody_try_the_rejected_version():
    story = Story(2)
    story.update("unhealthy")
    story.update(web=0, wait=0)
    story.servers[1].seen = 1
    story.run(60)
    assert (story.lock.record["holders"], story.ran(story.servers[1])) == ({}, [])


def test_a_server_that_is_added_during_a_halt_does_not_boot_on_the_rejected_version():
    story = Story(2)
    story.update("unhealthy")
    story.add_server()
    story.run(60)
    assert story.ran(story.servers[2]) == []
    assert "s0 has rejected" in story.heard(story.servers[2])


def test_the_first_server_keeps_its_slot_and_its_success_while_it_watches():
    story = Story(2, at_once=2)
    story.update(wait=3)
    assert (story.status().phase, story.heard()) == (Phase.WATCHING, None)
    assert list(story.lock.record["holders"]) == ["s0"]


def test_a_drain_hook_gives_its_turn_away():
    story = Story(2, drains=("10-drain", "15-drain"))
    story.first.troubles["hook 15-drain"] = ["not ready"]
    story.update(wait=3)
    assert (story.first.is_in_pool, list(story.lock.record["holders"])) == (True, ["s1"])
    story.run(60)
    assert story.versions == [1, 1]


def test_those_who_wait_name_a_dead_holder_and_its_slot_stays():
    story = Story(2)
    story.update(wait=0)
    story.until("is checking")
    story.strike(Fleet._die)
    story.run(SILENCE - 5)
    assert story.heard(story.servers[1]) is None
    story.run(15)
    assert "s0 holds a slot" in story.heard(story.servers[1])
    assert list(story.lock.record["holders"]) == ["s0"]


@pytest.mark.parametrize("step", ["hook 10-drain", "hook 50-restart"])
def test_a_holder_speaks_during_a_long_step(step):
    story = Story(2)
    story.first.troubles[step] = ["slow"]
    story.update(wait=3 * SILENCE)
    assert not [line for line in story.told(story.servers[1]) if "FAILURE" in line]
    assert story.versions == [1, 1]


@pytest.mark.parametrize("fault", [Fleet._reboot, Fleet._damage_state])
def test_a_waiting_server_neither_jumps_the_queue_nor_gets_the_change(fault):
    story = Story(2)
    waiter = story.servers[1]
    story.update("unhealthy", wait=10)
    story.strike(fault, waiter)
    story.run(30)
    assert not [
        line for line in story.told(waiter) if line.startswith("runs") and "update-1" in line
    ]
    assert ("20-mount (boot)" in story.ran(waiter)) == (fault is Fleet._reboot)
    assert (story.status(waiter).phase, story.versions) == (Phase.WAITING, [0, 0])


def test_checks_that_a_waiting_server_leaves_unfinished_neither_hurry_it_nor_stop_its_timeout():
    story = Story(2, policy=POLICY._replace(within=30))
    story.update(web=0, script="breaks", wait=3)
    story._as_stranger("keep")
    story.update(wait=10)
    status = story.status()
    assert (status.phase, status.line("health").status) == (Phase.WAITING, "not ready")
    assert story.first.loop.decision.look_in >= 1 and not status.is_checking
