"""A look at this server, for a command that changes nothing and takes no lock."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectagent.agent.loop import Loop
from collectagent.agent.server import Server
from collectagent.agent.setup import Setup
from collectagent.config.loader import Loader
from collectagent.config.settings import Settings
from collectagent.core.facts import Facts, Mode, StepFacts
from collectagent.core.records import Cursor, State
from collectagent.core.status import Status
from collectagent.core.words import name_some
from collectagent.errors import AgentError, ConfigError, Unavailable
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document
from collectagent.state.snapshots import Snapshots
from collectagent.state.store import Store
from collectagent.steps.launcher import View
from collectagent.steps.step import Step
from collectagent.system.control import Control
from collectagent.system.log import Complaints

_LOOKING = Mode(looking=True)


class Look:
    """A look shows nothing of another server's, whose snapshot this one may have booted from."""

    def __init__(self, setup: Setup, complaints: Complaints | None = None) -> None:
        self.setup = setup
        self.server = Server(setup, Control(), _LOOKING, complaints)
        self.store = self.server.store
        self._loop = Loop(self.server, _LOOKING)
        self._loop.open(poll=False)

    @property
    def state(self) -> State:
        return self._loop.state

    @property
    def settings(self) -> Settings:
        return self.setup.settings(self.state)

    def poll(self) -> View | None:
        """A source that does not answer is logged, and its stored answer is used."""
        self.server.poll(self.state)
        return self.server.collector.views.newest(self.state, self.settings)

    def require_view(self) -> View:
        if view := self.poll():
            return view
        raise Unavailable("there is no metadata yet: `collectagent check` says why")

    def decide(self) -> tuple[State, Facts, Status]:
        """Decide from the stored data, unless `poll` has been called."""
        status = self._loop.look().status
        return self.state, self._loop.facts, status


def look(loader: Loader) -> Look:
    """Look with the settings and the steps of the agent that last ran here."""
    stored = peek(loader)
    if stored.sources and not stored.options:
        return Look(_Recorded(loader))
    return Look(Setup(as_last_run(loader, stored)))


def peek(loader: Loader) -> State:
    """The stored state. Whoever opens it next warns of any damage."""
    store = Store(loader.local.state_dir, writable=False)
    store.disk.warned = True
    return store.load()


def standing(loader: Loader) -> tuple[State, Facts, Status]:
    """What that agent would decide, from the data that it has stored."""
    try:
        return look(loader).decide()
    except ConfigError as error:
        seen = Look(_Recorded(loader))
        seen.state.problem = str(error)
        return seen.decide()


def as_last_run(loader: Loader, state: State) -> Loader:
    """Take the agent's --config and --hooks-dir, where this command was given none."""
    stored = {name: path for name, path in state.options.items() if os.path.exists(path)}
    if loader.local.origin("hooks_dir") == "the command line":
        stored["hooks_dir"] = str(loader.local.hooks_dir)
    if not stored:
        return loader
    file = loader.file or (Path(stored["config"]) if "config" in stored else None)
    return Loader(
        file, {"hooks_dir": stored.get("hooks_dir"), "state_dir": str(loader.local.state_dir)}
    )


def called(facts: Facts, name: str) -> dict[str, str]:
    """The labels of the steps and deployments that a person may mean, by what is theirs alone."""
    found = {s.label: s.label for s in facts.steps if name in (s.name or s.kind, s.label)}
    for each in facts.deployments:
        if name in (each.name, each.label, each.id, each.shown["resource"]):
            found[each.id] = each.label
    return found


def the_one_called(facts: Facts, name: str) -> str:
    """A step's label, or a deployment's id."""
    if len(found := list(called(facts, name))) == 1:
        return found[0]
    if found:
        raise AgentError(f"{name} names several steps: say {' or '.join(map(repr, found))}")
    names = [*(s.name or s.label for s in facts.steps), *(d.name for d in facts.deployments)]
    known = name_some(names, 20) or "none"
    raise AgentError(f"there is no hook or deployment {name}: this server has {known}")


@dataclass
class _RecordedStep(Step):
    kind = "hook"

    is_behind: bool = False

    def facts(
        self, cursor: Cursor, newest: View, offered: Collection[str], snapshots: Snapshots
    ) -> StepFacts:
        fingerprint = cursor.attempted_fingerprint if cursor.attempted else cursor.fingerprint
        behind = list(offered) if self.is_behind or cursor.status != "applied" else []
        untried = behind if cursor.status == "due" else []
        return StepFacts(
            self.kind,
            self.name,
            self.label,
            fingerprint,
            in_line=False,
            behind=behind,
            untried=untried,
        )


class _Recorded(Setup):
    """Steps that only their agent can find, such as a drop-in's, are known by their cursors."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader)
        self._store, self._state = Store(loader.local.state_dir, writable=False), peek(loader)

    def settings(self, state: State) -> Settings:
        deployments = self.local.deployments._replace(enabled=state.runs_deployments)
        return self.local._replace(deployments=deployments, on_failure="retry")

    def boot_data(self) -> Document:
        return {}

    def steps(self, settings: Settings) -> Sequence[Step]:
        state = self._state
        names = (name.removeprefix("hook ") for name in state.steps if name.startswith("hook "))
        is_behind = state.settled != state.snapshot
        return [_RecordedStep(name, watch=(), is_behind=is_behind) for name in names]

    def deployments(self, view: View) -> Sequence[Deployment]:
        listed = self._state.deployments.items()
        return [Deployment(identifier, name, "script", None, {}) for identifier, name in listed]

    def handles(self, view: View) -> dict[str, Any]:
        signals = self._store.outbox.all().items()
        return {key: s.handle for key, s in signals if s.handle_key in self._state.handles}
