"""os-refresh-config: run the phases' scripts in order, under a lock."""

from __future__ import annotations

import argparse
import errno
import fcntl
import math
import os
import re
import time
from decimal import Decimal
from pathlib import Path

from collectagent.errors import ConfigError
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory
from collectagent.system.host import system_path
from collectagent.system.log import log, set_up
from collectagent.system.output import Output

PHASES = ("pre-configure", "configure", "post-configure", "migration")
_BASES = ("/usr/libexec/os-refresh-config", "/opt/stack/os-config-refresh")
_SCRIPT_NAME = re.compile(r"[0-9A-Za-z_-]+")
_ENVIRONMENT_NAME = re.compile(r"[0-9A-Za-z_.-]+")
_LEADING_NUMBER = re.compile(r"-?([0-9]+(\.[0-9]+)?|\.[0-9]+)")
# One bash sources the files and starts the scripts, so that `cd`, `umask` and `ulimit` carry over.
# Its arguments: the number of files to source, those files, then the scripts.
_BASH = r"""
set -eu -o pipefail
_phase_files=("${@:2:$1}")
_phase_scripts=("${@:2+$1}")
set --
for _phase_file in ${_phase_files[@]+"${_phase_files[@]}"}; do
    printf 'sourcing %s\n' "$_phase_file" >&2
    source "$_phase_file"
done
for _phase_script in ${_phase_scripts[@]+"${_phase_scripts[@]}"}; do
    printf 'running %s\n' "$_phase_script" >&2
    _phase_started=$SECONDS
    "$_phase_script"
    printf '%s completed in %d s\n' "${_phase_script##*/}" $((SECONDS - _phase_started)) >&2
done
"""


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
            result = _run_parts(directory, deadline - time.monotonic(), control)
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
        if problem := _run_parts(directory, timeout, control).problem:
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


def _run_parts(directory: Path, timeout: float, control: Control) -> process.Result:
    """Run one directory of scripts, by the rules of dib-run-parts."""
    try:
        scripts, sourced = _scripts(directory), _environment(directory / "../environment.d")
    except OSError as error:
        return process.Result(1, f"cannot be read: {explain(error)}")
    except ConfigError as error:
        return process.Result(1, f"cannot be run: {error}")
    arguments = map(str, [len(sourced), *sourced, *scripts])
    argv = ["bash", "-c", _BASH, "os-refresh-config", *arguments]
    return process.run(process.Command(argv, stdin=None, timeout=timeout), control=control)


def _scripts(directory: Path) -> list[Path]:
    files = _files(directory)
    allowed = _allowed([file.name for file in files])
    scripts = []
    for file in files:
        if file.name not in allowed:
            log.warning("skipping %s: its name is not allowed (a dot is enough)", file)
        elif not os.access(file, os.X_OK):
            log.warning("skipping %s: it is not executable", file)
        else:
            scripts.append(file)
    return sorted(scripts, key=_number)  # Stable, so ties stay in the order of their bytes.


def _environment(directory: Path) -> list[Path]:
    files = _files(directory) if directory.is_dir() else []
    return [file for file in files if _ENVIRONMENT_NAME.fullmatch(file.name)]


def _files(directory: Path) -> list[Path]:
    if directory.is_symlink():  # What has never run on this server must not start to now.
        log.warning("skipping %s: it is a symlink, and must be a directory", directory)
        return []
    return sorted(filter(Path.is_file, directory.iterdir()), key=bytes)


def _allowed(names: list[str]) -> set[str]:
    if not (pattern := os.environ.get("RUN_PARTS_REGEX")):
        return set(filter(_SCRIPT_NAME.fullmatch, names))
    # It is a POSIX expression, whose classes Python would misread.
    listed = b"".join(os.fsencode(name) + b"\0" for name in names)
    found = Output(keep=len(listed) + 1)
    command = process.Command(["grep", "-zE", "-e", pattern], stdin=listed)
    if process.run(command, found).status not in (0, 1):
        raise ConfigError("RUN_PARTS_REGEX is not an extended regular expression")
    return set(os.fsdecode(found.tail).split("\0"))


def _number(script: Path) -> Decimal:
    """Read a script's name as `sort -n` does."""
    match = _LEADING_NUMBER.match(script.name)
    return Decimal(match.group() if match else 0)
