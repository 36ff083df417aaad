"""Polling the sources, and following the settings that they bring."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from collectagent.agent.composing import Composer
from collectagent.agent.setup import Setup
from collectagent.apply.view import View
from collectagent.cloud.client import Cloud
from collectagent.cloud.reply import Refusal
from collectagent.cloud.route import Route
from collectagent.config.settings import BLOCK, Settings
from collectagent.errors import ConfigError, Unavailable
from collectagent.metadata.merge import merge
from collectagent.sources.files import FileSource
from collectagent.sources.source import Source
from collectagent.state.records import Reading, State
from collectagent.state.store import Store
from collectagent.system.log import Complaints, log, mask, secrets

_MOST_ROUNDS = 3  # The block may name another source, whose block may name yet another.


class NoSource(ConfigError):
    """Nothing is configured to be read, which is no reason to take the metadata for empty."""


class Collected(NamedTuple):
    settings: Settings
    view: View | None  # None while a source that counts has never answered.
    errors: dict[str, Unavailable]  # Of the sources that count, in this cycle.
    changed: bool = False  # In a way that is not ignored.


class Collector:
    def __init__(
        self, setup: Setup, store: Store, cloud: Cloud, complaints: Complaints | None = None
    ) -> None:
        self._setup = setup
        self._store = store
        self._cloud = cloud
        self._complaints = complaints or Complaints()
        self._polled: dict[tuple[str, str], Unavailable | None] = {}
        self._composer = Composer(setup, store, self._complaints)
        self._acknowledgements: list[Callable[[], None]] = []

    def collect(self, state: State) -> Collected:
        self._polled, self._acknowledgements = {}, []
        for _ in range(_MOST_ROUNDS):
            settings, sources = self.configure(state)
            found = {source: self._poll_once(source, state, settings) for source in sources}
            if not self._adopt_block(state, sources):
                break
        state.sources = {source.name: state.sources[source.name] for source in sources}
        errors = {s.name: error for s, error in found.items() if error and not s.optional}
        complete = all(reading.snapshot or reading.optional for reading in state.sources.values())
        view = self._composer.view(state, settings) if complete else None
        changed = bool(view and self._composer.record(view, state))
        state.problem = state.problem if view else ""
        self._store.save(state)
        self._store.note_poll()
        self._acknowledge()
        return Collected(settings, view, errors, changed)

    def configure(self, state: State) -> tuple[Settings, list[Source]]:
        settings = self._setup.settings(state.block)
        secrets.learn("settings", {"secret": [list(pair) for pair in settings.credentials]})
        secrets.list_paths(settings.secrets)
        self._cloud.http.use(Route.of(settings))
        sources = self._setup.sources(settings, self._cloud)
        if not (state.owed or any(_exists(source, settings) for source in sources)):
            raise NoSource(
                "there is no metadata to read: this server has no boot data in "
                f"{' or '.join(map(str, settings.heat_local.path)) or 'heat_local.path'}, "
                "and the settings file names no source (see docs/settings.md)"
            )
        return settings, sources

    def _poll_once(self, source: Source, state: State, settings: Settings) -> Unavailable | None:
        key, reading = (source.name, source.target), state.sources.get(source.name)
        if key not in self._polled or not reading or reading.target != source.target:
            self._polled[key] = self._poll(source, state, settings)
        return self._polled[key]

    def _poll(self, source: Source, state: State, settings: Settings) -> Unavailable | None:
        reading = state.sources.get(source.name)
        if not reading or reading.target != source.target or self._is_lost(reading):
            reading = state.sources[source.name] = Reading(source.target, optional=source.optional)
        try:
            answer = source.fetch(reading.memo)
        except Unavailable as error:
            if reading.snapshot and not reading.error:
                reading.answered_at = self._store.polled_at()
            reading.error = mask(explain(error, source, settings))
            level = logging.DEBUG if source.optional and reading.snapshot else logging.WARNING
            self._complaints.say(source.name, f"{source.name}: {reading.error}", level)
            return error
        if answer.document is not None:
            reading.snapshot = self._store.snapshots.put(answer.document)
        reading.memo, reading.error, reading.answered_at = dict(answer.memo), "", 0
        if answer.acknowledge:
            self._acknowledgements.append(answer.acknowledge)
        if self._complaints.settle(source.name):
            log.info("%s answers", source.name)
        return None

    def _is_lost(self, reading: Reading) -> bool:
        return bool(reading.snapshot) and self._store.snapshots.get(reading.snapshot) is None

    def _adopt_block(self, state: State, sources: Sequence[Source]) -> bool:
        """A block that would cut this server off from its stack is not adopted."""
        remote = self._composer.documents(
            state, [source.name for source in sources if source.remote]
        )
        blocks = (document.get(BLOCK) for document in remote.values())
        block = merge(found for found in blocks if isinstance(found, dict))
        if not block or block == state.block:
            return False
        secrets.learn("block", block)
        try:
            current, settings = self._setup.settings(state.block), self._setup.settings(block)
            following = [s for s in self._setup.sources(settings, self._cloud) if s.remote]
            if not following:
                raise ConfigError("it leaves no remote source")
            for source in following:
                if source.name in remote and _way(source, settings) != _way(source, current):
                    self._try_out(source, settings, current)
            # Heat goes on serving the old transport, and may announce one that never works.
            if remote.keys() - {source.name for source in following}:
                for source in following:
                    if self._poll_once(source, state, settings):
                        raise ConfigError(f"the {source.name} source that it names does not answer")
        except ConfigError as error:
            self._complaints.say(BLOCK, f"the polled {BLOCK} block is not used: {error}")
            return False
        self._complaints.settle(BLOCK)
        state.block = block
        return True

    def _try_out(self, source: Source, settings: Settings, current: Settings) -> None:
        self._cloud.http.use(Route.of(settings))
        try:
            source.fetch({})
        except Unavailable as error:
            raise ConfigError(f"with its {source.name} settings, {error}") from None
        finally:
            self._cloud.http.use(Route.of(current))

    def _acknowledge(self) -> None:
        try:
            for acknowledge in self._acknowledgements if self._store.disk.writable else ():
                acknowledge()
        except Unavailable as error:
            self._complaints.say(
                "acknowledge", f"messages that have been read stay queued: {error}"
            )


def explain(error: Unavailable, source: Source, settings: Settings) -> str:
    """When nothing answered, the address is the suspect, so say who gave it."""
    answered = isinstance(error, Refusal) and error.status not in (300, 404)
    if answered or source.address not in settings.origins:
        return str(error)
    return f"{error} [{source.address} is from {settings.origin(source.address)}]"


def _way(source: Source, settings: Settings) -> object:
    """All that decides whether a source answers, but its keys: the keyring sees to those."""
    return {**settings.section(source.name)._asdict(), "credentials": None}, Route.of(settings)


def _exists(source: Source, settings: Settings) -> bool:
    """An agent that starts before its boot data is there must not take that for empty data."""
    if not isinstance(source, FileSource):
        return True
    named = f"{source.name}.path" in settings.origins
    try:
        return bool(source.files()) or (named and any(path.exists() for path in source.paths))
    except OSError:
        return True  # Its poll will say what is wrong.
