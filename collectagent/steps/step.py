"""What every step is: it states its facts, without any effect, and it can be run."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from collectagent.core.facts import Ending, StepFacts, Task
from collectagent.core.records import Cursor
from collectagent.core.words import name_some
from collectagent.errors import AgentError, Exit
from collectagent.metadata.diff import EVERYTHING, Change, narrow
from collectagent.metadata.document import Document, digest_bytes
from collectagent.metadata.paths import Pattern
from collectagent.state.snapshots import Snapshots
from collectagent.steps.launcher import Launcher, View
from collectagent.system.log import mask


@dataclass
class Step:
    """By default it runs until it succeeds on the data under its watch, and later steps wait."""

    kind: ClassVar[str]

    name: str = ""
    fingerprint: str = ""  # When it changes, the step has been edited.
    watch: tuple[Pattern, ...] = EVERYTHING
    ignore: tuple[Pattern, ...] = ()
    files: tuple[str, ...] = ()  # Globs of rendered files.
    on: tuple[str, ...] = ("change",)
    stage: str = ""  # `prepare` puts it before the templates, and `drain` around the whole change.
    fault: AgentError | None = None  # Why it cannot be run.

    @property
    def label(self) -> str:
        """What messages call it, and the name of its cursor."""
        return f"{self.kind} {self.name}".strip()

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        raise NotImplementedError

    def rehearse(self, task: Task, view: View, launcher: Launcher) -> Ending:
        """Say, for a dry run, how the step would end if all went well."""
        note = f"would run {self.label} ({self.why(task, launcher.store.snapshots)})"
        return Ending("applied", notes=[note], memo={"rehearsed": True})

    def inherited(self, view: View) -> Document | None:
        """What a replaced tool last applied. Asked once, before the step has a cursor."""
        return None

    def facts(
        self, cursor: Cursor, newest: View, offered: Collection[str], snapshots: Snapshots
    ) -> StepFacts:
        """How each of the snapshots on offer stands to the cursor, under this step's watch."""
        through = digest_bytes(repr((self.watch, self.ignore)).encode())[:8]
        marks = {snapshot: snapshot[:16] + through for snapshot in offered}
        unseen = (snapshot for snapshot in offered if cursor.checked != marks[snapshot])
        tried = cursor.attempted[-1:]
        return StepFacts(
            self.kind,
            self.name,
            self.label,
            self.fingerprint,
            self.fingerprint,
            self.on,
            self.files,
            self.stage,
            fault=self.refusal().error if self.fault else "",
            marks=marks,
            behind=[new for new in unseen if self.differs(cursor.applied, new, snapshots)],
            untried=[new for old in tried for new in offered if self.differs(old, new, snapshots)],
        )

    def refusal(self) -> Ending:
        """Give the ending of a step that has a fault, and so cannot run."""
        code = self.fault.exit_code if self.fault else Exit.HOOK_FAILED
        return Ending("failed", mask(f"cannot run: {self.fault}"), code=code)

    def differs(self, old: str, new: str, snapshots: Snapshots) -> bool:
        """What a lost snapshot held cannot be known, so it counts as different."""
        found = snapshots.changes(old, new) if old else None
        return found is None or any(narrow(found, self.watch, self.ignore))

    def changes(
        self, task: Task, between: Callable[[str, str], list[Change] | None]
    ) -> list[Change]:
        """A failed run may have applied any part of its data, so that must be undone too."""
        found: dict[tuple[str, ...], Change] = {}
        for snapshot in (task.cursor.applied, *reversed(task.cursor.attempted)):
            since = between(snapshot, task.snapshot)
            since = between("", task.snapshot) if since is None else since
            for change in narrow(since or (), self.watch, self.ignore):
                found.setdefault(change.keys, change)
        return list(found.values())

    def why(self, task: Task, snapshots: Snapshots) -> str:
        if task.reason in ("first", "drain", "rejoin"):
            return task.reason
        changes = self.changes(task, snapshots.changes)
        paths = [*(change.path for change in changes), *task.changed_files]
        return f"{task.reason}: {name_some(paths)}" if paths else task.reason
