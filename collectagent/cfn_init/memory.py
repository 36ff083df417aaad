"""What runs have on disk: their lock, their scratch space, and the restarts that they owe."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from collectagent.cfn_init.model import InitError, Trigger
from collectagent.metadata.document import digest
from collectagent.system import files, groups
from collectagent.system.control import Control
from collectagent.system.host import system_path
from collectagent.system.log import log

DIRECTORY = "/var/lib/cfn-init"
NOTES = f"{DIRECTORY}/rolled-back"  # Only a rollback writes them, and the next run obeys them.
LONGEST_WAIT = 600  # The holder may be waiting for a service that runs this cfn-init.


@contextlib.contextmanager
def lock(control: Control) -> Iterator[None]:
    """A cfn-init that a command of another has started is part of that run, and does not wait."""
    files.make_directory(system_path(DIRECTORY))
    with open(os.open(system_path(DIRECTORY) / "lock", os.O_RDWR | os.O_CREAT, 0o600)) as file:
        _take(file.fileno(), control)
        yield


def _take(file: int, control: Control) -> None:
    end, said = time.monotonic() + LONGEST_WAIT, False
    while True:
        if files.try_to_lock(file):
            os.pwrite(file, f"{os.getpid():<10}".encode(), 0)
            return
        holder = os.pread(file, 10, 0).decode(errors="replace").strip()
        if holder in map(str, groups.ancestors()):
            return
        if control.stopping or time.monotonic() > end:
            raise InitError(
                f"another cfn-init (process {holder}) is still running: try again later",
                interrupted=control.stopping,
                timed_out=not control.stopping,
            )
        if not said:
            log.info("waiting for another cfn-init (process %s)", holder)
            said = True
        control.beat()
        time.sleep(0.1)


def temporary_directory() -> Path:
    """Prefer one on a disk: /tmp is often memory."""
    path = system_path("/var/tmp")
    return path if os.access(path, os.W_OK) else Path(tempfile.gettempdir())


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """Yield a private directory. If this run is killed, a later one removes it."""
    with files.partial_name(temporary_directory() / "cfn-init") as path:
        path.mkdir(0o700)
        yield path


class OwedRestarts:
    """Each has a file of its triggers. After a failed run, those no longer fire."""

    def __init__(self, configs: Collection[str]) -> None:
        self._directory = system_path(DIRECTORY) / "restarts"
        self._configs = configs

    def add(self, config: str, service: str, triggers: Collection[Trigger]) -> None:
        if not (known := self.reasons(config, service)).issuperset(triggers):
            files.make_directory(self._directory)
            files.write_atomically(*self.file_for(config, service, known.union(triggers)))

    def file_for(self, config: str, service: str, triggers: set[Trigger]) -> tuple[Path, bytes]:
        return self._directory / f"{digest(config)[:16]} {service}", json.dumps(
            [*triggers]
        ).encode()

    def reasons(self, config: str, service: str) -> set[Trigger]:
        """An empty file stands for a trigger that is not known."""
        texts = (path.read_bytes() or b'[["", ""]]' for path in self._files(config, service))
        return {(kind, item) for text in texts for kind, item in json.loads(text)}

    def take(self, config: str, service: str) -> set[Trigger]:
        """Forget the restart, and return its reasons."""
        reasons = self.reasons(config, service)
        for path in self._files(config, service):
            files.remove_durably(path)
        return reasons

    def _files(self, config: str, service: str) -> list[Path]:
        """The config's own, and those of configs that have since been renamed or left out."""
        others = {digest(name)[:16] for name in self._configs if name != config}
        found = self._directory.glob(f"* {service}")
        return [path for path in found if path.name.partition(" ")[0] not in others]
