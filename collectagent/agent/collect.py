"""Polling the sources, following the settings that they bring, and merging what they say."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from collectagent.agent.identity import has_foreign_boot_data
from collectagent.agent.setup import Setup
from collectagent.cloud.client import Cloud
from collectagent.cloud.reply import Refusal
from collectagent.cloud.route import Route
from collectagent.config.settings import BLOCK, Settings
from collectagent.core.records import Reading, State
from collectagent.errors import AgentError, ConfigError, Unavailable
from collectagent.metadata import deployments
from collectagent.metadata.diff import is_same
from collectagent.metadata.document import Document, merge
from collectagent.sources.files import FileSource
from collectagent.sources.source import Source
from collectagent.state.store import Store
from collectagent.steps.launcher import View
from collectagent.system.log import Complaints, log, mask, secrets

FOREIGN_BOOT_DATA = (
    "the boot data was written for another instance ({}), whose disk this server has copied, so "
    "it is not used: give this server its own, or touch the file if it is meant for both"
)
_MOST_ROUNDS = 3  # The block may name another source, whose block may name yet another.


class NoSource(ConfigError):
    """Nothing is configured to be read, which is no reason to take the metadata for empty."""


class Poll(NamedTuple):
    block: Document
    sources: dict[str, Reading]
    snapshot: str  # Empty while a source that counts has never answered.


class Views:
    """Views are built once, so that an idle poll costs the same for any size of metadata."""

    def __init__(self, setup: Setup, store: Store) -> None:
        self._setup = setup
        self._snapshots = store.snapshots
        self._expanded: dict[str, Document] = {}
        self._composed: tuple[object, str] = None, ""
        self._listed: tuple[object, list[deployments.Deployment]] = None, []

    def newest(self, state: State, settings: Settings) -> View | None:
        sources = _snapshots(state.sources)
        if not (state.snapshot and state.sources and _is_complete(state.sources)):
            return None
        if not (view := self.stored(settings, state.snapshot, sources)):
            return None
        if self._listed[0] != sources:
            found = map(deployments.listed_in, view.documents.values())
            self._listed = sources, list({d.id: d for each in found for d in each}.values())
        secrets.learn("metadata", [view.document, *view.documents.values()])
        return view._replace(deployments=self._listed[1])

    def before_poll(self, state: State, settings: Settings) -> View | None:
        """Give the newest view without the sources' answers, which a poll may replace unused."""
        is_unread = self._listed[0] is None and state.snapshot and state.sources
        if is_unread and _is_complete(state.sources):
            view = self.stored(settings, state.snapshot, ())
            listed = deployments.listed_in(view.document) if view else []
            if view and {each.id for each in listed} == state.deployments.keys():
                secrets.learn("metadata", view.document)
                return view._replace(deployments=listed)
        return self.newest(state, settings)

    def stored(
        self, settings: Settings, snapshot: str, sources: Iterable[Sequence[str]]
    ) -> View | None:
        document = self._snapshots.get(snapshot)  # Mends the file, if somebody has touched it.
        if document is None:
            return None
        return View(settings, snapshot, document, self.documents(sources), ())

    def documents(self, sources: Iterable[Sequence[str]]) -> dict[str, Document]:
        found = {}
        for name, snapshot in sources:
            if snapshot not in self._expanded:
                stored = self._snapshots.get(snapshot) or {}
                expanded = self._setup.expand(stored)
                # A stored document has its text on disk, ready for the hooks.
                self._expanded[snapshot] = stored if is_same(stored, expanded) else expanded
            found[name] = self._expanded[snapshot]
        return found

    def compose(self, sources: dict[str, Reading]) -> str:
        """The snapshot of their merged answers."""
        key = _snapshots(sources)
        if self._composed[0] != key or self._snapshots.get(self._composed[1]) is None:
            kept = {snapshot for _, snapshot in key}
            self._expanded = {name: held for name, held in self._expanded.items() if name in kept}
            self._composed = key, self._snapshots.put(self._setup.compose(self.documents(key)))
        return self._composed[1]


class Collector:
    def __init__(
        self, setup: Setup, store: Store, cloud: Cloud, complaints: Complaints | None = None
    ) -> None:
        self.views = Views(setup, store)
        self._setup = setup
        self._store = store
        self._cloud = cloud
        self._complaints = complaints or Complaints()
        self._polled: dict[tuple[str, str], Unavailable | None] = {}
        self._acknowledgements: list[Callable[[], None]] = []

    def poll(self, known: State) -> Poll:
        self._polled, self._acknowledgements = {}, []
        draft = replace(known, sources=copy.deepcopy(known.sources))
        for _ in range(_MOST_ROUNDS):
            settings, sources = self.configure(draft)
            for source in sources:
                self._poll_once(source, draft, settings)
            if not self._adopt_block(draft, sources):
                break
        readings = {source.name: draft.sources[source.name] for source in sources}
        snapshot = self.views.compose(readings) if _is_complete(readings) else ""
        return Poll(draft.block, readings, snapshot)

    def probe(self, state: State) -> str:
        """Why a source that speaks for the stack does not answer. What it says is not used."""
        try:
            _, sources = self.configure(state)
            for source in (source for source in sources if source.remote and not source.optional):
                reading = state.sources.get(source.name)
                source.fetch(reading.memo if reading and reading.target == source.target else {})
        except AgentError as error:
            return mask(str(error))
        return ""

    def acknowledge(self) -> None:
        """Tell the sources that the last poll is on disk."""
        try:
            for acknowledge in self._acknowledgements if self._store.disk.writable else ():
                acknowledge()
        except Unavailable as error:
            self._complaints.say(
                "acknowledge", f"messages that have been read stay queued: {error}"
            )

    def configure(self, state: State) -> tuple[Settings, list[Source]]:
        self._setup.before_poll()
        settings = self._setup.settings(state)
        learn_secrets(settings)
        self._cloud.http.use(Route.of(settings))
        sources = self._setup.sources(settings, self._cloud)
        if state.owed:
            return settings, sources
        if has_foreign_boot_data(state) and not any(source.remote for source in sources):
            raise NoSource(FOREIGN_BOOT_DATA.format(state.boot_data["instance"]))
        if not any(_exists(source, settings) for source in sources):
            raise NoSource(
                "there is no metadata to read: this server has no boot data in "
                f"{' or '.join(map(str, settings.heat_local.path)) or 'heat_local.path'}, "
                "and the settings file names no source (see docs/settings.md)"
            )
        return settings, sources

    def _poll_once(self, source: Source, draft: State, settings: Settings) -> Unavailable | None:
        key, reading = (source.name, source.target), draft.sources.get(source.name)
        if key not in self._polled or not reading or reading.target != source.target:
            self._polled[key] = self._poll(source, draft, settings)
        return self._polled[key]

    def _poll(self, source: Source, draft: State, settings: Settings) -> Unavailable | None:
        reading = draft.sources.get(source.name)
        if not reading or reading.target != source.target or self._is_lost(reading):
            reading = draft.sources[source.name] = Reading(source.target, optional=source.optional)
        try:
            answer = source.fetch(reading.memo)
        except Unavailable as error:
            if reading.snapshot and not reading.error:
                reading.answered_at = self._store.polled_at()
            reading.error, reading.final = mask(explain(error, source, settings)), error.final
            level = logging.DEBUG if source.optional and reading.snapshot else logging.WARNING
            self._complaints.say(source.name, f"{source.name}: {reading.error}", level)
            return error
        if answer.document is not None:
            reading.snapshot = self._store.snapshots.put(answer.document)
        reading.memo, reading.answered_at = dict(answer.memo), 0
        reading.error, reading.final = "", False
        if answer.acknowledge:
            self._acknowledgements.append(answer.acknowledge)
        if self._complaints.settle(source.name):
            log.info("%s answers", source.name)
        return None

    def _is_lost(self, reading: Reading) -> bool:
        return bool(reading.snapshot) and not self._store.snapshots.has(reading.snapshot)

    def _adopt_block(self, draft: State, sources: Sequence[Source]) -> bool:
        """A block that would cut this server off from its stack is not adopted."""
        readings = {s.name: draft.sources[s.name] for s in sources if s.remote}
        remote = self.views.documents(_snapshots(readings))
        blocks = (document.get(BLOCK) for document in remote.values())
        block = merge(found for found in blocks if isinstance(found, dict))
        if not block or block == draft.block:
            return False
        secrets.learn("block", block)
        try:
            current = self._setup.settings(draft)
            settings = self._setup.settings(replace(draft, block=block))
            following = [s for s in self._setup.sources(settings, self._cloud) if s.remote]
            if not following:
                raise ConfigError("it leaves no remote source")
            for source in following:
                if source.name in remote and _way(source, settings) != _way(source, current):
                    self._try_out(source, settings, current)
            # Heat goes on serving the old transport, and may announce one that never works.
            if remote.keys() - {source.name for source in following}:
                for source in following:
                    if self._poll_once(source, draft, settings):
                        raise ConfigError(f"the {source.name} source that it names does not answer")
        except ConfigError as error:
            self._complaints.say(BLOCK, f"the polled {BLOCK} block is not used: {error}")
            return False
        self._complaints.settle(BLOCK)
        draft.block = block
        return True

    def _try_out(self, source: Source, settings: Settings, current: Settings) -> None:
        self._cloud.http.use(Route.of(settings))
        try:
            source.fetch({})
        except Unavailable as error:
            raise ConfigError(f"with its {source.name} settings, {error}") from None
        finally:
            self._cloud.http.use(Route.of(current))


def learn_secrets(settings: Settings) -> None:
    pairs = [list(pair) for pair in settings.credentials]
    group_secrets = settings.rollout.password, settings.rollout.secret_access_key
    secrets.learn("settings", {"secret": [*pairs, *group_secrets]})
    secrets.list_paths(settings.secrets)


def explain(error: Unavailable, source: Source, settings: Settings) -> str:
    """When nothing answered, the address is the suspect, so say who gave it."""
    answered = isinstance(error, Refusal) and error.status not in (300, 404)
    if answered or source.address not in settings.origins:
        return str(error)
    return f"{error} [{source.address} is from {settings.origin(source.address)}]"


def _snapshots(sources: dict[str, Reading]) -> list[list[str]]:
    return [[name, reading.snapshot] for name, reading in sources.items() if reading.snapshot]


def _is_complete(sources: dict[str, Reading]) -> bool:
    return all(reading.snapshot or reading.optional for reading in sources.values())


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
