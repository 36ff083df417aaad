import json

import pytest

from collectagent.rollout import Holder

SAID = {"since": 86400, "doing": "hook 20-web", "failed": True, "at_once": 2}


def read(**changes):
    return Holder.from_entry("web-1", json.dumps({**SAID, **changes}).encode())


def test_an_entry_may_have_fields_from_a_later_release():
    assert read(more=1).description == (
        "web-1 holds a slot since 1970-01-02 00:00:00 UTC and has failed: hook 20-web"
    )


@pytest.mark.parametrize(
    "changes",
    [
        *({"since": bad} for bad in (None, "1", -1, 1e300, float("nan"))),
        *({"at_once": bad} for bad in (0, -1, 1.5, "2")),
        {"doing": ["x"]},
        {"doing": "x" * 20_000},
        {"failed": "no"},
    ],
)
def test_an_entry_with_a_wrong_field_is_not_believed_in_part(changes):
    assert read(**changes) == ("web-1", 0, "its entry in etcd cannot be read", False, 0)


def test_a_description_is_one_short_line():
    shown = Holder("\x1b[2J" * 999, 1, "first\n\ud800" + "\0" * 9999 + "last", True, 1).description
    assert shown.isprintable()
    assert len(shown) < 600
    assert r"first\n\ud800" in shown
    assert shown.endswith("last")


def test_the_longest_words_still_make_a_readable_entry():
    holder = Holder("a", 1, "\U0001f600" * 100_000, True, 1)
    assert Holder.from_entry("a", holder.entry).failed
