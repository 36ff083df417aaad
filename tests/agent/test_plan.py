"""The one decision, asked directly: no disk, no process and no clock."""

import copy
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectagent.agent.facts import Facts, Mode
from collectagent.agent.plan import MOST_RUNS, decide, steps_mark
from collectagent.config.settings import Rollout, defaults
from collectagent.errors import Exit
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.diff import diff
from collectagent.signals.outbox import listeners
from collectagent.state.records import Cursor, Pause, Reading, Rejection, Slot, State, Version
from collectagent.steps.deployments import step_for
from collectagent.steps.health import Health
from collectagent.steps.hooks import Hook
from collectagent.steps.step import Scene, View
from collectagent.system.host import Moment

SNAPSHOTS = {"": {}, "v1": {"a": 1, "b": 1}, "v2": {"a": 2, "b": 2}, "v3": {"a": 2, "b": 3}}
NOW = Moment("boot", 10_000)
URL = "http://heat.invalid/v1/waitcondition/h"
CURL = f"""curl -X POST {URL} --data-binary '{{"reason": "preset", "data": "preset data"}}'"""


def applied(snapshot="v2", **more):
    return Cursor(snapshot, boot="boot", status="applied", **more)


def ended(status, on="v2", ago=0, failing_for=0, attempts=1, **more):
    since = Moment("boot", NOW.seconds - failing_for) if status == "failed" else None
    cursor = replace(applied("v1"), status=status, error="broke", attempted=[on], **more)
    end = Moment("boot", NOW.seconds - ago)
    return replace(cursor, attempts=attempts, ended=end, failing_since=since)


class World:
    """Hooks a and b watch the keys of their names, and the newest data is v2."""

    def __init__(self, a=None, b=None, *, newest="v2", handle=URL, outage=False, **settings):
        self.settings = defaults()._replace(**settings)
        self.steps = [Hook(name, watch=((name,),)) for name in "ab"]
        source = Reading("target", newest, error="503" * outage)
        self.state = State("me", sources={"cfn": source}, snapshot=newest)
        self.state.cursors = {"hook a": a or applied(), "hook b": b or applied()}
        self.state.good = Version("v1", [], {}, {}, "")
        self.listeners, _ = listeners({"handle": handle}, "me")
        self.signals = {}

    def told(self, **fields):
        [(key, listener)] = self.listeners.items()
        self.signals[key] = listener.blank._replace(**fields)
        return self

    def with_deployment(self, group="script"):
        self.steps.append(step_for(Deployment("id", "d", group, {}, {}), None, None, alive=False))
        return self

    def with_health(self, cursor):
        self.steps.append(Health(watch=()))
        self.state.cursors["health"] = cursor
        return self

    def rejecting(self):
        mark = steps_mark(Facts(self.settings, NOW, steps=self.steps))
        self.state.rejected = Rejection("v2", mark, "", "hook b broke", "", 0)
        self.settings = self.settings._replace(on_failure="rollback")
        return self

    def facts(self, **more):
        state, steps = self.state, self.steps
        state.steps = [step.label for step in steps if not step.at_most_once]
        view = View(self.settings, state.in_force, SNAPSHOTS[state.in_force], {}, ())
        scene = Scene(state, view, NOW, SNAPSHOTS.get, _changes, lambda _: "")
        known = {"scene": scene, "listeners": self.listeners, "signals": self.signals, **more}
        return Facts(self.settings, NOW, steps=steps, **known)

    def plan(self, **more):
        return decide(self.state, self.facts(**more))


def _changes(old, new):
    return list(diff(SNAPSHOTS[old], SNAPSHOTS[new])) if old in SNAPSHOTS else None


def summary(plan):
    """What runs now, what the handle is to hear, and the exit status."""
    running = " ".join(f"{task.step.name or task.step.kind}:{task.reason}" for task in plan.next)
    return running, "".join(signal.outcome for signal in plan.post.values()), plan.report.exit


BEHIND = applied("v1")
OVERDUE = {"failing_for": 120}
TABLE = {
    "converged": (World(), {}, ("", "SUCCESS", 4)),
    "converged and heard": (World().told(status="sent"), {}, ("", "", 0)),
    "both behind": (World(BEHIND, BEHIND), {}, ("a:change b:change", "", 5)),
    "only under its watch": (World(newest="v3"), {}, ("b:change", "", 5)),
    "never run": (World(Cursor()), {}, ("a:first", "", 5)),
    "a lost snapshot": (World(applied("lost")), {}, ("a:change", "", 5)),
    "an outage": (World(outage=True), {}, ("", "", 3)),
    "behind in an outage": (World(BEHIND, outage=True), {}, ("a:change", "", 3)),
    "a script": (World().with_deployment(), {}, ("d:run", "SUCCESS", 5)),
    "a script in an outage": (World(outage=True).with_deployment(), {}, ("", "", 3)),
    "a script after a failure": (World(ended("failed")).with_deployment(), {}, ("d:run", "", 1)),
    "a config waits": (
        World(ended("not ready")).with_deployment("os-apply-config"),
        {},
        ("", "", 5),
    ),
    "stopping": (World(), {"stopping": True}, ("", "", 0)),
    "stopping, behind": (World(BEHIND), {"stopping": True}, ("", "", 5)),
    "stopping, failed": (World(ended("failed", **OVERDUE)), {"stopping": True}, ("", "", 1)),
    "failing": (World(ended("failed"), BEHIND), {}, ("", "", 1)),
    "failing too long": (World(ended("failed", **OVERDUE)), {}, ("", "FAILURE", 1)),
    "timed out": (World(ended("failed", hopeless=True)), {}, ("", "FAILURE", 1)),
    "a retry comes first": (World(ended("failed", ago=99, **OVERDUE)), {}, ("a:retry", "", 1)),
    "no retry under --once": (
        World(ended("failed", ago=99, **OVERDUE)),
        {"mode": Mode(once=True)},
        ("", "FAILURE", 1),
    ),
    "failed on older data": (World(ended("failed", on="v1", **OVERDUE)), {}, ("a:retry", "", 5)),
    "failed behind one that waits": (
        World(ended("not ready"), ended("failed", **OVERDUE)),
        {},
        ("", "", 5),
    ),
    "it keeps making itself due": (World(BEHIND), {"runs": {"hook a": MOST_RUNS}}, ("", "", 5)),
    "paused": (World(BEHIND).with_deployment(), {"pause": Pause()}, ("", "", 5)),
    "paused, with nothing due": (World(), {"pause": Pause()}, ("", "SUCCESS", 4)),
    "cloud-init is at work": (World().with_deployment(), {"cloud_init": True}, ("", "", 5)),
    "rebooting": (World(ended("rebooting"), BEHIND).with_deployment(), {}, ("", "", 5)),
    "health is due": (World().with_health(Cursor()), {}, ("health:first", "", 5)),
    "health waits for a script": (
        World().with_deployment().with_health(applied()),
        {},
        ("d:run", "", 5),
    ),
    "rolling back": (World().rejecting(), {}, ("a:rollback b:rollback", "", 1)),
    "rolled back": (World(BEHIND, BEHIND).rejecting(), {}, ("", "FAILURE", 1)),
    "a refusal": (World().told(status="refused"), {}, ("", "", 4)),
    "a hook's own word stands": (
        World(ended("failed", **OVERDUE)).told(status="sent", author="hook b"),
        {},
        ("", "", 1),
    ),
}


@pytest.mark.parametrize("name", TABLE)
def test_what_runs_what_is_said_and_the_exit_status(name):
    world, facts, expected = TABLE[name]
    assert summary(world.plan(**facts)) == expected


@pytest.mark.parametrize(
    ("status", "pauses"),
    [("failed", [5, 10, 20, 40, 80, 160, 300, 300]), ("not ready", [0.8, 1.6, 3.2, 6.4])],
)
def test_the_back_off_doubles_up_to_its_limit(status, pauses):
    worlds = (World(ended(status, attempts=n + 1, hopeless=True)) for n in range(len(pauses)))
    assert [world.plan().wake_in for world in worlds] == pauses


def test_the_end_of_fail_after_wakes_the_agent():
    assert World(ended("failed", attempts=9, failing_for=100)).plan().wake_in == 20


def test_without_a_view_a_stored_success_is_withheld_and_a_failure_is_not():
    for success in (True, False):
        world = World().told(success=success)
        assert list(world.plan(scene=None).withhold) == [*world.signals] * success


def test_an_unsent_success_is_withdrawn_when_a_step_becomes_due():
    assert [len(World(a).told().plan().withdraw) for a in (applied(), BEHIND)] == [0, 1]


@pytest.mark.parametrize(("status", "reasons"), [("pending", ["hook a broke"]), ("sent", [])])
def test_an_unsent_signal_gets_the_newest_reason(status, reasons):
    world = World(ended("failed", **OVERDUE)).told(success=False, reason="older", status=status)
    assert [signal.reason for signal in world.plan().post.values()] == reasons


@pytest.mark.parametrize(
    ("a", "said"),
    [(applied(), ("preset", "preset data")), (ended("failed", **OVERDUE), ("hook a broke", ""))],
)
def test_a_curl_preset_words_a_success_and_never_a_failure(a, said):
    [signal] = World(a, handle=CURL).plan().post.values()
    assert (signal.reason, signal.data) == said


@pytest.mark.parametrize(
    ("on_failure", "good", "is_rejected"),
    [
        ("rollback", "v1", True),
        ("retry", "v1", False),
        ("rollback", "v2", False),
        ("rollback", "lost", False),
    ],
)
def test_a_failure_is_rolled_back_only_to_something_else(on_failure, good, is_rejected):
    world = World(ended("failed", **OVERDUE), on_failure=on_failure)
    world.state.good.snapshot = good
    plan = world.plan()
    assert (bool(plan.reject), bool(plan.post)) == (is_rejected, not is_rejected)


def test_a_rejected_version_is_tried_again_after_new_data_or_an_edit():
    assert not World().rejecting().plan().retry
    assert World(newest="v3").rejecting().plan().retry
    edited = World().rejecting()
    edited.steps[0].fingerprint = "other"
    assert edited.plan().retry


CURSORS = st.one_of(
    st.builds(Cursor),
    st.builds(applied, st.sampled_from(["v1", "v2", "v3", "lost"])),
    st.builds(
        ended,
        st.sampled_from(["failed", "not ready", "interrupted", "rebooting"]),
        st.sampled_from(["v1", "v2", "lost"]),
        ago=st.sampled_from([0, 999]),
        failing_for=st.sampled_from([0, 999]),
    ),
)


@st.composite
def situations(draw):
    def maybe():
        return draw(st.integers(0, 3)) == 0

    on_failure = draw(st.sampled_from(["retry", "rollback"]))
    world = World(draw(CURSORS), draw(CURSORS), outage=maybe(), on_failure=on_failure)
    if maybe():
        world.with_deployment(draw(st.sampled_from(["script", "os-apply-config"])))
    if maybe():
        world.with_health(draw(CURSORS))
    if maybe():
        world.rejecting()
    if maybe():
        world.told(success=maybe(), status=draw(st.sampled_from(["pending", "sent", "refused"])))
    if maybe():
        status = draw(st.sampled_from(["asked", "taken", "ready", "changing", "freeing"]))
        world.state.slots = [Slot({"group": "web", "etcd": ["e"]}, status)]
    more = {"mode": Mode(once=maybe()), "stopping": maybe(), "cloud_init": maybe()}
    more |= {"pause": Pause() if maybe() else None}
    return world, world.facts(group=Rollout(("e",), "web") if maybe() else None, **more)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(situations())
def test_what_holds_of_every_plan(situation):
    world, facts = situation
    state, before = world.state, copy.deepcopy(world.state)
    plan = decide(state, facts)
    assert state == before

    unfinished = [task for task in plan.tasks if task.reason and not task.step.at_most_once]
    outbox = {k: s for k, s in facts.signals.items() if k not in plan.withdraw} | dict(plan.post)
    if unfinished:
        assert plan.report.exit != Exit.OK
        assert not any(s.success and s.status == "pending" for s in outbox.values())
    if any(signal.success for signal in plan.post.values()):
        assert not (unfinished or state.rejected or state.sources["cfn"].error)
    if facts.stopping or facts.cloud_init:
        assert not (plan.next or plan.post or plan.reject)
    if facts.pause or any(task.rebooting for task in plan.tasks):
        assert not plan.next
    if plan.next and plan.next[0].step.in_line:
        assert plan.next[0].step is unfinished[0].step
    if plan.reject:
        assert facts.settings.on_failure == "rollback"
        assert not (state.rejected or plan.post)
    has_slot = any(slot.status in ("ready", "changing") for slot in state.slots)
    if facts.group and not (has_slot or state.rejected):
        assert not any(task.disrupts for task in plan.next)
    if any(slot.status == "changing" for slot in state.slots) and (unfinished or state.rejected):
        assert plan.slot == "keep"
    if plan.report.exit == Exit.OK:
        assert plan.wake_in == math.inf
