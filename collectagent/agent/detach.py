"""Running in the background, where there is no systemd."""

from __future__ import annotations

import contextlib
import logging.handlers
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import daemon

from collectagent.errors import ConfigError, Exit
from collectagent.system import installation
from collectagent.system.files import explain, try_to_lock
from collectagent.system.log import Formatter, log

_LOG_BYTES = 4 * 2**20


class AlreadyRunning(ConfigError):
    pass


class PidFile:
    """The file is locked while it is held, so one left by a crash is in nobody's way."""

    def __init__(self, path: Path) -> None:
        self.path = path
        while True:
            self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            try:
                self.lock()
            except AlreadyRunning:
                os.close(self.descriptor)
                raise
            if self.is_in_place:  # Its last holder may have removed it meanwhile.
                return
            os.close(self.descriptor)

    @property
    def recorded(self) -> str:
        return os.pread(self.descriptor, 16, 0).decode(errors="replace").strip()

    @property
    def is_in_place(self) -> bool:
        return os.fstat(self.descriptor).st_nlink > 0

    def lock(self) -> None:
        if not try_to_lock(self.descriptor):
            raise self.taken()

    def taken(self) -> AlreadyRunning:
        return AlreadyRunning(f"already running as process {self.recorded}, says {self.path}")

    def remove(self) -> None:
        if self.is_in_place:
            self.path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        os.ftruncate(self.descriptor, 0)
        os.write(self.descriptor, b"%d\n" % os.getpid())
        try:
            yield
        finally:
            self.remove()


def detach(work: Callable[[], int], pidfile: Path, log_file: Path) -> int:
    try:
        held = PidFile(pidfile)
        handler = PrivateLog(log_file, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {explain(error)}: choose another path") from None
    handler.setFormatter(Formatter(sys.stderr))
    return in_background(work, held, handler, 0o022)


def in_background(
    work: Callable[[], int], held: PidFile, handler: logging.FileHandler, umask: int
) -> int:
    """Return in the caller once the pid is in its file, and in the daemon when the work ends."""
    installation.own_command()  # Found while the working directory is still the caller's.
    started, announce = os.pipe()
    if child := os.fork():
        os.close(announce)
        os.waitpid(child, 0)
        if not os.read(started, 1):
            raise ConfigError(f"the daemon did not start: see {handler.baseFilename}")
        return Exit.OK
    keep = [held.descriptor, announce, handler.stream]
    with daemon.DaemonContext(umask=umask, detach_process=True, files_preserve=keep, signal_map={}):
        log.handlers = [handler]
        with held.recording():
            os.write(announce, b".")
            os.close(announce)
            return work()


class PrivateLog(logging.handlers.RotatingFileHandler):
    def _open(self):  # type: ignore[no-untyped-def]
        os.close(os.open(self.baseFilename, os.O_WRONLY | os.O_CREAT, 0o600))
        return super()._open()
