"""Which server, root disk and boot this is, found without a network request."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# What cloud-init and firmware report when they do not know, and so many servers share.
_PLACEHOLDERS = (
    "iid-datasource",
    "iid-datasource-none",
    "iid-dsconfigdrive",
    "iid-dsopenstack",
    "nocloud",
    "00000000-0000-0000-0000-000000000000",
    "03000200-0400-0500-0006-000700080009",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "uninitialized",
)
_INSTANCE_ID_FILES = (
    "/var/lib/cloud/data/instance-id",
    "/sys/class/dmi/id/product_uuid",
    "/etc/machine-id",
)
# Each is written once in the life of a root disk. None is enough alone: images are built with
# a machine-id in them, and not every server has cloud-init.
_DISK_MARK_FILES = (
    "/etc/machine-id",
    "/var/lib/cloud/data/instance-id",
    "/var/lib/cloud/instance/sem/consume_data",
)


class Moment(NamedTuple):
    """A time that survives a restart of the agent and ignores the wall clock."""

    boot: str
    seconds: float

    def since(self, earlier: Moment) -> float:
        """Across a reboot, only the time since that reboot is known to have passed."""
        return self.seconds - (earlier.seconds if earlier.boot == self.boot else 0)


def system_path(path: str) -> Path:
    """A well-known path. COLLECTAGENT_ROOT moves them all, for containers and for tests."""
    return _under(os.environ.get("COLLECTAGENT_ROOT") or "/", path)


def instance_id() -> str:
    found = (_read(name) for name in _INSTANCE_ID_FILES)
    return next((i for i in found if i and i.lower() not in _PLACEHOLDERS), os.uname().nodename)


def disk_marks() -> dict[str, str]:
    marks = {name: _read(name) for name in _DISK_MARK_FILES}
    return {
        name: mark for name, mark in marks.items() if mark and mark.lower() not in _PLACEHOLDERS
    }


def is_another_disk(recorded: Mapping[str, str]) -> bool:
    """Than the one that had those marks. A mark that only one of the two has says nothing."""
    return any(recorded.get(name, mark) != mark for name, mark in disk_marks().items())


def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id")


def now() -> Moment:
    return Moment(boot_id(), time.clock_gettime(time.CLOCK_BOOTTIME))


@functools.lru_cache  # Every poll asks for the same few, and pathlib is slow.
def _under(root: str, path: str) -> Path:
    return Path(root, path.lstrip("/"))


def _read(name: str) -> str:
    try:
        with open(system_path(name), "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
