import pytest

from collectagent.cfn_init import InitError
from collectagent.metadata.document import digest

# Its state is the files `enabled` and `active`, and `broken` or `limited` fails a restart.
SYSTEMCTL = """case $1 in
  is-enabled) cat enabled ;; is-active) test -e active ;;
  enable) echo enabled > enabled ;; disable) rm enabled ;; start) touch active ;; stop) rm active ;;
  *restart) test ! -e broken -a ! -e limited ;; reset-failed) rm -f limited ;;
esac"""
CHANGES = ("enable", "disable", "start", "stop", "restart", "reload-or-restart", "on", "defaults")
ON = {"enabled": "true", "ensureRunning": "true"}
WATCHING = {"files": {"/f": {"content": "1"}}, "services": {"systemd": {"web": {"files": ["/f"]}}}}


@pytest.fixture
def systemd(machine):
    machine.path("/run/systemd/system").mkdir(parents=True)
    for name in ("systemctl", "chkconfig", "service"):
        machine.program(name, SYSTEMCTL)
    return machine


def test_the_running_init_system_is_used_and_asked_first(systemd):
    for wanted, verbs in (
        (ON, ["enable", "start"]),
        (ON, []),
        ({}, []),
        (dict.fromkeys(ON, "false"), ["disable", "stop"]),
    ):
        systemd.apply(services={"sysvinit": {"web": wanted}})
        assert systemd.calls(*CHANGES) == [f"systemctl {verb} web" for verb in verbs]


@pytest.mark.parametrize(
    ("tool", "calls"),
    [("chkconfig", ["web on"]), ("update-rc.d", ["web defaults", "web enable"])],
)
def test_without_systemd(machine, tool, calls):
    machine.program(tool, "mkdir -p etc/rc3.d; touch etc/rc3.d/S20web")
    machine.program("service", 'test "$2" = start && touch active || test -e active')
    for expected in ([*(f"{tool} {call}" for call in calls), "service web start"], []):
        machine.apply(services={"sysvinit": {"web": ON}})
        assert machine.calls(*CHANGES) == expected


def test_only_new_content_in_the_same_config_restarts(systemd):
    systemd.apply(**WATCHING)
    assert systemd.calls(*CHANGES) == ["systemctl reload-or-restart web"]
    systemd.apply(**{**WATCHING, "files": {"/f": {"content": "1", "mode": "600"}}})
    apart = {"a": {"files": {"/f": {"content": "2"}}}, "b": {"services": WATCHING["services"]}}
    systemd.apply_init({"configSets": {"default": ["a", "b"]}, **apart})
    assert systemd.calls() == []


def test_a_restart_is_owed_after_a_failed_command_or_restart(systemd):
    with pytest.raises(InitError):
        systemd.apply(**WATCHING, commands={"c": {"command": "false"}})
    assert systemd.apply(**WATCHING, dry=True) == ["restart web"]
    systemd.write("/broken", "")
    with pytest.raises(InitError, match="services: web: systemctl exited with status 1"):
        systemd.apply(**WATCHING)
    systemd.path("/broken").unlink()
    assert systemd.apply(**WATCHING) == ["restart web"]
    assert systemd.apply(**WATCHING) == []


def test_a_dry_run_owes_nothing(systemd):
    assert systemd.apply(**WATCHING, dry=True) == ["write /f", "restart web"]
    assert systemd.calls() == []
    assert systemd.apply(services=WATCHING["services"]) == []


def test_its_own_unit_is_restarted_last_and_not_awaited(systemd):
    systemd.write("/proc/self/cgroup", "0::/system.slice/web.service\n")
    later = {"services": {"systemd": {"db": {"ensureRunning": True}}}}
    systemd.apply_init({"configSets": {"default": ["a", "b"]}, "a": WATCHING, "b": later})
    restart = "systemctl --no-block reload-or-restart web"
    assert systemd.calls(*CHANGES) == ["systemctl start db", restart]
    assert systemd.apply(**WATCHING) == []


def test_a_trigger_does_not_start_what_is_to_be_stopped(systemd):
    stopped = {"systemd": {"web": {"files": ["/f"], "ensureRunning": "false"}}}
    systemd.write("/active", "")
    assert systemd.apply(**{**WATCHING, "services": stopped}) == ["write /f", "stop web"]
    assert systemd.apply(**WATCHING) == []


def test_a_restart_that_an_earlier_release_stored_is_still_owed(systemd):
    systemd.apply(**WATCHING)
    systemd.write(f"/var/lib/cfn-init/restarts/{digest('config')[:16]} web", "")
    systemd.calls()
    systemd.apply(**WATCHING)
    assert systemd.calls(*CHANGES) == ["systemctl restart web"]


def test_a_unit_at_its_start_limit_is_reset(systemd):
    systemd.write("/limited", "")
    assert systemd.apply(**WATCHING) == ["write /f", "restart web"]
