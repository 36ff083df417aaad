"""From the options that several commands share to what they stand for."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from collectagent.cli.parser import UsageError as UsageError
from collectagent.config import values
from collectagent.config.loader import Loader
from collectagent.errors import ConfigError
from collectagent.state.workspace import Workspace
from collectagent.system.files import explain, read_bounded

HANDLE_VARIABLE = "COLLECTAGENT_HANDLE"


def loader(arguments: argparse.Namespace) -> Loader:
    flags = {name: getattr(arguments, name) for name in ("hooks_dir", "state_dir", "config")}
    if empty := [name for name, value in flags.items() if value == ""]:
        raise UsageError(f"--{empty[0].replace('_', '-')} is empty: is a variable unset?")
    file = flags.pop("config")
    return Loader(values.file_path(file) if file else None, flags)


def duration(option: str, given: str | None) -> float | None:
    try:
        return None if given is None else values.duration(given)
    except ConfigError as error:
        raise UsageError(f"{option}: {error}") from None


def timeout(arguments: argparse.Namespace, default: float) -> float:
    given = duration("--timeout", arguments.timeout)
    return default if given is None else given


def handle(arguments: argparse.Namespace) -> str | None:
    """A file or a variable keeps its signature out of `ps`. No hook inherits the variable."""
    inherited = os.environ.pop(HANDLE_VARIABLE, None)
    if arguments.handle_file is None:
        return inherited if arguments.handle is None else str(arguments.handle)
    if arguments.handle is not None:
        raise UsageError("--handle and --handle-file exclude each other: choose one")
    try:
        name = arguments.handle_file
        data = sys.stdin.buffer.read(2**20) if name == "-" else read_bounded(Path(name))
        if text := data.decode("utf-8-sig").replace("\r\n", "\n").strip():
            return text
        raise UsageError(f"--handle-file: {name} is empty: put the handle in it")
    except OSError as error:
        raise UsageError(f"--handle-file: cannot read {explain(error)}") from None
    except UnicodeError:
        raise UsageError(f"--handle-file: {name} is not UTF-8 text: save it as that") from None


def refuse_inside_hook(what: str) -> None:
    if Workspace.enclosing():
        raise UsageError(f"{what} inside a hook would wait for that hook: remove it")
