"""What a run reports: each change, or the failure that ended it."""

from __future__ import annotations

from typing import NamedTuple

from collectagent.errors import AgentError, Exit


class Action(NamedTuple):
    """A change that was made or, in a dry run, would be. It holds no secret."""

    config: str
    section: str  # packages, groups, users, sources, files, commands or services.
    item: str
    verb: str  # Such as install, write, run or restart. In a dry run, also check.
    why: str

    def __str__(self) -> str:
        return f"{self.config}: {self.section}: {self.verb} {self.item} ({self.why})"


class InitError(AgentError):
    """Its text names the config and the item, and ends in a failed program's last words."""

    exit_code = Exit.HOOK_FAILED

    def __init__(self, message: str, *, interrupted: bool = False, timed_out: bool = False) -> None:
        super().__init__(message)
        self.interrupted = interrupted  # A stop was asked for.
        self.timed_out = timed_out
        self.actions: list[Action] = []  # What had been changed by then.
