"""Where two features meet: a rollback, a rollout, a reboot, an edit or a kill."""

import signal

import pytest

from tests.harness import deployment
from tests.promises.web import TEMPLATE, update

SETTINGS = "/etc/collectagent/collectagent.yaml"


@pytest.mark.parametrize("on_failure", ["retry", "rollback"])
def test_hooks_that_a_failure_held_back_run_when_the_data_goes_back(web, sandbox, on_failure):
    web.configure(on_failure=on_failure)
    web.hook("60-leave", watch="n")
    web.hook("70-work", '! grep -q \'"n":2\' "$COLLECTAGENT_METADATA"', watch="n")
    web.hook("90-join", watch="n")
    update(sandbox, "one", n=1)
    web.once()
    update(sandbox, "one", n=2)
    ran = web.once(expect=1)
    update(sandbox, "one", n=1)
    ran += web.once()
    assert ran.rindex("join ") > ran.rindex("leave ") and ", join " in ran


def test_a_hook_that_spoils_the_settings_fails_and_the_agent_still_starts(web, sandbox):
    web.on("web change", f"echo 'poling_interval: 1' > .{SETTINGS}")
    update(sandbox, "two")
    web.once(expect=1)
    assert "poling_interval" in web.heard
    assert web.stands() == ("rejected", "one", 1)


def test_a_template_that_is_mended_during_its_rollback_is_tried(web, sandbox):
    web.server.write(TEMPLATE, "bad {{web}}")
    web.on("web rollback", f"printf 'good {{{{web}}}}' > .{TEMPLATE}", once=True)
    web.once(expect=None)
    web.once()
    assert web.serving == "good one"


def test_the_only_template_is_removed_while_its_bad_change_is_under_way(web, sandbox):
    web.on("web change", f"rm .{TEMPLATE}", once=True)
    update(sandbox, "bad")
    web.once(expect=1)
    assert (web.server.path("/etc/web.conf").read_text(), web.serving) == ("one", "one")


def test_a_mended_value_of_an_ignored_key_is_tried(web, sandbox):
    web.configure(ignore=["web"])
    update(sandbox, "bad")
    web.once(expect=1)
    sandbox.metadata = sandbox.metadata | {"web": "two"}
    web.once()
    assert web.serving == "two"


def test_a_rollback_gives_every_file_the_bytes_that_it_had_and_leaves_nothing_new(web, sandbox):
    web.server.write(f"{TEMPLATE}.extra", "as rendered")
    web.once()
    edited = web.server.write("/etc/web.conf.extra", "by hand")
    web.server.write("/etc/collectagent/templates/srv/new/file", "new")
    update(sandbox, "bad")
    web.once(expect=1)
    assert (edited.read_text(), web.server.path("/srv").exists()) == ("by hand", False)
    web.once(expect=1)
    assert edited.read_text() == "by hand"


def test_data_that_never_ran_is_not_judged_by_a_boot_hook(web, sandbox):
    web.hook("20-mount", on="boot", stage="prepare")
    web.once()
    web.server.reboot()
    broken = web.on("mount boot", "exit 1"), web.on("mount retry", "exit 1")
    update(sandbox, "two")
    web.once(expect=1)
    assert web.server.status()["rollback"] is None
    for file in broken:
        file.unlink()
    web.once()
    assert web.serving == "two"


def test_a_hook_that_kills_every_once_is_told_to_the_stack(web, sandbox):
    for reason in ("change", "retry"):
        web.on(f"web {reason}", "kill -9 $PPID; exit")
    update(sandbox, "two")
    for _ in range(5):
        web.once(expect=-signal.SIGKILL)
    web.once(expect=1)
    assert "interrupted 5 times in a row [rolled back" in web.heard


def test_a_script_that_breaks_a_healthy_server_fails(web, sandbox):
    script = deployment(sandbox, "d", 'echo bad > "$COLLECTAGENT_ROOT/serving"')
    update(sandbox, "one", deployments=[script])
    web.once(expect=1)
    [result] = (said for said in sandbox.signals if said.handle == "d")
    assert not result.success
    assert "healthy before it" in result.body["deploy_stderr"]


def test_a_script_on_a_server_that_is_being_built_does_not(server, sandbox):
    server.configure(health={"within": 0.001})
    server.write("/etc/collectagent/health.d/up", "#!/bin/sh\nexit 1", 0o755)
    sandbox.metadata = {"deployments": [deployment(sandbox, "d", "true")]}
    server.once(expect=1)
    assert [said.success for said in sandbox.signals] == [True]


@pytest.mark.parametrize("flag", ["--hooks-dir", "--config"])
def test_an_agent_without_the_flag_does_not_lose_sight_of_a_failed_hook(server, sandbox, flag):
    hooks = server.write("/other/10-app", "#!/bin/sh\nexit 1", 0o755).parent
    given = hooks if flag == "--hooks-dir" else server.write("/other.yaml", f"hooks_dir: {hooks}")
    update(sandbox, "one")
    server.once(flag, given, expect=1)
    update(sandbox, "one")
    server.once(expect=1)
    assert not any(said.success for said in sandbox.signals)


def test_a_deleted_file_is_put_back_and_a_chmod_is_no_fault(web):
    file = web.server.path("/etc/web.conf")
    file.chmod(0o600)
    assert (web.server.status()["converged"], web.once()) == (True, "")
    file.unlink()
    assert not web.server.status()["converged"]
    web.once()
    assert file.read_text() == "one"


def test_what_a_render_overwrites_is_kept_and_the_log_says_where(web, sandbox):
    web.server.write("/etc/web.conf", "by hand")
    update(sandbox, "two")
    web.once()
    place = web.log.partition("held is kept in ")[2].split()[0]
    assert (web.server.root / place).read_text() == "by hand"


def test_check_names_a_mistyped_block_an_idle_watch_and_a_lock_that_is_down(web, sandbox):
    block = sandbox.block() | {"rolout": {"group": "web"}, "on_failure": "rollback"}
    update(sandbox, "one", **{"os-collect-config": block})
    web.hook("60-idle", watch="/etc/nova/")
    web.once()
    for said in (web.log, web.server.run("check").stdout):
        assert "rolout" in said and "on_failure" in said
    web.configure(rollout={"group": "web", "etcd": [sandbox.origin]})
    said = web.server.run("check", expect=3).stdout
    assert said.split()[:2] == ["FAIL", "rollout"]
    assert "/etc/nova/*, which no template renders" in said


def test_a_misspelt_templates_dir_is_no_success(server, sandbox):
    server.configure(templates_dir=str(server.path("/templtes")))
    update(sandbox, "one")
    assert "templtes" in server.once(expect=1).stderr
    assert not any(said.success for said in sandbox.signals)
