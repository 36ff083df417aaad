"""How a cursor moves, and what of that outlasts a crash or a power cut."""

import pytest

from collectagent.agent.facts import Mode
from collectagent.agent.ledger import Ledger
from collectagent.state.records import Cursor, State
from collectagent.state.store import Store
from collectagent.steps.step import Ending
from tests.agent.test_plan import BEHIND, World


def after(tmp_path, *endings):
    world = World(Cursor(**vars(BEHIND)))
    ledger = Ledger(Store(tmp_path), Mode())
    ledger.state = world.state
    for ending in endings:
        scene, task = world.facts().scene, world.plan().tasks[0]
        ledger.begin(task, scene)
        ledger.end(task, scene, ending)
    return world.state.cursors["hook a"]


def test_failures_in_a_row_share_one_clock_and_not_ready_stops_it(tmp_path):
    failed, waiting = Ending("failed", hopeless=True), Ending("not ready")
    twice = after(tmp_path, failed, Ending("failed"))
    assert (twice.failing_since < twice.ended, twice.hopeless, twice.attempts) == (True, True, 2)
    recovered = after(tmp_path, failed, waiting)
    assert (recovered.failing_since, recovered.hopeless) == (None, False)


def test_a_long_output_stays_out_of_the_state(tmp_path):
    cursor = after(tmp_path, Ending("applied", output="x" * 100_000))
    assert cursor.output == ""
    assert Store(tmp_path).snapshots.get(cursor.kept) == {"output": "x" * 100_000}


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.save(State("me", cursors={"hook a": Cursor()}))
    return store


def test_a_move_costs_no_rewrite_and_a_torn_one_spoils_no_other(store):
    before = (store.directory / "state.json").read_bytes()
    store.save_cursor("hook a", Cursor(status="running"))
    journal = store.directory / "journal"
    journal.write_bytes(journal.read_bytes() * 2)
    journal.write_bytes(journal.read_bytes()[:-20])
    store.save_cursor("hook b", Cursor(status="failed"))
    found = Store(store.directory).load().cursors
    assert [cursor.status for cursor in found.values()] == ["running", "failed"]
    assert (store.directory / "state.json").read_bytes() == before


def test_a_journal_that_outlived_its_save_is_passed_over(store):
    store.save_cursor("hook a", Cursor(status="running"))
    journal = (store.directory / "journal").read_bytes()
    store.save(State("me", cursors={"hook a": Cursor(status="applied")}))
    (store.directory / "journal").write_bytes(journal)
    assert Store(store.directory).load().cursors["hook a"].status == "applied"
