import gzip
import os
import random
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest

from collectagent.cfn_init import InitError, archives
from collectagent.cfn_init.downloads import PIECE
from tests.cfn_init.machine import as_root, directory, hardlink, symlink, tar, zipped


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
    sources = {"/opt/app": machine.serve("/a.zip", tar(members, compression))}
    assert machine.apply(sources=sources) == ["unpack /opt/app"]
    machine.write("/opt/app/other", "kept")
    assert sorted(os.listdir(machine.path("/opt/app"))) == ["bin", "link", "other", "twin"]
    assert (machine.mode("/opt/app"), machine.mode("/opt/app/twin")) == (0o750, 0o4755)
    assert machine.path("/opt/app/bin/run").stat().st_mtime == 1000
    assert os.readlink(machine.path("/opt/app/link")) == "/nowhere"
    assert machine.path("/opt/app/twin").samefile(machine.path("/opt/app/bin/run"))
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
        {"/opt/app/../../../f": b"x", "../f": b"x"},
        {"out": symlink("/"), "out/f": b"x"},
        {"out": symlink("../app2"), "out/f": b"x"},
        {"a/x": b"", "in": symlink("a"), "in/y": b"", "./in": symlink("../app2"), "in/f": b"x"},
        {"out": symlink("../app2"), "out/sub/": directory(0o777)},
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
ZIP = zipped({"a": (b"first", None), "b": (b"second", None)})
PLAIN = tar(dict.fromkeys("abc", b"x"), "")  # Each entry takes 1024 bytes.


@pytest.mark.parametrize(
    ("archive", "problem"),
    [
        pytest.param(b"<html>", "neither a zip nor a tar", id="a page"),
        pytest.param(b"", "neither a zip nor a tar", id="empty"),
        pytest.param(GOOD[:-2000], "damaged", id="cut"),
        pytest.param(GOOD[:-9000] + b"?" + GOOD[-8999:], "damaged", id="altered"),
        pytest.param(PLAIN[:1030] + b"?" + PLAIN[1031:], "damaged", id="a bad header"),
        pytest.param(PLAIN[:1024] + bytes(512) + PLAIN[1536:], "damaged", id="a blank header"),
        pytest.param(PLAIN[:1100], "damaged", id="cut in a header"),
        pytest.param(PLAIN[:1024], "damaged", id="cut between entries"),
        pytest.param(ZIP.replace(b"second", b"secont"), "damaged", id="a bad checksum"),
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


@pytest.mark.parametrize("data", ["data", "\0" * 2000 + "data"], ids=["text", "a disk"])
def test_a_lone_gzip_file_is_decompressed(machine, data):
    unpack(machine, gzip.compress(data.encode()), "/dump.gz")
    assert machine.read("/opt/app/dump") == data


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


@as_root
def test_the_machines_own_directories_and_links_stay_as_they_are(machine):
    machine.write("/usr/lib/libc", "")
    machine.path("/lib").symlink_to("usr/lib")
    theirs = {**directory(0o777), "uid": 1234}
    machine.write("/a", tar({**dict.fromkeys([".", "usr", "lib", "new"], theirs), "lib/app": b""}))
    before = {name: machine.path(name).lstat()[:6:4] for name in ("/", "/usr", "/lib", "/usr/lib")}
    machine.apply(sources={"/": "/a"})
    assert {name: machine.path(name).lstat()[:6:4] for name in before} == before
    assert machine.path("/new").stat()[:6:4] == (0o40777, 1234)
    assert machine.path("/usr/lib/app").exists()
    assert machine.apply(sources={"/": "/a"}) == []
    machine.write("/a", tar({"usr": b"a file"}))
    with pytest.raises(InitError, match="usr is a directory, but not in the archive"):
        machine.apply(sources={"/": "/a"})


@as_root
def test_another_users_link_does_not_lead_root_to_its_own_files(machine):
    machine.write("/etc/f", "kept")
    machine.path("/opt").mkdir()
    machine.path("/opt/app").symlink_to("../etc")
    os.lchown(machine.path("/opt/app"), 1234, 1234)
    with pytest.raises(InitError, match="is not followed"):
        unpack(machine, tar({"f": b"x"}))
    with pytest.raises(InitError, match="is not followed"):
        machine.apply(files={"/opt/app/f": {"content": "x"}})
    assert machine.read("/etc/f") == "kept"
    os.chown(machine.path("/etc"), 1234, 1234)
    assert machine.apply(files={"/opt/app/f": {"content": "x"}}) == ["write /opt/app/f"]


AWKWARD_TREE = r"""
mkdir -p build/'a dir'/empty build/$(printf '%0150d/%0150d' 1 2) && cd build
for name in é 日本 -rf 'back\slash' ' lead' '*' ..dots "$(printf 'latin\351')" 0*/0*; do
    echo "$name" > "./$name" 2>/dev/null || echo long > "$name/$(printf '%0255d' 3)"
done
echo one > twice; echo run > run; chmod 4755 run; chmod 750 'a dir'; ln run twin
ln -s é link; ln -s /absent dangling; ln -s 'a dir' into; truncate -s 100000 sparse
"""
TAR, UNZIP = "tar -xpf ../a", "unzip -qo ../a"


@pytest.mark.parametrize(
    ("pack", "oracle"),
    [
        ("tar -czSf ../a .", TAR),
        ("tar --format=posix -cJf ../a -- *", TAR),
        ("tar -cf ../a . twice; rm twice; echo two > twice; tar -rf ../a twice", TAR),
        ("tar -cf ../a twice twice link; rm link; mkdir link; tar -rf ../a link", TAR),
        ("echo > 'a dir/f'; tar -cf ../a 'a dir/empty' into into/f", TAR),
        ("tar -cPf ../a --transform 's|^|/elsewhere/|' twice é", TAR),
        ("git init -q; git add .; git archive $(git write-tree) > ../a", TAR),
        ("zip -qry ../a.zip .; mv ../a.zip ../a", UNZIP),
        ("rm dangling; LC_ALL=C zip -qrD - . | cat > ../a", UNZIP),
    ],
)
def test_everyday_archives_unpack_as_with_tar_and_unzip(machine, pack, oracle):
    script = f"{AWKWARD_TREE}{pack}; mkdir ../theirs; cd ../theirs; {oracle}"
    env = {**os.environ, "LC_ALL": "C.UTF-8"}
    subprocess.run(["sh", "-ec", script], cwd=machine.root, env=env, check=True)
    assert machine.apply(sources={"/ours": "/a"}) == ["unpack /ours"]
    assert machine.tree("/ours") == machine.tree("/theirs")
    assert machine.apply(sources={"/ours": "/a"}) == []


def test_a_zip_may_give_a_name_again_in_utf_8(machine):
    """Archivers on Windows do so, beside a name in the local code page."""
    info, name = zipfile.ZipInfo("__"), "日本".encode()
    info.extra = struct.pack("<2sHBL", b"up", 5 + len(name), 1, zlib.crc32(b"__")) + name
    with zipfile.ZipFile(machine.path("/a"), "w") as archive:
        archive.writestr(info, "")
    machine.apply(sources={"/ours": "/a"})
    assert os.listdir(bytes(machine.path("/ours"))) == [name]
