"""The text of an installed unit or init script, and telling whether somebody has edited it."""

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
"""
_UNIT_HEADING = _HEADING + "# To change it and still get updates, use `systemctl edit`.\n"
_SEAL = re.compile(rb"\A(#!.*\n)?# sha256 (\w+)\n")


def fill(
    template: str, command: Path, options: Sequence[str], state: Path, stop_grace: float
) -> str:
    if re.search(r"""["'\\]""", str(command)):
        raise ConfigError(
            f"systemd runs no command with a quote or a backslash in its path, as {command} has: "
            "install it elsewhere, or name a link to it with --command"
        )
    # systemd expands variables in the arguments, but not in the program's path.
    words = [str(command), *(option.replace("$", "$$") for option in options)]
    return (
        template.replace(_STOP, f"TimeoutStopSec={math.ceil(stop_grace) + _STOP_MARGIN}")
        .replace(_MOUNTS, f"RequiresMountsFor={_quoted(str(state))}")
        .replace(_COMMAND, f"ExecStart={' '.join(map(_quoted, words))}")
    )


def sealed(text: str) -> bytes:
    """With a heading and a checksum, which in a script come after the first line."""
    first, _, rest = text.partition("\n")
    start, body = (
        (f"{first}\n", _HEADING + rest) if first[:2] == "#!" else ("", _UNIT_HEADING + text)
    )
    return f"{start}# sha256 {digest_bytes((start + body).encode())}\n{body}".encode()


def is_unedited(content: bytes) -> bool:
    seal = _SEAL.match(content)
    return bool(seal and digest_bytes(_SEAL.sub(rb"\1", content)).encode() == seal[2])


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/.+-]+", word) else f'"{escaped}"'
