"""Whether cloud-init is still at work in this boot."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from collectagent.system.files import make_directory
from collectagent.system.host import system_path

_STARTED = "/run/cloud-init/status.json"
_FINISHED = "/run/cloud-init/result.json"
_GO_AHEAD = "/run/collectagent/go-ahead"


def is_at_work() -> bool:
    """Whether cloud-init is running, and its user data is not itself waiting for the agent."""
    started, *ended = (os.path.exists(system_path(p)) for p in (_STARTED, _FINISHED, _GO_AHEAD))
    return started and not any(ended)


def give_way() -> None:
    """Stop the service waiting for cloud-init, if this command waits for it from user data."""
    if is_at_work() and _is_inside(os.getppid()):
        with contextlib.suppress(OSError):
            make_directory(system_path(_GO_AHEAD).parent, 0o711)
            system_path(_GO_AHEAD).touch()


def _is_inside(pid: int) -> bool:
    with contextlib.suppress(OSError):
        while pid > 1:
            program = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[:3]
            if any(os.path.basename(word) == b"cloud-init" for word in program):
                return True
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return False
