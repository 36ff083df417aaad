"""The text of an installed unit, and telling whether somebody has edited it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path

from collectagent.errors import ConfigError
from collectagent.metadata.document import digest_bytes

_COMMAND = "ExecStart=/usr/local/bin/collectagent"
_MOUNTS = "RequiresMountsFor=/var/lib/collectagent"
_STOP = "TimeoutStopSec=90"
_STOP_MARGIN = 70  # Beyond stop_grace.
_HEADING = """\
# Written by `collectagent install-service`, which keeps it up to date until it is edited.
# To change it and still get updates, use `systemctl edit`.
"""


def fill(
    template: str, command: Path, options: Sequence[str], state: Path, stop_grace: float
) -> bytes:
    if re.search(r"""["'\\]""", str(command)):
        raise ConfigError(
            f"systemd runs no command with a quote or a backslash in its path, as {command} has: "
            "install it elsewhere, or name a link to it with --command"
        )
    # systemd expands variables in the arguments, but not in the program's path.
    words = [str(command), *(option.replace("$", "$$") for option in options)]
    body = (
        template.replace(_STOP, f"TimeoutStopSec={math.ceil(stop_grace) + _STOP_MARGIN}")
        .replace(_MOUNTS, f"RequiresMountsFor={_quoted(str(state))}")
        .replace(_COMMAND, f"ExecStart={' '.join(map(_quoted, words))}")
    )
    return _sealed((_HEADING + body).encode())


def is_unedited(unit: bytes) -> bool:
    return unit == _sealed(unit.partition(b"\n")[2])


def _sealed(body: bytes) -> bytes:
    return f"# sha256 {digest_bytes(body)}\n".encode() + body


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/.+-]+", word) else f'"{escaped}"'
