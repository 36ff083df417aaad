import os
import pwd

import pytest

from collectagent.cfn_init import InitError
from tests.cfn_init.machine import as_root
from tests.fakes.messages import Reply


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ({"content": "é"}, "é"),
        ({"content": ""}, ""),
        ({"content": {"b": ["é", 1], "a": True}}, '{"b": ["\\u00e9", 1], "a": true}'),
        ({"content": "aG\nk=\n", "encoding": "base64", "context": {}}, "hi"),
        ({"content": "{{a}}"}, "{{a}}"),
        ({"content": "{{a}}|{{{a}}}|{{b}}", "context": {"a": "<&\"'"}}, "&lt;&amp;&quot;'|<&\"'|"),
        ({"content": "{{#a}}{{.}}{{/a}}{{>b}}", "context": {"a": ["false", "<"]}}, "false&lt;"),
        ({"content": "a", "source": "http://127.0.0.1:1/"}, "a"),
    ],
)
def test_content(machine, file, content):
    assert machine.apply(files={"/new/f": file}) == ["write /new/f"]
    assert (machine.path("/new/f").read_bytes(), machine.mode("/new/f")) == (
        content.encode(),
        0o644,
    )


def test_a_source_is_rendered_with_its_context(machine):
    file = {"content": "", "source": machine.serve("/a%20b", b"{{a}}").replace("%20", " ")}
    machine.apply(files={"/f": {**file, "context": {"a": "1"}}})
    assert machine.read("/f") == "1"


def test_a_second_run_touches_nothing(machine):
    files = {
        "/a": {"content": "a", "mode": "000600"},
        "/b": {"source": machine.serve("/b", b"b")},
        "/c": {"content": "nowhere", "mode": "120644"},
    }
    assert len(machine.apply(files=files)) == 3
    before = machine.snapshot()
    assert (machine.apply(files=files), machine.snapshot()) == ([], before)


@pytest.mark.parametrize(
    ("name", "mode", "beside"),
    [
        ("/etc/f", 0o640, True),
        ("/etc/hooks.d/f", 0o640, False),
        ("/etc/cron.hourly/f", 0o644, False),
        ("/etc/kubernetes/manifests/f", 0o600, False),
        ("/var/www/shop/f", 0o644, False),
        ("/var/lib/cloud/scripts/per-boot/f", 0o755, False),
    ],
)
def test_a_changed_file_keeps_its_mode_and_a_backup_that_is_not_live(machine, name, mode, beside):
    machine.write(name, "old", mode)
    machine.apply(files={name: {"content": "new"}})
    assert (machine.read(name), machine.mode(name)) == ("new", mode)
    assert len(os.listdir(machine.path(name).parent)) == 1 + beside
    [backup] = machine.root.glob("etc/f.bak" if beside else "var/lib/cfn-init/replaced/*/f")
    assert (backup.read_text(), backup.stat().st_mode & 0o777) == ("old", mode)


@as_root
@pytest.mark.parametrize(("old", "verb"), [("same", "adjust"), ("other", "write")])
def test_set_id_bits_survive_a_new_owner(machine, old, verb):
    machine.write("/f", old)
    file = {"content": "same", "mode": "004755", "owner": "nobody", "group": "7"}
    assert machine.apply(files={"/f": file}) == [f"{verb} /f"]
    found = machine.path("/f").stat()
    assert (found.st_uid, found.st_gid) == (pwd.getpwnam("nobody").pw_uid, 7)
    assert machine.mode("/f") == 0o4755


@as_root
def test_an_unknown_owner_is_an_error_but_for_heat(machine):
    files = {"/f": {"content": "", "owner": "no-such"}}
    with pytest.raises(InitError, match="config: files: /f: there is no user no-such"):
        machine.apply(files=files)
    assert machine.apply(users={"no-such": {}}, files=files, dry=True)[1] == "write /f"
    machine.speak_heats_dialect()
    assert machine.apply(files=files) == ["write /f"]


def test_a_links_target_is_never_touched(machine):
    machine.write("/target", "kept", 0o640)
    machine.apply(files={"/link": {"content": "/target", "mode": "120000"}})
    assert machine.read("/link") == "kept"
    machine.apply(files={"/link": {"content": "own", "mode": "000777"}})
    assert (machine.read("/target"), machine.mode("/target")) == ("kept", 0o640)


def test_heats_dialect_writes_through_a_link_and_keeps_no_backup(machine):
    machine.speak_heats_dialect()
    machine.write("/etc/target", "old")
    machine.path("/etc/link").symlink_to("target")
    machine.apply(files={"/etc/link": {"content": "new"}})
    assert machine.read("/etc/target") == "new"
    assert sorted(os.listdir(machine.path("/etc"))) == ["link", "target"]


def test_a_directory_is_refused(machine):
    machine.write("/d/inside", "")
    with pytest.raises(InitError, match="is a directory"):
        machine.apply(files={"/d": {"content": "x"}})
    assert machine.path("/d/inside").exists()


def test_a_failed_download_leaves_the_old_file_and_says_what_was_done(machine):
    machine.write("/b", "old")
    files = {"/a": {"content": ""}, "/b": {"source": machine.serve("/b", Reply(403, b"no"))}}
    with pytest.raises(InitError, match=r"files: /b: cannot download .* anonymously: .* 403") as e:
        machine.apply(files=files)
    assert (machine.read("/b"), [action.item for action in e.value.actions]) == ("old", ["/a"])


def test_a_dry_run_changes_nothing_and_goes_on_past_a_failure(machine):
    machine.write("/a", "old")
    machine.write("/c", "same", 0o600)
    files = {
        "/a": {"source": machine.serve("/a", b"new")},
        "/b": {"source": machine.serve("/b", Reply(403))},
        "/c": {"content": "same", "mode": "644"},
        "/d/e": {"source": machine.serve("/e", b"")},
    }
    commands = {"c": {"command": "touch ran", "test": "touch tested", "cwd": "/"}}
    before = machine.snapshot()
    found = machine.apply(files=files, commands=commands, dry=True)
    assert found == ["write /a", "check /b", "adjust /c", "write /d/e", "run c"]
    assert machine.snapshot() == before


def test_no_path_leaves_the_stand_in_root(machine):
    machine.apply(files={"/../../outside": {"content": "x"}})
    assert machine.read("/outside") == "x"
