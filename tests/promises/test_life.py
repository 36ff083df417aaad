"""The life of a change on one server: drain, contact, the watch, and going back by hand."""

import signal

import pytest

from tests.fakes.messages import HANG_UP
from tests.harness import deployment, eventually, wait_for_polls
from tests.promises.web import Web, update

KILL = "kill -9 $PPID; exit"
UNDONE = "pool drain, web change, web rollback, pool rejoin"


def test_a_first_boot_only_rejoins_and_hooks_drain_in_order(bare_server, sandbox):
    web = Web(bare_server, sandbox)
    web.hook("20-dns", stage="drain")
    update(sandbox, "one")
    assert web.once() == "web first, dns rejoin, pool rejoin"
    web.on("pool drain", "cp etc/web.conf when-drained")
    update(sandbox, "two")
    assert web.once() == "pool drain, dns drain, web change, dns rejoin, pool rejoin"
    assert bare_server.path("when-drained").read_text() == "one"
    assert (web.heard, web.stands()) == ("SUCCESS", ("steady", "two", 0))


def test_what_needs_no_turn_drains_nothing(web, sandbox):
    update(sandbox, "one", other=1, deployments=[deployment(sandbox, "d", "true")])
    assert (web.once(), web.heard) == ("", "SUCCESS")


def test_a_rerun_of_a_drain_hook_rejoins(web):
    web.server.run("rerun", "10-pool")
    assert (web.trace(), web.once()) == ("pool rejoin", "")


def test_exit_75_gives_the_turn_away(web, sandbox):
    web.hook("20-window", stage="drain")
    web.once()
    closed = web.on("window drain", "exit 75")
    web.configure(polling_interval=30)
    update(sandbox, "two")
    assert web.once(timeout=0, expect=5) == "pool drain, window drain, pool rejoin"
    assert (web.heard, web.stands()) == ("", ("waiting", "one", 5))
    assert "put off by a drain hook" in web.server.status()["summary"]
    closed.unlink()
    assert web.once(timeout=0) == "pool drain, window drain, web change, window rejoin, pool rejoin"


def test_a_drain_that_fails_applies_nothing(web, sandbox):
    web.on("pool drain", "echo refused; exit 1")
    update(sandbox, "two")
    assert web.once(expect=1) == "pool drain, pool rejoin"
    assert web.heard == "hook 10-pool exited with status 1: refused [nothing was applied]"
    assert (web.server.path("/etc/web.conf").read_text(), web.stands()[1:]) == ("one", ("one", 1))
    assert web.once(expect=1) == ""


def test_a_rejoin_that_fails_is_no_success_and_is_still_owed(web, sandbox):
    refusal = web.on("pool rejoin", "exit 1")
    update(sandbox, "two")
    web.once(expect=1)
    assert web.heard.startswith("hook 10-pool exited with status 1")
    assert web.stands()[::2] == ("rejoining, drained", 1)
    refusal.unlink()
    assert web.once(expect=None).endswith("pool rejoin")
    assert not web.server.status()["drained"]


@pytest.mark.parametrize(
    ("run", "phase", "rest"),
    [
        ("pool drain", ("draining, drained", "one"), "pool drain, web change, pool rejoin"),
        ("web change", ("applying, drained", "two"), "web retry, pool rejoin"),
        ("pool rejoin", ("rejoining, drained", "two"), "pool rejoin"),
    ],
)
def test_the_rejoin_is_owed_across_a_kill_and_a_reboot(web, sandbox, run, phase, rest):
    web.on(run, KILL, once=True)
    update(sandbox, "two")
    web.once(expect=-signal.SIGKILL)
    assert (web.heard, web.stands()) == ("", (*phase, 5))
    assert run.split()[0] in web.server.status()["summary"]
    web.server.reboot()
    assert web.once().endswith(rest)
    assert (web.heard, web.serving, web.stands()) == ("SUCCESS", "two", ("steady", "two", 0))


def test_a_change_that_is_taken_back_while_draining_still_rejoins(web, sandbox):
    web.on("pool drain", KILL, once=True)
    update(sandbox, "two")
    web.once(expect=-signal.SIGKILL)
    update(sandbox, "one")
    assert (web.once(), web.heard) == ("pool rejoin", "SUCCESS")


def test_a_bad_change_is_undone_before_the_server_rejoins(web, sandbox):
    update(sandbox, "bad")
    assert web.once(expect=1) == UNDONE
    assert (web.serving, web.stands()) == ("one", ("rejected", "one", 1))
    assert web.once(expect=1) == ""


def test_a_rollback_that_fails_says_so_and_the_server_stays_out(web, sandbox):
    web.on("web rollback", "exit 3")
    update(sandbox, "bad")
    assert web.once(expect=1) == "pool drain, web change, web rollback"
    assert "the rollback failed" in web.heard
    assert "the rollback failed" in web.server.status()["summary"]
    assert web.stands() == ("undoing, drained", "one", 1)
    update(sandbox, "fixed")
    assert web.once().endswith("pool rejoin")


def cut_off_while(sandbox, condition):
    sandbox.intercept = lambda request, _: HANG_UP if condition() else None


def test_a_change_that_cuts_the_server_off_is_rejected(web, sandbox):
    cut_off_while(sandbox, lambda: web.serving == "walled")
    update(sandbox, "walled")
    assert web.once(expect=1) == UNDONE
    assert web.heard.startswith("the change cut the server off")
    assert (web.once(expect=1), web.stands()) == ("", ("rejected", "one", 1))


def test_an_outage_condemns_nothing(web, sandbox):
    web.on("web change", "touch outage", once=True)
    cut_off_while(sandbox, web.server.path("outage").exists)
    update(sandbox, "two")
    assert web.once(timeout=0, expect=3) == UNDONE
    assert (web.heard, web.stands()[1:]) == ("", ("one", 3))
    web.server.path("outage").unlink()
    assert (web.once(), web.heard) == ("pool drain, web change, pool rejoin", "SUCCESS")


def test_a_change_that_fails_while_watched_is_undone_and_an_idle_poll_runs_nothing(web, sandbox):
    web.configure(health={"within": 0.001, "watch_for": 600})
    service = web.server.start()
    update(sandbox, "two")
    eventually(lambda: web.heard)
    assert (web.heard, web.stands()) == ("SUCCESS", ("watching", "two", 0))
    assert web.once() == "pool drain, web change, pool rejoin"
    web.server.write("serving", "bad")
    eventually(lambda: web.heard != "SUCCESS")
    assert web.trace() == "pool drain, web rollback, pool rejoin"
    assert (web.serving, web.stands()) == ("one", ("rejected", "one", 1))

    web.configure(health={"within": 0.001, "watch_for": 0.2})
    service.send_signal(signal.SIGHUP)
    update(sandbox, "three")
    eventually(lambda: web.heard and web.server.status()["phase"] == "steady")
    before = web.trace(), web.server.path("rounds").read_text(), sandbox.connections
    wait_for_polls(sandbox)
    assert ("", web.server.path("rounds").read_text(), sandbox.connections) == ("", *before[1:])
    assert web.trace() == ""


def test_rollback_by_hand(web, sandbox):
    assert "no earlier version" in web.server.run("rollback", expect=2).stderr
    update(sandbox, "two")
    web.once()
    web.server.run("rollback", "--reason", "too slow")
    assert web.trace() == "pool drain, web rollback, pool rejoin"
    assert web.heard.startswith("it was rejected by hand: too slow")
    assert (web.once(expect=1), web.serving, web.stands()) == ("", "one", ("rejected", "one", 1))
    assert "in force already" in web.server.run("rollback", expect=2).stderr
    update(sandbox, "three")
    assert (web.once(), web.serving) == ("pool drain, web change, pool rejoin", "three")


def test_rollback_by_hand_works_beside_the_service_and_without_the_stack(web, sandbox):
    web.server.start()
    update(sandbox, "two")
    eventually(lambda: web.heard)
    cut_off_while(sandbox, lambda: True)
    web.server.run("rollback")
    assert web.serving == "one"
    cut_off_while(sandbox, lambda: False)
    eventually(lambda: web.heard.startswith("it was rejected by hand"))


def test_a_fix_is_applied_though_the_rollback_cannot_rejoin(web, sandbox):
    web.configure(polling_interval=30)
    refusal = web.on("pool rejoin", "exit 1")
    update(sandbox, "bad")
    assert web.once(expect=1) == UNDONE
    web.on("pool drain", f"rm {refusal}")
    update(sandbox, "two")
    assert web.once().endswith("pool drain, web change, pool rejoin")
    assert (web.heard, web.stands()) == ("SUCCESS", ("steady", "two", 0))


def test_a_drain_hook_that_is_gone_cannot_pass_for_a_rejoin(web, sandbox):
    web.on("pool rejoin", "exit 1")
    update(sandbox, "two")
    web.once(expect=1)
    web.server.hooks.joinpath("10-pool").unlink()
    update(sandbox, "two")
    web.once(expect=1)
    assert "10-pool has drained this server, and is gone" in web.heard
    assert web.stands()[0].endswith("drained")
    web.once("--force")
    assert (web.heard, web.stands()) == ("SUCCESS", ("steady", "two", 0))


def test_a_file_that_a_hook_overwrites_for_ever_is_a_failure(web, sandbox):
    web.configure(on_failure="retry")
    spoiler = web.on("web drift", "echo stock > etc/web.conf")
    web.on("web change", "echo stock > etc/web.conf")
    update(sandbox, "two")
    assert web.once(expect=1).count("web drift") == 3
    assert "/etc/web.conf was put right 3 times" in web.heard
    assert web.once(expect=1) == ""
    spoiler.unlink()
    web.server.path("on-web-change").unlink()
    web.server.run("rerun", "templates")
    assert (web.serving, web.heard, web.stands()) == ("two", "SUCCESS", ("steady", "two", 0))


def test_a_rollback_whose_copies_are_lost_says_so_and_the_server_stays_out(web, sandbox):
    web.on("web change", f"grep -l '\"files\"' {web.server.state}/snapshots/* | xargs rm; {KILL}")
    update(sandbox, "bad")
    web.once(expect=-signal.SIGKILL)
    web.on("web retry", "true")
    assert "pool rejoin" not in web.once(expect=1)
    assert "the stored copy of the last good files is lost" in web.heard
    assert web.stands()[0].endswith("drained")


def test_a_dry_run_names_the_checks_and_the_undo(web, sandbox):
    update(sandbox, "two")
    assert "would run the health checks (up)" in web.server.once("--dry-run").stdout
    web.once()
    web.server.run("pause")
    web.server.run("rollback", "--timeout", "0", expect=1)
    assert web.heard.endswith("[the rollback is paused]")
    web.server.run("resume")
    assert "would put back the files" in web.server.once("--dry-run").stdout
    assert web.server.path("/etc/web.conf").read_text() == "two"
    assert web.once(expect=1) == "pool drain, web rollback, pool rejoin"


def test_a_stop_during_the_checks_condemns_nothing(web, sandbox):
    check = web.server.path("/etc/collectagent/health.d/up").read_text()
    stop = "if rm stop; then kill $PPID; sleep 60; fi; echo >> rounds"
    web.server.write("/etc/collectagent/health.d/up", check.replace("echo >> rounds", stop), 0o755)
    web.configure(stop_grace=0)
    web.once()
    web.server.write("stop", "")
    update(sandbox, "two")
    assert web.once(expect=128 + signal.SIGTERM) == "pool drain, web change"
    assert (web.heard, web.once()) == ("", "pool rejoin")
    assert (web.heard, web.stands()) == ("SUCCESS", ("steady", "two", 0))


@pytest.mark.parametrize("command", ["signal --id x --handle", "cfn-signal --id x"])
def test_a_hook_cannot_signal_the_success_of_its_own_rollback(web, sandbox, command):
    own = sandbox.new_handle()
    web.on("web rollback", f"collectagent {command} '{own}'")
    update(sandbox, "bad")
    assert web.once(expect=1) == UNDONE
    assert "SUCCESS is not sent" in web.log
    assert [said for said in sandbox.signals if said.handle == own] == []


@pytest.mark.parametrize("first_boot", [True, False])
def test_a_drain_hook_that_cannot_run_is_a_failure_until_it_is_mended(
    bare_server, sandbox, first_boot
):
    web = Web(bare_server, sandbox)
    if not first_boot:
        update(sandbox, "one")
        web.once()
    (hook := bare_server.hooks / "10-pool").chmod(0o644)
    update(sandbox, "two")
    assert web.once(expect=1) == "web first" * first_boot
    assert "hook 10-pool cannot run: it is not executable" in web.heard
    hook.chmod(0o755)
    update(sandbox, "two")
    assert web.once().endswith("pool rejoin")
    assert (web.heard, web.stands()) == ("SUCCESS", ("steady", "two", 0))


def test_a_server_whose_stored_data_is_damaged_still_drains_for_the_next_change(web, sandbox):
    for snapshot in web.server.state.glob("snapshots/*"):
        snapshot.write_text("{")
    update(sandbox, "two")
    assert web.once() == "pool drain, web change, pool rejoin"
    assert (web.heard, web.stands()) == ("SUCCESS", ("steady", "two", 0))


def test_a_rejoin_that_makes_a_drain_due_cannot_go_on_for_ever(web, sandbox):
    web.on("pool drain", "> etc/web.conf")
    web.on("pool rejoin", "rm etc/web.conf")
    update(sandbox, "bad")
    ran = web.once(timeout=0, expect=1)
    assert (ran.count("pool drain"), ran.endswith("pool rejoin")) == (3, True)
