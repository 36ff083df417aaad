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
        try:
            self.document = self._parse(found)
        except DocumentError as error:
            raise ConfigError(f"{self.path} {error}") from None
        return True

    def _content_or_problem(self) -> bytes | str:
        try:
            if self.path.exists() and not self.path.is_file():
                return f"{self.path} is not a regular file"
            return read_bounded(self.path)
        except OSError as error:
            return explain(error)

    def _parse(self, data: bytes) -> document.Document:
        try:
            # JSON first, since YAML misreads some of it: tabs, surrogate pairs, exponents.
            return document.parse(data)
        except DocumentError:
            if self.path.suffix.lower() == ".json" or len(data) > document.MAX_BYTES:
                raise
        found = exact_yaml.load(data)
        if not isinstance(found, dict):
            raise DocumentError("must hold lines of the form `name: value`, or {} for no metadata")
        return found
