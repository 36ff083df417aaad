"""What runs share on disk: the lock between them, and the restarts that they still owe."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from collectagent.cfn_init.outcome import InitError
from collectagent.metadata.document import digest
from collectagent.system.control import Control
from collectagent.system.files import make_directory, remove_durably, write_atomically
from collectagent.system.host import system_path
from collectagent.system.log import log

DIRECTORY = "/var/lib/cfn-init"
LONGEST_WAIT = 600  # The holder may be waiting for a service that runs this cfn-init.


@contextlib.contextmanager
def lock(control: Control) -> Iterator[None]:
    """A cfn-init that a command of another has started is part of that run, and does not wait."""
    make_directory(system_path(DIRECTORY))
    file = os.open(system_path(DIRECTORY) / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _take(file, control)
        yield
    finally:
        os.close(file)


def _take(file: int, control: Control) -> None:
    end, said = time.monotonic() + LONGEST_WAIT, False
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(file, f"{os.getpid():<10}".encode(), 0)
            return
        holder = os.pread(file, 10, 0).decode(errors="replace").strip()
        if holder in _ancestors():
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


def _ancestors() -> Iterator[str]:
    pid = str(os.getppid())
    with contextlib.suppress(OSError):
        while pid != "0":
            yield pid
            pid = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()


class OwedRestarts:
    """An empty file for each. After a failed run, the file that asked for one no longer differs."""

    def __init__(self, configs: Collection[str]) -> None:
        self._directory = system_path(DIRECTORY) / "restarts"
        self._tags = {config: digest(config)[:16] for config in configs}

    def add(self, config: str, service: str) -> None:
        if not (path := self._directory / f"{self._tags[config]} {service}").exists():
            make_directory(self._directory)
            write_atomically(path, b"")

    def has(self, config: str, service: str) -> bool:
        return bool(self._files(config, service))

    def remove(self, config: str, service: str) -> None:
        for path in self._files(config, service):
            remove_durably(path)

    def _files(self, config: str, service: str) -> list[Path]:
        """The config's own, and those of configs that have since been renamed or left out."""
        others = {tag for name, tag in self._tags.items() if name != config}
        found = self._directory.glob(f"* {service}")
        return [path for path in found if path.name.partition(" ")[0] not in others]
