"""The life of a change on one server."""

import math

import pytest

from collectagent.core.phases import Phase, SlotPhase
from collectagent.core.records import Pause
from tests.core.stories import POLICY, Story
from tests.simulator import mishaps
from tests.simulator.fleet import Fleet
from tests.simulator.server import CONF, SHIPPED, STATIC, Killed

HOOKS = ["30-stop", "50-restart", "90-start"]
HEALED = "[rolled back to the last good version, and the server is healthy again]"


def names(runs):
    return [run.partition(" ")[0] for run in runs]


def test_a_good_change_drains_applies_checks_confirms_rejoins_and_is_watched():
    story = Story(drains=("10-drain", "15-drain"))
    story.update()
    assert story.ran()[:9] == [
        *("10-drain (drain)", "15-drain (drain)", "templates (change)"),
        *(f"{hook} (change)" for hook in HOOKS),
        *("health (change)", "15-drain (rejoin)", "10-drain (rejoin)"),
    ]
    assert set(story.ran()[9:]) == {"health (watch)"}
    phases = [line[3:] for line in story.told() if line.startswith("is ")]
    assert (
        " ".join(phases[-7:]) == "draining applying checking confirming rejoining watching steady"
    )
    assert (story.heard(), story.is_idle) == ("SUCCESS: 4 hooks applied", True)


@pytest.mark.parametrize("fields", [{"unwatched": 1}, {"script": "harmless"}, {}], ids=str)
def test_what_disturbs_nothing_drains_nothing(fields):
    story = Story()
    story.update(web=0, **fields)
    assert set(names(story.ran())) <= {"deployment", "health"}
    assert story.heard().startswith("SUCCESS")


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("refused", "templates are refused"),
        ("hook fails", "hook 50-restart fails"),
        ("unhealthy", "health check fails"),
        ("late", "health check fails"),
        ("cuts", "the change cut the server off from its sources: no answer"),
        ("ships", "hook 60-shipped fails"),
    ],
)
def test_a_bad_change_is_undone_and_named_and_its_fix_is_tried(flaw, cause):
    story = Story(has_init=True)
    story.update(flaw)
    assert (story.heard(), story.versions) == (f"FAILURE: {cause} {HEALED}", [0])
    assert (story.status().phase, story.first.is_in_pool) == (Phase.REJECTED, True)
    assert SHIPPED not in story.first.disk.files
    story.update()
    assert (story.heard()[:7], story.versions) == ("SUCCESS", [2])


def test_a_hook_that_always_kills_the_agent_fails_under_once():
    story = Story(once=True)
    story.update("kills")
    assert story.heard().startswith("FAILURE: hook 50-restart was interrupted 5 times")


def test_a_check_that_is_not_ready_is_not_healthy():
    story = Story()
    story.first.troubles["health"] = ["not ready"] * 2
    story.update()
    assert story.heard().startswith("FAILURE: health")


def test_two_failed_rounds_of_a_watch_reject_nothing():
    story = Story()
    story.update(wait=0)
    story.until("is watching")
    story.first.troubles["health"] = ["failed"] * 2
    story.run(60)
    assert (story.versions, story.status().phase) == ([1], Phase.STEADY)


def test_a_late_failure_is_undone_while_the_next_change_is_put_off():
    story = Story()
    story.update("late", wait=0)
    story.until("is watching")
    story.first.troubles["hook 10-drain"] = ["not ready"]
    story.update()
    assert "undo (rollback)" in story.ran()
    assert story.versions == [2]


def test_hooks_that_a_failure_held_back_run_when_the_data_goes_back():
    story = Story(policy=POLICY._replace(on_failure="retry"))
    story.update("hook fails", wait=3)
    assert not story.first.is_in_pool
    story.trace.clear()
    story.update(web=0)
    assert [name for name in names(story.ran()) if name in HOOKS] == HOOKS


def test_a_return_to_the_good_data_with_an_edited_template_settles():
    story = Story(policy=POLICY._replace(on_failure="retry"))
    story.update("unhealthy", wait=5)
    story.first.template = "mended"
    story.books.excuse(story.first, "edited")
    story.update(web=0)
    assert (story.heard()[:7], story.ran().count("undo (rollback)")) == ("SUCCESS", 1)


def test_a_fix_is_not_condemned_for_what_the_version_before_it_has_left():
    story = Story(has_init=True, policy=POLICY._replace(fail_after=2))
    story.update("ships", wait=0)
    story.until("it has ended: failed")
    story.update()
    assert (story.heard()[:7], story.versions) == ("SUCCESS", [2])


def test_a_bad_value_of_an_ignored_key_is_rolled_back_and_its_fix_is_tried():
    story = Story()
    story.update(web=0, ignored="bad")
    assert story.heard().endswith(HEALED)
    story.update(web=0, ignored="mended")
    assert story.first.serving[3] == "mended"


@pytest.mark.parametrize(("then", "live"), [("mended", "mended"), (None, "sound")])
def test_a_template_is_mended_or_removed_while_its_bad_edition_is_under_way(then, live):
    story = Story()
    story.first.template = "bad"
    story.books.excuse(story.first, "edited")
    story.agents[0].wake(0)
    story.until("is undoing" if then else "is checking")
    story.first.template = then
    story.run(60)
    assert story.first.disk.files[CONF][2] == story.first.serving[2] == live


def test_a_rollback_gives_a_hand_edit_back():
    story = Story()
    story.first.disk.write_durably(STATIC, "by hand")
    story.update("unhealthy")
    assert story.first.disk.files[STATIC] == "by hand"


def test_a_rollback_that_fails_says_so_and_stays_out_of_the_pool():
    story = Story()
    story.update("unhealthy", wait=0)
    story.until("is undoing")
    story.first.troubles["hook 50-restart"] = ["failed"] * 100
    story.run(20)
    assert "[the rollback failed too (hook 50-restart " in story.heard()
    assert story.status().worst.sentence.startswith("the rollback failed")
    assert (story.status().is_drained, story.first.is_in_pool) == (True, False)


def test_a_power_cut_at_any_effect_of_a_bad_change_leaves_the_last_good_version():
    for number in range(1000):
        story = Story()
        effects = iter(range(10**6))

        def hazard(server, story=story, effects=effects, number=number):
            if server is story.first and next(effects) == number:
                server.reboot_now(power_cut=True)
                story.books.pages[server].ran_on.clear()
                raise Killed

        story.hazard = hazard
        story.update("unhealthy", wait=8)
        assert story.versions == [0], story.story()
        assert story.first.is_in_pool
        if next(effects) <= number:
            break
    assert number > 40


def test_an_outage_of_the_cloud_condemns_no_version():
    story = Story()
    story.update(wait=0)
    story.until("is checking")
    story.is_cloud_down = True
    story.run(30)
    assert (story.versions, story.heard()) == ([0], None)
    story.is_cloud_down = False
    story.run(60)
    assert (story.versions, story.heard()[:7]) == ([1], "SUCCESS")


def test_a_server_that_is_cut_off_goes_back_though_its_state_is_damaged():
    story = Story()
    story.update("cuts", wait=0)
    story.until("is checking")
    story.strike(Fleet._damage_state)
    story.run(60)
    assert story.versions == [0]


def test_a_drain_that_fails_applies_nothing():
    story = Story(drains=("10-drain", "15-drain"))
    story.first.troubles["hook 15-drain"] = ["failed"]
    story.update()
    assert story.heard().endswith("[nothing was applied]")
    assert set(names(story.ran())) == {"10-drain", "15-drain"}
    assert story.first.is_in_pool


def test_a_script_fails_if_it_breaks_a_server_that_was_healthy():
    story = Story()
    story.update(web=0, script="breaks")
    assert story.first.disk.markers["update-1"].failed


def test_a_rebuilt_disk_has_no_version_to_go_back_to():
    story = Story()
    story.strike(Fleet._rebuild)
    story.update("unhealthy", wait=10)
    assert story.heard() == "FAILURE: health check fails"


def test_a_rollback_by_hand_goes_back_one_version_and_stays_there():
    story = Story()
    story.update()
    story.strike(Fleet._roll_back_by_hand)
    story.run(60)
    assert (story.versions, story.status().phase) == ([0], Phase.REJECTED)


def test_nothing_runs_during_a_pause():
    story = Story()
    story.first.pause = Pause()
    story.update(wait=20)
    assert (story.ran(), story.heard()) == ([], None)
    story.first.pause = None
    story.run(20)
    assert story.versions == [1]


def test_the_trial_is_on_disk_before_its_first_step_though_the_drain_is_not_yet_synced():
    story, stored = Story(2, has_init=True), []
    story.books.writes = lambda server, _: stored.append(server.disk.state)
    story.update(wait=0)
    story.until("runs cfn-init")
    assert (stored[0].trial.begun, stored[0].slots[0].phase) == (True, SlotPhase.CHANGING)


def test_a_failure_on_the_last_good_version_is_retried_and_rejects_nothing():
    story = Story()
    story.first.troubles["hook 50-restart"] = ["failed"]
    story.first.loop = None
    story.first.disk.state.cursors["hook 50-restart"] = story.first.disk.state.cursor(
        "hook 50-restart"
    )._replace(asked="rerun")
    story.agents[0].wake(0)
    story.run(60)
    assert story.ran().count("50-restart (rerun)") == 1
    assert not [line for line in story.told() if "rolling back" in line]
    assert story.heard()[:7] == "SUCCESS"


def test_data_that_no_step_uses_brings_a_rejected_version_back_only_twice():
    story = Story()
    story.update("unhealthy")
    story.first._listeners = lambda _: {}  # A new handle is always a reason to try again.
    for number in range(1, 5):
        story.update("unhealthy", web=1, unwatched=number)
    assert story.ran().count("50-restart (change)") == 3


def test_a_server_stays_out_until_it_has_been_well_for_the_steady_time():
    story = Story(policy=POLICY._replace(steady_for=10, watch_for=0))
    story.update(wait=9)
    assert (story.first.is_in_pool, story.heard()) == (False, None)
    story.run(5)
    assert (story.first.is_in_pool, story.heard()[:7]) == (True, "SUCCESS")


def test_no_success_is_given_while_the_sources_are_silent():
    story = Story(policy=POLICY._replace(on_failure="retry", steady_for=10))
    story.update(wait=3)
    story.is_cloud_down = True
    story.run(30)
    assert story.versions == [1]
    assert not [s for s in story.first.disk.outbox.values() if s.handle == "update-1"]


def test_a_server_that_is_cut_off_does_not_rejoin_before_it_has_gone_back():
    story = Story()
    story.update("cuts")
    ran = story.ran()
    assert ran.index("10-drain (rejoin)") > ran.index("50-restart (rollback)")


def test_the_old_data_stays_in_force_until_the_server_has_drained():
    story = Story(drains=("10-drain", "15-drain"))
    story.update(wait=0)
    story.until("runs hook 15-drain")
    assert story.first.disk.state.in_force.snapshot == "update-0"


@pytest.mark.parametrize("until", ["runs templates", "goes down"])
def test_a_service_that_has_booted_on_new_files_is_restarted_when_they_go_back(until):
    story = Story()

    def hazard(server):
        if server.disk.files[CONF][0] == 1 and not server.boot:
            server.note("goes down")
            server.reboot_now(power_cut=True)
            raise Killed

    if until == "goes down":  # Between two files.
        story.hazard = hazard
    story.update(wait=0)
    story.until(until)
    story.first.reboot_now(power_cut=False)
    story.restart()
    assert story.first.serving[0] == 1
    story.update(web=0)
    assert (story.versions, story.heard()[:7]) == ([0], "SUCCESS")


@pytest.mark.parametrize("has_handle", [True, False])
def test_a_fix_does_not_inherit_the_interruptions_of_a_version_that_has_failed(has_handle):
    story = Story(policy=POLICY._replace(on_failure="retry"))
    story.update("kills", wait=4)
    assert "interrupted 5 times" in story.heard()
    if not has_handle:
        story.first._listeners = lambda _: {}
    kills, errors = [Killed], set()

    def hazard(server):
        errors.add(server.disk.state.cursor("hook 50-restart").error)
        if kills and story.ran()[-1:] == ["50-restart (retry)"] and server.disk.files[CONF][0] == 2:
            raise kills.pop()

    story.trace.clear()
    story.hazard = hazard
    story.update()
    assert (kills, story.versions) == ([], [2])
    assert "was interrupted 6 times in a row" not in errors


def test_a_drain_that_fails_for_a_fix_is_not_tried_again_at_once():
    story = Story()
    story.update("unhealthy", wait=0)
    story.until("rolling back")
    story.first.spoilt = "hook 10-drain"
    story.run(10)
    story.update()
    assert story.ran().count("10-drain (drain)") == 2
    assert story.heard().startswith("FAILURE: hook 10-drain cannot run")


def test_a_hook_that_could_not_run_in_a_change_runs_when_it_can():
    story = Story()
    story.first.spoilt = "hook 90-start"
    story.update(wait=10)
    assert story.first.disk.files["/pair"] == "30-stop"
    story.first.spoilt = ""
    story.agents[0].wake(0)
    story.run(120)
    assert (story.first.disk.files["/pair"], story.versions) == ("90-start", [0])


def test_a_forced_change_that_cuts_the_server_off_is_undone_after_a_reboot():
    story = Story(2)
    story.first.troubles["hook 90-start"] = ["rebooting"]
    story.strike(mishaps.force)
    story.update("cuts", wait=0)
    story.agents[1].next_at = math.inf
    story.run(60)
    assert "cut the server off" in story.heard()
    assert story.versions == [0, 0]
