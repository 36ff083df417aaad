"""Which server, root disk and boot this is, found without a network request."""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path

from collectagent.core.records import Moment

_NO_DATASOURCE = "iid-datasource-none"
# What cloud-init and firmware report when they do not know, and so many servers share.
_PLACEHOLDERS = (
    "iid-datasource",
    _NO_DATASOURCE,
    "iid-dsconfigdrive",
    "iid-dsopenstack",
    "nocloud",
    "00000000-0000-0000-0000-000000000000",
    "03000200-0400-0500-0006-000700080009",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "uninitialized",
)
CLOUD_ID = "/var/lib/cloud/data/instance-id"
FIRMWARE_ID = "/sys/class/dmi/id/product_uuid"
MACHINE_ID = "/etc/machine-id"
FIRST_RUN = "/var/lib/cloud/instance/sem/consume_data"  # Of cloud-init, for this instance.


def system_path(path: str) -> Path:
    """A well-known path. COLLECTAGENT_ROOT moves them all, for containers and for tests."""
    return _under(os.environ.get("COLLECTAGENT_ROOT") or "/", path)


def instance_id() -> str:
    return id_among(marks())


def id_among(found: dict[str, str]) -> str:
    ids = (found[name] for name in (CLOUD_ID, FIRMWARE_ID, MACHINE_ID) if name in found)
    return next(ids, os.uname().nodename)


def marks() -> dict[str, str]:
    """What tells this server and its root disk from others, by the file that says it."""
    found = {name: _read(name) for name in (CLOUD_ID, FIRMWARE_ID, MACHINE_ID, FIRST_RUN)}
    if found[CLOUD_ID] == _NO_DATASOURCE:  # For this boot, cloud-init makes up an instance.
        del found[FIRST_RUN]
    return {
        name: mark for name, mark in found.items() if mark and mark.lower() not in _PLACEHOLDERS
    }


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
