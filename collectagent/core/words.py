"""Wording that the status, the log and the group's record share."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone

# What work may be held by, besides an earlier step. Each follows "waiting for".
PAUSE, CLOUD_INIT, REBOOT = "the pause to end", "cloud-init to finish", "the reboot"
TURN, SOURCES, VERDICT = "a slot in the rollout", "the sources", "the other steps"
DRAIN, CHECKS = "the server to drain", "the health checks"
DRIFT = "{} has drifted: something else has changed it since it was rendered"


def brief(text: str, longest: int = 300) -> str:
    """One line of a failure, whose start names a step and whose end says the most."""
    line = " | ".join(filter(None, map(str.strip, text.splitlines())))
    if len(line) <= longest:
        return line
    room = longest - len(" [...] ")
    return f"{line[: room // 3]} [...] {line[-(room * 2 // 3) :]}"


def name_some(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
