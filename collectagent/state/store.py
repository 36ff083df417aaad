"""The state directory as a whole."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from collectagent.core.records import Cursor, Marker, Pause, Signal, State, marker_key
from collectagent.errors import AgentError, ConfigError
from collectagent.metadata.document import Document, digest, digest_bytes
from collectagent.state.disk import Damaged, Disk, Folder, content_of, is_current
from collectagent.state.history import History
from collectagent.state.journal import JOURNAL, Journal
from collectagent.state.layout import state_from_json, state_to_json
from collectagent.state.logs import Logs
from collectagent.state.snapshots import Snapshots
from collectagent.system import files
from collectagent.system.control import Control
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.sync import sync_disks
from collectagent.system.trust import require_trusted, require_trusted_entry

STATE = "state.json"
PAUSE = "pause"  # The key of the one record in `orders`.
_SPARE = "access.json"
# The rest can be run again: not a rotated key, a `--handle`, or the life of a change, which may
# have cut the server off from its sources.
_IRREPLACEABLE = (
    *("instance", "disk", "boot_data", "block", "owed", "slots"),
    *("sources", "snapshot", "phase", "in_force", "good", "trial", "rejected"),
)
_POLLED = "polled"
_FOLDERS = ("snapshots", "undo", "outbox", "deployments", "history", "orders", "logs")
_SCRATCH = ("run", "scripts", "damaged", "replaced", "hook.pid", "deployment.pid", "log", "log.1")
_OURS = (STATE, JOURNAL, _SPARE, _POLLED, *_FOLDERS, *_SCRATCH)
_MOST_UNLISTED_MARKERS = 1000
_MOST_REPLACED, _MOST_REPLACED_BYTES = 200, 64 * 2**20


class Store:
    def __init__(
        self, directory: Path, *, writable: bool = True, control: Control | None = None
    ) -> None:
        self.directory = directory
        self.disk = Disk(directory, writable=writable)
        self.snapshots = Snapshots(self.disk)
        self.outbox: Folder[Signal] = Folder(self.disk, "outbox", Signal)
        self.markers: Folder[Marker] = Folder(self.disk, "deployments", Marker, Marker())
        # Damaged, a pause still holds.
        self.orders: Folder[Pause] = Folder(self.disk, "orders", Pause, Pause())
        self.history = History(self.disk)
        self.journal = Journal(self.disk)
        self.logs = Logs(self.disk)
        self.runs = directory / "run"
        self.scripts = directory / "scripts"
        self.undo_files = directory / "undo"  # The bytes of files that undo records only name.
        self.control = control or Control()
        self._polled = directory / _POLLED
        self._on_disk: bytes | None = None  # Checked or written by this process.
        self._digest = ""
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
        """Lock the directory itself, so that no lock is left or lost, and say if it was free."""
        self.disk.warned = False
        if not self.disk.writable:
            yield True
            return
        self.prepare()
        with self.disk.reporting("lock"):
            descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            self.disk.locked = files.try_to_lock(descriptor)
            yield self.disk.locked
        finally:
            if self.disk.locked and self.disk.changed:  # The cycle ended early, without `tidy`.
                with contextlib.suppress(AgentError):
                    self._drop_unused_snapshots(self.load())
            if not os.fstat(descriptor).st_nlink:
                self._warn_of_removal()
            self.disk.locked = False
            os.close(descriptor)

    @property
    def has_state(self) -> bool:
        """Whether the last `load` found a sound state.json."""
        return bool(self._digest)

    def load(self) -> State:
        state = self._load_file()
        self.journal.replay(self._digest, state)
        return state

    def save(self, state: State, *, lazily: bool = False) -> None:
        """Store the state if it has changed. From here on, a success counts for good."""
        if self.journal.unsynced:
            if lazily:
                return
            self.sync()
        if (content := state_to_json(state)) != self._as_json:  # Far quicker than sealing it.
            data = self.disk.seal(content)
            if data != self._on_disk:
                spare = self.disk.seal({name: content[name] for name in _IRREPLACEABLE})
                if spare != self.disk.read(_SPARE):
                    self.disk.write(_SPARE, spare)
                self.disk.write(STATE, data)
                self._remember(data)
        self.journal.clear()

    def note(self, cursors: Mapping[str, Cursor], *, unsynced: bool = False) -> None:
        if cursors:
            self.journal.note(self._digest, cursors, unsynced=unsynced)

    def joined(self, outputs: Sequence[Sequence[str]]) -> str:
        """Steps' outputs, each as it was written, and none running into the next."""
        kept = ((text, name and self.snapshots.get(name, hold=False)) for text, name in outputs)
        texts = [text or (stored or {}).get("output", "") for text, stored in kept]
        *earlier, last = [text for text in texts if text] or [""]
        return "".join(text.removesuffix("\n") + "\n" for text in earlier) + last

    def keep_replaced(self, name: str, data: bytes) -> Path:
        """Keep the bytes of a file that is about to be overwritten, and say where."""
        folder = self.directory / "replaced"
        path = folder / f"{digest_bytes(data)[:8]}{name.replace('/', '-')[-200:]}"
        self.disk.write(f"replaced/{path.name}", data)
        with self.disk.reporting("remove"):
            room, newest_first = (
                _MOST_REPLACED_BYTES,
                sorted(folder.iterdir(), key=os.path.getctime)[::-1],
            )
            for number, kept in enumerate(newest_first):
                room -= kept.stat().st_size
                if kept != path and (room < 0 or number >= _MOST_REPLACED):
                    kept.unlink()
        return path

    def forget(self, deployment: str | None) -> None:
        """The script of a deployment, or else the records that another server has left."""
        if deployment is not None:
            self.remove_script(deployment)
            return
        self.history.clear()
        self.logs.keep_only(())
        self.orders.remove(PAUSE)

    def sync(self) -> None:
        if self.disk.writable:
            sync_disks(self.control)

    def note_fault(self, text: str) -> None:
        """That this directory cannot be written is kept outside it, until the next boot."""
        with contextlib.suppress(OSError):
            if not self.disk.writable or text == self.fault():
                return
            if not text:
                self._fault_file().unlink()
            else:
                files.make_directory(self._fault_file().parent, 0o711)
                files.write_atomically(self._fault_file(), text.encode(errors="replace"))

    def fault(self) -> str:
        try:
            return self._fault_file().read_bytes().decode()
        except (OSError, ValueError):
            return ""

    def note_poll(self) -> None:
        """Only a file's time changes, so that an idle poll syncs nothing."""
        if self.disk.writable:
            with self.disk.reporting("write"):
                self._polled.touch(0o600)

    def polled_at(self) -> float:
        version = files.version_of(self._polled)
        return version[2] / 1e9 if version else 0

    def pid_file(self, kind: str) -> Path:
        return self.directory / f"{kind}.pid"

    def remove_script(self, deployment: str) -> None:
        """Remove a deployment's script, and the outputs that it wrote."""
        key = marker_key(deployment)
        with contextlib.suppress(OSError):
            for name in os.listdir(self.scripts) if self.disk.writable else ():
                if name.startswith(key):
                    os.unlink(self.scripts / name)

    def tidy(self, state: State) -> None:
        """Remove what nothing refers to any more."""
        in_use = [state.newest, state.in_force]
        answers = (snapshot for data in in_use for _, snapshot in data.sources)
        self.snapshots.hold_only({*answers, *(data.snapshot for data in in_use)})
        if not self.disk.changed:
            return
        self._drop_unused_snapshots(state)
        # A slow replica may list a deployment again after it has gone, so its marker stays long.
        unlisted = set(self.markers.keys()) - set(map(marker_key, state.deployments))
        if len(unlisted) > _MOST_UNLISTED_MARKERS:
            by_age = sorted(unlisted, key=lambda key: (self.markers.get(key) or Marker()).at)
            for key in by_age[:-_MOST_UNLISTED_MARKERS]:
                self.markers.remove(key)
        self.logs.keep_only([*state.cursors, *self.markers.keys()])

    def _load_file(self) -> State:
        data, known = self.disk.read(STATE), self._on_disk
        if data is not None and data == known:
            return state_from_json(content_of(data))
        self._on_disk, self._digest, self._as_json = None, "", None
        try:
            if data is not None:
                state = self.disk.unseal(STATE, data, state_from_json)
                self._digest = digest_bytes(data)
                if is_current(data):  # Or it is yet to be upgraded.
                    self._remember(data)
                return state
        except Damaged:
            self.disk.set_aside(STATE)
        else:
            if self.disk.names("snapshots"):
                self.disk.set_aside(STATE)
            elif known:
                self._warn_of_removal()
        try:
            return self.disk.unseal(_SPARE, self.disk.read(_SPARE) or b"", state_from_json)
        except Damaged:
            return State()

    def _remember(self, data: bytes) -> None:
        self._on_disk, self._digest, self._as_json = data, digest_bytes(data), content_of(data)

    def _warn_of_removal(self) -> None:
        if not self.disk.warned:
            log.warning(
                "%s has been emptied or removed: hooks and listed deployments may run again",
                self.directory,
            )
        self.disk.warned = True

    def _fault_file(self) -> Path:
        return system_path("/run/collectagent") / f"fault-{digest(str(self.directory))[:16]}"

    def _drop_unused_snapshots(self, state: State) -> None:
        self.snapshots.keep_only(state.snapshots_in_use)
        if self.disk.writable and (kept := set(self.undo_files.glob("*"))):
            records = (self.snapshots.get(name, hold=False) for name in state.undo_records)
            images = (image for record in records if record for image in record["files"])
            named = {os.path.basename(image.get("source") or "") for image in images}
            with self.disk.reporting("remove"):
                for path in (path for path in kept if path.name not in named):
                    path.unlink()
        self.disk.changed = False


def _is_partial(name: str) -> bool:
    return name.startswith(files.PARTIAL_PREFIX)
