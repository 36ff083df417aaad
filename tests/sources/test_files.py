import json
import os

import pytest

from collectagent.errors import Unavailable
from collectagent.sources.files import HeatLocalSource, LocalSource


def save(path, content):
    path.parent.mkdir(0o755, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    path.chmod(0o644)
    return path


def read(source):
    return source.fetch({}).document


def test_boot_data_is_merged_in_the_order_of_its_paths_and_may_be_absent(tmp_path):
    source = HeatLocalSource([tmp_path / "z", tmp_path / "none", tmp_path / "a"])
    assert read(source) == {}
    save(tmp_path / "z", {"db": {"host": "first", "port": 1}})
    save(tmp_path / "a", {"db": {"host": "second"}})
    assert read(source) == {"db": {"host": "second", "port": 1}}


def test_local_data_is_merged_by_name_across_directories_and_single_files(tmp_path):
    save(tmp_path / "one/30-last", {"winner": 30})
    save(tmp_path / "two/10-first.json", {"winner": 10, "first": True})
    save(tmp_path / "20-single", {"winner": 20, "single": True})
    source = LocalSource([tmp_path / name for name in ("one", "two", "20-single", "none")])
    assert read(source) == {"winner": 30, "first": True, "single": True}


def test_leftovers_and_what_is_no_file_are_skipped(tmp_path):
    save(tmp_path / "a.json", {"a": 1})
    for name in (".a.json.swp", "a.json~", "#a.json#", "a.json.rpmsave", "a.json.dpkg-old", "d/b"):
        save(tmp_path / name, {"a": name})
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / ".#a.json").symlink_to("none")
    assert read(LocalSource([tmp_path])) == {"a": 1}


@pytest.mark.parametrize("named", ["", "link"])
def test_a_link_to_data_that_is_away_is_an_outage_and_no_change(tmp_path, named):
    (tmp_path / "link").symlink_to("unmounted/data")
    with pytest.raises(Unavailable, match=r"cannot read .*link"):
        read(LocalSource([tmp_path / named]))


def test_files_are_read_again_only_when_one_comes_changes_or_goes(tmp_path):
    source, memo = LocalSource([tmp_path]), {}
    for edit, expected in [
        (lambda: save(tmp_path / "a", {"a": 1}), {"a": 1}),
        (lambda: None, None),
        (lambda: save(tmp_path / "a", {"a": 22}), {"a": 22}),
        ((tmp_path / "a").unlink, {}),
    ]:
        edit()
        answer = source.fetch(memo)
        assert answer.document == expected
        memo = json.loads(json.dumps(answer.memo))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_local_data_saved_on_windows_gives_the_clean_files_result(tmp_path, encoding):
    save(tmp_path / "a.JSON", '\r\n{\r\n\t"Name": "café",\r\n\r\n"n": "5"}\r\n'.encode(encoding))
    assert read(LocalSource([tmp_path])) == {"Name": "café", "n": "5"}


@pytest.mark.parametrize("kind", [HeatLocalSource, LocalSource])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{\n"a": 1,\nb: 2}', "line 3"),
        (b"[1]", "not an object"),
        ('{"a": "café"}'.encode("cp1252"), "not UTF-8"),
    ],
)
def test_one_bad_file_is_an_outage_and_never_a_partial_view(tmp_path, kind, content, cause):
    source = kind([save(tmp_path / "good", {"a": 1}), save(tmp_path / "spoilt", content)])
    with pytest.raises(Unavailable, match=f"/spoilt .*{cause}"):
        read(source)


@pytest.mark.parametrize("opened", ["data/a", "data", "elsewhere"])
def test_local_data_that_anybody_can_replace_is_refused_by_name(tmp_path, opened):
    save(tmp_path / "data/a", {"a": 1})
    (tmp_path / "data/link").symlink_to(save(tmp_path / "elsewhere/b", {"b": 1}))
    source = LocalSource([tmp_path / "data"])
    assert read(source) == {"a": 1, "b": 1}
    (tmp_path / opened).chmod(0o757)
    with pytest.raises(Unavailable, match=f"/{opened} is refused because other users can write"):
        read(source)
