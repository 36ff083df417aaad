"""The state directory as a whole."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path

from collectagent.errors import AgentError, ConfigError
from collectagent.metadata.document import Document, digest
from collectagent.state.current import STATE
from collectagent.state.disk import Damaged, Disk, content_of
from collectagent.state.folder import Folder
from collectagent.state.history import History
from collectagent.state.records import Marker, Signal, State
from collectagent.state.snapshots import Snapshots
from collectagent.system import files
from collectagent.system.trust import require_trusted, require_trusted_entry

_SPARE = "access.json"
# The rest of the state can be polled or run again, but not a rotated key or a `--handle`.
_IRREPLACEABLE = ("instance", "disk", "block", "owed")
_POLLED = "polled"
_FOLDERS = ("snapshots", "outbox", "deployments", "history", "run", "scripts", "damaged")
_OURS = (STATE, _SPARE, _POLLED, *_FOLDERS, "hook.pid", "deployment.pid", "log", "log.1")
_MOST_UNLISTED_MARKERS = 1000


class Store:
    def __init__(self, directory: Path, *, writable: bool = True) -> None:
        self.directory = directory
        self.disk = Disk(directory, writable=writable)
        self.snapshots = Snapshots(self.disk)
        self.outbox: Folder[Signal] = Folder(self.disk, "outbox", Signal)
        self.markers: Folder[Marker] = Folder(self.disk, "deployments", Marker, Marker())
        self.history = History(self.disk)
        self.runs = directory / "run"
        self.scripts = directory / "scripts"
        self._pid_files = {kind: directory / f"{kind}.pid" for kind in ("hook", "deployment")}
        self._polled = directory / _POLLED
        self._on_disk: bytes | None = None  # Checked or written by this process.
        self._as_json: Document | None = None  # The same, shared with no caller.

    def prepare(self) -> None:
        require_trusted(self.directory)
        with self.disk.reporting("create"):
            if not self.directory.is_dir():
                if self.directory.exists():
                    raise ConfigError(f"state_dir {self.directory} is not a directory")
                files.make_directory(self.directory)
            names = [name for name in os.listdir(self.directory) if not _is_partial(name)]
            for name in set(names).intersection(_OURS):
                require_trusted_entry(f"{self.directory}/{name}")
            # A directory that holds other things is not ours to close.
            if os.stat(self.directory).st_mode & 0o077 and set(names).issubset(_OURS):
                self.directory.chmod(0o700)

    @contextlib.contextmanager
    def lock(self) -> Iterator[bool]:
        """Whether it was free. The directory itself is locked, so no lock can be left or lost."""
        self.disk.warned = False
        if not self.disk.writable:
            yield True
            return
        self.prepare()
        with self.disk.reporting("lock"):
            descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            self.disk.locked = _try_to_lock(descriptor)
            yield self.disk.locked
        finally:
            if self.disk.locked and self.disk.changed:  # The cycle ended early, without `tidy`.
                with contextlib.suppress(AgentError):
                    self._drop_unused_snapshots(self.load())
            self.disk.locked = False
            os.close(descriptor)

    def is_locked(self) -> bool:
        """Whether a cycle is under way. An agent that finds the lock taken just tries again."""
        with contextlib.suppress(OSError):
            descriptor = os.open(self.directory, os.O_RDONLY)
            try:
                return not _try_to_lock(descriptor)
            finally:
                os.close(descriptor)
        return False

    def load(self) -> State:
        data = self.disk.read(STATE)
        if data is not None and data == self._on_disk:
            return State.from_json(content_of(data))
        self._on_disk = self._as_json = None
        try:
            if data is not None:
                state = self.disk.unseal(STATE, data, State.from_json)
                self._remember(data)
                return state
        except Damaged:
            self.disk.set_aside(STATE)
        else:
            if self.disk.names("snapshots"):
                self.disk.set_aside(STATE)
        try:
            return self.disk.unseal(_SPARE, self.disk.read(_SPARE) or b"", lambda f: State(**f))
        except Damaged:
            return State()

    def save(self, state: State) -> None:
        """Writes nothing if nothing has changed."""
        if (content := state.to_json()) == self._as_json:  # Far quicker than sealing it.
            return
        data = self.disk.seal(content)
        if data != self._on_disk:
            spare = self.disk.seal({name: getattr(state, name) for name in _IRREPLACEABLE})
            if spare != self.disk.read(_SPARE):
                self.disk.write(_SPARE, spare)
            self.disk.write(STATE, data)
            self._remember(data)

    def note_poll(self) -> None:
        """Only a file's time changes, so that an idle poll syncs nothing."""
        if self.disk.writable:
            with self.disk.reporting("write"):
                self._polled.touch(0o600)

    def polled_at(self) -> float:
        version = files.version_of(self._polled)
        return version[2] / 1e9 if version else 0

    def pid_file(self, kind: str) -> Path:
        return self._pid_files[kind]

    def remove_script(self, deployment: str) -> None:
        """With the outputs that it wrote."""
        for path in self.scripts.glob(f"{marker_key(deployment)}*") if self.disk.writable else ():
            with contextlib.suppress(OSError):
                path.unlink()

    def tidy(self, state: State) -> None:
        """Remove what nothing refers to any more."""
        if not self.disk.changed:
            return
        self._drop_unused_snapshots(state)
        # A slow replica may list a deployment again after it has gone, so its marker stays long.
        unlisted = set(self.markers.keys()) - set(map(marker_key, state.deployments))
        if len(unlisted) > _MOST_UNLISTED_MARKERS:
            by_age = sorted(unlisted, key=lambda key: (self.markers.get(key) or Marker()).at)
            for key in by_age[:-_MOST_UNLISTED_MARKERS]:
                self.markers.remove(key)

    def _remember(self, data: bytes) -> None:
        self._on_disk, self._as_json = data, content_of(data)

    def _drop_unused_snapshots(self, state: State) -> None:
        needed = {state.snapshot, *(reading.snapshot for reading in state.sources.values())}
        for cursor in state.cursors.values():
            needed |= {cursor.applied, *cursor.attempted}
        self.snapshots.keep_only(needed)
        self.disk.changed = False


def marker_key(deployment: str) -> str:
    """Heat's UUID, so that an operator can find the file; anything else is hashed."""
    return deployment if re.fullmatch(r"[0-9a-f-]{36}", deployment) else digest(deployment)


def signal_key(signal: Signal) -> str:
    return (
        deployment_signal_key(signal.deployment)
        if signal.deployment
        else digest([signal.handle_key, signal.id])
    )


def deployment_signal_key(deployment: str) -> str:
    return f"deployment-{marker_key(deployment)}"


def _is_partial(name: str) -> bool:
    return name.startswith(files.PARTIAL_PREFIX)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
