"""A look at this server, for a command that changes nothing and takes no lock."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectagent.agent.collect import Collector
from collectagent.agent.facts import Facts, Mode, Observer
from collectagent.agent.ledger import Ledger
from collectagent.agent.plan import Plan
from collectagent.agent.setup import Setup
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError, Unavailable
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document
from collectagent.state.records import Cursor, State
from collectagent.state.store import Store
from collectagent.steps.step import Scene, Step, Task, View
from collectagent.system.log import Complaints

_LOOKING = Mode(looking=True)


class Look:
    """With nothing of another server's, whose snapshot this one may have booted from."""

    def __init__(self, setup: Setup, complaints: Complaints | None = None) -> None:
        self.setup = setup
        self.store = Store(setup.local.state_dir, writable=False)
        self._collector = Collector(setup, self.store, Cloud(), complaints)
        self._ledger = Ledger(self.store, _LOOKING)
        self._ledger.open(setup)
        self.state = self._ledger.state

    @property
    def settings(self) -> Settings:
        return self.setup.settings(self.state)

    def poll(self) -> View | None:
        """A source that does not answer is logged, and its stored answer is used."""
        self._ledger.polled(self._collector.poll(self.state))
        return self._collector.views.newest(self.state, self.settings)

    def require_view(self) -> View:
        if view := self.poll():
            return view
        raise Unavailable("there is no metadata yet: `collectagent check` says why")

    def plan(self) -> tuple[Facts, Plan]:
        """From the stored data, unless `poll` has been called."""
        observer = Observer(self.setup, self.store, self._collector.views, _LOOKING)
        return self._ledger.plan(observer)


def look(loader: Loader) -> Look:
    """With the settings and the steps of the agent that last ran here."""
    store = Store(loader.local.state_dir, writable=False)
    stored = store.load()
    if stored.sources and not stored.options:
        return Look(_Recorded(loader, store))
    return Look(Setup(as_last_run(loader, stored)))


def standing(loader: Loader) -> tuple[State, Facts, Plan]:
    """What that agent would decide, from the data that it has stored."""
    try:
        seen = look(loader)
        return seen.state, *seen.plan()
    except ConfigError as error:
        seen = Look(_Recorded(loader, Store(loader.local.state_dir, writable=False)))
        seen.state.problem = str(error)
        return seen.state, *seen.plan()


def as_last_run(loader: Loader, state: State) -> Loader:
    """With the agent's --config and --hooks-dir, where this command was given none."""
    stored = {name: path for name, path in state.options.items() if os.path.exists(path)}
    if loader.local.origin("hooks_dir") == "the command line":
        stored["hooks_dir"] = str(loader.local.hooks_dir)
    if not stored:
        return loader
    file = loader.file or (Path(stored["config"]) if "config" in stored else None)
    return Loader(
        file, {"hooks_dir": stored.get("hooks_dir"), "state_dir": str(loader.local.state_dir)}
    )


@dataclass
class _RecordedStep(Step):
    kind = "hook"

    def assess(self, cursor: Cursor, scene: Scene) -> Task:
        is_behind = scene.state.settled != scene.state.snapshot
        if cursor.status == "applied":
            return Task(self, cursor, "change" if is_behind else "")
        return Task(self, cursor, cursor.reason or "first", news=cursor.status == "due")


class _Recorded(Setup):
    """For steps that only their agent can find, such as a drop-in's: it goes by their cursors."""

    def __init__(self, loader: Loader, store: Store) -> None:
        super().__init__(loader)
        self._store, self._state = store, store.load()

    def settings(self, state: State) -> Settings:
        deployments = self.local.deployments._replace(enabled=state.runs_deployments)
        return self.local._replace(deployments=deployments, on_failure="retry")

    def boot_data(self) -> Document:
        return {}

    def steps(self, settings: Settings) -> Sequence[Step]:
        hooks = (name for name in self._state.steps if name.startswith("hook "))
        return [_RecordedStep(name.removeprefix("hook "), watch=()) for name in hooks]

    def deployments(self, view: View) -> Sequence[Deployment]:
        listed = self._state.deployments.items()
        return [Deployment(identifier, name, "script", None, {}) for identifier, name in listed]

    def handles(self, view: View) -> dict[str, Any]:
        signals = self._store.outbox.all().items()
        return {key: s.handle for key, s in signals if s.handle_key in self._state.handles}
