"""A YAML or JSON file of metadata that somebody is editing."""

from __future__ import annotations

from pathlib import Path

from collectagent.errors import ConfigError, DocumentError
from collectagent.metadata import document
from collectagent.system.files import explain, read_bounded
from collectagent.testing.sandbox import exact_yaml


class MetadataFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.document: document.Document = {}  # The last good version.
        # Content and not mtime, which two quick saves can share.
        self._seen: bytes | str | None = None
        self.reload()

    def reload(self) -> bool:
        """Whether there is a new version. A broken one raises ConfigError, once."""
        found = self._content_or_problem()
        if found == self._seen:
            return False
        self._seen = found
        if isinstance(found, str):
            raise ConfigError(found)
        self.document = _parse(self.path, found)
        return True

    def _content_or_problem(self) -> bytes | str:
        try:
            if self.path.exists() and not self.path.is_file():
                return f"{self.path} is not a regular file"
            return read_bounded(self.path)
        except OSError as error:
            return explain(error)


def read_metadata(path: Path) -> document.Document:
    """Once, so that it may be a pipe."""
    try:
        return _parse(path, read_bounded(path))
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None


def _parse(path: Path, data: bytes) -> document.Document:
    try:
        found = _json_or_yaml(path, data)
    except DocumentError as error:
        raise ConfigError(f"{path} {error}") from None
    if not isinstance(found, dict):
        raise ConfigError(f"{path} must hold lines of the form `name: value`, or {{}} for none")
    return found


def _json_or_yaml(path: Path, data: bytes) -> object:
    try:
        # JSON first, since YAML misreads some of it: tabs, surrogate pairs, exponents.
        return document.parse(data)
    except DocumentError:
        if path.suffix.lower() == ".json" or len(data) > document.MAX_BYTES:
            raise
    return exact_yaml.load(data)
