"""What is found out before any file is written."""

import json
import os
import subprocess

import pytest

from collectagent.errors import TemplateError
from collectagent.system.log import secrets
from collectagent.templates import changeset
from tests.harness import COMMAND


def everything(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_a_validator_sees_the_candidate_under_its_own_name_and_with_its_access(rendered, target):
    target.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(target, 1, 2)
    before, found = everything(target.parent), target.stat()
    script = 'cat "$1"; stat -c " %a %u %g" "$1"; cat "${1%/*}/x"; echo " in $1" >&2; exit 3'
    with pytest.raises(TemplateError) as caught:
        changeset.judge([rendered("new", f"validate: sh -c '{script}' - %s")])
    assert str(caught.value) == (
        "template /etc/x: its validator sh exited with status 3: "
        f"new 640 {found.st_uid} {found.st_gid}\nnew in {target}"
    )
    assert everything(target.parent) == before


def test_every_file_is_vetted_and_no_directory_is_made(rendered, tmp_path):
    good = rendered("ok", "validate: grep -q ok %s", name="a b/$(c)/d")
    bad = rendered("no", "validate: [grep, -q, ok, '%s']", name="z/z")
    before = everything(tmp_path)
    changeset.judge([good])
    with pytest.raises(TemplateError, match=r"^template /z/z: .* exited with status 1$"):
        changeset.judge([good, bad])
    assert everything(tmp_path) == before


def test_the_candidate_itself_can_be_run(rendered, tree, tmp_path):
    file = rendered("{{!}}#!/bin/sh\necho ran; exit 1", "mode: 0700\nvalidate: '%s --check'")
    with pytest.raises(TemplateError, match=r"status 1: ran$"):
        changeset.judge([file])


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("sh -c 'cat %s; exit 1'", "status 1: password = ***"),
        ("sh -c 'sleep 60' %s", "timed out after 0.3 s"),
        ("no-such-program %s", "no-such-program: No such file or directory"),
    ],
)
def test_a_validator_that_does_not_pass_says_why_but_no_secret(rendered, command, ending):
    secrets.learn("vetting test", {"password": "hunter2!"})
    try:
        with pytest.raises(TemplateError) as caught:
            file = rendered("password = hunter2!", f"validate: {command}")
            changeset.judge([file], timeout=0.3 if "sleep" in command else 60)
    finally:
        secrets.learn("vetting test", {})
    assert str(caught.value).endswith(ending)


def test_a_file_that_stays_or_goes_is_not_validated(rendered, target):
    changeset.judge([rendered("old", "validate: false %s")])
    changeset.judge([rendered("", "validate: false %s\nallow_empty: no")])
    with pytest.raises(TemplateError):
        changeset.judge([rendered("", "validate: false %s")])


@pytest.mark.parametrize(
    ("obstruct", "control", "cause"),
    [
        (lambda path: path.mkdir(parents=True), "", "x is a directory"),
        (lambda path: path.parent.write_text(""), "", "etc is in the way"),
        (lambda path: path.parent.symlink_to("absent"), "", "etc is in the way"),
        (lambda path: path.parent.mkdir() or os.mkfifo(path), "write: in-place", "not a regular"),
        (lambda path: path.parent.mkdir() or path.symlink_to("x"), "write: in-place", "Too many"),
    ],
)
def test_what_is_in_the_way_is_named(rendered, tmp_path, obstruct, control, cause):
    (tmp_path / "root").mkdir()
    obstruct(tmp_path / "root/etc/x")
    with pytest.raises(TemplateError, match=f"^template /etc/x: .*{cause}"):
        changeset.judge([rendered(control=control)])


def test_two_templates_may_not_fight_over_one_file(rendered, target):
    target.with_name("y").symlink_to("x")
    with pytest.raises(TemplateError, match="/etc/y: template /etc/x also leads to"):
        changeset.judge([rendered("a"), rendered("b", "write: in-place", name="etc/y")])


@pytest.fixture
def mounted(tmp_path, bare_server):
    """Runs os-apply-config on the tree after some mounts, which only it sees."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"], check=False, capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespace")
    (tmp_path / "metadata").write_text(json.dumps({"big": "x" * 2**17}))
    (tmp_path / "root/my etc").mkdir(parents=True)
    (tmp_path / "root/my etc/hosts").touch()
    (tmp_path / "real").write_text("old and long")

    def run(mounts, afterwards=":"):
        apply = f"{COMMAND} os-apply-config -m metadata -t templates -o root"
        command = [*unshare, "sh", "-c", f"{mounts} && {apply} 2>&1; {afterwards}"]
        options = {
            "cwd": tmp_path,
            "env": bare_server.env | {"TMPDIR": str(tmp_path)},
            "text": True,
        }
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout

    return run


BIND = "mount --bind real 'root/my etc/hosts'"
READ_ONLY = "mount --bind -r 'root/my etc' 'root/my etc'"
SMALL = "mount -t tmpfs -o size=64k none 'root/my etc'"


@pytest.mark.parametrize(
    ("mounts", "cause"),
    [(BIND, "put `write: in-place` in"), (READ_ONLY, "is read-only"), (SMALL, "No space left")],
    ids=["bind", "read-only", "full"],
)
def test_a_mount_that_would_refuse_is_met_before_any_write(tree, mounted, tmp_path, mounts, cause):
    tree({"a": "first", "my etc/hosts": "{{big}}"})
    assert cause in mounted(mounts)
    assert not (tmp_path / "root/a").exists()


@pytest.mark.parametrize("mounts", [BIND, f"{READ_ONLY} && {BIND}"], ids=["open", "read-only"])
def test_a_bind_mount_is_validated_and_written_in_place(tree, mounted, tmp_path, mounts):
    tree({"my etc/hosts": "new", "my etc/hosts.oac": "write: in-place\nvalidate: grep new %s"})
    assert "success" in mounted(mounts)
    assert (tmp_path / "real").read_text() == "new"


def test_files_that_fit_one_by_one_but_not_together_are_all_left_old(tree, mounted):
    tree({f"my etc/{name}": "{{big}}" for name in "abc"})
    small = SMALL.replace("64k", "300k") + " && (cd root/my* && echo old | tee a b c)"
    said = mounted(small, "cd 'root/my etc'; ls -A; cat a b c")
    assert said.endswith("/my etc/c: No space left on device\na\nb\nc\nold\nold\nold\n")


def test_a_full_disk_does_not_spoil_a_file_that_is_written_in_place(tree, mounted):
    tree({"my etc/hosts": "{{big}}", "my etc/hosts.oac": "write: in-place"})
    said = mounted(f"{SMALL} && echo old > 'root/my etc/hosts'", "cat 'root/my etc/hosts'")
    assert said.endswith("No space left on device\nold\n")
