"""The metadata that heat-cfntools last fetched, which its tools use when they have no keys."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from collectagent.errors import ConfigError
from collectagent.metadata.document import Document
from collectagent.sources.files import read_document
from collectagent.system.files import make_directory, write_atomically
from collectagent.system.host import system_path


def read(resource: str) -> Document | None:
    return next((found for path in _files(resource) if (found := _read(path)) is not None), None)


def polled() -> Document | None:
    """In an action of our cfn-hup, which writes no cache, read what it has just fetched."""
    path = os.environ.get("CFN_NEW_METADATA_FILE")
    return _read(Path(path)) if path else None


def write(resource: str, metadata: Document) -> None:
    for path in _files(resource):
        if _read(path) != metadata:
            make_directory(path.parent)
            write_atomically(path, json.dumps(metadata).encode())


def _files(resource: str) -> list[Path]:
    own = [f"last_metadata_{resource}"] if resource and "/" not in resource else []
    return [system_path("/var/cache/heat-cfntools") / name for name in (*own, "last_metadata")]


def _read(path: Path) -> Document | None:
    with contextlib.suppress(ConfigError):
        return read_document(path)
    return None
