"""The atomic write, when its data comes in chunks."""

import os

import pytest

from collectagent.system.files import PARTIAL_PREFIX, write_atomically


def test_chunks_are_joined(tmp_path):
    write_atomically(tmp_path / "x", iter([b"a", b"", b"bc"]))
    assert (tmp_path / "x").read_bytes() == b"abc"


@pytest.mark.parametrize("error", [ValueError("bad"), ConnectionError("cut"), KeyboardInterrupt()])
def test_a_source_that_fails_is_heard_as_it_is_and_changes_nothing(tmp_path, error):
    def chunks():
        yield b"new"
        raise error

    (tmp_path / "x").write_text("old")
    with pytest.raises(type(error)) as caught:
        write_atomically(tmp_path / "x", chunks())
    assert caught.value is error
    assert (os.listdir(tmp_path), (tmp_path / "x").read_text()) == (["x"], "old")


def test_a_write_removes_what_a_dead_writer_left_but_spares_one_under_way(tmp_path):
    def chunks():
        write_atomically(tmp_path / "y", b"inner")
        yield b"outer"

    (tmp_path / f"{PARTIAL_PREFIX}99999999-a").mkdir()
    (tmp_path / f"{PARTIAL_PREFIX}{os.getpid()}-b").touch()
    (tmp_path / f"{PARTIAL_PREFIX}1.99999999999-before-a-reboot").touch()
    write_atomically(tmp_path / "x", chunks())
    assert sorted(os.listdir(tmp_path)) == ["x", "y"]
