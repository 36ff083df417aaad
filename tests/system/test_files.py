import os

import pytest

from collectagent.errors import ConfigError
from collectagent.system import files
from collectagent.system.files import PARTIAL_PREFIX, partial_name, write_atomically


def test_a_write_removes_what_a_dead_writer_left_but_spares_one_under_way(tmp_path):
    with partial_name(tmp_path / "x") as under_way:
        under_way.touch()
        (tmp_path / f"{PARTIAL_PREFIX}99999999-a").mkdir()
        (tmp_path / f"{PARTIAL_PREFIX}{os.getpid()}-b").touch()
        (tmp_path / f"{PARTIAL_PREFIX}1.99999999999-before-a-reboot").touch()
        write_atomically(tmp_path / "y", b"")
        assert sorted(os.listdir(tmp_path)) == [under_way.name, "y"]


def test_the_limit_on_a_file_of_settings_counts_bytes(tmp_path):
    (path := tmp_path / "hooks.conf").write_bytes("é".encode() * 2**19)
    assert len(files.read_settings_text(path)) == 2**19
    path.write_bytes(path.read_bytes() + b"x")
    with pytest.raises(ConfigError, match="larger than the limit of 1 MiB"):
        files.read_settings_text(path)
