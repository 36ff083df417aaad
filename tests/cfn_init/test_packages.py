"""Packages and accounts, with stand-ins for their tools. The real ones run in tests/interop."""

import grp
import pwd

import pytest

from collectagent.cfn_init import InitError
from collectagent.cfn_init.packages import rpm_order

DPKG = """\
install ok installed|curl|amd64|7.88.1-10|
install ok installed|mawk|amd64|1.3|awk, other (= 1)
deinstall ok config-files|nginx|amd64|1.22|
"""
RPMS = "bash|(none)|5.1.8|6.el9|x86_64\nhttpd|1|2.4.57|5.el9|x86_64\n"


@pytest.fixture
def apt(machine):
    machine.write("/dpkg", DPKG)
    machine.program("dpkg-query", "cat dpkg")
    machine.program("apt-get", 'test "$DEBIAN_FRONTEND" = noninteractive')
    return machine


@pytest.fixture
def rpm(machine):
    """After an install, it has what /next lists."""
    machine.write("/rpms", RPMS)
    query = 'case $1 in -qa) cat rpms ;; -qp) eval cat \\${$#} ;; -q) test "$3" = has-1-1 ;; esac'
    machine.program("rpm", query)
    return machine


def test_apt_installs_what_is_missing_in_one_call(apt):
    wanted = {"curl": ["7.88", "7.8", "7.*"], "awk": [], "mawk:amd64": "", "nginx": []}
    assert apt.apply(packages={"apt": wanted}) == ["install curl", "install nginx"]
    [call] = apt.calls("apt-get")
    assert call.endswith(" install curl=7.8 nginx")


def test_nothing_is_installed_if_nothing_is_missing_or_in_a_dry_run(apt):
    assert apt.apply(packages={"apt": {"curl": []}}) == []
    assert apt.apply(packages={"apt": {"nginx": []}}, dry=True) == ["install nginx"]
    assert apt.calls("apt-get") == []


def test_a_failed_install_is_tried_again_with_new_lists(apt):
    apt.program("apt-get", 'test "$2" = update && touch fresh; test -e fresh')
    apt.apply(packages={"apt": {"nginx": []}})
    assert [call.split()[-1] for call in apt.calls("apt-get")] == ["nginx", "update", "nginx"]
    apt.program("apt-get", "echo E: no such package; exit 100")
    with pytest.raises(
        InitError, match="packages: apt: apt-get exited with status 100: E: no such"
    ):
        apt.apply(packages={"apt": {"nginx": []}})
    assert len(apt.calls("install")) == 3


@pytest.mark.parametrize(
    ("manager", "tool", "down"),
    [
        ("yum", "yum -y", "downgrade"),
        ("yum", "dnf -y", "downgrade"),
        ("dnf", "dnf -y", "downgrade"),
        ("zypper", "zypper --non-interactive", "install --oldpackage"),
    ],
)
def test_versions_go_up_and_down(rpm, manager, tool, down):
    rpm.write("/next", "bash|0|5.1.10|1|x\nhttpd|1|2.4.6|1|x\ngit|0|2|1|x\n")
    rpm.program(tool.split()[0], "cp next rpms")
    wanted = {manager: {"bash": ["5.1.9", "5.1.10"], "httpd": "2.4.6", "git": [], "has-1-1": []}}
    rpm.apply(packages=wanted)
    calls = [f"{tool} install bash-5.1.10 git", f"{tool} {down} httpd-2.4.6"]
    assert rpm.calls(tool.split()[0]) == calls
    assert rpm.apply(packages=wanted) == []


def test_yums_success_is_not_believed(rpm):
    rpm.program("yum", "echo No package gti available.")
    with pytest.raises(InitError, match="yum did not install gti: No package gti"):
        rpm.apply(packages={"yum": {"gti": [], "bash.x86_64": [], "httpd": "1:2.4.57-5.el9"}})


def test_rpms_order():
    versions = ["1.0~rc1", "1.0", "1.0-1", "1.0-2", "1.0^git", "1.0a", "1.0.1", "1.9", "1.10"]
    assert sorted(versions, key=rpm_order, reverse=True) == versions[::-1]


def test_an_rpm_is_downloaded_and_one_that_cannot_be_read_is_an_error(rpm):
    wanted = {"a": rpm.serve("/a", b"has|0|1|1|x\n"), "b": [rpm.serve("/b", b"new|0|1|1|x\n")]}
    assert rpm.apply(packages={"rpm": wanted}) == ["install b"]
    assert len(rpm.calls("-U")) == 1
    with pytest.raises(InitError, match="packages: rpm: rpm exited with status 1"):
        rpm.apply(packages={"rpm": {"a": "/absent.rpm"}})


def test_python_and_gems_are_checked_first(machine):
    machine.program("pip3", "echo PyYAML==6.0.0; echo a_b==1")
    machine.program("gem", """test "$1" = install || test "$3" = '^rake$'""")
    python = {"pyyaml": "6.0", "A.B": [], "six": "1.16", "own": "https://example.org/own.tgz"}
    machine.apply(packages={"rubygems": {"rake": [], "chef": "12"}, "python": python})
    assert machine.calls("install") == [
        "pip3 install six==1.16 https://example.org/own.tgz",
        "gem install -b --no-document chef -v = 12",
    ]


def test_a_stand_in_root_hides_this_machines_tools(machine):
    with pytest.raises(InitError, match="dpkg-query is not installed"):
        machine.apply(packages={"apt": {"dpkg": []}})


def test_new_accounts(machine):
    for name in ("groupadd", "useradd"):
        machine.program(name)
    config = {
        "groups": {"no-such": {"gid": 0}},
        "users": {"no-such": {"uid": "7", "homeDir": "/h"}},
    }
    machine.apply(**config)
    useradd = "--shell /sbin/nologin -d /h -u 7 no-such"
    assert machine.calls() == ["groupadd -r -g 0 no-such", f"useradd -M -r {useradd}"]
    machine.speak_heats_dialect()
    machine.apply(**config)
    assert machine.calls() == ["groupadd -g 0 no-such", f"useradd {useradd}"]


def test_an_existing_user_only_gains_groups_and_keeps_its_id(machine):
    machine.program("usermod")
    nobody, group = pwd.getpwnam("nobody"), grp.getgrgid(0).gr_name
    machine.apply(users={"nobody": {"uid": nobody.pw_uid, "homeDir": nobody.pw_dir}})
    machine.apply(users={"nobody": {"groups": [group]}})
    assert machine.calls() == [f"usermod -a -G {group} nobody"]
    with pytest.raises(InitError, match=f"exists with uid {nobody.pw_uid}, not 1"):
        machine.apply(users={"nobody": {"uid": 1}})
    with pytest.raises(InitError, match="there is no group no-such"):
        machine.apply(users={"nobody": {"groups": ["no-such"]}})
