"""Copying an author's files to the kit's server, where their owner and group no longer matter."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from collectagent.system.files import make_directory, write_atomically
from collectagent.templates.control_file import without_accounts
from collectagent.templates.tree import CONTROL_SUFFIX


def copy_hooks(source: Path, directory: Path) -> None:
    files = _tree(source, directory) if source.is_dir() else [(source, directory / source.name)]
    for original, copy in files:
        _put(original, copy, original.read_bytes())


def copy_templates(source: Path, directory: Path) -> None:
    """The server's users may not exist here, and only root could give them a file."""
    for original, copy in _tree(source, directory):
        data = original.read_bytes()
        _put(original, copy, without_accounts(data) if copy.suffix == CONTROL_SUFFIX else data)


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
