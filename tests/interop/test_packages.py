"""Init's packages, accounts, services and mounts, with the real managers in one throw-away root."""

import contextlib
import json
import os
import sys

import pytest

from collectagent.cfn_init import INIT_KEY
from tests.interop import init_repositories
from tests.interop.peers import PROJECT
from tests.interop.scratch_root import ScratchRoot

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="an overlay on / needs root")

# The command, without its pauses.
CFN_INIT = """
import sys
from collectagent.cfn_init import packages
from collectagent.compat.cfn.init import main
packages.PAUSE = 0
sys.exit(main(sys.argv[1:]))
"""
# Holds a lock until cfn-init has run into it more often than it has tries.
HOLDER = """
import fcntl, os, pathlib, sys, time
with open(sys.argv[1], "w") as lock:
    if not lock.name.endswith(".pid"):
        fcntl.lockf(lock, fcntl.LOCK_EX)
    print(os.getpid(), file=lock, flush=True)
    pathlib.Path("/run/held").touch()
    while pathlib.Path("/var/log/cfn-init-cmd.log").read_text().count(sys.argv[2]) <= 3:
        time.sleep(0.05)
    lock.truncate(0)
"""
# Every config has this service, which only counts its restarts.
SERVICE = "#!/bin/sh\necho >> /run/restarts\n"
CLEAN = """
cp /run/status /var/lib/dpkg/status
rm -rf /var/lib/dpkg/updates/* /etc/web.conf* /run/*.p* /run/held /etc/zypp/locks /var/lib/cfn-init
rm -rf /opt/* /var/lib/rpm; cp -a /run/rpm /var/lib/rpm; : > /var/log/cfn-init-cmd.log
"""


class Machine(ScratchRoot):
    def init(self, config, *flags, expect=0):
        self.write("/run/init", json.dumps({INIT_KEY: {"config": config}}))
        self.run(": > /run/restarts")
        return self.run(f"{sys.executable} /run/cfn-init /run/init {' '.join(flags)}", expect)

    def install(self, manager, wanted, **more):
        """Return whether a service that watches the packages was restarted."""
        watching = {"sysvinit": {"watcher": {"packages": {manager: list(wanted)}}}}
        self.init({"packages": {manager: wanted}, "services": watching, **more})
        return self.holds("test -s /run/restarts")

    def failure(self, manager, wanted):
        return self.init({"packages": {manager: wanted}}, expect=1)

    def has(self):
        lines = self.run("cd /opt; grep -rs . || true").splitlines()
        return dict(line.split(":", 1) for line in lines)

    def hold(self, lock, complaint):
        self.run(f"python3 /run/holder {lock} '{complaint}' >/dev/null 2>&1 &")
        self.wait_for("test -e /run/held")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    where = tmp_path_factory.mktemp("root"), init_repositories.built()
    with contextlib.closing(Machine(*where, [PROJECT, sys.prefix, sys.base_prefix])) as root:
        root.write("/run/cfn-init", CFN_INIT)
        root.write("/run/holder", HOLDER)
        root.write("/usr/sbin/service", SERVICE, "755")
        root.run(f"set -- /dist; {init_repositories.SET_UP}")
        root.run("rmdir /run/systemd/system; cp -a /var/lib/rpm /run/rpm")
        root.run(init_repositories.FEW_DEBS)
        root.run("mount -t tmpfs tmpfs /opt; apt-get update")
        yield root


@pytest.fixture
def root(shared):
    shared.run(CLEAN)
    return shared


def rpm_file(name):
    return f"/dist/rpm/{name}-1.noarch.rpm"


def test_apt_keeps_a_conffile_that_files_owns(root):
    for version in ("1.0", "2.0", "1.0"):
        assert root.install("apt", {"web": version}, files={"/etc/web.conf": {"content": "ours"}})
        assert (root.has(), root.run("cat /etc/web.conf")) == ({"web": version}, "ours")


def test_apt_finds_the_version_that_a_pin_means(root):
    for pin, version in [
        ("1.2.3", "1.2.3-1"),
        ("1.2", "1.2-9+deb12u1"),
        ("1.2-9", "1.2-9"),
        (["0.4", "0.5"], "1:0.5-1"),
    ]:
        assert root.install("apt", {"tool": pin})
        assert root.has() == {"tool": version}
    assert not root.install("apt", {"tool": "0.5", "tool:all": []})
    assert "Version '1.3' for 'tool' was not found" in root.failure("apt", {"tool": "1.3"})


def test_apt_takes_a_pins_dependencies_down_with_it(root):
    assert "install app" in root.init({"packages": {"apt": {"app": []}}}, "--dry-run")
    assert root.has() == {}
    for pin, version in [([], "2.0"), ("1.0", "1.0")]:
        assert root.install("apt", {"app": pin})
        assert root.has() == {"app": version, "app-data": version}
    assert not root.install("apt", {"app": [], "data": []})


@pytest.mark.parametrize(
    ("script", "wanted"), [("preinst", "app"), ("preinst", "other"), ("postinst", "app")]
)
def test_apt_finishes_what_was_cut_short(root, script, wanted):
    root.write(f"/run/app.{script}", "kill -KILL $PPID")
    root.run("apt-get -y install app", expect=100)
    root.run(f"rm /run/app.{script}")
    assert "dpkg was interrupted" in root.run("apt-get -y install other", expect=100)
    root.install("apt", {wanted: []})
    assert wanted in root.has()
    assert root.run("dpkg --audit app app-data 2>/dev/null; apt-get -qq check") == ""


def test_a_broken_deb_fails_only_the_init_that_asks_for_it(root):
    root.write("/run/other.postinst", "exit 1")
    assert "apt-get exited with status 100" in root.failure("apt", {"other": []})
    assert root.install("apt", {"web": "1.0"})


@pytest.mark.parametrize(
    ("manager", "wanted", "lock", "complaint"),
    [
        ("apt", [], "/var/lib/apt/lists/lock", "Could not get lock"),
        ("apt", [], "/var/lib/dpkg/lock-frontend", "Could not get lock"),
        ("rpm", rpm_file("web-1.0"), "/var/lib/rpm/.rpm.lock", "create transaction lock"),
        ("dnf", [], "/var/lib/rpm/.rpm.lock", "create transaction lock"),
        ("zypper", [], "/run/zypp.pid", "System management is locked"),
    ],
)
def test_a_lock_is_waited_for(root, manager, wanted, lock, complaint):
    if "lists" in lock:
        root.run("rm -r /var/lib/apt/lists/*")
    root.hold(lock, complaint)
    assert root.install(manager, {"web": wanted})
    assert "web" in root.has()


@pytest.mark.parametrize(
    ("manager", "hold", "remedy"),
    [
        ("apt", "apt-get -y install web; apt-mark hold web", "apt-mark unhold"),
        ("dnf", "echo exclude=web >> /etc/yum.repos.d/test.repo", "versionlock"),
        ("zypper", "zypper addlock web", "zypper removelock"),
    ],
)
def test_a_held_package_has_its_remedy_named(root, manager, hold, remedy):
    root.run(hold)
    said = root.failure(manager, {"web": "1.0"})
    root.run("sed -i /exclude/d /etc/yum.repos.d/test.repo")
    assert remedy in said


@pytest.mark.parametrize("manager", ["yum", "zypper"])
def test_rpm_versions_go_up_and_down_by_their_epochs(root, manager):
    for web, tool, app, has in [
        (["1.9", "1.10"], "2.0", "2", ["1.10-1", "1:2.0-1"]),
        ("1.0-1", ["3.0", "2:1.0"], "1", ["1.0-1", "2:1.0-1"]),
        ("1.9", "3.0", "2", ["1.9-1", "3.0-1"]),
    ]:
        wanted = {"web": web, "tool": tool, "app": app}
        assert root.install(manager, wanted)
        assert root.has() == dict(zip([*wanted, "app-data"], [*has, f"{app}-1", f"{app}-1"]))
    assert not root.install(manager, {**wanted, "data": [], "app.noarch": []})


@pytest.mark.parametrize("manager", ["dnf", "zypper"])
def test_an_obsolete_name_is_met_by_its_heir_but_a_current_one_is_not(root, manager):
    root.run(f"rpm -U {rpm_file('other-1')}")
    assert root.install(manager, {"old": [], "split": []})
    assert "split" in root.has() and {"old", "new"} & root.has().keys()
    root.run(f"rpm -U --replacepkgs {rpm_file('new-2')}")
    assert not root.install(manager, {"old": [], "split": []})
    assert "old" not in root.has()


@pytest.mark.parametrize("manager", ["dnf", "zypper"])
def test_an_unknown_rpm_is_an_error(root, manager):
    """With strict off, dnf exits 0 if it has found any one of them, as yum does."""
    root.run("echo strict=0 >> /etc/dnf/dnf.conf")
    said = root.failure(manager, {"web": [], "gti": []})
    root.run("sed -i /strict=/d /etc/dnf/dnf.conf")
    assert "gti" in said


def test_zypper_does_not_try_a_failed_script_away(root):
    root.write("/run/web.post", "exit 1")
    assert "own script failed" in root.failure("zypper", {"web": []})


def test_rpm_files_go_in_any_order_and_back(root):
    root.write("/run/app.pre", "test -e /opt/app-data || exit")
    for version in "21":
        wanted = {name: rpm_file(f"{name}-{version}") for name in ("app", "app-data")}
        wanted["tool"] = [rpm_file(name) for name in ("tool-2.0", "tool-1.0", "tool-3.0")]
        assert root.install("rpm", wanted)
        assert root.has() == {"app": f"{version}-1", "app-data": f"{version}-1", "tool": "2:1.0-1"}
    assert not root.install("rpm", wanted)


def test_an_rpm_is_downloaded(root):
    root.run("ip link set lo up; python3 -m http.server -b 127.0.0.1 -d / 80 >/run/web 2>&1 &")
    root.wait_for("ss -ltn | grep :80")
    assert root.install("rpm", {"web": f"http://127.0.0.1{rpm_file('web-1.9')}"})
    assert root.has() == {"web": "1.9-1"}


def test_what_is_no_rpm_is_an_error(root):
    root.write("/run/page", rpm_file("web-1.0"))  # rpm would take this for a list of packages.
    for path in ("/run/page", "/absent.rpm"):
        assert "packages: rpm: rpm exited with status 1" in root.failure("rpm", {"web": path})


def test_pip(root):
    root.run("touch /usr/lib/$(readlink /usr/bin/python3)/EXTERNALLY-MANAGED")
    assert "set break-system-packages in /etc/pip.conf" in root.failure("python", {"a-lib": []})
    root.run("echo 'break-system-packages = true' >> /etc/pip.conf")
    assert root.install("python", {"A.Lib": "1.0"})
    assert root.run("python3 -m a_lib") == "1.0.0"
    assert not root.install("python", {"a-lib": "1.0", "a-lib[more]": []})


def test_gem(root):
    wanted = {"a-gem": ["1.0", "3.0.rc1"], "a": []}
    assert root.install("rubygems", wanted)
    assert root.run("gem list --local '^a(-gem)?$'") == "a (1.0)\na-gem (3.0.rc1, 1.0)"
    assert not root.install("rubygems", wanted)


def test_a_user_may_have_the_name_of_a_group(root):
    users = {"shop": {"groups": ["shop", "staff"]}, "till": {}, "clerk": {"groups": ["shop"]}}
    config = {"groups": {"shop": {"gid": 450}, "till": {}}, "users": users}
    root.init(config)
    groups = [root.run(f"id -Gn {user}") for user in users]
    assert groups == ["shop staff", "till", "clerk shop"]
    assert root.init(config, "--dry-run") == "nothing would change"


UNIT = "/etc/systemd/system/app.service"
APP = """\
[Service]
EnvironmentFile=/srv/app/env
WorkingDirectory=/srv/app
ExecStart=/bin/sh main --config /srv/app/app.conf
ExecReload=/bin/true
[Install]
WantedBy=multi-user.target
"""


def test_a_unit_is_reloaded_only_for_its_configuration(root):
    texts = {
        UNIT: APP,
        "/srv/app/main": "exec sleep 100\n",
        "/srv/app/env": "",
        "/srv/app/app.conf": "",
    }

    def process_after(line=None):
        config = {"files": {name: {"content": text} for name, text in texts.items()}}
        config["commands"] = {"c": {"command": line or "true", "test": str(bool(line)).lower()}}
        app = {"ensureRunning": True, "files": list(texts), "commands": ["c"]}
        root.init({**config, "services": {"systemd": {"app": app}}})
        return root.run("systemctl is-active -q app; systemctl show -P MainPID app")

    process = process_after()
    texts["/srv/app/app.conf"] += "#\n"
    assert process_after("true") == process
    for name in (UNIT, "/srv/app/main", "/srv/app/env"):
        texts[name] += "#\n"
        assert process != (process := process_after()), name
    assert process_after("touch /srv/app/main") != process


def test_an_alias_and_an_indirect_unit_are_enabled(root):
    plain = "[Service]\nExecStart=/bin/true\n[Install]\n"
    for name in ("real", "helper"):
        root.write(f"/lib/systemd/system/{name}.service", f"{plain}WantedBy=multi-user.target")
    root.write("/lib/systemd/system/main.service", f"{plain}Also=helper.service")
    root.run("ln -s real.service /lib/systemd/system/alias.service")
    assert root.run("systemctl is-enabled alias main").split() == ["alias", "indirect"]
    for wanted, state in ((True, "enabled"), (False, "disabled")):
        root.init({"services": {"systemd": {n: {"enabled": wanted} for n in ("alias", "main")}}})
        assert root.run("systemctl is-enabled real helper", expect=None).split() == [state] * 2


def test_a_file_that_is_a_mount_point_is_written_in_place(root):
    root.run("echo old > /run/hosts; touch /srv/hosts; mount --bind /run/hosts /srv/hosts")
    root.init({"files": {"/srv/hosts": {"content": "new"}}})
    assert root.run("cat /run/hosts") == "new"
