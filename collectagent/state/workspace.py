"""The files that one run of a hook or a deployment is given, and what it leaves in them.

They are copies, made for that run and removed after it, so a hook may do what it likes to them.
"""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collectagent.metadata.document import Document
from collectagent.state.store import Store
from collectagent.system import files, groups
from collectagent.system.host import system_path

VARIABLE = groups.RUN_VARIABLE
CONTEXT = "context.json"  # What commands need to know when they are called inside the run.
_REBOOT = "reboot"


class Workspace:
    def __init__(self, path: Path, user: pwd.struct_passwd | None = None) -> None:
        self.path = path
        self._user = user

    @classmethod
    def enclosing(cls) -> Workspace | None:
        """The run that this process is inside. A daemon that it started outlives that."""
        path = os.environ.get(VARIABLE)
        return cls(Path(path)) if path and os.path.exists(os.path.join(path, CONTEXT)) else None

    @property
    def for_another_user(self) -> bool:
        return self._user is not None

    @property
    def context(self) -> Document:
        found: Document = json.loads((self.path / CONTEXT).read_bytes())
        return found

    def write(self, name: str, data: bytes, mode: int = 0o600) -> Path:
        path = self.path / name
        files.write_staged(path, [data], mode, durable=False)
        return path

    def write_json(self, name: str, value: Any) -> Path:
        return self.write(name, json.dumps(value).encode())

    def link(self, folder: str, name: str, target: Path) -> Path:
        """A directory that holds a link to the target, for a search path."""
        (self.path / folder).mkdir(0o700, exist_ok=True)
        (self.path / folder / name).symlink_to(target)
        return self.path / folder

    def hand_over(self) -> None:
        """The directory comes last, so that its user can swap nothing while root works in it."""
        if self._user:
            for path in [*self.path.iterdir(), self.path]:
                os.chown(path, self._user.pw_uid, self._user.pw_gid, follow_symlinks=False)

    def read(self, name: str, limit: int) -> bytes | None:
        """Up to one byte past the limit. Another user cannot point it at a file of root's."""

        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NONBLOCK | (os.O_NOFOLLOW if self._user else 0))

        with contextlib.suppress(OSError), open(self.path / name, "rb", opener=opener) as file:
            found = os.fstat(file.fileno())
            if stat.S_ISREG(found.st_mode) and (
                not self._user or found.st_uid == self._user.pw_uid
            ):
                return file.read(min(found.st_size, limit) + 1)
        return None

    def ask_for_reboot(self) -> None:
        (self.path / _REBOOT).touch(0o600)

    def wants_reboot(self) -> bool:
        return os.path.lexists(self.path / _REBOOT)

    def leave_signal(self, key: str, note: Document) -> None:
        files.write_atomically(self.path / f"signal-{key}", json.dumps(note).encode())

    def signals_left(self) -> Iterator[Document]:
        for name in sorted(name for name in _names(self.path) if name.startswith("signal-")):
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(note := json.loads(self.read(name, 2**23) or b""), dict):
                    yield note


@contextlib.contextmanager
def workspace(store: Store, user: pwd.struct_passwd | None = None) -> Iterator[Workspace]:
    stranger = user if user and os.geteuid() == 0 and user.pw_uid != 0 else None
    path = store.runs / os.urandom(8).hex()
    try:
        with store.disk.reporting("write"):
            store.runs.mkdir(0o700, exist_ok=True)
            if stranger:  # Who cannot enter the state directory. The link lets us clean up.
                outside = system_path("/run/collectagent")
                files.make_directory(outside)
                outside.chmod(0o711)
                path.symlink_to(outside / path.name)
                path = outside / path.name
            path.mkdir(0o700)
        yield Workspace(path, stranger)
    finally:
        clear(store)


def clear(store: Store) -> None:
    with contextlib.suppress(OSError):
        for path in (store.runs / name for name in _names(store.runs) if len(name) == 16):
            if path.is_symlink():
                shutil.rmtree(path.readlink(), ignore_errors=True)
                path.unlink()
            else:
                shutil.rmtree(path, ignore_errors=True)


def _names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
