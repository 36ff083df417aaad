"""For hooks written in Python: `run = hook.current()`. See docs/hooks.md.

Hooks find this on their PYTHONPATH under the server's own python3, so it imports no library.
"""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, cast

from collectagent.metadata import diff, paths
from collectagent.metadata.document import Document, as_text

__all__ = ["Change", "Missing", "Reason", "Run", "current", "fail", "not_ready", "path"]

Reason = Literal["first", "change", "retry", "edited", "boot", "force"]
_REQUIRED: Any = object()


class Missing(KeyError):
    """The metadata has no such path."""

    def __str__(self) -> str:
        return f"the metadata has no {self.args[0]}"


class Change(NamedTuple):
    path: str  # Dotted, or a rendered file's own, whose values are then digests.
    kind: Literal["added", "removed", "changed"]
    old: Any
    new: Any

    @property
    def is_file(self) -> bool:
        return self.path.startswith("/")


@dataclass(frozen=True)
class Run:
    """What the agent gives to one run of a hook."""

    metadata: Document = field(repr=False)
    previous: Document = field(repr=False)  # What this hook last applied.
    changes: list[Change] = field(repr=False)
    reason: Reason
    _output: Path = field(repr=False)

    def get(self, path: str, default: Any = _REQUIRED) -> Any:
        """The value at a dotted path, or the list of values if it has a `*`."""
        try:
            return paths.lookup(self.metadata, paths.parse(path))
        except KeyError:
            if default is _REQUIRED:
                raise Missing(path) from None
            return default

    def changed(self, path: str) -> bool:
        """Whether `changes` has anything at or below a dotted path, or a file that a glob fits."""
        if path.startswith("/"):
            return any(c.is_file and fnmatchcase(c.path, path) for c in self.changes)
        in_metadata = (_by_keys(change) for change in self.changes if not change.is_file)
        return any(diff.narrow(in_metadata, [paths.parse(path)], ()))

    def output(self, data: Any) -> None:
        """Set this hook's part of the signal's data: a string as it is, anything else as JSON."""
        self._output.write_bytes(as_text(data).encode(errors="backslashreplace"))


def current() -> Run:
    return Run(
        _load("COLLECTAGENT_METADATA"),
        _load("COLLECTAGENT_PREVIOUS"),
        [Change(**change) for change in _load("COLLECTAGENT_CHANGES")],
        cast(Reason, _variable("COLLECTAGENT_REASON")),
        Path(_variable("COLLECTAGENT_OUTPUT")),
    )


def path(name: str) -> Path:
    """That file on a server, and its stand-in under the test kit."""
    return Path(os.environ.get("COLLECTAGENT_ROOT") or "/", name.lstrip("/"))


def fail(why: str) -> NoReturn:
    """End the hook. The stack is told why."""
    sys.exit(why)


def not_ready(why: str) -> NoReturn:
    """End the hook, to be run again soon."""
    print(why, file=sys.stderr)
    sys.exit(os.EX_TEMPFAIL)


def _variable(name: str) -> str:
    if name not in os.environ:
        fail(f"{name} is not set: run this hook through collectagent, or through its test kit")
    return os.environ[name]


def _load(name: str) -> Any:
    return json.loads(Path(_variable(name)).read_bytes())


def _by_keys(change: Change) -> diff.Change:
    old = diff.ABSENT if change.kind == "added" else change.old
    new = diff.ABSENT if change.kind == "removed" else change.new
    return diff.Change(tuple(map(str, paths.parse(change.path))), old, new)
