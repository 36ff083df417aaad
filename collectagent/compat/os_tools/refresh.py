"""os-refresh-config: run the phases' scripts in order, under a lock."""

from __future__ import annotations

import argparse
import errno
import fcntl
import math
import os
import time
from pathlib import Path

from collectagent.compat.os_tools import run_parts
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory
from collectagent.system.host import system_path
from collectagent.system.log import log, set_up

PHASES = ("pre-configure", "configure", "post-configure", "migration")
_BASES = ("/usr/libexec/os-refresh-config", "/opt/stack/os-config-refresh")


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    if options.print_base or options.print_phases:
        print(_base() if options.print_base else "\t".join(PHASES))
        return 0
    set_up()
    log.setLevel(options.log_level)
    try:
        make_directory(options.lockfile.parent, 0o755)
        with options.lockfile.open("ab", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.truncate(0)
            lock.write(f"Locked by pid=={os.getpid()} at {time.ctime()}\n".encode())
            try:
                return _run_phases(options.timeout if options.timeout > 0 else math.inf)
            finally:
                lock.truncate(0)
    except BlockingIOError:
        log.error("another run holds %s, which names its process", options.lockfile)
        return errno.EAGAIN
    except OSError as error:
        log.error("cannot take the lock: %s", explain(error))
        return 1


def _run_phases(timeout: float) -> int:
    base, control = Path(_base()).absolute(), Control()
    deadline = time.monotonic() + timeout
    with control.listening():
        for phase in PHASES:
            if not os.path.exists(directory := base / f"{phase}.d"):
                log.debug("there is no %s", directory)
                continue
            log.info("Starting phase %s", phase)
            result = run_parts.run(directory, deadline - time.monotonic(), control)
            if control.stop_signal:
                log.error("stopped by signal %d during the %s phase", control.stop_signal, phase)
                return 128 + control.stop_signal
            if result.problem:
                late = f"was ended by --timeout {timeout:g}"
                log.error("the %s phase %s", phase, late if result.timed_out else result.problem)
                _run_error_handlers(base / "error.d", timeout, control)
                return 1
            log.info("Completed phase %s", phase)
    return 0


def _run_error_handlers(directory: Path, timeout: float, control: Control) -> None:
    if os.path.exists(directory):
        log.info("Calling error handlers.")
        if problem := run_parts.run(directory, timeout, control).problem:
            log.warning("error.d %s", problem)


def _base() -> str:
    bases = [system_path(base) for base in _BASES]
    found = next(filter(os.path.isdir, bases), bases[0])
    return os.environ.get("OS_REFRESH_CONFIG_BASE_DIR", str(found))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "os-refresh-config",
        description="Run the scripts in each PHASE.d under the base directory, which "
        "OS_REFRESH_CONFIG_BASE_DIR overrides. The first failure ends the run, and starts error.d.",
    )
    add = parser.add_argument
    add("--print-base", action="store_true", help="print the base directory")
    add("--print-phases", action="store_true", help="print the phases, in order")
    add("--log-level", default="INFO", choices=["ERROR", "WARN", "CRITICAL", "INFO", "DEBUG"])
    lock = system_path("/var/run/os-refresh-config.lock")
    add("--lockfile", type=Path, default=lock, help="held during the run (%(default)s)")
    add("--timeout", type=int, default=0, help="seconds for all the phases, and again for error.d")
    return parser
