"""All that the decision depends on besides the state, and how it is gathered."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from collectagent import templates
from collectagent.agent.collect import Views, learn_secrets
from collectagent.agent.setup import Setup
from collectagent.config.settings import Rollout, Settings
from collectagent.errors import AgentError
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document
from collectagent.rollout.semaphore import is_same_group
from collectagent.signals.outbox import Listener, listeners
from collectagent.state.records import Pause, Signal, State
from collectagent.state.store import PAUSE, Store, deployment_signal_key, marker_key
from collectagent.steps.deployments import step_for
from collectagent.steps.health import Health
from collectagent.steps.step import Scene, Step, View, name_some
from collectagent.steps.templates import Templates
from collectagent.system import cloud_init, groups, host
from collectagent.system.files import version_of
from collectagent.system.host import Moment
from collectagent.system.log import secrets


class NoSuchStep(AgentError):
    pass


class Mode(NamedTuple):
    """How an agent was started."""

    once: bool = False  # Stored back-off is ignored, and a failure is final and told at once.
    force: bool = False
    dry: bool = False
    handle: Any = None
    rerun: str = ""
    after_cloud_init: bool = False
    looking: bool = False  # It only reads, and another process may be at work.


class Facts(NamedTuple):
    settings: Settings
    now: Moment
    mode: Mode = Mode()

    newest: View | None = None  # None while a source that counts has never answered.
    scene: Scene | None = None  # With the data in force.
    steps: Sequence[Step] = ()
    deployments: Sequence[Deployment] = ()  # Those that are listed, even if none is to be run.

    listeners: Mapping[str, Listener] = {}
    bad_handle: str = ""
    signals: Mapping[str, Signal] = {}

    pause: Pause | None = None
    cloud_init: bool = False  # The service is to wait for it.
    group: Rollout | None = None
    rendered: str | None = None  # What the newest data would render, if a version is rejected.
    stopping: bool = False
    runs: Mapping[str, int] = {}  # How often each step has run in this cycle.

    # Only the report needs these.
    time: float = 0
    polled_at: float = 0
    restless: Mapping[str, str] = {}
    disk_fault: str = ""
    unsynced: bool = False
    service_is_gone: bool = False
    settings_are_unread: bool = False  # By the service, since they were edited.

    def step_named(self, name: str) -> Step:
        """By its name, its label, or a deployment's id."""
        found = [step for step in self.steps if name in step.names]
        if len(found) == 1:
            return found[0]
        if found:
            labels = " or ".join(repr(step.names[-1]) for step in found)
            raise NoSuchStep(f"{name} names several steps: say {labels}")
        known = name_some([step.name or step.label for step in self.steps], 20) or "none"
        raise NoSuchStep(f"there is no hook or deployment {name}: this server has {known}")


class Observer:
    def __init__(self, setup: Setup, store: Store, views: Views, mode: Mode) -> None:
        self._setup = setup
        self._store = store
        self._views = views
        self._mode = mode
        self._listening: tuple[object, tuple[dict[str, Listener], str]] = None, ({}, "")
        self._grouped: tuple[object, Rollout | None] = None, None
        self._marks: dict[Path, tuple[object, str]] = {}

    def observe(self, state: State, time: float, *, last_good: bool = False) -> Facts:
        store, settings, looking = self._store, self._setup.settings(state), self._mode.looking
        learn_secrets(settings)
        facts = Facts(
            settings,
            host.now(),
            self._mode,
            signals=store.outbox.all(),
            pause=self.pause(time),
            time=time,
            polled_at=store.polled_at(),
            restless=store.history.restless_paths(),
            disk_fault=(store.disk.obstacle() or store.fault()) if looking else "",
            unsynced=looking and store.journal.unsynced,
            settings_are_unread=bool(
                looking
                and state.service
                and state.settings_read not in ("", self._setup.settings_read)
            ),
            service_is_gone=looking and bool(state.service) and not groups.is_alive(state.service),
        )
        if not (newest := self._views.newest(state, settings)):
            return facts
        view, listed = newest, self._setup.deployments(newest)
        if (state.rejected or last_good) and (good := state.good):
            view = self._views.stored(settings, good.snapshot, good.sources) or newest
        secrets.learn("in force", view.document)
        steps, scripts = list(self._setup.steps(settings)), self._scripts(listed, facts)
        place = len(steps) - (bool(steps) and isinstance(steps[-1], Health))
        listening, bad_handle = self._listeners(state, newest)
        return facts._replace(
            newest=newest,
            scene=Scene(
                state, view, facts.now, self._recall, store.snapshots.changes, self._mark, newest
            ),
            steps=[*steps[:place], *scripts, *steps[place:]],
            deployments=listed,
            listeners=listening,
            bad_handle=bad_handle,
            cloud_init=self._waits_for_cloud_init(state, facts),
            rendered=self._preview(state, steps, newest),
            group=self._group(state, settings),
        )

    def pause(self, time: float) -> Pause | None:
        pause = self._store.orders.get(PAUSE)
        return pause if pause and (pause.until is None or time < pause.until) else None

    def _scripts(self, listed: Collection[Deployment], facts: Facts) -> list[Step]:
        steps: list[Step] = []
        for deployment in listed:
            signal = facts.signals.get(deployment_signal_key(deployment.id))
            if facts.settings.deployments.enabled or signal:
                marker = self._store.markers.get(marker_key(deployment.id))
                alive = bool(self._mode.looking and marker and groups.is_alive(marker.agent))
                steps.append(step_for(deployment, marker, signal, alive=alive))
        return steps

    def _listeners(self, state: State, view: View) -> tuple[dict[str, Listener], str]:
        given = self._setup.handles(view)
        given |= {f"--handle {number}": owed for number, owed in enumerate(state.owed)}
        if self._listening[0] != (given, state.instance):
            secrets.learn("handles", given)
            self._listening = (given, state.instance), listeners(given, state.instance)
        return self._listening[1]

    def _waits_for_cloud_init(self, state: State, facts: Facts) -> bool:
        since = state.held_since
        if since and since.boot == facts.now.boot:
            in_time = facts.now.since(since) < facts.settings.cloud_init_timeout
            concerned = self._mode.after_cloud_init or self._mode.looking
            return concerned and in_time and cloud_init.is_at_work()
        return False

    def _preview(self, state: State, steps: Sequence[Step], newest: View) -> str | None:
        is_new = state.rejected and state.rejected.snapshot != state.snapshot
        if not is_new or self._mode.looking:
            return None
        found = (step for step in steps if isinstance(step, Templates))
        return next((step.preview(newest, self._store.control) for step in found), None)

    def _group(self, state: State, settings: Settings) -> Rollout | None:
        """Not worked out each second, since loading settings repeats their warnings."""
        if self._grouped[0] != (key := (settings, state.good and state.good.block)):
            self._grouped = key, group_in_force(self._setup, state)
        return self._grouped[1]

    def _recall(self, snapshot: str) -> Document | None:
        return self._store.snapshots.get(snapshot, hold=False)

    def _mark(self, target: Path) -> str:
        version = version_of(target)
        if target not in self._marks or self._marks[target][0] != version:
            self._marks[target] = version, templates.mark_on_disk(target)
        return self._marks[target][1]


def group_in_force(setup: Setup, state: State) -> Rollout | None:
    """A change to the metadata cannot skip its own turn, nor widen the group for itself."""
    newest = setup.settings(state).rollout
    if state.good and state.good.block != state.block:
        applied = setup.settings(replace(state, block=state.good.block)).rollout
        if is_same_group(applied, newest):  # The old password may have been revoked.
            newest = newest._replace(at_once=min(newest.at_once, applied.at_once))
        elif applied.etcd and applied.group:
            return applied
    return newest if newest.etcd or newest.group else None
