"""Running one directory of scripts, by the rules of dib-run-parts."""

from __future__ import annotations

import os
import re
from decimal import Decimal
from pathlib import Path

from collectagent.errors import ConfigError
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import explain
from collectagent.system.log import log
from collectagent.system.output import Output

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


def run(directory: Path, timeout: float, control: Control) -> process.Result:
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
    """As `sort -n` reads a name."""
    match = _LEADING_NUMBER.match(script.name)
    return Decimal(match.group() if match else 0)
