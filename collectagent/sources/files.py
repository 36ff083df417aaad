"""The sources on this server's disk: its boot data, and an operator's local data."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from collectagent.config.settings import Settings
from collectagent.errors import ConfigError, DocumentError, Unavailable
from collectagent.metadata.document import Document, digest, merge, parse
from collectagent.sources.source import Answer, Memo, Source
from collectagent.system.files import explain, is_leftover, read_bounded, version_of
from collectagent.system.trust import require_trusted

if TYPE_CHECKING:
    from collectagent.cloud.client import Cloud


def read_document(path: Path) -> Document:
    try:
        require_trusted(path)
        return parse(read_bounded(path))
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
    except DocumentError as error:
        raise ConfigError(f"{path} {error}: it must hold one JSON object") from None


def fetch_files(
    find: Callable[[], list[Path]], read: Callable[[list[Path]], Document], memo: Memo
) -> Answer:
    """Read the files, but only if one has come, gone or changed since the memo was made."""
    try:
        files = find()
        seen = digest([[str(path), version_of(path)] for path in files])
        if seen == memo.get("seen"):
            return Answer(None, memo)
        return Answer(read(files), {"seen": seen})
    except ConfigError as error:
        raise Unavailable(str(error), final=True) from None
    except OSError as error:
        raise Unavailable(f"cannot read {explain(error)}", final=True) from None


class FileSource(Source):
    @classmethod
    def build(cls, settings: Settings, cloud: Cloud) -> Source:
        return cls(settings.section(cls.name).path)

    def __init__(self, paths: Sequence[Path]) -> None:
        self.target = digest([str(path) for path in paths])
        self.paths = paths

    @abc.abstractmethod
    def files(self) -> list[Path]: ...

    def fetch(self, memo: Memo) -> Answer:
        return fetch_files(self.files, lambda files: merge(map(read_document, files)), memo)


class HeatLocalSource(FileSource):
    name = "heat_local"

    def files(self) -> list[Path]:
        return [path for path in self.paths if path.exists()]


class LocalSource(FileSource):
    name = "local"

    def files(self) -> list[Path]:
        """List the files by name, with any broken link, so that it is an outage and no change."""
        found = [path for path in self.paths if not path.is_dir()]
        for directory in filter(Path.is_dir, self.paths):
            found += (path for path in directory.iterdir() if not is_leftover(path.name))
        files = (path for path in found if path.is_file() or _is_broken_link(path))
        return sorted(files, key=lambda path: path.name)


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()
