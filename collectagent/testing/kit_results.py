"""What comes out of the test kit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collectagent.core.records import Progress
from collectagent.hook import Change


class Signal(NamedTuple):
    status: str  # SUCCESS or FAILURE.
    reason: str
    data: Any
    id: str


class HookRun(NamedTuple):
    reason: str
    changes: Sequence[Change]


@dataclass
class HookResult:
    due: bool = False
    reason: str = ""  # Why it was due.
    ran: bool = False  # A hook that is due may be held back by an earlier one.
    changes: Sequence[Change] = ()  # As it was given them.
    status: Progress = "due"
    error: str = ""
    output: str = ""
    runs: list[HookRun] = field(default_factory=list)  # The first, and any for a rollback.


@dataclass(frozen=True)
class Result:
    """One cycle. It speaks for its hook if there is one; of several, ask `result[name]`."""

    hooks: Mapping[str, HookResult]
    signal: Signal | None  # What the stack heard from this server. None while it must wait.
    other_signals: Sequence[Signal]  # Those that hooks sent to other handles or under other ids.
    log: str = field(repr=False)
    rolled_back: bool = False
    rebooting: bool = False  # A hook has asked for it: call the kit's `reboot`, and run again.
    drained: bool = False  # A drain hook has the server out of its pool.
    drifted: Sequence[str] = ()

    def __getitem__(self, name: str) -> HookResult:
        return self.hooks[name]

    @property
    def ran(self) -> list[str]:
        return [name for name, hook in self.hooks.items() if hook.ran]

    @property
    def due(self) -> bool:
        return self._only.due

    @property
    def reason(self) -> str:
        return self._only.reason

    @property
    def changes(self) -> Sequence[Change]:
        return self._only.changes

    @property
    def status(self) -> Progress:
        return self._only.status

    @property
    def error(self) -> str:
        return self._only.error

    @property
    def output(self) -> str:
        return self._only.output

    @property
    def runs(self) -> Sequence[HookRun]:
        return self._only.runs

    @property
    def _only(self) -> HookResult:
        if len(self.hooks) != 1:
            names = ", ".join(self.hooks) or "none"
            raise LookupError(f"say which hook, with result[name]; installed: {names}")
        return next(iter(self.hooks.values()))
