"""Whether cloud-init is still at work in this boot."""

from __future__ import annotations

import contextlib
import os

from collectagent.system import groups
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
    programs = (groups.command_words(pid)[:3] for pid in groups.ancestors())
    if is_at_work() and any(b"cloud-init" in words for words in programs):
        with contextlib.suppress(OSError):
            make_directory(system_path(_GO_AHEAD).parent, 0o711)
            system_path(_GO_AHEAD).touch()
