"""The test kit's edges of the real cycle: metadata from memory, and signals that go nowhere."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.config.settings import Rollout, Settings
from collectagent.core.facts import Task
from collectagent.core.phases import Phase
from collectagent.core.records import Delivery, Signal, State
from collectagent.hook import Change
from collectagent.metadata.document import Document
from collectagent.signals.courier import Courier
from collectagent.signals.handles import Handle
from collectagent.sources.source import Source
from collectagent.state.workspace import Workspace
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import Launcher, View
from collectagent.system.process import Command
from collectagent.testing.kit_results import HookResult, HookRun
from collectagent.testing.metadata_file import GivenSetup


class KitSetup(GivenSetup):
    def __init__(
        self, metadata: Document, handle: str, commands: Path, *, cuts_off: bool = False
    ) -> None:
        super().__init__(Loader(), metadata)
        self.seen: dict[str, HookResult] = defaultdict(HookResult)
        self._checked: dict[str, HookResult] = defaultdict(HookResult)
        self._handle = handle
        self._commands = commands
        self._cuts_off = cuts_off

    def settings(self, state: State) -> Settings:
        """Metadata copied from a real stack brings its sources, handles and deployments along."""
        own = self.loader.local
        is_on_trial = state.phase is Phase.CONFIRMING and state.in_force.snapshot == state.snapshot
        self.stack.is_silent = self._cuts_off and is_on_trial
        # Nothing is gained by waiting out a silence, or the pauses between the rounds of a watch.
        own = own._replace(health=own.health._replace(within=0)) if self.stack.is_silent else own
        own = own._replace(polling_interval=0.01) if state.phase is Phase.WATCHING else own
        return own._replace(
            completion=own.completion._replace(path=(), resource=""),
            ignore=(*own.ignore, *own.completion.path),
            secrets=(*own.secrets, *own.completion.path),
            deployments=own.deployments._replace(enabled=False),
            rollout=Rollout(),
            reboot_command=("true",),
        )

    def metrics_file(self) -> None:
        return None

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        return [self.stack]

    def hooks(self, settings: Settings) -> Sequence[Hook]:
        hooks = super().hooks(settings)
        return [_Observed(**vars(h), seen=self.seen[h.name], first=self._commands) for h in hooks]

    def checks(self, settings: Settings) -> Sequence[Hook]:
        checks = super().checks(settings)
        return [
            _Observed(**vars(c), seen=self._checked[c.name], first=self._commands) for c in checks
        ]

    @property
    def rounds(self) -> int:
        """How many rounds of the health checks there have been."""
        return max((len(check.runs) for check in self._checked.values()), default=0)

    def handles(self, view: View) -> dict[str, str]:
        return {"the kit": self._handle}

    def courier(self, settings: Settings, cloud: Cloud) -> Courier:
        return _Accepting(settings, cloud)


class _Accepting(Courier):
    """The outbox keeps a receipt of each signal, and that is the kit's record."""

    def send(self, handle: Handle, signal: Signal) -> Delivery:
        return "sent"


def send_no_signals() -> None:
    """Silence a `collectagent signal` that a hook calls, which is a process of its own."""
    Courier.send = _Accepting.send  # type: ignore[method-assign, assignment]


@dataclass
class _Observed(Hook):
    seen: HookResult = field(default_factory=HookResult)
    first: Path = Path()  # On its PATH.

    def account(self) -> None:
        """Whoever runs the tests runs the hooks, whichever user they name."""

    def is_confined(self, space: Workspace) -> bool:
        return self.user not in ("", "root")

    def command(self, task: Task, view: View, launcher: Launcher, space: Workspace) -> Command:
        command = super().command(task, view, launcher, space)
        listed = json.loads(Path(command.env["COLLECTAGENT_CHANGES"]).read_bytes())
        changes = [Change(**change) for change in listed]
        self.seen.runs.append(HookRun(task.reason, changes))
        if not self.seen.ran:
            self.seen.ran, self.seen.changes = True, changes
            self.seen.due, self.seen.reason = True, task.reason
        return command._replace(env={**command.env, "PATH": f"{self.first}:{command.env['PATH']}"})
