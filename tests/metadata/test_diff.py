import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.metadata import paths
from collectagent.metadata.diff import ABSENT, EVERYTHING, diff, narrow
from collectagent.metadata.document import canonical
from tests.metadata.strategies import documents, leaves, patterns, reordered, seeded


def shown(changes):
    return [f"{change.kind} {change.path}" for change in changes]


def leaves_of(side, at):
    return {} if side is ABSENT else leaves(side, at)


def differing(before, after):
    return {place for place in {*before, *after} if before.get(place) != after.get(place)}


def under(pattern, place):
    return len(pattern) <= len(place) and all(p in (None, k) for p, k in zip(pattern, place))


@seeded
@given(documents, documents)
def test_there_is_a_change_exactly_when_the_canonical_forms_differ(old, new):
    assert bool(list(diff(old, new))) == (canonical(old) != canonical(new))
    assert not list(diff(old, reordered(old)))


@seeded
@given(documents, documents)
def test_the_changes_turn_the_old_values_into_the_new(old, new):
    patched = leaves(old)
    for change in diff(old, new):
        for place, value in leaves_of(change.old, change.keys).items():
            assert patched.pop(place) == value
        patched |= leaves_of(change.new, change.keys)
    assert patched == leaves(new)


@seeded
@given(documents, documents, st.lists(patterns, max_size=2), st.lists(patterns, max_size=2))
def test_narrowing_reports_each_watched_value_that_differs_and_no_other(old, new, watch, ignore):
    def names(watched, ignored):
        last = len(ignored) - 1
        return len(watched) > last and (watched[last] is not None or ignored[last] is None)

    def counts(place):
        ignoring = [pattern for pattern in ignore if under(pattern, place)]
        return any(under(w, place) and all(names(w, i) for i in ignoring) for w in watch)

    watch = watch or EVERYTHING
    reported = set()
    for change in narrow(diff(old, new), watch, ignore):
        sides = leaves_of(change.old, change.keys), leaves_of(change.new, change.keys)
        assert all(map(counts, {*sides[0], *sides[1]}))
        reported |= differing(*sides)
    assert reported == set(filter(counts, differing(leaves(old), leaves(new))))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": True}, {"a": 1}, ["changed a"]),
        ({"a": 1}, {"a": "1"}, ["changed a"]),
        ({"a": None}, {}, ["removed a"]),
        ({"a": {}}, {"a": []}, ["changed a"]),
        ({"a": [1, 2]}, {"a": [2, 1, 3]}, ["changed a.0", "changed a.1", "added a.2"]),
        ({}, {"z": {"y": 1}, "db.example.com": 1}, ['added "db.example.com"', "added z"]),
    ],
)
def test_each_change_has_its_kind_and_its_path(old, new, expected):
    assert shown(diff(old, new)) == expected


def test_a_change_as_json_has_null_for_the_missing_side():
    (change,) = diff({}, {"a": [1]})
    assert change.as_json() == {"path": "a", "kind": "added", "old": None, "new": [1]}


BUILD = {"build": {"time": 1, "id": 7}}


@pytest.mark.parametrize(
    ("old", "new", "watch", "ignore", "expected"),
    [
        ({}, BUILD, "", "", ["added build"]),
        ({}, BUILD, "build.id", "", ["added build.id"]),
        ({}, BUILD, "build.none bui", "", []),
        ({}, BUILD, "*.id, build.id", "", ["added build.id"]),
        ({}, BUILD, "", "build.time", ["added build.id"]),
        ({}, BUILD, "", "build.*", []),
        ({}, BUILD, "", "build.none", ["added build"]),
        ({}, BUILD, "build", "build.time", ["added build.id"]),
        ({}, BUILD, "build.*", "build.time", ["added build.id"]),
        ({}, BUILD, "build.time", "build.time", ["added build.time"]),
        ({}, BUILD, "build.time", "build", ["added build.time"]),
        (BUILD, {"build": 5}, "build.id", "", ["removed build.id"]),
        (BUILD, {"build": 5}, "", "build.*", ["added build"]),
        ({}, {"a": {}}, "a", "", ["added a"]),
    ],
)
def test_watch_and_ignore_choose_among_the_changes(old, new, watch, ignore, expected):
    watch, ignore = ([*map(paths.parse, paths.split_list(text))] for text in (watch, ignore))
    assert shown(narrow(diff(old, new), watch or EVERYTHING, ignore)) == expected
