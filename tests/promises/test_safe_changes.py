"""Promise 8: a bad change is caught and undone. With pauses, reboots and drift."""

import itertools
import json
import signal

import pytest

from tests.harness import deployment, eventually, wait_for_polls
from tests.promises import faults
from tests.promises.looks import heard, lines

TEMPLATE = "/etc/collectagent/templates/etc/app.conf"
CHECK = "/etc/collectagent/health.d/10-site"
# The service takes up its file only when it is restarted.
RESTART = 'cd "$COLLECTAGENT_ROOT"; cp etc/app.conf serving'
IS_SERVING = 'cd "$COLLECTAGENT_ROOT"; echo >> checks; ! grep bad serving'


class Site:
    def __init__(self, server, sandbox, **settings):
        self.server, self.sandbox = server, sandbox
        self.configure(**settings)
        server.write(TEMPLATE, "mode = {{mode}}")
        server.hook("20-restart", RESTART, watch="/etc/app.conf")
        self.check(IS_SERVING)
        self.update("one")
        server.once()

    def configure(self, **settings):
        self.server.configure(**{"on_failure": "rollback", "health": {"within": 0.01}, **settings})

    def check(self, body):
        self.server.write(CHECK, f"#!/bin/sh\n{body}\n", 0o755)

    def update(self, mode, **more):
        handle = self.sandbox.new_handle()
        self.sandbox.metadata = {"mode": mode, "completion-handle": handle, **more}

    @property
    def serving(self):
        return self.server.path("serving").read_text().removeprefix("mode = ")

    @property
    def reasons(self):
        return [reason for _, reason, _ in self.server.runs]

    @property
    def checks(self):
        return len(self.server.path("checks").read_text())


@pytest.fixture
def site(server, sandbox):
    return Site(server, sandbox)


def test_a_bad_change_is_caught_and_undone(server, sandbox, site):
    server.hook("30-data", watch="mode")
    server.once()
    site.update("bad")
    server.once(expect=1)
    assert site.serving == "one"
    undo = {"path": "mode", "kind": "changed", "old": "bad", "new": "one"}
    assert server.runs[-1] == ["30-data", "rollback", [undo]]
    assert heard(sandbox) == ["SUCCESS", "FAILURE"]
    assert sandbox.signals[1].reason == (
        "health check 10-site exited with status 1: mode = bad "
        "[rolled back to the last good version, and the server is healthy again]"
    )
    assert server.run("get", "mode").stdout == "one\n"
    for shown in (server.run("status", "--wait", expect=1), server.run("history")):
        assert "rejected" in shown.stdout
        assert "10-site exited with status 1" in shown.stdout

    runs = server.runs
    headline = "not converged: the change is rolled back, because health check 10-site exited"
    assert headline in server.once(expect=1).stderr
    assert "would not try the rejected version again" in server.once("--dry-run").stdout
    assert "has been rejected" in server.run("render").stdout
    server.reboot()
    server.once(expect=1)
    assert (server.runs, site.serving) == (runs, "one")

    site.update("two")
    server.once()
    assert (site.serving, heard(sandbox)[-1]) == ("two", "SUCCESS")


def test_by_default_nothing_is_undone_and_a_failed_check_goes_on(server, sandbox):
    site = Site(server, sandbox, on_failure="retry", completion={"fail_after": "1h"})
    site.update("bad")
    server.launch()
    eventually(lambda: len(sandbox.signals) == 2)
    assert (site.serving, heard(sandbox)[1]) == ("bad", "FAILURE")
    assert "health check 10-site exited with status 1" in lines(server.log(), "error")[0]
    assert "[check 10-site exited with status 1]" in server.run("logs", cwd="/").stdout
    server.write("serving", "mended by hand")
    eventually(lambda: len(sandbox.signals) == 3)
    assert (heard(sandbox)[2], site.reasons) == ("SUCCESS", ["first", "change"])


def test_checks_run_after_a_change_or_a_script_and_never_on_an_idle_poll(server, sandbox, site):
    site.update("one", unwatched=1)
    server.once()
    assert site.checks == 1
    breaks = deployment(sandbox, "breaks", 'echo bad > "$COLLECTAGENT_ROOT/serving"')
    site.update("one", unwatched=1, deployments=[breaks])
    server.once(expect=1)
    assert heard(sandbox)[2:] == ["FAILURE", "FAILURE"]  # The script's own, and the handle's.
    assert site.reasons == ["first"]  # There is nothing else to go back to.


def test_a_check_has_time_to_pass_even_under_a_timeout_of_0(server, sandbox, site):
    site.configure(health={"within": "1h"})
    site.check('cd "$COLLECTAGENT_ROOT"; echo >> checks; [ $(wc -l < checks) -ge 4 ]')
    site.update("two")
    server.once(timeout=0)
    assert (site.checks, heard(sandbox)) == (4, ["SUCCESS"] * 2)


def test_a_check_that_fails_while_it_should_be_steady_fails_at_once(server, sandbox, site):
    site.configure(health={"within": "1h", "steady_for": "1h"}, on_failure="retry")
    site.check('cd "$COLLECTAGENT_ROOT"; echo >> checks; [ $(wc -l < checks) -lt 4 ]')
    site.update("two")
    server.once(expect=1)
    assert (site.checks, heard(sandbox)) == (4, ["SUCCESS", "FAILURE"])


def test_changes_that_keep_coming_do_not_put_off_the_verdict(server, sandbox, site):
    site.configure(health={"within": 0.5}, on_failure="retry")
    server.hook("30-noisy")
    site.update("bad")
    ticks = itertools.count()
    sandbox.intercept = lambda *_: sandbox.metadata.update(time=next(ticks))
    server.launch()
    eventually(lambda: "FAILURE" in heard(sandbox))


def test_a_script_gets_the_newest_data_during_a_rollback(server, sandbox, site):
    server.hook("10-picky", '! grep -qw bad "$COLLECTAGENT_METADATA"', watch="mode")
    server.once()
    site.update("bad", deployments=[deployment(sandbox, "script", "collectagent get mode")])
    server.once(expect=1)
    [result] = (received for received in sandbox.signals if received.handle == "script")
    assert result.body["deploy_stdout"] == "bad\n"


def test_a_check_that_cannot_run_fails_at_once(server, sandbox, site):
    site.configure(health={"within": "1h"})
    server.path(CHECK).chmod(0o644)
    site.update("two")
    server.once(expect=1)
    assert "check 10-site cannot run: it is not executable" in sandbox.signals[-1].reason
    assert server.status()["rollback"]["name"] == "health"


def test_success_waits_for_steady_for(server, sandbox, site):
    site.configure(health={"steady_for": 0.3})
    site.update("two")
    server.once()
    assert site.checks > 2


def test_a_file_that_fails_its_validator_never_goes_live(server, sandbox, site):
    validator = server.write("/validate", '#!/bin/sh\n! grep bad "$1"\n', 0o755)
    server.write(f"{TEMPLATE}.oac", f"validate: {validator} %s")
    server.write("/etc/collectagent/templates/etc/a.conf", "{{mode}}")
    server.once()
    site.update("bad")
    assert "its validator" in server.once("--dry-run").stdout
    assert "its validator" in server.run("render", expect=1).stderr
    server.once(expect=1)
    assert "exited with status 1: mode = bad" in sandbox.signals[-1].reason
    assert (server.path("/etc/a.conf").read_text(), site.reasons) == ("one", ["first"])

    for mode in ("bad 2", "bad 3", "bad 4", "bad 5", "one"):
        sandbox.metadata = {**sandbox.metadata, "mode": mode}
        assert "ignore" not in server.once(expect=int(mode != "one")).stderr


@pytest.mark.parametrize(("policy", "status"), [("warn", 0), ("fail", 1)])
def test_a_missing_key_is_named_with_the_nearest(server, sandbox, policy, status):
    server.configure(missing_keys=policy)
    server.write(TEMPLATE, "\n{{databse.host}}")
    sandbox.metadata = {"database": {"host": "db"}}
    for words in (["check"], ["render"], ["--once"]):
        done = server.run(*words, expect=status)
        assert all(part in done.stdout + done.stderr for part in ("app.conf", "2", "database"))


def test_a_bad_template_is_undone_with_the_files_that_it_brought(server, site):
    server.path("/etc/app.conf").chmod(0o640)
    server.write(TEMPLATE, "bad")
    server.write("/etc/collectagent/templates/etc/new.conf", "new")
    server.once(expect=1)
    assert (site.serving, server.path("/etc/new.conf").exists()) == ("one", False)
    assert server.path("/etc/app.conf").stat().st_mode & 0o777 == 0o640
    server.write(TEMPLATE, "mode = {{mode}}!")
    server.once()
    assert site.serving == "one!"


def test_heats_own_rollback_restarts_nothing_a_second_time(server, sandbox, site):
    site.update("bad")
    server.once(expect=1)
    site.update("one")
    server.once()
    assert site.reasons == ["first", "change", "rollback"]
    assert heard(sandbox) == ["SUCCESS", "FAILURE", "SUCCESS"]


@pytest.mark.parametrize("news", ["data", "edit", "handle", "force", "an ignored path"])
def test_what_has_a_rejected_version_tried_again(server, sandbox, site, news):
    site.configure(ignore=["noise"])
    site.update("bad")
    server.once(expect=1)
    if news in ("data", "an ignored path"):
        sandbox.metadata = {**sandbox.metadata, "other" if news == "data" else "noise": 1}
    elif news == "edit":
        server.hook("20-restart", RESTART + "; true", watch="/etc/app.conf")
    elif news == "handle":
        site.update("bad")
    server.once(*["--force"] * (news == "force"), expect=1)
    assert site.reasons.count("rollback") == 1 + (news != "an ignored path")
    assert site.serving == "one"


def test_a_key_that_changes_by_itself_does_not_bring_the_outage_back_for_ever(
    server, sandbox, site
):
    site.update("bad")
    for time in range(6):
        sandbox.metadata = {**sandbox.metadata, "time": time}
        server.once(expect=1)
    assert site.reasons.count("rollback") == 3
    sandbox.metadata = {**sandbox.metadata, "mode": "two"}
    server.once()
    assert site.serving == "two"


@pytest.mark.parametrize("cause", ["drift", "a boot"])
def test_a_rewrite_of_the_good_files_is_no_change_to_roll_back(server, site, cause):
    site.configure(drift="repair")
    site.check('[ ! -e "$COLLECTAGENT_ROOT/database-is-down" ]')
    server.once()
    down = server.write("database-is-down", "")
    if cause == "drift":
        server.write("/etc/app.conf", "junk")
    else:
        server.path("/etc/app.conf").unlink()
        server.reboot()
    assert "rolling back" not in server.once(expect=1).stderr
    down.unlink()
    server.once()
    assert (site.serving, server.path("/etc/app.conf").read_text()) == ("one", "mode = one")


@pytest.mark.parametrize(("policy", "restored"), [("report", "by hand"), ("repair", "mode = one")])
def test_a_file_that_had_drifted_gets_back_what_the_policy_wants(server, site, policy, restored):
    site.configure(drift=policy)
    server.write("/etc/app.conf", "by hand")
    site.update("bad")
    server.once(expect=1)
    assert server.path("/etc/app.conf").read_text() == restored


def test_a_first_boot_has_nothing_to_go_back_to(server, sandbox):
    server.configure(on_failure="rollback")
    server.hook("10-app", "exit 1")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.once(expect=1)
    assert (server.ran, sandbox.signals[0].reason) == (
        ["10-app"],
        "hook 10-app exited with status 1",
    )


def test_a_rollback_that_fails_says_so_and_is_retried(server, sandbox, site):
    server.hook("10-stuck", '[ ! -e "$COLLECTAGENT_ROOT/stuck" ]', watch="mode")
    server.once()
    server.write("stuck", "")
    site.update("two")
    server.once(expect=1)
    assert "the rollback failed too (hook 10-stuck exited" in sandbox.signals[-1].reason
    server.path("stuck").unlink()
    server.once(expect=1)
    assert site.reasons[2:] == ["change", "rollback", "rollback", "rollback"]  # With the restart.
    assert server.status()["rollback"]["status"] == "in force"


def test_the_service_rolls_back_only_when_failure_is_decided(server, sandbox, site):
    site.configure(completion={"fail_after": "1h"})
    server.hook("10-picky", '! grep -qw bad "$COLLECTAGENT_METADATA"', watch="mode")
    server.once()
    site.update("bad")
    server.launch()
    eventually(lambda: site.reasons.count("retry") >= 2)
    assert ("rollback" in site.reasons, len(sandbox.signals)) == (False, 1)


def test_a_config_that_was_rejected_fails_and_a_script_is_not_undone(server, sandbox, site):
    config = deployment(sandbox, "config", {"mode": "bad"}, group="os-apply-config")
    script = deployment(sandbox, "script", 'echo ran >> "$COLLECTAGENT_ROOT/script"')
    site.update("one", deployments=[config, script])
    server.once(expect=1)
    told = {received.handle: received for received in sandbox.signals}
    assert (told["script"].success, told["config"].success) == (True, False)
    assert "rolled back" in told["config"].body["deploy_stderr"]
    assert (site.serving, server.path("script").read_text()) == ("one", "ran\n")


def test_a_hook_that_signals_by_itself_cannot_call_its_rollback_a_success(server, sandbox, site):
    body = '! grep -qw bad "$COLLECTAGENT_METADATA" && collectagent signal'
    server.hook("30-signal", body, watch="mode")
    server.once()
    sandbox.signals.clear()
    site.update("bad")
    server.once(expect=1)
    assert heard(sandbox) == ["FAILURE"]


@pytest.mark.parametrize("side", ["before", pytest.param("after", marks=pytest.mark.slow)])
def test_a_kill_at_any_effect_of_a_rollback_leaves_the_good_version(server, sandbox, site, side):
    for count in itertools.count():
        site.update(f"bad {count}")
        sandbox.signals.clear()
        done = server.once(fault=("kill", count, side, faults.LASTING), expect=None)
        server.once(expect=1)
        assert site.serving == "one", done.stderr
        assert server.path("/etc/app.conf").read_text() == "mode = one"
        assert set(heard(sandbox)) == {"FAILURE"}, done.stderr
        if done.returncode != -signal.SIGKILL:
            break
    assert count > 25


def test_a_preparing_hook_runs_before_the_templates(server, sandbox):
    server.write(TEMPLATE, "fixed")
    server.hook("10-after", 'test -e "$COLLECTAGENT_ROOT/etc/app.conf"')
    server.hook("90-before", '! test -e "$COLLECTAGENT_ROOT/etc/app.conf"', stage="prepare")
    server.once()
    assert server.ran == ["90-before", "10-after"]


def test_an_edit_of_a_file_that_a_hook_reads_counts_and_check_asks_the_hook(server):
    body = '! grep typo "$COLLECTAGENT_ROOT/etc/table"'
    hook = f"#!/bin/sh\n# collectagent-reads: /etc/table\n# collectagent-check: -n\n{body}\n"
    server.write("/etc/collectagent/hooks.d/10-table", hook, 0o755)
    server.write("/etc/table", "sound")
    server.once()
    server.run("check")
    server.write("/etc/table", "a typo")
    assert "a typo" in server.run("check", expect=1).stdout
    assert "(edited)" in server.once(expect=1).stderr


def test_a_hook_that_writes_a_file_that_it_reads_comes_to_rest(server):
    server.hook("10-app", 'echo >> "$COLLECTAGENT_ROOT/etc/table"', reads="/etc/table")
    server.once()
    server.once()
    assert len(server.ran) == 2


# Drift.


def test_drift_is_reported_and_left_and_a_later_rewrite_wakes_the_watchers(server, site):
    server.write("/etc/app.conf", "stock")
    assert "/etc/app.conf has drifted" in lines(server.once().stderr, "warning")[0]
    assert server.status()["drift"] == ["/etc/app.conf"]
    assert server.path("/etc/app.conf").read_text() == "stock"
    site.update("one", unwatched=1)
    server.once()
    assert (site.reasons, server.status()["drift"]) == (["first", "drift"], [])


@pytest.mark.parametrize("policy", ["report", "repair"])
def test_a_file_that_a_hook_overwrites_is_put_right_before_success(server, sandbox, policy):
    server.configure(drift=policy)
    server.write(TEMPLATE, "ours")
    server.hook("10-package", 'echo stock > "$COLLECTAGENT_ROOT/etc/app.conf"', watch="packages")
    server.hook("20-restart", RESTART, watch="/etc/app.conf")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.once()
    assert (heard(sandbox), server.path("serving").read_text()) == (["SUCCESS"], "ours")


def test_a_file_that_keeps_drifting_is_left_alone_and_others_are_still_repaired(server, site):
    site.configure(drift="repair")
    other = server.path("/etc/other.conf")
    server.write("/etc/collectagent/templates/etc/other.conf", "ours")
    server.once()
    for _ in range(5):
        server.write("/etc/app.conf", "theirs")
        other.unlink(missing_ok=True) if site.reasons.count("drift") == 3 else None
        log = server.once().stderr
    assert site.reasons == ["first", "drift", "drift", "drift"]
    assert "keeps drifting" in log
    assert (server.path("/etc/app.conf").read_text(), other.read_text()) == ("theirs", "ours")


def test_a_noisy_ignored_path_makes_no_restart_loop_of_a_fight(server, sandbox, site):
    site.configure(ignore=["noise"])
    for noise in range(5):
        server.write("/etc/app.conf", "theirs")
        sandbox.metadata = {**sandbox.metadata, "noise": noise}
        server.once()
    assert site.reasons == ["first", "drift", "drift", "drift"]
    site.update("two")
    server.once()
    assert site.serving == "two"


# Pause.


def test_a_pause_holds_every_step_across_a_reboot_but_no_poll(server, sandbox, site):
    server.run("pause", "--reason", "moving the database")
    assert "moving the database" in server.run("status").stdout
    site.update("two", deployments=[deployment(sandbox, "setup", "true")])
    server.reboot()
    assert "paused" in server.once(expect=5).stderr
    assert "would hold back" in server.once("--dry-run").stdout
    server.run("status", expect=5)
    assert (site.serving, len(sandbox.signals)) == ("one", 1)
    assert server.run("get", "mode").stdout == "two\n"

    site.configure(polling_interval="1h", min_polling_interval="1h")
    agent = server.start()
    wait_for_polls(sandbox, 1)
    server.run("resume")
    eventually(lambda: len(sandbox.signals) == 3)
    assert (site.serving, agent.poll()) == ("two", None)


def test_a_pause_ends_by_itself(server, sandbox, site):
    server.run("pause", "--for", "0.5")
    site.update("two")
    server.start()
    eventually(lambda: len(sandbox.signals) == 2)


def test_a_pause_holds_the_hooks_after_the_one_that_is_running(server):
    server.hook("10-pauses", "collectagent pause")
    server.hook("20-later")
    server.once(expect=5)
    assert server.ran == ["10-pauses"]


# Reboot.

ASK_ONCE = '[ "$COLLECTAGENT_REASON" = reboot ] || collectagent reboot'


@pytest.fixture
def reboots(server):
    note = server.write("/reboot", '#!/bin/sh\necho >> "$COLLECTAGENT_ROOT/reboots"\n', 0o755)
    server.configure(reboot_command=str(note))
    server.write("/reboots", "")
    return lambda: len(server.path("reboots").read_text())


def test_a_hook_goes_on_after_its_reboot_and_only_then_is_the_stack_told(server, sandbox, reboots):
    server.hook("10-kernel", ASK_ONCE)
    server.hook("20-later")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    for _ in range(2):
        server.once(expect=5)
    assert "hook 10-kernel is rebooting" in server.run("status", expect=5).stdout
    assert (reboots(), server.ran, sandbox.signals) == (1, ["10-kernel"], [])
    server.reboot()
    server.once()
    assert [run[:2] for run in server.runs[1:]] == [["10-kernel", "reboot"], ["20-later", "first"]]
    assert (reboots(), heard(sandbox)) == (1, ["SUCCESS"])


def test_a_script_goes_on_after_its_reboot(server, sandbox, reboots):
    script = f'{ASK_ONCE}; echo "$COLLECTAGENT_REASON"'
    listed = [deployment(sandbox, "kernel", script), deployment(sandbox, "later", "true")]
    sandbox.metadata = {"deployments": listed}
    server.once(expect=5)
    assert (reboots(), sandbox.signals) == (1, [])
    server.reboot()
    server.once()
    assert [received.body["deploy_stdout"] for received in sandbox.signals] == ["reboot\n", ""]


@pytest.mark.parametrize("kind", ["hook", "script"])
def test_five_reboots_in_a_row_are_a_failure(server, sandbox, reboots, kind):
    if kind == "hook":
        server.hook("10-loop", "collectagent reboot")
        sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    else:
        sandbox.metadata = {"deployments": [deployment(sandbox, "loop", "collectagent reboot")]}
    while server.once(expect=None).returncode == 5:
        assert reboots() < 9
        server.reboot()
    assert (reboots(), heard(sandbox)) == (4, ["FAILURE"])
    assert "5 times in a row" in json.dumps(sandbox.signals[0].body)


def test_a_run_that_fails_gets_no_reboot_and_a_reboot_that_fails_is_told(server, sandbox, reboots):
    server.hook("10-app", "collectagent reboot; exit 1")
    server.once(expect=1)
    assert reboots() == 0
    assert "only inside a hook" in server.run("reboot", expect=2).stderr

    server.configure(reboot_command="false")
    server.hook("10-app", "collectagent reboot")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.once(expect=1)
    assert "reboot_command exited with status 1" in sandbox.signals[0].reason


def test_a_kill_at_any_effect_of_a_reboot_loses_neither_it_nor_the_signal(server, sandbox, reboots):
    # Calling the command would be most of this test's time.
    ask = 'cd "$COLLECTAGENT_ROOT"; cmp -s booted proc/sys/kernel/random/boot_id || exit 0'
    server.hook("10-kernel", f'{ask}; touch "$COLLECTAGENT_RUN/reboot"')
    for count in itertools.count():
        server.write("booted", server.path("/proc/sys/kernel/random/boot_id").read_text())
        sandbox.metadata = {"version": count, "completion-handle": sandbox.new_handle()}
        sandbox.signals.clear()
        before, fault = reboots(), ("kill", count, "before", faults.LASTING)
        first = server.once(fault=fault, expect=None)
        server.once(expect=5)
        assert (reboots() > before, sandbox.signals) == (True, []), first.stderr
        server.reboot()
        second = server.once(fault=fault, expect=None)
        server.once()
        assert set(heard(sandbox)) == {"SUCCESS"}, second.stderr
        if -signal.SIGKILL not in (first.returncode, second.returncode):
            break
    assert count > 10
