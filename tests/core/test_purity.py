"""The core decides alone, from plain data, and has no effect."""

import copy
import json
import re
import sys
from pathlib import Path

import pytest

import collectagent
from collectagent.agent import loop
from collectagent.core.decide import decide
from collectagent.core.facts import Facts
from collectagent.state.layout import state_from_json, state_to_json
from collectagent.testing import Kit
from tests.simulator.fleet import Fleet

PACKAGE = Path(collectagent.__file__).parent


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """What the loop has asked the core: in simulated fleets, and on a real disk."""
    asked = []

    def note(state, facts):
        asked.append(copy.deepcopy((state, facts)))
        return decide(state, facts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "decide", note)
        for seed in range(2):
            Fleet(seed).live()
        del asked[::2]
        with Kit() as kit:
            hook = tmp_path_factory.mktemp("hooks") / "10-picky"
            hook.write_text('#!/bin/sh\n! grep -q 2 "$COLLECTAGENT_METADATA"')
            hook.chmod(0o755)
            kit.install(hook)
            kit.configure(on_failure="rollback")
            kit.run({"a": 1})
            kit.run({"a": 2})
    assert any(state.rejected for state, _ in asked)
    return asked


def rebuilt(like, stored):
    """The records of `like`, filled with nothing but what JSON has kept."""
    if hasattr(like, "_fields"):
        return type(like)(*map(rebuilt, like, stored))
    if isinstance(like, dict):
        return {key: rebuilt(like[key], value) for key, value in stored.items()}
    return list(map(rebuilt, like, stored)) if isinstance(like, (list, tuple)) else stored


def outcome(state, facts):
    decision = decide(state, facts)
    return json.dumps([state_to_json(decision.state), *decision[1:]], default=repr, sort_keys=True)


def test_a_decision_raises_no_audit_event_and_changes_no_argument(cases):
    events, listening = [], []
    sys.addaudithook(lambda event, _: events.append(event) if listening else None)
    for state, facts in cases:
        before = copy.deepcopy((state, facts))
        listening.append(True)
        decide(state, facts)
        listening.clear()
        assert (state, facts) == before
    assert events == []


def test_the_decision_is_the_same_after_a_round_trip_through_json(cases):
    for state, facts in cases:
        stored_state, stored_facts = json.loads(json.dumps([state_to_json(state), facts]))
        again = state_from_json(stored_state), rebuilt(facts, stored_facts)
        assert isinstance(again[1], Facts)
        assert outcome(*again) == outcome(state, facts)


def test_only_the_core_and_the_state_know_what_is_rejected_or_held():
    asks = re.compile(r"\.(rejected|slots)\b(?! import)|\bSlotPhase\b")
    outside = (p for p in PACKAGE.rglob("*.py") if p.parent.name not in ("core", "state"))
    assert [str(path) for path in outside if asks.search(path.read_text())] == []
