import math
import random
from collections import Counter

import pytest

from collectagent.agent.schedule import Pace, Schedule
from collectagent.config.settings import defaults
from tests.agent.fleet import FIRST_POLLS, SERVERS, Story, simulate

IDLE, ACTIVE, FAILED = Pace(), Pace(active=True), Pace(failed_poll=True)
DEPLOYED = Pace(active=True, deployed=True)
RELAXED = [IDLE] * 10
SETTINGS = defaults()._replace(min_polling_interval=1, polling_interval=30)


class NoJitter(random.Random):
    def uniform(self, low, high):
        return 1


def pauses(*outcomes, before=(), settings=SETTINGS, chance=None):
    schedule = Schedule(chance or NoJitter())
    return [schedule.after(outcome, settings) for outcome in (*before, *outcomes)][len(before) :]


def jittered(outcome, before=RELAXED):
    """The shortest and the longest pause that follow it, over many servers."""
    found = [pauses(outcome, before=before, chance=random.Random(n))[0] for n in range(300)]
    return min(found), max(found)


def test_the_pause_doubles_up_to_the_interval():
    assert pauses(*[IDLE] * 7) == [1, 2, 4, 8, 16, 30, 30]


def test_a_change_makes_polling_fast_again():
    assert pauses(ACTIVE, IDLE, IDLE, before=RELAXED) == [1, 2, 4]


def test_a_reload_makes_polling_fast_again():
    schedule = Schedule(NoJitter())
    for outcome in RELAXED:
        schedule.after(outcome, SETTINGS)
    schedule.hurry()
    assert schedule.after(IDLE, SETTINGS) == 1


def test_the_fastest_pace_is_held_while_heat_readies_the_next_deployment():
    assert pauses(DEPLOYED, *[IDLE] * 8, before=RELAXED) == [1] * 7 + [2, 4]


def test_a_failed_poll_ends_the_fastest_pace():
    assert pauses(DEPLOYED, FAILED, IDLE, IDLE) == [1, 2, 4, 8]


def test_a_value_that_changes_with_every_poll_does_not_keep_polling_fast():
    assert pauses(*[ACTIVE] * 11) == [1] * 5 + [2, 4, 8, 16, 30, 30]


def test_a_long_chain_of_deployments_does():
    assert set(pauses(*[DEPLOYED] * 20)) == {1}


def test_a_resource_that_is_not_built_yet_is_asked_for_more_eagerly_than_a_lost_api():
    assert pauses(*[FAILED] * 6) == [1, 2, 4, 8, 16, 30]
    assert pauses(ACTIVE, *[FAILED] * 4) == [1, 2, 4, 30, 30]


def test_only_the_change_that_ends_an_outage_leaves_the_pace_alone():
    assert pauses(FAILED, ACTIVE, ACTIVE, before=RELAXED) == [30, 30, 1]


@pytest.mark.parametrize("outcome", [IDLE, ACTIVE, DEPLOYED, FAILED])
def test_a_shortened_interval_holds_at_once_and_beats_the_minimum(outcome):
    schedule = Schedule(NoJitter())
    for earlier in RELAXED:
        schedule.after(earlier, SETTINGS)
    assert schedule.after(outcome, SETTINGS._replace(polling_interval=0.5)) == 0.5


def test_an_idle_pause_is_within_a_tenth_of_the_interval():
    assert jittered(IDLE) == pytest.approx((27, 33), abs=0.2)


def test_an_outage_slows_polling_a_little():
    assert jittered(FAILED) == pytest.approx((30, 39), abs=0.2)


def test_a_retry_is_woken_for_never_early_and_at_most_half_late():
    assert jittered(Pace(wake_in=4)) == pytest.approx((4, 6), abs=0.1)


def test_a_distant_retry_delays_no_poll():
    assert pauses(Pace(wake_in=300), before=RELAXED) == [30]


def test_a_held_lock_is_tried_again_soon_and_leaves_the_pace_alone():
    assert pauses(Pace(locked=True), IDLE, before=RELAXED) == [0.2, 30]


def test_the_first_poll_waits_only_for_the_splay():
    schedule = Schedule(random.Random(1))
    assert schedule.first(defaults()) == 0
    waits = [schedule.first(SETTINGS._replace(splay=60)) for _ in range(300)]
    assert (min(waits), max(waits)) == pytest.approx((0, 60), abs=1)


@pytest.mark.parametrize(
    "story",
    [
        pytest.param(Story(), id="nothing-waiting"),
        pytest.param(Story(change=400), id="change-waiting"),
        pytest.param(Story(change=400, failure_takes=10), id="silent"),
        pytest.param(Story(outage=(0, 600), end=720), id="down-at-boot"),
        pytest.param(Story(outage=(2, 602), change=300, end=720), id="down-before-the-signal"),
    ],
)
def test_a_fleet_that_boots_together_and_loses_its_api_stays_gentle_and_converges(story):
    load = simulate(story)
    assert load.peak() <= 3
    assert load.converged - story.outage[1] <= 2 * story.settings.polling_interval


def test_the_first_polls_are_few():
    load = simulate(Story(end=FIRST_POLLS, outage=(0, 0)))
    assert sum(load.requests.values()) / SERVERS < 7.5


def test_a_splay_of_four_intervals_makes_even_the_first_polls_gentle():
    story = Story(outage=(0, 0), end=240, settings=defaults()._replace(splay=120))
    assert simulate(story).peak(start=0) <= 3


def test_a_hook_that_is_never_ready_does_not_keep_a_fleet_in_step():
    chance, polls = random.Random(1), Counter()
    for _ in range(3000):
        schedule, now, retry_at = Schedule(chance), 0, 0
        while now < 300:
            polls[math.floor(now)] += 1
            retry_at = now + 30 if now >= retry_at else retry_at
            now += schedule.after(Pace(wake_in=retry_at - now), defaults())
    assert max(polls[second] for second in range(60, 300)) <= 3 * 3000 / 30
