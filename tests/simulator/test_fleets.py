"""Seeded fleets keep every promise. `make simulate FLEETS=1 SEED=N` tells the story of one."""

from collections import Counter

import pytest

from tests.simulator.campaign import never_reached, simulate

LEAST_FLEETS, MOST_FLEETS = 200, 3000
ONCE_FAILED = [
    1698,
    2715,
    4700,
    6475,
    7358,
    9131,
    9293,
    11433,
    11947,
    14747,
    24774,
    41063,
    220323,
    242571,
    263267,
]


def test_fleets_keep_their_promises_and_reach_every_transition():
    reached = Counter()
    for seed in range(1, MOST_FLEETS + 1):
        if story := simulate(seed, reached):
            pytest.fail(story, pytrace=False)
        if seed >= LEAST_FLEETS and not never_reached(reached):
            break
    assert never_reached(reached) == []


@pytest.mark.parametrize("seed", ONCE_FAILED)
def test_seeds_that_have_failed(seed):
    assert simulate(seed, Counter()) is None


def test_a_seed_always_tells_the_same_story():
    first, second = Counter(), Counter()
    assert simulate(7, first) == simulate(7, second)
    assert first == second != Counter()
