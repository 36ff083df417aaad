"""What a long-lived agent remembers of state.json never hides what is on the disk."""

import json

import pytest

from collectagent.core.records import Cursor, Reading, State
from collectagent.errors import StateError
from collectagent.state.disk import FORMAT, content_of
from collectagent.state.layout import state_to_json
from collectagent.state.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    sources = {"cfn": Reading("a", memo={"seen": ["1"]}), "local": Reading("b")}
    store.save(State("server-1", sources=sources, cursors={"10-app": Cursor()}))
    return store


@pytest.mark.parametrize(
    "edit",
    [
        lambda state: state.owed.append("handle"),
        lambda state: state.sources["cfn"].memo["seen"].append("2"),
        lambda state: state.cursors["10-app"].memo.update(seen=1),
        lambda state: state.sources.update(cfn=state.sources.pop("cfn")),
    ],
    ids=["a list", "a memo", "a cursor", "the order of the sources"],
)
def test_an_edit_in_place_is_saved(store, edit):
    state = store.load()
    store.save(state)
    edit(state)
    store.save(state)
    assert state_to_json(Store(store.directory).load()) == state_to_json(state)


def test_an_unchanged_state_equals_its_file_so_that_saving_it_needs_no_seal(store):
    state = store.load()
    state.deployments, state.cursors["templates"] = {"an-id": "setup"}, Cursor()
    store.save(state)
    assert state_to_json(store.load()) == content_of((store.directory / "state.json").read_bytes())


def test_an_edit_that_was_not_saved_is_forgotten(store):
    store.load().owed.append("handle")
    assert store.load().owed == []


def test_another_process_is_heard_and_can_be_overwritten(store):
    mine = store.load()
    Store(store.directory).save(State("server-2"))
    assert store.load().instance == "server-2"
    store.save(mine)
    assert Store(store.directory).load().instance == "server-1"


def test_damage_is_found_and_mended(store):
    state, path = store.load(), store.directory / "state.json"
    sound = path.read_bytes()
    path.write_bytes(sound.replace(b"10-app", b"10-apq"))
    assert [store.load().cursors for _ in range(2)] == [{}, {}]
    store.save(state)
    assert path.read_bytes() == sound


def test_a_newer_format_is_refused_every_time(store):
    (store.directory / "state.json").write_text(json.dumps({"format": FORMAT + 1, "content": {}}))
    for _ in range(2):
        with pytest.raises(StateError, match="newer collectagent"):
            store.load()
