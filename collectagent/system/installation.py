"""Where collectagent itself is installed, and what of it a hook is given."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path

import collectagent

FILES = Path(collectagent.__file__).with_name("files")  # What install-service puts in place.


@functools.cache
def own_command() -> Path | None:
    """Where `collectagent` is installed, whether or not that is on the PATH."""
    if archive := single_file():  # What was started may be gone, replaced or not executable.
        return archive
    started_as = Path(os.path.realpath(sys.argv[0]))
    for path in (started_as, Path(sys.executable).with_name("collectagent")):
        if path.name == "collectagent" and path.is_file():
            return path
    return None


def single_file() -> Path | None:
    """If this was unpacked from collectagent.pyz, the copy of it that runs on this Python."""
    copy = package().parent / "single-file/collectagent"
    return copy if copy.is_file() else None


def package() -> Path:
    """What a hook imports as `collectagent`."""
    return Path(collectagent.__file__).parent


def programs(*, for_another_user: bool) -> dict[str, Path]:
    """List the commands for a hook's PATH, which under systemd lacks a virtual environment's."""
    names = ["collectagent", "heat-config-notify"]
    if os.environ.get("COLLECTAGENT_UNIT") and not for_another_user:
        names.append("systemctl")  # See cli/systemctl.py.
    command = own_command()
    python = {"collectagent-python": Path(sys.executable)}  # The server's may be too old.
    return python | (dict.fromkeys(names, command) if command else {})
