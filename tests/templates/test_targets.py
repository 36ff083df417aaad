"""What a target keeps, the way to it, its image for a rollback, and its mark for drift."""

import json
import os
import pwd
import stat
import struct

import pytest

from collectagent.errors import TemplateError
from collectagent.templates import changeset
from collectagent.templates.rendered import Rendered
from collectagent.templates.target import mark_on_disk
from tests.templates.writing import write

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
NOBODY = pwd.getpwnam("nobody")
ACL = "system.posix_acl_access"
IN_PLACE = "write: in-place"


def acl(mask):
    """user::rw- user:nobody:r-- group::--- mask other::---"""
    anybody = 2**32 - 1
    entries = [(1, 6), (2, 4, NOBODY.pw_uid), (4, 0), (0x10, mask), (0x20, 0)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *(*e, anybody)[:3]) for e in entries)


def extended(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


@pytest.fixture
def marked(target):
    try:
        os.setxattr(target, ACL, acl(4))
        os.setxattr(target, "user.note", b"\xff")
    except OSError:
        pytest.skip("this file system has no ACLs or extended attributes")
    return target


def stored(file):
    return Rendered.from_json(json.loads(json.dumps(file.to_json())))


@pytest.mark.parametrize("control", ["", IN_PLACE])
def test_an_acl_and_other_attributes_are_kept(rendered, marked, control):
    before = extended(marked)
    write(rendered(control=control))
    assert (marked.read_text(), extended(marked)) == ("new", before)


def test_a_stricter_mode_bounds_the_acl_from_the_start(rendered, marked, monkeypatch):
    modes, chmod = [], os.fchmod
    monkeypatch.setattr(os, "fchmod", lambda f, m: (modes.append(os.stat(f).st_mode), chmod(f, m)))
    write(rendered(control="mode: 0600"))
    assert (modes, extended(marked)[ACL]) == ([0o100600], acl(0))


def test_a_file_without_an_acl_does_not_gain_its_directorys(rendered, marked):
    os.removexattr(marked, ACL)
    os.setxattr(marked.parent, "system.posix_acl_default", acl(4))
    write(rendered())
    assert ACL not in extended(marked)


@as_root
def test_a_label_is_kept_and_a_capability_is_not(rendered, marked):
    try:
        os.setxattr(marked, "security.selinux", b"system_u:object_r:etc_t:s0\0")
        os.setxattr(marked, "security.capability", struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0))
    except OSError:
        pytest.skip("this machine does not let them be set")
    write(rendered())
    assert set(extended(marked)) == {ACL, "user.note", "security.selinux"}


@pytest.mark.parametrize("text", ["n", "new and longer", ""])
def test_in_place_follows_a_link_and_keeps_the_inode(rendered, target, text):
    real = target.rename(target.with_name("real"))
    target.symlink_to("../etc/real")
    inode = real.stat().st_ino
    file = rendered(text, f"{IN_PLACE}\nmode: 0604")
    write(file)
    assert (real.read_text(), real.stat().st_ino, real.stat().st_mode) == (text, inode, 0o100604)
    assert (target.is_symlink(), file.difference()) == (True, "")


@pytest.mark.parametrize(
    "plant",
    [
        pytest.param(lambda link: os.lchown(link, NOBODY.pw_uid, -1), marks=as_root),
        pytest.param(lambda link: os.chown(link.parent, NOBODY.pw_uid, -1), marks=as_root),
        lambda link: link.parent.chmod(0o777),
    ],
    ids=["their link", "their directory", "an open directory"],
)
@pytest.mark.parametrize("way", ["last", "second", "a directory"])
def test_a_link_that_another_user_could_have_planted_is_refused(rendered, tmp_path, plant, way):
    for name in ("root/etc", "other", "private"):
        (tmp_path / name).mkdir(parents=True)
    real, first, second = (tmp_path / name for name in ("private/x", "root/etc/x", "other/link"))
    real.write_text("old")
    second.symlink_to(real.parent if way == "a directory" else real)
    first.symlink_to(second / "x" if way == "a directory" else second)
    plant(first if way == "last" else second)
    file = rendered(control=IN_PLACE)
    for attempt in (lambda: changeset.judge([file]), lambda: write(file), file.as_found):
        with pytest.raises(TemplateError, match="could have planted"):
            attempt()
    assert real.read_text() == "old"


def test_so_is_a_hard_link(rendered, target, tmp_path):
    os.link(target, tmp_path / "twin")
    write(rendered("ours", IN_PLACE))
    target.parent.chmod(0o777)
    with pytest.raises(TemplateError, match="could have planted"):
        write(rendered("theirs", IN_PLACE))
    assert (tmp_path / "twin").read_text() == "ours"


@as_root
def test_new_directories_in_a_users_home_are_that_users(rendered, tmp_path):
    root, home = tmp_path / "root", NOBODY.pw_dir.strip("/")
    (root / "srv/theirs").mkdir(parents=True)
    os.chown(root / "srv/theirs", NOBODY.pw_uid, -1)
    for name in (f"{home}/.ssh/key", "srv/theirs/a/b/x", "etc/app/x"):
        write(rendered(control="owner: nobody", name=name))
    write(rendered(name="srv/theirs/roots/x"))
    theirs = {p for p in root.rglob("*") if p.is_dir() and p.stat().st_uid == NOBODY.pw_uid}
    wanted = (home, f"{home}/.ssh", "srv/theirs", "srv/theirs/a", "srv/theirs/a/b")
    assert theirs == {root / name for name in wanted if name}
    assert (root / "srv/theirs/a").stat().st_gid == NOBODY.pw_gid


def described(directory):
    def one(path):
        found = path.lstat()
        held = os.readlink(path) if path.is_symlink() else path.read_bytes()
        return held, stat.filemode(found.st_mode), found.st_uid, found.st_gid

    return {path.name: one(path) for path in directory.iterdir()}


def link(path, to):
    path.rename(path.with_name("real"))
    path.symlink_to(to)


STARTS = {
    "absent": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "binary": lambda path: (path.write_bytes(b"\xff\0"), path.chmod(0o2750)),
    "a link": lambda path: link(path, "real"),
    "a broken link": lambda path: link(path, "absent"),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("control", ["", IN_PLACE])
@pytest.mark.parametrize("text", ["new", ""])
def test_a_stored_image_undoes_a_write(rendered, target, start, control, text):
    STARTS[start](target)
    before, mark = described(target.parent), mark_on_disk(target)
    owner = "owner: nobody" if os.geteuid() == 0 else ""
    file = rendered(text, f"{control}\nmode: 0600\nallow_empty: no\n{owner}")
    image = stored(file.as_found())
    assert image.difference() == ""
    write(stored(file))
    assert file.difference() == ""
    assert bool(image.difference()) == (described(target.parent) != before)
    changeset.restore([image])
    assert (described(target.parent), mark_on_disk(target)) == (before, mark)


def test_an_image_brings_back_the_acl_of_a_file_that_was_removed(rendered, marked):
    before, file = extended(marked), rendered("", "allow_empty: no")
    image = stored(file.as_found())
    write(file)
    changeset.restore([image])
    assert extended(marked) == before


def test_no_image_is_made_of_a_file_past_the_limit(rendered, target):
    os.truncate(target, 2**40)
    with pytest.raises(TemplateError, match=r"no copy can be kept of .* larger than the limit"):
        rendered().as_found()


def test_the_stored_form_stays_readable_and_damage_is_noticed(target):
    form = {"name": "/etc/x", "target": str(target), "content": "YQ==", "write": "replace"}
    form |= {"mode": 0o600, "owner": None, "group": None, "extended": {}, "is_link": False}
    write(Rendered.from_json(form))
    assert (target.read_text(), target.stat().st_mode) == ("a", 0o100600)


def test_the_mark_follows_bytes_mode_and_owner_and_nothing_else(target):
    marks = [mark_on_disk(target)]
    os.utime(target, (0, 0))
    link(target, "real")
    assert mark_on_disk(target) == marks[0]
    for change in [
        lambda: target.write_text("OLD"),
        lambda: target.chmod(0o600),
        *([lambda: os.chown(target, 1, -1), lambda: os.chown(target, 1, 1)] * (os.geteuid() == 0)),
        lambda: os.truncate(target, 2**40),
        target.unlink,
        lambda: os.mkfifo(target),
    ]:
        change()
        marks.append(mark_on_disk(target))
    assert len(set(marks)) == len(marks)
