"""What needs no package manager. The real ones run in tests/interop/test_packages.py."""

import grp
import pwd

import pytest

from collectagent.cfn_init import InitError
from collectagent.cfn_init.packages import closest, version_order


def test_versions_sort_as_in_rpm():
    versions = ["1.0~rc1", "1.0", "1.0-1", "1.0-2", "1.0^git", "1.0a", "1.9", "1.10", "1:0.1"]
    assert sorted(versions, key=version_order, reverse=True) == versions[::-1]


@pytest.mark.parametrize(
    ("pin", "meant"),
    [
        ("1.2", ["1.2-9+deb12u1", "1.2-9"]),
        ("1.2-9", ["1.2-9"]),
        ("0:1.2-9", ["1.2-9"]),
        ("1.2-8", []),
        ("1.2.*", ["1.2.3-1"]),
        ("3", ["2:3.1-1"]),
        ("1:3.1", []),
        ("1.3", []),
    ],
)
def test_a_pin_means_the_closest_versions(pin, meant):
    assert closest(pin, ["2:3.1-1", "1.30-1", "1.2.3-1", "1.2-9+deb12u1", "1.2-9"]) == meant


def test_a_stand_in_root_hides_this_machines_tools(machine):
    with pytest.raises(InitError, match="dpkg is not installed"):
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
