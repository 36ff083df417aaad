import gzip
import os
import random
import tarfile

import pytest

from collectagent.cfn_init import InitError, archives
from collectagent.cfn_init.downloads import PIECE
from tests.cfn_init.machine import directory, hardlink, symlink, tar, zipped


def unpack(machine, archive, name="/archive", **options):
    machine.write(name, archive)
    return machine.apply(sources={"/opt/app": name}, **options)


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tar_keeps_modes_links_and_times_and_a_second_run_touches_nothing(machine, compression):
    members = {
        "./": directory(0o750),
        "./bin/run": {"data": b"x", "mode": 0o4755, "mtime": 1000},
        "./link": symlink("/nowhere"),
        "./twin": hardlink("./bin/run"),
        "./pipe": {"type": tarfile.FIFOTYPE},
    }
    machine.write("/opt/app/other", "kept")
    sources = {"/opt/app": machine.serve("/a.zip", tar(members, compression))}
    assert machine.apply(sources=sources) == ["unpack /opt/app"]
    assert sorted(os.listdir(machine.path("/opt/app"))) == ["bin", "link", "other", "twin"]
    assert (machine.mode("/opt/app"), machine.mode("/opt/app/twin")) == (0o750, 0o4755)
    assert machine.path("/opt/app/bin/run").stat().st_mtime == 1000
    assert os.readlink(machine.path("/opt/app/link")) == "/nowhere"
    before = machine.snapshot()
    assert (machine.apply(sources=sources), machine.snapshot()) == ([], before)
    machine.path("/opt/app/twin").chmod(0o600)
    assert machine.apply(sources=sources) == ["adjust /opt/app"]
    assert machine.mode("/opt/app/twin") == 0o4755


def test_zip_has_real_links_and_usual_modes_for_windows(machine):
    members = {"run": (b"x", 0o100755), "link": (b"run", 0o120777), "dir\\win": (b"w", None)}
    unpack(machine, zipped(members))
    assert (machine.mode("/opt/app/run"), machine.mode("/opt/app/dir/win")) == (0o755, 0o644)
    assert os.readlink(machine.path("/opt/app/link")) == "run"


@pytest.mark.parametrize("place", [0, PIECE + 5, 3 * PIECE])
def test_a_file_that_differs_in_one_byte_is_mended(machine, place):
    data = random.Random(1).randbytes(3 * PIECE + 1)
    machine.write("/opt/app/f", data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :], 0o644)
    assert unpack(machine, tar({"f": data}), dry=True) == ["unpack /opt/app"]
    assert machine.path("/opt/app/f").read_bytes() != data
    assert unpack(machine, tar({"f": data})) == ["unpack /opt/app"]
    assert machine.path("/opt/app/f").read_bytes() == data


def test_what_files_replaces_is_not_put_back_at_each_run(machine):
    archive, files = tar({"conf": b"sample"}), {"/opt/app/conf": {"content": "ours"}}
    assert len(unpack(machine, archive, files=files)) == 2
    assert unpack(machine, archive, files=files) == []


@pytest.mark.parametrize(
    "members",
    [
        {"../app2/f": b"x"},
        {"/opt/app2/f": b"x"},
        {"out": symlink("../app2"), "out/f": b"x"},
        {"a/x": b"", "in": symlink("a"), "in/y": b"", "./in": symlink("../app2"), "in/f": b"x"},
        {"out": symlink("../app2"), "out/": directory(0o777)},
        {"twin": hardlink("../app2/f")},
        {"out": symlink("../app2"), "twin": hardlink("out/f")},
    ],
)
def test_nothing_outside_the_directory_is_touched(machine, members):
    machine.write("/opt/app2/f", "kept")
    before = {path: at for path, at in machine.snapshot().items() if "app2" in path.parts}
    with pytest.raises(InitError, match="outside the directory"):
        unpack(machine, tar(members))
    assert before.items() <= machine.snapshot().items()


def test_a_file_replaces_a_link_and_is_not_written_through_it(machine):
    machine.write("/opt/secret", "kept")
    unpack(machine, tar({"f": symlink("../secret"), "./f": b"mine"}))
    assert (machine.read("/opt/secret"), machine.read("/opt/app/f")) == ("kept", "mine")


GOOD = tar({"a": b"a", "b": random.Random(1).randbytes(50_000)})


@pytest.mark.parametrize(
    ("archive", "problem"),
    [
        pytest.param(b"<html>", "neither a zip nor a tar", id="a page"),
        pytest.param(b"", "neither a zip nor a tar", id="empty"),
        pytest.param(GOOD[:-2000], "damaged", id="cut"),
        pytest.param(GOOD[:-9000] + b"?" + GOOD[-8999:], "damaged", id="altered"),
        pytest.param(tar(dict.fromkeys("abcd", b"")), "limit of 3 entries", id="many"),
    ],
)
def test_a_bad_archive_is_refused_before_anything_is_written(
    machine, monkeypatch, archive, problem
):
    monkeypatch.setattr(archives, "MOST_MEMBERS", 3)
    with pytest.raises(InitError, match=f"sources: /opt/app: .*{problem}"):
        unpack(machine, archive, "/a.tar.gz")
    assert not machine.path("/opt").exists()


def test_a_huge_member_is_refused_by_its_header(machine):
    info = tarfile.TarInfo("huge")
    info.size = archives.MOST_BYTES + 1
    with pytest.raises(InitError, match="limit of 64 GiB"):
        unpack(machine, info.tobuf())


def test_a_lone_gzip_file_is_decompressed(machine):
    unpack(machine, gzip.compress(b"data"), "/dump.sql.gz")
    assert machine.read("/opt/app/dump.sql") == "data"


@pytest.mark.parametrize(
    ("path", "heat", "top"),
    [("tarball/main", False, "f"), ("archive/main", False, "top"), ("tarball/main", True, "top")],
)
def test_only_githubs_balls_lose_their_top_directory(machine, path, heat, top):
    machine.settings = {
        "http_proxy": machine.sandbox.origin,
        "cfn.dialect": "heat" if heat else "aws",
    }
    url = f"http://github.com/me/app/{path}"
    machine.serve(url, tar({"top": directory(), "top/f": b""}))
    machine.apply(sources={"/opt/app": url})
    assert os.listdir(machine.path("/opt/app")) == [top]
