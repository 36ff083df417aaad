import os
import re

import pytest

TABLE = "/etc/collectagent/restart-units.conf"
TEMPLATES = "/etc/collectagent/templates"
FIRST = {"nova": 1, "app": 1, "environment": {"A": 1}}


@pytest.fixture
def kit(shipped):
    kit = shipped("restart-units")
    kit.fake("systemctl", '! grep -qs bad "$COLLECTAGENT_ROOT/etc/$2/$2.conf"')
    kit.write(f"{TEMPLATES}/etc/nova/nova.conf", "{{nova}}")
    kit.write(f"{TEMPLATES}/etc/app/my app.conf", "{{app}}")
    kit.write(
        TABLE, '\ufeffnova /etc/nova/* # compute\r\n\r\napp: "/etc/app/my app.conf", environment'
    )
    return kit


def restarted(kit):
    return [words[2] for words in kit.calls if words[1] == "restart"]


def test_a_unit_restarts_only_for_its_own_files_and_paths(kit):
    metadata = dict(FIRST)
    for change, units in [
        ({}, ["nova", "app"]),
        ({"nova": "$(touch ran); --all"}, ["nova"]),
        ({"environment": {"A": 2}}, ["app"]),
        ({"/etc/nova/nova.conf": 1}, []),
    ]:
        metadata |= change
        assert (kit.run(metadata).status, restarted(kit)) == ("applied", units)
    kit.run(metadata, force=True)
    assert restarted(kit) == ["nova", "app"]


def test_a_failed_restart_spares_no_other_unit_and_a_rollback_restarts_both(kit):
    result = kit.run(before=FIRST, after={**FIRST, "nova": "bad", "app": 2})
    assert result.signal.reason.endswith("could not restart nova")
    assert restarted(kit) == ["nova", "app"]
    assert kit.run(FIRST).signal.status == "SUCCESS"
    assert restarted(kit) == ["nova", "app"]


@pytest.mark.parametrize("directory", ["/etc/nova/", "/etc/nova"])
def test_a_directory_stands_for_the_files_below_it(kit, directory):
    kit.write(TABLE, f"nova {directory}")
    kit.run(before=FIRST, after={**FIRST, "nova": 2})
    assert restarted(kit) == ["nova"]


def test_a_rendered_unit_file_is_loaded_before_the_restart(kit):
    kit.write(f"{TEMPLATES}/etc/systemd/system/nova.service.d/limits.conf", "{{nova}}")
    kit.write(TABLE, "nova /etc/systemd/system/nova.service.d/*")
    kit.run(FIRST)
    assert [words[1] for words in kit.calls] == ["daemon-reload", "reset-failed", "restart"]


@pytest.mark.parametrize("line", ["--all /etc/*", "app", "app a..b"])
def test_a_bad_line_is_named_and_nothing_restarts(kit, line):
    kit.write(TABLE, f"nova /etc/nova/*\n{line}\n")
    assert f"{TABLE}, line 2: " in kit.run(FIRST).error
    assert kit.calls == []


def test_a_table_without_units_is_remarked_on_and_a_missing_one_fails(kit):
    kit.write(TABLE, "# nothing yet\n")
    assert "names no unit" in kit.run(FIRST).log
    kit.path(TABLE).unlink()
    assert f"{TABLE} is missing" in kit.run(FIRST, force=True).error


def acted(kit):
    return [" ".join(words[1:]) for words in kit.calls if "restart" in words[1]]


@pytest.mark.parametrize("line", ["nova reload {}", "nova: {}, Reload", "reload nova {}"])
def test_a_unit_is_reloaded_unless_another_line_asks_for_a_restart(kit, line):
    kit.write(TABLE, line.format("/etc/nova/*") + '\nnova "reload"\n')
    kit.run(before=FIRST, after={**FIRST, "nova": 2})
    assert acted(kit) == ["reload-or-restart nova"]
    kit.run({**FIRST, "nova": 3, "reload": 1})
    assert acted(kit) == ["restart nova"]


def test_a_retry_spares_a_unit_that_succeeded_until_its_own_data_changes(kit):
    kit.run(before=FIRST, after={"nova": "bad", "app": 2, "environment": 2})
    for metadata, units in [
        ({"nova": "bad", "app": 2, "environment": 2}, ["nova"]),
        ({"nova": "bad", "app": 3, "environment": 2}, ["nova", "app"]),
        ({"nova": "bad", "app": 3, "environment": 3}, ["nova", "app"]),
        ({"nova": "good", "app": 3, "environment": 3}, ["nova"]),
    ]:
        result = kit.run(metadata)
        assert (result.ran, restarted(kit)) == (["80-restart-units"], units)
    assert result.signal.status == "SUCCESS"


def test_a_forced_restart_that_failed_is_still_owed(kit):
    kit.run(FIRST)
    kit.fake("systemctl", '[ "$2" != nova ]')
    assert kit.run(FIRST, force=True).status == "failed"
    assert (kit.run(FIRST).status, restarted(kit)) == ("failed", ["nova"])


@pytest.fixture
def run_for(by_hand, kit):
    """The hook alone, given a reason and the files that were rewritten as they had been."""

    def run(reason, *rewritten):
        changes = [{"path": name, "kind": "changed", "old": "a", "new": "a"} for name in rewritten]
        done = by_hand("hooks/80-restart-units", reason=reason, metadata=FIRST, changes=changes)
        assert done.returncode == 0 or "could not" in done.stderr
        return re.findall(r"restarting (\S+)", done.stdout)

    return run


def test_an_edit_restarts_only_a_unit_that_depends_on_something_new(kit, run_for):
    assert run_for("edited") == []  # With no ledger, as after an upgrade of the hook.
    kit.write(TABLE, "# why\napp environment absent\nnova reload /etc/nova/*\nweb /etc/web/*")
    assert run_for("edited") == ["web"]
    kit.write(TABLE, "app environment nova")
    assert run_for("edited") == ["app"]
    assert run_for("edited") == []


def test_each_repair_of_a_drifted_file_restarts_its_unit(kit, run_for):
    name = "/etc/nova/nova.conf"
    kit.write(name, "1")
    assert [run_for(why, name) for why in ("drift", "drift", "retry")] == [["nova"], ["nova"], []]
    os.utime(kit.path(name), (1, 1))
    assert run_for("retry", name) == ["nova"]


def test_a_rerun_takes_the_units_that_failed_or_else_all(kit, run_for):
    kit.write("/etc/nova/nova.conf", "bad")
    assert run_for("rerun") == ["nova", "app"]
    assert run_for("rerun") == ["nova"]


def test_a_ledger_that_cannot_be_kept_loses_no_restart(kit):
    kit.write("/var/lib/collectagent-hooks", "in the way")
    result = kit.run(FIRST)
    assert (result.status, restarted(kit)) == ("applied", ["nova", "app"])
    assert "a retry may repeat a restart" in result.log


def test_the_table_is_checked_outside_any_run(kit, by_hand):
    assert by_hand("hooks/80-restart-units", "--check", reason=None).returncode == 0
    kit.write(TABLE, "nova reload")
    done = by_hand("hooks/80-restart-units", "--check", reason=None)
    assert (done.returncode, kit.calls) == (1, [])
    assert done.stderr.startswith(f"{TABLE}, line 1: write a unit's name")
