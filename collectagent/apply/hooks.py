"""What a hook is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from collectagent.apply.view import View
from collectagent.errors import AgentError
from collectagent.metadata.diff import EVERYTHING, Change
from collectagent.metadata.document import Document
from collectagent.metadata.paths import Pattern
from collectagent.state.workspace import Workspace
from collectagent.system.process import Command, Result

NOT_READY = 75  # EX_TEMPFAIL


@dataclass
class Hook:
    """A program with a cursor. The drop-in commands subclass it to keep their tools' habits."""

    name: str
    argv: Sequence[str]
    fingerprint: str = ""  # When it changes, the hook has been edited.
    watch: tuple[Pattern, ...] = EVERYTHING
    ignore: tuple[Pattern, ...] = ()
    files: tuple[str, ...] = ()  # Globs of rendered files.
    on: tuple[str, ...] = ("change",)
    timeout: float = 1800
    user: str = ""
    fault: AgentError | None = None  # Why it cannot be run.
    blocks_later: bool = True
    longest_pause: float = 10  # Between failed runs, in polling intervals.
    not_ready_status: int | None = NOT_READY

    def inherited(self, view: View) -> Document | None:
        """What a replaced tool last applied. Asked once, before the hook has a cursor."""
        return None

    def response(self, step: Step, view: View) -> Literal["run", "note", "skip"]:
        """Asked when it is due. "note" moves the cursor without a run; "skip" leaves it."""
        return "run"

    def prepare(self, command: Command, step: Step, view: View, space: Workspace) -> Command:
        return command

    def finished(self, result: Result, step: Step, view: View) -> None:
        """Called after each run, before its outcome is recorded."""


class Step(NamedTuple):
    """What one hook has to catch up with."""

    hook: Hook
    reason: str = ""  # Empty if it is not due.
    previous: Document | None = None  # What it last applied.
    changes: Sequence[Change] = ()
    files: Mapping[str, str] = {}  # The digests of the rendered files that it watches.
    changed_files: Sequence[str] = ()
    news: bool = True  # Something differs from what it last attempted.
    wait: float = 0  # Seconds of back-off that are left.
    response: str = "run"

    @property
    def due(self) -> bool:
        return bool(self.hook.fault) or (bool(self.reason) and self.response == "run")
