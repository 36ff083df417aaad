"""The shipped drain hook, as a program."""

import os
import time

import pytest

from collectagent.steps import discovery
from tests.hooks.conftest import PROJECT
from tests.hooks.test_shipped_manual import FILES

HOOK, TABLE, FLAG = "hooks/10-drain", "/etc/collectagent/drain.conf", "/etc/collectagent.drained"


def flags(kit):
    return [path.name for path in kit.path("/etc").glob("*drained*")]


def test_it_is_a_drain_hook():
    assert discovery.read_headers((PROJECT / HOOK).read_text())["stage"] == "drain"


def test_it_raises_the_flag_and_lowers_it_and_waits_each_time(hook_kit, by_hand):
    hook_kit.write(TABLE, '\ufeffDrain: "0.3 s"\r\n\r\nrejoin = 0.005m  # soon\r\n')
    for reason, left in (("drain", [FLAG[5:]]), ("drain", [FLAG[5:]]), ("rejoin", [])):
        started = time.monotonic()
        done = by_hand(HOOK, reason=reason)
        assert time.monotonic() - started >= 0.3
        assert (done.returncode, flags(hook_kit)) == (0, left)
        assert "waiting 0.3 s" in done.stdout


def test_a_server_that_never_left_does_not_wait(by_hand):
    done = by_hand(HOOK, reason="rejoin")
    assert (done.returncode, done.stdout) == (0, "")


def test_a_rejoin_that_was_cut_short_waits_again(hook_kit, by_hand):
    hook_kit.write(TABLE, "rejoin 0")
    hook_kit.write(f"{FLAG}.rejoining", "")
    assert "in service: waiting" in by_hand(HOOK, reason="rejoin").stdout
    assert flags(hook_kit) == []


def test_the_web_server_sees_the_flag_under_any_umask(hook_kit, by_hand):
    hook_kit.write(TABLE, "flag /srv/lb/out\ndrain 0")
    umask = os.umask(0o077)
    try:
        by_hand(HOOK, reason="drain")
    finally:
        os.umask(umask)
    modes = [hook_kit.path(name).stat().st_mode & 0o777 for name in ("/srv/lb", "/srv/lb/out")]
    assert modes == [0o755, 0o644]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (FILES["drain.conf"], ""),
        ("wait 5", "line 1: write flag, drain or rejoin"),
        ("drain", "line 1: write flag, drain or rejoin"),
        ("drain soon", "line 1: 'soon' is not a duration"),
        ("drain 1\ndrain 2", "line 2: drain is set twice"),
        ("flag drained", "line 1: give the flag's whole path"),
    ],
)
def test_check_reads_its_file_and_changes_nothing(hook_kit, by_hand, text, said):
    hook_kit.write(TABLE, text)
    done = by_hand(HOOK, "--check", reason=None)
    assert (done.returncode, said in done.stderr, flags(hook_kit)) == (bool(said), True, [])


def test_it_fails_rather_than_leave_the_server_in_service(hook_kit, by_hand):
    assert "must be drain or rejoin" in by_hand(HOOK, reason="change").stderr
    hook_kit.write(TABLE, f"flag {TABLE}/below-a-file")
    done = by_hand(HOOK, reason="drain")
    assert (done.returncode, done.stderr[:22]) == (1, "cannot change the flag")
