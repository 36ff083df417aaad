"""Promise 9: no more than `at_once` servers of a group are changing or broken."""

import contextlib
import itertools
import shutil
import signal

import pytest

from collectagent.state.store import Store
from tests.fakes.etcd import NO_LEADER, Etcd
from tests.fakes.messages import HANG_UP
from tests.harness import deployment, eventually, wait_for_polls
from tests.promises.looks import out_of_order
from tests.rollout.group import (
    APPLY,
    FAILED,
    NOT_READY,
    RELEASE,
    UNAVAILABLE,
    Group,
    WatchedEtcd,
    applied,
    first_boot,
    hook,
    must_wait,
    script,
    steps,
    strike_each_request,
    trace,
)
from tests.rollout.others import Others

TEMPLATE, FILE = "/etc/collectagent/templates/etc/app.conf", "/etc/app.conf"


@pytest.fixture
def etcd(tmp_path):
    with WatchedEtcd(tmp_path) as etcd:
        yield etcd
    assert etcd.abandoned == []


@pytest.fixture
def group(sandbox, etcd, forker):
    with Group(sandbox, etcd, forker) as group:
        yield group


@pytest.fixture
def others(etcd):
    """Takes and frees slots in the name of servers that have no agent here."""
    with contextlib.closing(Others(etcd.url, "web")) as others:
        yield others


def with_block(group, /, **rollout):
    return {"os-collect-config": {**group.sandbox.block(), "rollout": rollout}}


# What a slot covers.


def test_one_slot_covers_every_kind_of_step(group, etcd):
    a = group.member("a", booted=False, cfn_init={"enabled": True})
    hook(a, "10-prepare", stage="prepare", watch="web")
    a.write(TEMPLATE, "{{web}}")
    validator = a.write("validate", script("file"), 0o755)
    a.write(f"{TEMPLATE}.oac", f"validate: env COLLECTAGENT_ROOT={a.root} {validator} %s")

    def init(word):
        command = f"{a.write('init', script('cfn-init'), 0o755)} {word}"
        return {"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": command}}}}}

    group.publish(**init("one"))
    first_boot(a)
    assert (etcd.requests, etcd.keys) == (1, {})  # It only asks whether its version is rejected.
    group.publish(web="two", **init("two"))
    a.once()
    assert steps(a, "a") == ["10-prepare", "cfn-init", "file", "20-web", "health"]
    assert (etcd.holders, group.heard) == ({}, {"a": True})


@pytest.mark.parametrize("kind", ["prepare", "cfn-init", "file", "bad file", "edit", "new hook"])
def test_each_kind_of_change_waits_for_its_turn(group, others, kind):
    a = group.member("a", booted=False, cfn_init={"enabled": True}, missing_keys="fail")
    hook(a, "10-prepare", stage="prepare", watch="packages")
    a.write(TEMPLATE, "{{app.port}}")
    group.publish(app={"port": 1}, **{"AWS::CloudFormation::Init": {"config": {}}})
    first_boot(a)
    others.take("other", "applying a change")
    init = {"config": {"commands": {"a": {"command": f"touch {a.path('init')}"}}}}
    changes = {
        "prepare": {"packages": ["nginx"]},
        "cfn-init": {"AWS::CloudFormation::Init": init},
        "file": {"app": {"port": 2}},
        "bad file": {"app": {}},
    }
    group.publish(**changes.get(kind, {}))
    if kind not in changes:
        hook(a, "20-web" if kind == "edit" else "30-new", APPLY + "# edited")
    must_wait(a)
    assert (a.path(FILE).read_text(), a.path("init").exists(), group.heard) == ("1", False, {})
    others.free("other")
    a.once(expect=int(kind == "bad file"))
    assert steps(a, "a") or kind == "bad file"
    assert list(group.etcd.holders) == ["a"] * (kind == "bad file")


def test_the_slot_is_kept_for_steady_for(group, etcd):
    a = group.member("a")
    group.configure(a, health={"steady_for": 0.3})
    group.publish(web="two")
    a.once()
    assert steps(a, "a").count("health") > 1
    assert etcd.holders == {}


def test_the_slot_is_kept_across_a_reboot(group, etcd):
    a, b = group.member("a", booted=False, reboot_command="true"), group.member("b")
    asks = '[ "$COLLECTAGENT_REASON" != change ] || collectagent reboot'
    hook(a, "20-web", APPLY + asks, watch="web")
    first_boot(a)
    group.publish(web="two")
    a.once(expect=NOT_READY)
    assert "a holds a slot" in must_wait(b)
    assert etcd.holders["a"]["doing"] == "waiting for the reboot"
    a.reboot()
    a.once()
    assert steps(a, "a") == ["20-web", "20-web", "health"]
    assert etcd.holders == {}


def test_the_repair_of_drift_takes_a_slot(group, others):
    a = group.member("a", booted=False, drift="repair")
    a.write(TEMPLATE, "{{web}}")
    hook(a, "30-reload", watch=FILE)
    first_boot(a)
    others.take("other", "")
    a.write(FILE, "edited")
    must_wait(a)
    assert a.path(FILE).read_text() == "edited"
    others.free("other")
    a.once()
    assert (steps(a, "a"), a.path(FILE).read_text()) == (["30-reload", "health"], "one")


def test_rerun_waits_for_its_turn(group, others):
    a = group.member("a")
    others.take("other", "")
    a.run("rerun", "20-web", "--timeout", 0, expect=NOT_READY)
    assert trace(a) == []
    others.free("other")
    a.once()
    assert steps(a, "a") == ["20-web", "health"]


# What needs none.


def test_etcd_is_never_asked_without_a_change_to_make(group, sandbox, etcd):
    a = group.member("a", booted=False, ignore="web.seen")
    a.write(TEMPLATE, "{{web.port}}")
    hook(a, "10-mount", on="boot")
    group.publish(web={"port": 80, "seen": 1})
    first_boot(a)
    at_first_boot = etcd.connections
    for update in ({}, {"web": {"port": 80, "seen": 2}}, {"unwatched": 1}):
        group.publish(**update)
        a.once()
        assert (trace(a), group.heard) == ([], {"a": True})
    group.publish(deployments=[deployment(sandbox, "setup", script("script"))])
    a.once()
    assert steps(a) == ["script", "health"]
    a.reboot()
    a.path(FILE).unlink()
    a.once()
    assert (steps(a), a.path(FILE).read_text()) == (["10-mount", "health"], "80")
    a.start()
    wait_for_polls(sandbox)
    a.run("status")
    assert etcd.connections == at_first_boot


def test_a_script_runs_while_the_hooks_wait(group, sandbox, others):
    a = group.member("a")
    others.take("other", "")
    group.publish(web="two", deployments=[deployment(sandbox, "setup", script("script"))])
    a.once(timeout=0, expect=NOT_READY)
    assert (steps(a, "other"), sandbox.signals[-1].handle) == (["script", "health"], "setup")


def test_a_server_that_reboots_before_its_turn_comes_up_without_the_change(group, others):
    # After a reboot, the holder has been silent for as long as this machine has been up.
    a = group.member("a", booted=False, rollout={**group.rollout, "fail_after": "8000h"})
    a.write(TEMPLATE, "{{web}}")
    hook(a, "10-mount", "collectagent get web > mounted", on="boot")
    hook(a, "30-start", on="boot, change")
    first_boot(a)
    others.take("other", "", failed=True)
    group.publish(web="broken")
    must_wait(a)
    a.reboot()
    a.path(FILE).unlink()
    a.once(timeout=0, expect=NOT_READY)
    assert steps(a, "other")[:2] == ["10-mount", "30-start"]
    assert applied(a) == a.path(FILE).read_text() == a.path("mounted").read_text().strip() == "one"
    assert group.heard == {}
    group.publish(web="two")
    others.free("other")
    a.once()
    assert steps(a, "a") == ["20-web", "30-start", "health"]


def test_no_change_slips_through_in_a_batch_with_a_boots_hooks(group, others):
    a = group.member("a", booted=False)
    hook(a, "10-mount", on="boot")
    first_boot(a)
    others.take("other", "")
    a.reboot()
    hook(a, "20-web", APPLY + "# edited", watch="web")
    a.once(timeout=0, expect=NOT_READY)
    assert steps(a, "other") == ["10-mount"]


def test_a_waiting_server_asks_etcd_between_polls_and_polls_no_faster(group, etcd, others):
    a = group.member("a")
    others.take("other", "")
    group.configure(a, polling_interval=600, min_polling_interval=600)
    group.publish(web="two")
    polls, asked = len(group.sandbox.requests), etcd.requests
    a.launch()
    eventually(lambda: etcd.requests >= asked + 2)
    assert len(group.sandbox.requests) == polls + 1
    others.free("other")
    eventually(lambda: group.heard)


# The poll after taking.


@pytest.mark.parametrize(("newest", "runs"), [("three", ["20-web", "health"]), ("one", [])])
def test_data_that_went_stale_during_the_wait_is_never_applied(group, etcd, newest, runs):
    a = group.member("a")

    def update_meanwhile(_request, deliver):
        etcd.fate = None
        group.publish(web=newest)
        return deliver()

    etcd.fate = update_meanwhile
    group.publish(web="broken")
    a.once()
    assert (steps(a, "a"), applied(a), etcd.holders) == (runs, newest, {})


def test_a_server_that_cannot_poll_gives_its_slot_back_and_asks_no_more(group, sandbox, etcd):
    a = group.member("a")
    etcd.fate = lambda _request, deliver: out_of_order(sandbox, polls=True) or deliver()
    group.publish(web="two")
    a.once(timeout=0, expect=UNAVAILABLE)
    asked = etcd.requests
    a.once(timeout=0, expect=UNAVAILABLE)
    assert (trace(a), etcd.holders, etcd.requests) == ([], {}, asked)
    assert asked


def test_a_server_that_is_stopped_as_it_takes_a_slot_gives_it_back(group, etcd):
    a = group.member("a")
    etcd.fate = lambda _request, deliver: group.signal_agent(signal.SIGTERM) or deliver()
    group.publish(web="two")
    assert "took a slot" in a.once(expect=128 + signal.SIGTERM).stderr
    assert (trace(a), etcd.holders) == ([], {})


def test_a_file_gets_its_turn_though_every_poll_brings_other_data(group, sandbox, etcd):
    a = group.member("a", booted=False)
    a.write(TEMPLATE, "{{port}}")
    group.publish(port=1)
    first_boot(a)
    clock = itertools.count()
    sandbox.intercept = lambda *_: sandbox.metadata.update(port=2, now=next(clock))
    a.once(timeout=0)
    assert (a.path(FILE).read_text(), etcd.holders) == ("2", {})


# A failure.


@pytest.mark.parametrize("on_failure", ["retry", "rollback"])
@pytest.mark.parametrize("fix", ["one", "two"])
def test_a_failed_server_keeps_its_slot_and_is_first_to_try_the_fix(group, etcd, on_failure, fix):
    a, b = (group.member(name, on_failure=on_failure) for name in "ab")
    group.publish(web="broken")
    a.once(expect=FAILED)
    assert steps(a, "a") == ["20-web", "health"] * (1 + (on_failure == "rollback"))
    a.run("status", "--wait", expect=FAILED)
    must_wait(b)
    waiting = b.status()["rollout"]
    assert waiting["status"] == "waiting for a slot"
    assert waiting["detail"].startswith("a holds a slot since ")
    assert "has failed: health check up exited with status 1" in waiting["detail"]
    assert ("healthy again" in waiting["detail"]) == (on_failure == "rollback")
    assert group.heard == {"a": False}

    group.publish(web=fix)
    b.once(timeout=0, expect=NOT_READY if fix == "two" else 0)
    assert (trace(b), list(etcd.holders)) == ([], ["a"])
    a.once()
    b.once()
    assert (applied(a), applied(b), etcd.holders) == (fix, fix, {})
    assert group.heard == {"a": True, "b": True}
    assert steps(b, "b") == ["20-web", "health"] * (fix == "two")


def test_the_group_hears_no_secret(group, etcd):
    a = group.member("a", booted=False)
    hook(a, "30-db", 'echo "no $(collectagent get password)"; [ ! -e fail ]', watch="password")
    group.publish(password="swordfish")
    first_boot(a)
    a.write("fail", "")
    group.publish(password="tr0ub4dor")
    a.once(expect=FAILED)
    assert etcd.holders["a"]["doing"].startswith("hook 30-db exited with status 1: no ")
    assert "tr0ub4dor" not in etcd.holders["a"]["doing"]


@pytest.mark.parametrize("lost", ["snapshots", "state.json"])
def test_a_broken_holder_keeps_its_slot_when_its_state_is_damaged(group, sandbox, etcd, lost):
    a = group.member("a")
    group.publish(web="broken")
    a.once(expect=FAILED)
    if lost == "snapshots":
        shutil.rmtree(a.state / lost)
    else:
        (a.state / lost).write_text("{")
    out_of_order(sandbox, polls=True)
    a.once(timeout=0, expect=None)
    assert list(etcd.holders) == ["a"]
    out_of_order(sandbox)
    group.publish(web="two")
    a.once()
    assert etcd.holders == {}


def test_a_long_wait_is_warned_of_before_the_handle_expires(group, sandbox, others):
    a = group.member("a")
    others.take("other", "")
    group.publish(web="two")
    assert "expire" not in must_wait(a)
    store = Store(a.state)
    state = store.load()
    state.slots = [slot._replace(at=slot.at - 601) for slot in state.slots]
    store.save(state)
    assert "has waited over 10 minutes for its turn" in must_wait(a)
    assert "has waited over 10 minutes" in a.status()["warnings"][0]
    sandbox.metadata["completion-handle"] = sandbox.new_handle(age=13 * 60)
    assert "over 12 minutes ago" in must_wait(a)


# What locksmith's users have met.


def test_a_holder_takes_its_own_slot_again_after_a_crash(group, etcd):
    a, b = group.member("a", booted=False), group.member("b")
    hook(a, "20-web", APPLY + '[ "$COLLECTAGENT_REASON" != change ] || kill -9 $PPID', watch="web")
    first_boot(a)
    group.publish(web="two")
    a.once(expect=-signal.SIGKILL)
    since = etcd.holders["a"]["since"]
    assert "a holds a slot" in must_wait(b)
    assert etcd.holders["a"]["since"] == since
    a.reboot()
    a.once()
    assert (steps(a, "a"), etcd.holders) == (["20-web", "20-web", "health"], {})


def test_a_slot_that_was_taken_just_before_a_crash_is_freed_if_the_change_is_gone(group, etcd):
    a = group.member("a")

    def kill_once_taken(_request, deliver):
        reply = deliver()
        return (etcd.holders and group.signal_agent(signal.SIGKILL)) or reply

    etcd.fate = kill_once_taken
    group.publish(web="two")
    a.once(expect=-signal.SIGKILL)
    etcd.fate = None
    group.publish(web="one")
    a.once()
    assert (trace(a), etcd.holders) == ([], {})


@pytest.mark.parametrize("paused", [False, True])
def test_a_release_that_failed_is_not_believed_and_is_tried_again(group, etcd, paused):
    a = group.member("a")
    group.lose_writes(RELEASE)
    group.publish(web="two")
    assert "freed" not in a.once(timeout=0, expect=NOT_READY).stderr
    assert (a.status()["rollout"]["status"], group.heard) == ("freeing its slot", {"a": True})
    if paused:
        a.run("pause")
    service, asked = a.start(), len(group.sandbox.requests)
    eventually(lambda: len(group.sandbox.requests) > asked + 1)
    assert list(etcd.holders) == ["a"]
    etcd.fate = None
    eventually(lambda: "freed its slot" in service.log())
    assert etcd.holders == {}


def test_a_paused_server_takes_no_slot_and_gives_back_one_that_it_has_not_used(group, etcd):
    a = group.member("a")

    def lose_reply(request, deliver):
        reply = deliver()
        etcd.failure = HANG_UP if request.path.endswith("/txn") else None
        return etcd.failure or reply

    etcd.fate = lose_reply
    group.publish(web="two")
    must_wait(a)
    assert list(etcd.holders) == ["a"]
    etcd.fate = etcd.failure = None
    a.run("pause")
    must_wait(a)
    asked = etcd.requests
    must_wait(a)
    assert (etcd.holders, etcd.requests) == ({}, asked)


def test_a_holder_that_is_paused_half_way_keeps_its_slot(group, etcd):
    a = group.member("a")
    hook(a, "20-web", APPLY + "collectagent pause", watch="web")
    a.once(expect=NOT_READY)
    assert etcd.holders["a"]["doing"] == "waiting for the pause to end"
    a.run("resume")
    a.once()
    assert etcd.holders == {}


@pytest.mark.parametrize("outage", [HANG_UP, NO_LEADER], ids=["down", "no leader"])
def test_without_etcd_a_change_waits_unless_it_is_forced(group, etcd, outage):
    a = group.member("a")
    etcd.failure = outage
    group.publish(web="two")
    must_wait(a)
    assert "cannot use etcd" in a.status()["rollout"]["detail"]
    assert "gave up" not in a.once("--force").stderr
    assert (applied(a), group.heard) == ("two", {"a": True})
    etcd.failure = None
    a.once()
    assert a.status()["rollout"] is None


def test_a_holder_rolls_back_without_etcd_and_does_not_ask_at_every_step(group, etcd):
    a = group.member("a", on_failure="rollback")
    unanswered = []

    def fail_once_changed(request, deliver):
        if applied(a) == "broken" or unanswered:
            return unanswered.append(request) or HANG_UP
        return deliver()

    etcd.fate = fail_once_changed
    group.publish(web="broken")
    a.once(expect=FAILED)
    assert (applied(a), list(etcd.holders)) == ("one", ["a"])
    assert 1 <= len(unanswered) <= 2  # A connection that was kept open is tried again.


def test_half_of_the_settings_is_no_reason_to_go_ahead(group):
    a = group.member("a", rollout={"group": "web"})
    group.publish(web="two")
    assert "a rollout needs rollout.etcd" in must_wait(a)


# Odd cases.


def test_the_smallest_at_once_wins(group, etcd):
    a, b, c = (
        group.member(name, rollout={**group.rollout, "at_once": at_once})
        for name, at_once in {"a": 2, "b": 1, "c": 3}.items()
    )
    d = group.member("d", rollout={**group.rollout, "at_once": 3})
    pioneers = [group.member(name) for name in "ef"]
    group.publish(web="two")
    for server in pioneers:  # After two passes, only `at_once` is a limit.
        server.once()
    for server in (a, c):
        hook(server, "30-slow", "exit 75")
    a.once(timeout=0, expect=NOT_READY)
    must_wait(b)
    c.once(timeout=0, expect=NOT_READY)
    must_wait(d)
    assert list(etcd.holders) == ["a", "c"]


def test_a_clone_of_a_holder_neither_uses_nor_frees_its_slot(group, etcd):
    a, clone = group.member("a"), group.member("clone", booted=False)
    group.publish(web="broken")
    a.once(expect=FAILED)
    shutil.copytree(a.state, clone.state)
    clone.boot(group.sandbox.block())
    group.publish(web="two")
    asked = etcd.requests
    clone.once()
    assert (steps(clone, "a"), etcd.requests) == (["20-web", "health"], asked + 1)
    group.publish(web="three")
    must_wait(clone)


def test_a_rebuilt_holder_frees_its_slot_after_its_next_change(group, etcd):
    a = group.member("a")
    group.publish(web="broken")
    a.once(expect=FAILED)
    shutil.rmtree(a.state)
    for value, holders in (("two", ["a"]), ("three", [])):
        group.publish(web=value)
        a.once()
        assert list(etcd.holders) == holders


def test_the_slot_of_a_deleted_holder_stays_until_it_is_released(group, others):
    b = group.member("b")
    others.take("deleted", "applying a change")
    group.publish(web="two")
    service = b.start()
    eventually(lambda: "deleted holds a slot" in service.log())
    assert trace(b) == []
    b.run("rollout", "release", "deleted")
    eventually(lambda: group.heard)
    assert steps(b, "b") == ["20-web", "health"]


@pytest.mark.parametrize("rollout", [None, {"group": "db"}], ids=["no group", "another"])
def test_a_holder_that_leaves_the_group_frees_its_slot_there_once_healthy(group, etcd, rollout):
    a = group.member("a")
    group.publish(web="broken")
    a.once(expect=FAILED)
    with Etcd() as elsewhere:
        group.configure(a, rollout=rollout and {**rollout, "etcd": elsewhere.url})
        a.once(expect=FAILED)
        assert "this server: a holds a slot" in a.run("rollout").stdout
        group.publish(web="two")
        a.once()
        assert (etcd.holders, elsewhere.requests) == ({}, 0)


@pytest.mark.parametrize("altered", [None, {"group": "db"}, {"at_once": 9}], ids=str)
def test_a_change_of_the_rollout_takes_its_turn_under_the_old_one(group, etcd, altered):
    group.publish(**with_block(group, **group.rollout))
    b = group.member("b", rollout=None)
    with contextlib.closing(Others(etcd.url, "web", 9)) as others:
        others.take("other", "")
        rollout = group.rollout | altered if altered else {}
        group.publish(web="two", **with_block(group, **rollout))
        must_wait(b)
        assert b.run("rollout").stdout.startswith("group web: 1 of 1 slots taken")
        others.free("other")
        b.once()
        assert (steps(b, "b"), etcd.holders) == (["20-web", "health"], {})
        others.take("other", "")
        group.publish(web="three")
        if "at_once" in (altered or ()):  # It is in force, though the first to try is alone.
            assert b.run("rollout").stdout.startswith("group web: 1 of 9 slots taken")
        else:
            b.once(timeout=0)


def test_a_change_that_brings_the_rollout_takes_its_turn(group, others):
    a = group.member("a", rollout=None)
    others.take("other", "")
    group.publish(web="two", **with_block(group, **group.rollout))
    must_wait(a)


def test_wrong_urls_are_corrected_by_an_update_that_takes_the_waiting_change_back(group):
    with Etcd() as wrong:
        wrong.failure = HANG_UP
        group.publish(**with_block(group, etcd=wrong.url, group="web"))
        a = group.member("a", rollout=None)
        group.publish(web="two", **with_block(group, **group.rollout))
        must_wait(a)
        group.publish(web="one")
        a.once(timeout=0)
        group.publish(web="two")
        assert "gave up" not in a.once().stderr
    assert steps(a, "a") == ["20-web", "health"]


def test_a_change_may_bring_a_new_password_for_etcd(group):
    with Etcd(user="agent", password="the-new-one") as etcd:
        rollout = {"etcd": [etcd.url], "group": "web", "user": "agent"}
        group.publish(**with_block(group, **rollout, password="the-old-one"))
        a = group.member("a", rollout=None)
        group.publish(web="two", **with_block(group, **rollout, password="the-new-one"))
        assert "freed its slot" in a.once(timeout=0).stderr


@pytest.mark.parametrize("on_failure", ["retry", "rollback"])
def test_a_holder_whose_slot_a_restore_has_lost_asks_until_it_has_it_again(
    group, etcd, others, on_failure
):
    a = group.member("a", on_failure=on_failure)
    group.publish(web="broken")
    a.once(expect=FAILED)
    etcd.restore({})
    a.once(expect=FAILED)
    assert etcd.holders["a"]["failed"]

    etcd.restore({})
    others.take("other", "")
    a.once(timeout=0, expect=FAILED)
    assert "other holds a slot" in a.status()["rollout"]["detail"]
    others.free("other")
    a.once(timeout=0, expect=FAILED)
    assert etcd.holders["a"]["failed"]

    etcd.restore({})
    others.take("other", "")
    trace(a)
    a.run("rerun", "20-web", "--timeout", 0, expect=None)
    group.publish(web="two")
    must_wait(a)
    others.free("other")
    a.once()
    assert (steps(a, "a"), etcd.holders) == (["20-web", "health"], {})


def test_a_slot_that_a_restore_revives_holds_the_group_until_it_is_released(group, etcd):
    a, b = group.member("a"), group.member("b")
    group.publish(web="broken")
    a.once(expect=FAILED)
    backup = dict(etcd.keys)
    group.publish(web="two")
    a.once()
    etcd.restore(backup)
    must_wait(b)
    b.run("rollout", "release", "a")
    b.once()


def test_once_beside_the_service_shares_its_slot(group, etcd, others):
    a = group.member("a", on_failure="retry")
    others.take("other", "")
    service = a.start()
    group.publish(web="broken")
    eventually(lambda: "waiting for a slot" in service.log())
    a.once(timeout=0.3, expect=NOT_READY)
    assert trace(a) == []
    others.free("other")
    a.once(expect=FAILED)
    assert list(etcd.holders) == ["a"]
    group.publish(web="two")
    a.once()
    eventually(lambda: not etcd.holders)
    assert steps(a, "a").count("20-web") == 2


# Faults at every request.


@pytest.mark.parametrize(("fault", "change"), [("killed after", "good"), ("reply lost", "broken")])
def test_the_promise_holds_under_a_fault_at_each_request(group, fault, change):
    """tests/interop/test_rollout_faults.py has more faults, on real etcd."""
    strike_each_request(group, fault, change)
