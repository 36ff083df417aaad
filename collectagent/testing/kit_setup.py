"""The test kit's edges of the real cycle: metadata from memory, and signals that go nowhere."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from collectagent.agent.setup import Setup
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.config.settings import Rollout, Settings
from collectagent.core.facts import Task
from collectagent.core.records import Delivery, Signal, State
from collectagent.hook import Change
from collectagent.metadata.document import Document
from collectagent.signals.courier import Courier
from collectagent.signals.handles import Handle
from collectagent.sources.source import Answer, Memo, Source
from collectagent.state.workspace import Workspace
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import Launcher, View
from collectagent.system.process import Command
from collectagent.testing.kit_results import HookResult, HookRun


class KitSetup(Setup):
    def __init__(self, loader: Loader, metadata: Document, commands: Path) -> None:
        super().__init__(loader)
        self.seen: dict[str, HookResult] = defaultdict(HookResult)
        self._source = _Memory(metadata)
        self._commands = commands

    def settings(self, state: State) -> Settings:
        """Metadata copied from a real stack brings its sources, handles and deployments along."""
        own = self.loader.local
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
        return [self._source]

    def hooks(self, settings: Settings) -> Sequence[Hook]:
        """Whoever runs the tests runs the hooks, whichever user they name."""
        hooks = (replace(hook, user="") for hook in super().hooks(settings))
        return [_Observed(**vars(h), seen=self.seen[h.name], first=self._commands) for h in hooks]

    def checks(self, settings: Settings) -> Sequence[Hook]:
        checks = (replace(check, user="") for check in super().checks(settings))
        return [_Observed(**vars(check), first=self._commands) for check in checks]

    def courier(self, settings: Settings, cloud: Cloud) -> Courier:
        return _Accepting(settings, cloud)


class _Memory(Source):
    name = "cfn"
    remote = True

    def __init__(self, metadata: Document) -> None:
        self._metadata = metadata

    def fetch(self, memo: Memo) -> Answer:
        return Answer(self._metadata)


class _Accepting(Courier):
    """The outbox keeps a receipt of each signal, and that is the kit's record."""

    def send(self, handle: Handle, signal: Signal) -> Delivery:
        return "sent"


def send_no_signals() -> None:
    """For a `collectagent signal` that a hook calls, which is a process of its own."""
    Courier.send = _Accepting.send  # type: ignore[method-assign, assignment]


@dataclass
class _Observed(Hook):
    seen: HookResult = field(default_factory=HookResult)
    first: Path = Path()  # On its PATH.

    def command(self, task: Task, view: View, launcher: Launcher, space: Workspace) -> Command:
        command = super().command(task, view, launcher, space)
        listed = json.loads(Path(command.env["COLLECTAGENT_CHANGES"]).read_bytes())
        changes = [Change(**change) for change in listed]
        self.seen.runs.append(HookRun(task.reason, changes))
        if not self.seen.ran:
            self.seen.ran, self.seen.changes = True, changes
            self.seen.due, self.seen.reason = True, task.reason
        return command._replace(env={**command.env, "PATH": f"{self.first}:{command.env['PATH']}"})
