"""Gathering the facts: all that a decision needs to know of the server, as plain data."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from collectagent.agent import identity
from collectagent.agent.collect import FOREIGN_BOOT_DATA, Views, learn_secrets
from collectagent.agent.setup import Setup
from collectagent.config.settings import Rollout, Settings
from collectagent.core.facts import (
    Arrival,
    DeploymentFacts,
    Difference,
    Facts,
    Listener,
    Mode,
    Policy,
    StepFacts,
)
from collectagent.core.group import is_same_group
from collectagent.core.records import (
    CFN_INIT,
    TEMPLATES,
    Cursor,
    Pause,
    Signal,
    State,
    marker_key,
    result_key,
)
from collectagent.metadata import paths
from collectagent.metadata.credentials import without_credentials
from collectagent.metadata.deployments import Deployment, awaits_config, replaced
from collectagent.metadata.diff import EVERYTHING, narrow
from collectagent.metadata.document import Document, digest
from collectagent.signals.outbox import listeners
from collectagent.state.store import PAUSE, Store
from collectagent.steps import deployments
from collectagent.steps.launcher import View
from collectagent.steps.step import Step
from collectagent.steps.templates import drift_of
from collectagent.system import cloud_init, groups, host
from collectagent.system.cache import Cache
from collectagent.system.log import secrets

_FILES = ("ca_certificate", "client_certificate", "client_key")  # Among a group's settings.
_UNREAD = "the service has not read the edited settings yet: `systemctl reload collectagent`"


class Observer:
    """It keeps the steps and the views that its last facts were about, for those who run them."""

    def __init__(self, setup: Setup, store: Store, views: Views, mode: Mode) -> None:
        self._setup = setup
        self._store = store
        self._views = views
        self._mode = mode
        self.settings = setup.local
        self.steps: dict[str, Step] = {}
        self.deployments: dict[str, Deployment] = {}
        self.newest: View | None = None
        self.in_force: View | None = None
        self._names: dict[str, list[str]] = {}
        self._grouped: Cache[Document | None] = Cache()

    def arrival(self, state: State) -> Arrival:
        setup, settings, looking = self._setup, self._setup.local, self._mode.looking
        owner, instance, marks = identity.of(state, settings)
        return Arrival(
            host.now(),
            instance,
            owner,
            marks,
            has_given_id=bool(settings.instance_id),
            has_state=self._store.has_state,
            boot_data=setup.boot_data(),
            signals=self._store.outbox.all() if self._mode.handle or owner != "this server" else {},
            options=setup.options(),
            lost_options=setup.lost_options(state.options),
            settings_read=setup.settings_read,
            process=groups.own_signature(),  # Not before: a daemon forks after it is set up.
            service_is_alive=not looking and groups.is_alive(state.service),
            cloud_init=self._mode.after_cloud_init and not state.good and cloud_init.is_at_work(),
        )

    def observe(self, state: State) -> Facts:
        store, looking = self._store, self._mode.looking
        settings = self.settings = self._setup.settings(state)
        learn_secrets(settings)
        is_gone = looking and bool(state.service) and not groups.is_alive(state.service)
        facts = Facts(
            host.now(),
            time.time(),
            _policy(settings),
            signals=store.outbox.all(),
            pause=self.pause(),
            stopping=store.control.stopping,
            polled_at=store.polled_at(),
            warnings=list(self._warnings(state, service_is_gone=is_gone)),
            disk_fault=(store.disk.obstacle() or store.fault()) if looking else "",
            unsynced=looking and store.journal.unsynced,
            service_is_gone=is_gone,
        )
        self.newest = self.in_force = self._views.newest(state, settings)
        return self._with_data(facts, state, self.newest) if self.newest else facts

    def view(self, snapshot: str) -> View:
        found = self.newest if self.newest and self.newest.snapshot == snapshot else self.in_force
        assert found
        return found

    def pause(self) -> Pause | None:
        pause = self._store.orders.get(PAUSE)
        return pause if pause and (pause.until is None or time.time() < pause.until) else None

    def _with_data(self, facts: Facts, state: State, newest: View) -> Facts:
        settings, offered = self.settings, {newest.snapshot: True}
        if (held := state.in_force).snapshot not in ("", newest.snapshot):
            self.in_force = self._views.stored(settings, held.snapshot, held.sources)
            offered[held.snapshot] = self.in_force is not None
        secrets.learn("in force", self.in_force and self.in_force.document)
        found = self._setup.steps(settings)
        has_files = any(c.files for c in (state.cursor(TEMPLATES), *state.good_templates))
        steps = [s for s in found if s.kind != TEMPLATES or s.fingerprint or has_files]
        self.steps = {step.label: step for step in steps}
        readable = [snapshot for snapshot, is_readable in offered.items() if is_readable]
        listening, bad_handle = self._listeners(state, newest)
        group = self.group(state)
        rendered = state.cursor(TEMPLATES) if TEMPLATES in self.steps else Cursor()
        stated = [self._step(step, state, newest, readable) for step in steps]
        if not (state.good or listening or self._mode.force) and self._is_too_early(newest, steps):
            stated = [step._replace(waits_for="the stack's deployment") for step in stated]
        return facts._replace(
            on_offer=offered,
            differences={
                s: self._difference(s, steps) for s in {newest.snapshot, *state.landmarks}
            },
            names=self._names_of({*readable, *state.landmarks}) if group else {},
            steps=stated,
            deployments=list(self._deployments(newest, facts.signals)),
            drift=drift_of(rendered, settings.render_root, facts.now.boot),
            listeners=listening,
            bad_handle=bad_handle,
            cloud_init=self._waits_for_cloud_init(state, facts),
            group=group,
            advice=self._advice(steps),
        )

    def _is_too_early(self, view: View, steps: Sequence[Step]) -> bool:
        """Scripts may be all that a server ever gets, unless it has something to render."""
        may_come = not view.deployments or any(s.kind in (TEMPLATES, CFN_INIT) for s in steps)
        return self._setup.awaits_deployments and may_come and awaits_config(view.document)

    def _step(self, step: Step, state: State, newest: View, offered: Sequence[str]) -> StepFacts:
        snapshots, cursor, inherited = self._store.snapshots, state.cursors.get(step.label), ""
        if cursor is None:
            applied = step.inherited(newest)
            inherited = "" if applied is None else snapshots.put(applied)
            cursor = Cursor(inherited, inherited and step.fingerprint)
        facts = step.facts(cursor, newest, offered, snapshots)
        is_running = self._mode.looking and cursor.status == "running"
        if inherited or is_running:
            is_running = is_running and groups.is_alive(cursor.agent)
            return facts._replace(inherited=inherited, is_running=is_running)
        return facts

    def _deployments(self, view: View, signals: Mapping[str, Signal]) -> Iterator[DeploymentFacts]:
        listed = self._setup.deployments(view)
        self.deployments = {deployment.id: deployment for deployment in listed}
        given_up = replaced(listed)
        for deployment in listed:
            marker = self._store.markers.get(marker_key(deployment.id))
            result = signals.get(result_key(deployment.id))
            facts = deployments.facts_of(deployment, marker, result)
            is_running = self._mode.looking and marker and groups.is_alive(marker.agent)
            yield facts._replace(is_replaced=deployment.id in given_up, is_running=bool(is_running))

    def _difference(self, snapshot: str, steps: Sequence[Step]) -> Difference:
        assert self.newest
        if (changes := self._store.snapshots.changes(snapshot, self.newest.snapshot)) is None:
            return "lost"
        watches = {(s.watch, s.ignore) for s in steps if changes and s.kind != TEMPLATES}
        if any(any(narrow(changes, watch, ignore)) for watch, ignore in watches):
            return "watched"
        return "unwatched" if any(narrow(changes, EVERYTHING, self.settings.ignored)) else ""

    def _names_of(self, snapshots: set[str]) -> dict[str, list[str]]:
        """Members differ in their handles, their credentials and their deployments' ids."""
        self._names = {s: self._names.get(s) or self._name(s) for s in snapshots}
        return self._names

    def _name(self, snapshot: str) -> list[str]:
        document = self._store.snapshots.get(snapshot, hold=False) or {}
        shared = without_credentials(document, self.settings.completion.path)
        own = [path for path in self.settings.ignored if path not in self.settings.ignore]
        return [digest(paths.without(shared, left))[:32] for left in (self.settings.ignored, own)]

    def _listeners(self, state: State, view: View) -> tuple[dict[str, Listener], str]:
        given = self._setup.handles(view)
        given |= {f"--handle {number}": owed for number, owed in enumerate(state.owed)}
        secrets.learn("handles", given)
        return listeners(given, state.instance)

    def _waits_for_cloud_init(self, state: State, facts: Facts) -> bool:
        since = state.held_since
        if since and since.boot == facts.now.boot:
            in_time = facts.now.since(since) < self.settings.cloud_init_timeout
            concerned = self._mode.after_cloud_init or self._mode.looking
            return concerned and in_time and cloud_init.is_at_work()
        return False

    def group(self, state: State) -> Document | None:
        """A change to the metadata cannot skip its own turn, nor widen the group for itself."""
        settings, block = self._setup.settings(state), state.good and state.good.data.block
        # Loading settings repeats their warnings.
        return self._grouped.get((settings, block), lambda: self._group(state, settings))

    def _group(self, state: State, settings: Settings) -> Document | None:
        block = state.good and state.good.data.block
        group = _stored(settings.rollout)
        if block is not None and block != state.block:
            applied = _stored(self._setup.settings(replace(state, block=dict(block))).rollout)
            if is_same_group(applied, group):  # The old password may have been revoked.
                group["at_once"] = min(group["at_once"], applied["at_once"])
            elif applied["group"] and (applied["etcd"] or applied["s3"]):
                group = applied
        return group if any(group[name] for name in ("group", "etcd", "s3")) else None

    def _advice(self, steps: Sequence[Step]) -> dict[str, str]:
        """To ignore a path that a step watches by name would lose that step's changes."""

        def is_named(path: str) -> bool:
            keys = tuple(map(str, paths.parse(path)))
            return any(any(p) and paths.overlaps(p, keys) for step in steps for p in step.watch)

        restless = self._store.history.restless_paths()
        return {path: advice for path, advice in restless.items() if not is_named(path)}

    def _warnings(self, state: State, *, service_is_gone: bool) -> Iterator[str]:
        is_unread = state.settings_read not in ("", self._setup.settings_read)
        if self._mode.looking and state.service and is_unread and not service_is_gone:
            yield _UNREAD
        if identity.has_foreign_boot_data(state) and not state.problem:
            yield FOREIGN_BOOT_DATA.format(state.boot_data["instance"])


def rollout_of(group: Document) -> Rollout:
    """The settings that a slot has stored."""
    files: Document = {name: Path(group[name]) if group[name] else None for name in _FILES}
    return Rollout(**{**group, **files, "etcd": tuple(group["etcd"])})


def _stored(group: Rollout) -> Document:
    files = {name: str(getattr(group, name) or "") for name in _FILES}
    return {**group._asdict(), **files, "etcd": list(group.etcd)}


def _policy(settings: Settings) -> Policy:
    return Policy(
        settings.polling_interval,
        settings.min_polling_interval,
        settings.completion.fail_after,
        settings.on_failure,
        settings.drift,
        settings.health.within,
        settings.health.steady_for,
        settings.health.watch_for,
        settings.deployments.enabled,
        settings.deployments.interrupted,
        settings.splay,
        settings.cloud_init_timeout,
        str(settings.state_dir),
    )
