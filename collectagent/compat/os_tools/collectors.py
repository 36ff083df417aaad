"""Our sources, answering as os-collect-config's collectors do."""

from __future__ import annotations

import abc
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from collectagent.compat.os_tools.cache import LATEST, Cache, Entry, pack, read_value
from collectagent.config.settings import BLOCK
from collectagent.errors import ConfigError
from collectagent.metadata import paths
from collectagent.metadata.document import Document, digest
from collectagent.sources.files import fetch_files, read_document
from collectagent.sources.source import Answer, Memo, Source
from collectagent.system import host
from collectagent.system.log import log


class Polled(Source):
    def __init__(self, source: Source, deployment_keys: Sequence[str], cache: Cache) -> None:
        self.name, self.address = source.name, source.address
        self.remote, self.optional = source.remote, source.optional
        self.target = digest([source.target, deployment_keys])
        self._source = source
        self._deployment_keys = deployment_keys
        self._cache = cache

    def fetch(self, memo: Memo) -> Answer:
        answer = self._ask(memo)
        if answer.document is None:
            return answer
        served = [Entry(self.name, answer.document)]
        return answer._replace(document=pack(served, self._deployment_keys))

    def _ask(self, memo: Memo) -> Answer:
        return self._source.fetch(memo)

    def _cached(self) -> Document | None:
        found = [entry.value for entry in self._cache.entries([self.name], LATEST)]
        return found[0] if found and found[0] and isinstance(found[0], dict) else None


class Ec2(Polled):
    """The original reads it once, so its copy may be years old. That copy lasts out this boot."""

    def _ask(self, memo: Memo) -> Answer:
        now = host.now()
        if memo.get("adopted") == now.boot:
            return Answer(None, memo)
        cached = None if memo else self._cached()
        if cached and self._cache.path(self.name).stat().st_mtime > time.time() - now.seconds:
            return Answer(cached, {"adopted": now.boot})
        return self._source.fetch(memo)


class Zaqar(Polled):
    """The original has emptied the queue, so its copy is the only one until Heat posts again."""

    def _ask(self, memo: Memo) -> Answer:
        cached = None if memo else self._cached()
        queues = [queue for _, queue in paths.find(cached, (BLOCK, "zaqar", "queue_id"))]
        if self._source.target not in queues:
            return self._source.fetch(memo)
        answer = self._source.fetch({"adopted": True})  # With a memo, an empty queue is no news.
        return answer._replace(document=cached) if answer.document is None else answer


class OnDisk(Source):
    optional = True

    def __init__(self, places: Sequence[Path]) -> None:
        self.target = digest(["entries", *map(str, places)])
        self._places = places

    @abc.abstractmethod
    def _files(self) -> list[Path]: ...

    @abc.abstractmethod
    def _read(self, files: Sequence[Path]) -> list[Entry]: ...

    def fetch(self, memo: Memo) -> Answer:
        return fetch_files(self._files, lambda files: pack(self._read(files)), memo)


class HeatLocal(OnDisk):
    name = "heat_local"

    def _files(self) -> list[Path]:
        return [path for path in self._places if path.exists()]

    def _read(self, files: Sequence[Path]) -> list[Entry]:
        """They merge at the top level only, and a bad one is passed over if another is good."""
        merged: Document = {}
        errors = []
        for path in files:
            try:
                merged |= read_document(path)
            except ConfigError as error:
                errors.append(error)
        if errors and not merged:
            raise errors[0]
        for problem in errors:
            log.warning("%s", problem)
        return [Entry(self.name, merged)] if merged else []


class Local(OnDisk):
    name = "local"

    def _files(self) -> list[Path]:
        """A group may write here: that is how an operator lets a service supply metadata."""
        found = []
        for place in filter(Path.exists, self._places):
            if place.stat().st_uid != os.getuid():
                raise ConfigError(f"{place} is refused because another user owns it: chown it")
            inside = place.iterdir() if place.is_dir() else [place]
            files = [path for path in inside if path.is_file() and not path.name.startswith(".")]
            for path in (place, *files):
                if path.stat().st_mode & stat.S_IWOTH:
                    raise ConfigError(
                        f"{path} is refused because anyone can write it: chmod o-w it"
                    )
            found += files
        return sorted(found, key=lambda path: path.name)

    def _read(self, files: Sequence[Path]) -> list[Entry]:
        return [Entry(path.name, read_value(path)) for path in files]
