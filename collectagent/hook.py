"""For hooks and health checks in Python: `run = hook.current()`. See docs/hooks.md.

Hooks find this on their PYTHONPATH under the server's own python3, so it imports no library.
"""

from __future__ import annotations

import errno
import json
import os
import re
import stat
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, cast

from collectagent.errors import ConfigError
from collectagent.metadata import diff, paths
from collectagent.metadata.document import Document, as_text
from collectagent.metadata.paths import split_list
from collectagent.system import files

__all__ = [
    "Change",
    "Missing",
    "Reason",
    "Run",
    "current",
    "fail",
    "lines",
    "not_ready",
    "path",
    "problem_with",
    "reboot",
    "split_list",
    "write",
]

Reason = Literal[
    "first", "change", "retry", "edited", "boot", "force", "rollback", "drift", "reboot", "rerun",
    "drain", "rejoin",
]  # fmt: skip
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
            glob = paths.file_glob(path)
            return any(c.is_file and paths.fits(c.path, glob) for c in self.changes)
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
    """Give the path of that file on a server, or of its stand-in under the test kit."""
    return Path(os.environ.get("COLLECTAGENT_ROOT") or "/", name.lstrip("/"))


def write(
    file: Path | str,
    content: str | bytes,
    mode: int | None = None,
    owner: tuple[int, int] | None = None,
) -> None:
    """Replace it in one step. Unless they are given, it keeps its mode and owner, or gets 0644."""
    file, data = Path(file), content.encode() if isinstance(content, str) else content
    kept_mode, kept_owner = 0o644, (-1, -1)
    if file.exists():
        found = file.stat()
        kept_mode, kept_owner = stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid)
    access = kept_mode if mode is None else mode, owner or kept_owner
    files.make_directory(file.parent, 0o755)
    try:
        files.write_atomically(file, data, *access)
    except OSError as error:
        # Nothing can be renamed over a mount, and a container's may be all that is writable.
        if error.errno not in (errno.EBUSY, errno.EROFS) or not file.exists():
            raise
        files.write_in_place(file.parent.resolve() / file.name, data, *access)


def lines(name: str) -> list[tuple[str, str]]:
    """A settings file's lines, less comments and blank ones, each after its place for errors."""
    try:
        text = path(name).read_text("utf-8-sig", "replace")
    except FileNotFoundError:
        fail(f"{name} is missing: the top of {sys.argv[0]} says what to write in it")
    except OSError as error:
        fail(f"cannot read {name}: {error.strerror}")
    if "\0" in text:
        fail(f"{name} is not UTF-8 text: save it as UTF-8")
    bare = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [(f"{name}, line {number}", line) for number, line in enumerate(bare, 1) if line]


def problem_with(path: str) -> str:
    """Why `Run.changed` would refuse it. Empty for a dotted path or a glob of files."""
    try:
        if not path.startswith("/"):
            paths.parse(path)
    except ConfigError as error:
        return str(error)
    return ""


def reboot() -> NoReturn:
    """End the hook and have the server rebooted. It then runs again, with the reason `reboot`."""
    sys.stdout.flush()
    try:
        sys.exit(subprocess.run(["collectagent", "reboot"], check=False).returncode)
    except OSError as error:
        fail(f"cannot ask for a reboot: {files.explain(error)}")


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
