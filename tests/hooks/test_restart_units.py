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


def test_a_rendered_unit_file_is_loaded_before_the_restart(kit):
    kit.write(f"{TEMPLATES}/etc/systemd/system/nova.service.d/limits.conf", "{{limit}}")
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
