"""Reading a file from Nova's config drive."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from collectagent.errors import DocumentError, Unavailable
from collectagent.metadata.document import Document, parse
from collectagent.system import process
from collectagent.system.files import explain, read_bounded
from collectagent.system.host import system_path
from collectagent.system.output import Output


def read(name: str, directory: Path | None) -> Document | None:
    """Read a file of the drive, or give None. `directory` is where it is already mounted."""
    try:
        with contextlib.nullcontext(directory) if directory else _mounted() as top:
            return parse(read_bounded(top / name)) if top and (top / name).exists() else None
    except OSError as error:
        raise Unavailable(f"cannot read the config drive: {explain(error)}") from None
    except DocumentError as error:
        raise Unavailable(f"{name} on the config drive {error}") from None


@contextlib.contextmanager
def _mounted() -> Iterator[Path | None]:
    labels = (system_path(f"/dev/disk/by-label/{label}") for label in ("config-2", "CONFIG-2"))
    device = next((os.path.realpath(label) for label in labels if label.exists()), None)
    existing = _mount_point(device) if device else None
    if existing or not device:
        yield existing
        return
    point = tempfile.mkdtemp(prefix="collectagent-drive-")
    try:
        _run("mount", "-o", "ro", "-t", "iso9660,vfat", device, point)
        try:
            yield Path(point)
        finally:
            _run("umount", point)
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(point)


def _mount_point(device: str) -> Path | None:
    for line in os.fsdecode(system_path("/proc/mounts").read_bytes()).splitlines():
        source, point, *_ = line.split()
        if os.path.realpath(source) == device:
            return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point))
    return None


def _run(*argv: str) -> None:
    output = Output()
    if problem := process.run(process.Command(argv, timeout=30), output, output).problem:
        raise Unavailable(f"{argv[0]} of the config drive {problem}: {output.text.strip()}")
