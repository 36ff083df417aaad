"""Running in the background, where there is no systemd."""

from __future__ import annotations

import contextlib
import fcntl
import logging.handlers
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import daemon

from collectagent.errors import ConfigError, Exit
from collectagent.system import installation
from collectagent.system.files import explain
from collectagent.system.log import Formatter, log

_LOG_BYTES = 4 * 2**20


def detach(work: Callable[[], int], pidfile: Path, log_file: Path, umask: int = 0o022) -> int:
    """Returns in the caller once the pid is in its file, and in the daemon when the work ends."""
    installation.own_command()  # Found while the working directory is still the caller's.
    try:
        held = lock_pidfile(pidfile)
        handler = PrivateLog(log_file, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {explain(error)}: choose another path") from None
    started, announce = os.pipe()
    if child := os.fork():
        os.close(announce)
        os.waitpid(child, 0)
        if not os.read(started, 1):
            raise ConfigError(f"the daemon did not start: see {log_file}")
        return Exit.OK
    keep = [held, announce, handler.stream]
    with daemon.DaemonContext(umask=umask, detach_process=True, files_preserve=keep, signal_map={}):
        handler.setFormatter(Formatter(sys.stderr))
        log.handlers = [handler]
        with recording_pid(held, pidfile):
            os.write(announce, b".")
            os.close(announce)
            return work()


@contextlib.contextmanager
def recording_pid(held: int, pidfile: Path) -> Iterator[None]:
    """`held` is from `lock_pidfile`."""
    os.ftruncate(held, 0)
    os.write(held, b"%d\n" % os.getpid())
    try:
        yield
    finally:
        pidfile.unlink(missing_ok=True)


def lock_pidfile(pidfile: Path) -> int:
    """The lock dies with its holder, so a file left by a crash is in nobody's way."""
    held = os.open(pidfile, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pid = os.read(held, 16).decode(errors="replace").strip()
        raise ConfigError(f"already running as process {pid}, says {pidfile}") from None
    return held


class PrivateLog(logging.handlers.RotatingFileHandler):
    def _open(self):  # type: ignore[no-untyped-def]
        os.close(os.open(self.baseFilename, os.O_WRONLY | os.O_CREAT, 0o600))
        return super()._open()
