"""What `remember` was given is enough to take a rejected Init back."""

import itertools
import json

import pytest

from collectagent.cfn_init import InitError
from collectagent.templates.changeset import restore
from collectagent.templates.rendered import Rendered
from tests.cfn_init.machine import directory, hardlink, symlink, tar

# A unit's state is the files UNIT.enabled and UNIT.active. A restart lists what it would read.
SYSTEMCTL = """case $1 in
  is-enabled) test -e $2.enabled ;; is-active) test -e $2.active ;;
  enable) touch $2.enabled ;; disable) rm $2.enabled ;; stop) rm $2.active ;;
  *start) touch $2.active; cat etc/web/main etc/web/conf.d/* > $2.read 2>/dev/null; true ;;
esac"""


class Versions:
    """Keeps images as the agent does: as JSON, with their bytes in a directory."""

    def __init__(self, machine):
        self._machine, self._stored = machine, []

    def try_out(self, **config):
        self._apply(
            config, remember=lambda images: self._stored.extend(map(Rendered.to_json, images))
        )

    def go_back_to(self, **config):
        restore(list(map(Rendered.from_json, json.loads(json.dumps(self._stored)))))
        self._apply(config)

    def _apply(self, config, **options):
        init = {"config": config} if config else None
        self._machine.apply_init(init, keep=self._machine.path("/kept"), **options)


@pytest.fixture
def versions(machine):
    machine.path("/run/systemd/system").mkdir(parents=True)
    machine.program("systemctl", SYSTEMCTL)
    return Versions(machine)


def files(**contents):
    return {f"/etc/web/{name.replace('_', '.d/')}": {"content": c} for name, c in contents.items()}


@pytest.mark.parametrize("watching", [True, False])
def test_added_and_overwritten_files_are_undone_and_the_service_hears_of_it(
    machine, versions, watching
):
    machine.write("/etc/web/main", "stock ", 0o640)
    machine.write("/web.active", "")
    good = {"files": files(conf_site="site")}
    if watching:
        good["services"] = {"systemd": {"web": {"files": list(good["files"])}}}
    machine.apply(**good)
    before = machine.tree("/etc")
    bad = files(main="bad ", conf_site="site", conf_extra="bad ", new_deep="bad")
    for attempt in ({"/etc/web/main": {"content": "worse", "mode": "600"}}, {}):
        versions.try_out(files=bad | attempt, services={"systemd": {"web": {"files": list(bad)}}})
    assert machine.read("/web.read") == "bad bad site"
    machine.calls()

    versions.go_back_to(**good)
    assert (machine.tree("/etc"), machine.read("/web.read")) == (before, "stock site")
    assert machine.calls("restart", "reload-or-restart") == ["systemctl reload-or-restart web"]
    assert machine.apply(**good) == []


def test_what_was_written_before_a_failure_is_undone_without_an_old_init(machine, versions):
    with pytest.raises(InitError):
        versions.try_out(files=files(main="bad"), commands={"c": {"command": "false"}})
    versions.go_back_to()
    assert not machine.path("/etc/web").exists()


def test_services_are_put_back_as_they_were(machine, versions):
    for name in ("old.active", "old.enabled"):
        machine.write(f"/{name}", "")
    new = {"enabled": True, "ensureRunning": True, "files": ["/etc/web/main"]}
    services = {"systemd": {"old": {"enabled": False, "ensureRunning": False}, "new": new}}
    versions.try_out(files=files(main="new"), services=services)

    def state():
        return sorted(p.name for p in machine.root.iterdir() if p.suffix in (".active", ".enabled"))

    assert state() == ["new.active", "new.enabled"]
    for _ in range(2):  # As after a crash.
        versions.go_back_to()
        assert state() == ["old.active", "old.enabled"]


ELSEWHERE = {"other": directory(), "other/f": b"other"}
SHAPES = {
    "a file": {"x": b"file"},
    "a hard link": {"x": hardlink("other/f")},
    "a directory": {"x": directory(0o750), "x/f": b"inside", "x/sub/g": b"deep"},
    "an implied directory": {"x/f/g": b"implied"},
    "an empty directory": {"x": directory(0o700)},
    "a link": {"x": symlink("other")},
    "a link out": {"x": symlink("../shared")},
}


def release(machine, shape):
    machine.write("/release", tar({**ELSEWHERE, **SHAPES[shape]}))
    return {"sources": {"/opt/app": "/release"}}


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(SHAPES, 2)))
def test_releases_go_forth_and_back_whatever_has_changed(machine, versions, old, new):
    machine.write("/opt/shared/f", "shared")
    release(machine, new)
    machine.apply(sources={"/fresh": "/release"})
    machine.apply(**release(machine, old))
    before, fresh = machine.tree("/opt"), machine.tree("/fresh")

    assert machine.apply(**release(machine, new), dry=True) in (
        ["unpack /opt/app"],
        ["adjust /opt/app"],
    )
    assert machine.tree("/opt") == before
    versions.try_out(**release(machine, new))
    if "directory" in old and new == "an implied directory":
        del fresh["x"]  # Nothing has said what its mode is to be.
    assert fresh.items() <= machine.tree("/opt/app").items()
    assert machine.read("/opt/shared/f") == "shared"
    assert machine.apply(**release(machine, new)) == []

    versions.go_back_to(**release(machine, old))
    assert machine.tree("/opt") == before


def test_a_programs_data_in_a_directory_that_gives_way_is_saved(machine, versions):
    def saved():
        return {p.read_text() for p in machine.root.rglob("upload")}

    machine.apply(**release(machine, "a directory"))
    machine.write("/opt/app/x/sub/upload", "first")
    machine.apply(**release(machine, "a file"))
    assert (machine.read("/opt/app/x"), saved()) == ("file", {"first"})
    versions.try_out(**release(machine, "a directory"))
    machine.write("/opt/app/x/sub/upload", "second")
    versions.go_back_to()
    assert (machine.read("/opt/app/x"), saved()) == ("file", {"first", "second"})
