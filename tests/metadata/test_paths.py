import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.errors import ConfigError
from collectagent.metadata import paths
from tests.metadata.strategies import documents, leaves, seeded

awkward = st.text("a0.*,\"'\\ \n[]:é\ud800", max_size=6)


@seeded
@given(st.lists(st.lists(st.none() | awkward, min_size=1, max_size=3).map(tuple), max_size=3))
def test_any_paths_can_be_shown_in_a_list_and_read_back(patterns):
    written = ", ".join(map(paths.show, patterns))
    assert [paths.parse(text) for text in paths.split_list(written)] == patterns


@seeded
@given(awkward)
def test_any_text_is_a_path_or_a_clear_error(text):
    with contextlib.suppress(ConfigError):
        assert paths.parse(paths.show(paths.parse(text))) == paths.parse(text)


@seeded
@given(documents)
def test_every_value_is_found_by_its_path(document):
    for place, value in leaves(document).items():
        assert repr(paths.lookup(document, paths.parse(paths.show(place)))) == value


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("hosts.0.ip", ("hosts", "0", "ip")),
        ('"db.example.com".port', ("db.example.com", "port")),
        ("app.'v1.2'.port", ("app", "v1.2", "port")),
        ("OpenStack::Heat::Stack", ("OpenStack::Heat::Stack",)),
        ('*."*"', (None, "*")),
        ("two words.é", ("two words", "é")),
    ],
)
def test_paths_are_read_as_people_write_them(text, keys):
    assert paths.parse(text) == keys


@pytest.mark.parametrize("text", ["", ".a", "a.", "a..b", "a[0]", "a*", "a.**", '"a', "a, b"])
def test_what_is_no_path_is_refused_with_an_example(text):
    with pytest.raises(ConfigError, match=r"not a path.*hosts\.0\.ip"):
        paths.parse(text)


def test_a_star_gives_a_list_and_a_null_is_not_missing():
    document = {"hosts": [{"ip": "a"}, {}, {"ip": None}], "name": "text"}
    assert paths.lookup(document, ("hosts", None, "ip")) == ["a", None]
    assert paths.lookup(document, ("hosts", "2", "ip")) is None
    for missing in (("hosts", "3"), ("hosts", "-1"), ("name", "0"), (None, "none")):
        with pytest.raises(KeyError):
            paths.lookup(document, missing)
