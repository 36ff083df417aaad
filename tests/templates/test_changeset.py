"""A set of files is changed whole or not at all, and its images put everything back."""

import contextlib
import json
import os
import signal
import stat
from pathlib import Path

import pytest

from collectagent.errors import TemplateError
from collectagent.system.files import PARTIAL_PREFIX, scratch_directory
from collectagent.templates.changeset import commit, judge, restore
from collectagent.templates.rendered import Attributes, Rendered
from collectagent.templates.target import content_mark_on_disk, mark_on_disk


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in ("root/etc", "temporary"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    (tmp_path / "root/etc/a").write_text("old")
    return tmp_path / "root"


@pytest.fixture
def file(root):
    def make(name, text="new", check="", kind=stat.S_IFREG, **attributes):
        validate = ("sh", "-c", check) if check else ()
        content = None if text is None else text.encode()
        stated = Attributes(validate=validate, **attributes)
        return Rendered(f"/{name}", root / name, content, stated, kind=kind)

    return make


def everything(root):
    def described(path):
        found = path.lstat()
        held = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return held, stat.filemode(found.st_mode), found.st_uid, found.st_gid

    return {str(path.relative_to(root)): described(path) for path in root.rglob("*")}


def committed(files, **options):
    """Commits, and gives the images as they come back from the state directory."""
    calls = []
    commit(files, remember=calls.append, **options)
    [images] = calls
    return [Rendered.from_json(json.loads(json.dumps(image.to_json()))) for image in images]


def never(images):
    raise AssertionError("nothing is about to be written")


def test_images_come_once_before_any_write_and_undo_all_of_it(root, file):
    os.mkfifo(root / "etc/fifo", 0o640)
    (root / "etc/link").symlink_to("a")
    (root / "etc/gone").write_text("mine")
    (root / "etc/same").write_text("new")
    files = [file(f"etc/{name}") for name in ("same", "fifo", "link", "d/e/f")]
    files += [file("etc/a", mode=0o600), file("etc/gone", None)]
    before, images = everything(root), []

    def remember(found):
        visible = {k: v for k, v in everything(root).items() if "/." not in k}
        assert (visible, images) == (before, [])
        images.extend(Rendered.from_json(image.to_json()) for image in found)

    differences = [(each, each.difference()) for each in files[1:]]
    assert judge(files) == commit(files, remember=remember) == differences
    assert [each.difference() for each in files] == [""] * 6
    names = ["a", "d", "d/e", "d/e/f", "fifo", "gone", "link"]
    assert [image.name for image in images] == [f"/etc/{name}" for name in names]
    assert [image for image, _ in restore(images)] == images
    assert (everything(root), restore(images)) == (before, [])


def test_the_first_image_of_a_path_wins_and_others_files_stay(root, file):
    images = committed([file("etc/a", "one"), file("etc/d/x")])
    images += committed([file("etc/a", "two"), file("etc/d/y")])
    (root / "etc/d/theirs").touch()
    restore(images)
    assert sorted(everything(root)) == ["etc", "etc/a", "etc/d", "etc/d/theirs"]
    assert ((root / "etc/a").read_text(), restore(images)) == ("old", [])


@pytest.mark.parametrize("old", ["file", "link", "tree"])
@pytest.mark.parametrize("new", ["file", "link", "tree"])
def test_any_kind_can_take_the_place_of_any_other_and_go_back(root, file, old, new):
    shapes = {
        "file": lambda text: [file("x", text)],
        "link": lambda text: [file("x", "etc", kind=stat.S_IFLNK)],
        "tree": lambda text: [file("x", "", kind=stat.S_IFDIR, mode=0o750), file("x/a", text)],
    }
    committed(shapes[old]("one"))
    before, images = everything(root), []
    files = shapes[new]("two") + [file("x/a", None)] * (old == "tree" != new)
    commit(files, remember=images.extend)
    assert [each.difference() for each in shapes[new]("two") if each.difference()] == []
    assert (root / "etc/a").read_text() == "old"
    for _ in range(2):
        restore(images)
        assert everything(root) == before


def test_with_nothing_stale_nothing_runs_unless_a_verdict_is_owed(file):
    for check in ("false", "false %s"):
        assert commit([file("etc/a", "old", check)], remember=never) == []
        with pytest.raises(TemplateError, match="status 1"):
            commit([file("etc/a", "old", check)], remember=never, unjudged=True)


def test_the_staged_copy_holds_the_whole_new_set_under_its_own_names(root, file):
    (root / "etc/stock").write_text("stock ")
    (root / "etc/gone").write_text("gone ")
    check = 'cd "$(dirname %s)"; basename %s; cat * d/* ../srv/key 2>/dev/null; exit 1'
    files = [file("etc/a", "old", check), file("etc/d/b", "b "), file("etc/gone", None)]
    before = everything(root.parent)
    for attempt in (judge, lambda files: commit(files, remember=never)):
        with pytest.raises(TemplateError, match=r"status 1: a\noldstock b key$"):
            attempt([*files, file("srv/key", "key")])
        assert everything(root.parent) == before


@pytest.mark.parametrize("argument", ["", "%s"])
def test_a_refusal_on_the_real_paths_puts_every_file_back(root, file, argument):
    check = f"! grep bad {root}/etc/d/b # {argument}"
    before = everything(root)
    with pytest.raises(TemplateError, match=r"^template /etc/a: .* status 1: bad$"):
        committed([file("etc/a", "new", check), file("etc/d/b", "bad")])
    assert everything(root) == before
    committed([file("etc/a", "new", check), file("etc/d/b", "good")])


def test_a_file_may_include_a_new_one_by_its_absolute_path(root, file):
    including = file("etc/a", f". {root}/etc/b", ". %s")
    with pytest.raises(TemplateError, match="status 3"):
        committed([including, file("etc/b", "exit 3")])
    committed([including, file("etc/b", "exit 0")])


def test_a_write_that_fails_puts_the_earlier_ones_back(root, file):
    before = everything(root)
    with pytest.raises(TemplateError, match=r"^template /etc/z: cannot write .*/etc/z: Is a dir"):
        commit(
            [file("etc/a"), file("etc/d/b"), file("etc/z")],
            remember=lambda images: (root / "etc/z/theirs").mkdir(parents=True),
        )
    os.removedirs(root / "etc/z/theirs")
    assert everything(root) == before


def test_a_refusal_that_cannot_be_undone_says_both(root, file):
    check = f"rm -r {root}/etc; touch {root}/etc; exit 3"
    with pytest.raises(TemplateError, match=r"status 3; and not every file went back: .*/etc"):
        committed([file("etc/a", "new", check)])


def test_two_names_of_one_file_are_one_path(root, file):
    (root / "link").symlink_to("etc")
    restore([*committed([file("link/a")]), file("link/a", "later")])
    assert (root / "etc/a").read_text() == "old"


def test_a_staged_copy_outlasts_a_sweep_from_another_container(root):
    with scratch_directory() as scratch:
        strangers = scratch.rename(scratch.with_name(f"{PARTIAL_PREFIX}99999999.1-a"))
        commit([], remember=never)
        assert strangers.exists()
    commit([], remember=never)
    assert not strangers.exists()


def test_restoring_goes_on_past_a_failure(root, file):
    (root / "etc/b").write_text("old")
    images = committed([file("etc/a"), file("etc/b")])
    with pytest.raises(TemplateError, match=r"^template /etc/a: cannot .*No such file"):
        restore([images[0]._replace(source=root / "lost"), images[1]])
    assert (root / "etc/b").read_text() == "old"


def test_a_file_goes_back_though_others_have_filled_a_directory_in_its_place(root, file):
    images = committed([file("etc/a")])
    (root / "etc/a").unlink()
    (root / "etc/a/theirs").mkdir(parents=True)
    restore(images)
    assert (root / "etc/a").read_text() == "old"
    assert len(list(root.glob("etc/.a.displaced-*/theirs"))) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("check", ["", "kill -9 $PPID # %s"], ids=["staged", "being judged"])
def test_what_a_kill_leaves_is_not_live_and_goes_with_the_next_run(root, file, check):
    before = everything(root.parent)
    if not (child := os.fork()):
        try:
            die = lambda images: os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
            commit([file("etc/a", "new", check), file("etc/b.conf")], remember=die)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert everything(root.parent) != before
    assert [path.name for path in (root / "etc").iterdir() if path.is_file()] == ["a"]
    assert not list(root.rglob("*.conf"))
    commit([file("etc/a", "old")], remember=never)
    assert everything(root.parent) == before


@pytest.mark.parametrize("write", ["replace", "in-place"])
def test_big_files_are_streamed_and_their_images_kept_beside_the_state(root, file, write):
    keep, source, big = root.parent / "keep", root.parent / "source", root / "etc/a"
    keep.mkdir()
    source.write_bytes(b"x" * 2**21)
    os.truncate(big, 2**25 + 1)
    before = big.stat()
    new = file("etc/a", "", write=write)._replace(source=source, modified=10**9)
    [image] = committed([new], keep=keep, durable=False)
    assert (big.read_bytes() == source.read_bytes(), new.difference()) == (True, "")
    assert (image.content, image.source.parent) == (b"", keep)
    if write == "replace":
        assert (big.stat().st_mtime, image.source.stat().st_ino) == (1, before.st_ino)
    restore([image])
    assert big.read_bytes().rstrip(b"\0") == b"old"
    assert big.stat().st_size == before.st_size


as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def home(root):
    """A user's directory. Its `link` is theirs, and leads to their `own`."""
    for path in (root / "home", root / "home/own"):
        path.mkdir()
        os.chown(path, 1234, 1234)
    (root / "home/link").symlink_to("own")
    os.lchown(root / "home/link", 1234, 1234)
    return root / "home"


@as_root
@pytest.mark.parametrize("write", ["replace", "in-place"])
def test_a_users_link_leads_to_their_own_directory_and_to_no_other(root, home, file, write):
    images = committed([file("home/link/a", "one", write=write), file("home/link/d/b", "one")])
    committed([file("home/link/a", "two", write=write), file("home/link/d/b", "two")])
    assert (home / "own/a").read_text() == (home / "own/d/b").read_text() == "two"
    (home / "own").rename(home / "moved")
    (home / "own").symlink_to("../etc")
    os.lchown(home / "own", 1234, 1234)
    before = everything(root)
    for text in ("new", None):
        with pytest.raises(TemplateError, match="uid 1234 owns it, but not"):
            commit([file("home/link/a", text, write=write)], remember=never)
    with pytest.raises(TemplateError, match="uid 1234 owns it, but not"):
        restore(images)
    assert everything(root) == before


@as_root
@pytest.mark.parametrize(("call", "text"), [("mkdir", "new"), ("replace", "new"), ("unlink", None)])
def test_a_directory_swapped_for_a_link_meanwhile_misleads_nothing(
    root, home, file, monkeypatch, call, text
):
    (home / "own/a").write_text("theirs")
    before = everything(root / "etc")

    def swapping(real):
        def swap_first(*arguments, **options):
            monkeypatch.undo()
            (home / "own").rename(home / "moved")
            (home / "own").symlink_to("../etc")
            os.lchown(home / "own", 1234, 1234)
            return real(*arguments, **options)

        return swap_first

    owner = os if call == "replace" else Path
    monkeypatch.setattr(owner, call, swapping(getattr(owner, call)))
    with contextlib.suppress(TemplateError):
        committed([file("home/link/a", text), file("home/link/b")])
    assert (home / "moved").exists()
    assert everything(root / "etc") == before


def test_a_chmod_changes_the_mark_but_not_the_mark_of_the_content(root, file):
    new, path = file("etc/a"), root / "etc/a"
    assert content_mark_on_disk(path) != new.content_mark
    committed([new])
    mark = mark_on_disk(path)
    path.chmod(0o600)
    assert (content_mark_on_disk(path), mark_on_disk(path) != mark) == (new.content_mark, True)
    path.unlink()
    assert content_mark_on_disk(path) == file("etc/a", None).content_mark != new.content_mark
