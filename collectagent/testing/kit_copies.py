"""Copying an author's files to the kit's server, where their owner and group no longer matter."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from collectagent.system.files import make_directory, write_atomically
from collectagent.templates.tree import CONTROL_SUFFIX


def copy_hooks(source: Path, directory: Path) -> None:
    files = _tree(source, directory) if source.is_dir() else [(source, directory / source.name)]
    for original, copy in files:
        _put(original, copy, original.read_bytes())


def copy_templates(source: Path, directory: Path) -> None:
    for original, copy in _tree(source, directory):
        data = original.read_bytes()
        _put(original, copy, _without_accounts(data) if copy.suffix == CONTROL_SUFFIX else data)


def _tree(source: Path, directory: Path) -> Iterator[tuple[Path, Path]]:
    for entry in source.iterdir():
        if entry.is_dir():
            yield from _tree(entry, directory / entry.name)
        else:
            yield entry, directory / entry.name


def _put(original: Path, copy: Path, data: bytes) -> None:
    """A missing run bit stays missing, as it would on a server."""
    make_directory(copy.parent, 0o755)
    write_atomically(copy, data, 0o755 if os.access(original, os.X_OK) else 0o644)


def _without_accounts(control_file: bytes) -> bytes:
    """The server's users may not exist here, and only root could give them a file."""
    with contextlib.suppress(yaml.YAMLError):  # The cycle reports it.
        if isinstance(written := yaml.safe_load(control_file), dict):
            kept = {k: v for k, v in written.items() if str(k).lower() not in ("owner", "group")}
            if kept != written:
                return yaml.safe_dump(kept, default_flow_style=True).encode()
    return control_file
