"""What every step is: it says whether it is due, without any effect, and it can be run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from collectagent.config.settings import Settings
from collectagent.errors import AgentError, Exit
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.diff import EVERYTHING, Change, narrow
from collectagent.metadata.document import Document, digest_bytes
from collectagent.metadata.paths import Pattern
from collectagent.signals.handles import Handle
from collectagent.signals.outbox import Verdict
from collectagent.state.records import Cursor, Progress, State
from collectagent.system.host import Moment
from collectagent.system.log import mask

if TYPE_CHECKING:
    from collectagent.steps.launcher import Launcher

TEMPLATES, HEALTH = "templates", "health"
# What a task may be held by, besides an earlier step.
PAUSE, CLOUD_INIT, REBOOT = "the pause to end", "cloud-init to finish", "the reboot"
SLOT, SOURCES, VERDICT = "a slot in the rollout", "the sources", "the other steps"


class View(NamedTuple):
    """One version of the data. Its documents are shared, and must not be changed."""

    settings: Settings
    snapshot: str  # The digest of `document`.
    document: Document
    documents: Mapping[str, Document]  # By source, in the order in which they merge.
    deployments: Sequence[Deployment]


class Scene(NamedTuple):
    """All that a step may look at to say whether it is due."""

    state: State
    view: View
    now: Moment
    recall: Callable[[str], Document | None]  # A snapshot, or None if it is lost.
    changes: Callable[[str, str], Sequence[Change] | None]  # Between two, if neither is lost.
    mark_of: Callable[[Path], str]  # What is on disk at a rendered file's place.
    newest: View | None = None  # Other than `view` during a rollback.


class Task(NamedTuple):
    """What one step has to catch up with."""

    step: Step
    cursor: Cursor
    reason: str = ""  # Empty if it is not due.
    news: bool = True  # Something differs from what it last attempted.
    wait: float = 0  # Seconds of back-off that are left.
    held: str = ""  # What it waits for, other than its back-off.
    files: Mapping[str, str] = {}  # The versions of the rendered files that it watches.
    changed_files: Sequence[str] = ()
    disrupts: bool = False  # It changes what the server has applied, so a rollout must allow it.
    routine: bool = False  # It only does what it does at every boot.
    idle: bool = False  # It has nothing to do but move its cursor.
    probing: bool = False  # It is soon to be run again, and needs no poll before that.
    rebooting: bool = False
    verdict: Verdict | None = None  # For a step that only passes it on.

    @property
    def ready(self) -> bool:
        return bool(self.reason) and not (self.wait or self.held)

    @property
    def has_failed(self) -> bool:
        """On this very data. A failure on other data, or before a new handle, judges nothing."""
        failed = self.cursor.status == "failed" and self.cursor.ended is not None
        return failed and bool(self.reason) and not (self.news or self.held)


class Ending(NamedTuple):
    """How a run ended. "due" means that it stood back, to wait for a rollout."""

    status: Progress
    error: str = ""  # Worded to follow the step's label.
    last_words: str = ""  # With which the error ends, though they are in the log already.
    output: str = ""  # For the signal's data.
    code: Exit = Exit.HOOK_FAILED
    hopeless: bool = False
    printed: Mapping[str, str] = {}  # For `logs`, by the label of who printed it.
    signals: Sequence[Document] = ()  # What it signalled by itself.
    result: Document | None = None  # A deployment's, as Heat is to hear it.
    files: Mapping[str, str] | None = None  # The versions of the files that it has rendered.
    kept: Document | None = None
    memo: Mapping[str, Any] = {}
    events: Sequence[list[str]] | None = None  # For the history, in place of the usual line.
    notes: Sequence[str] = ()  # What a dry run prints.


class Standing(NamedTuple):
    """A step's line in `status`."""

    status: str
    detail: str = ""
    at: float = 0
    trouble: Exit = Exit.OK
    more: Mapping[str, Any] = {}  # For programs.


@dataclass
class Step:
    """By default it runs until it succeeds on the data under its watch, and later steps wait."""

    kind: ClassVar[str]
    at_most_once: ClassVar[bool] = False  # Then it has a marker, and not a cursor.
    in_line: ClassVar[bool] = True  # It waits for earlier steps, and later ones wait for it.
    changes_server: ClassVar[bool] = True  # If only sometimes, it calls `about_to_change` itself.
    needs_verdict: ClassVar[bool] = False

    name: str = ""
    fingerprint: str = ""  # When it changes, the step has been edited.
    watch: tuple[Pattern, ...] = EVERYTHING
    ignore: tuple[Pattern, ...] = ()
    files: tuple[str, ...] = ()  # Globs of rendered files.
    on: tuple[str, ...] = ("change",)
    fault: AgentError | None = None  # Why it cannot be run.

    @property
    def label(self) -> str:
        """What messages call it, and the name of its cursor."""
        return f"{self.kind} {self.name}".strip()

    @property
    def names(self) -> tuple[str, ...]:
        """What a person may call it. The last is its alone."""
        return self.name or self.kind, self.label

    def run(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        raise NotImplementedError

    def rehearse(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        """For a dry run: how it would end if all went well."""
        note = f"would run {self.label} ({self.why(task, scene)})"
        return Ending("applied", notes=[note], memo={"rehearsed": True})

    def inherited(self, view: View) -> Document | None:
        """What a replaced tool last applied. Asked once, before the step has a cursor."""
        return None

    def handle(self) -> Handle | None:
        """One of its own, which waits for its result."""
        return None

    def assess(self, cursor: Cursor, scene: Scene) -> Task:
        if self.fault:
            known = cursor.error == self.refusal().error
            wait = math.inf if known and cursor.ended else 0
            return Task(self, cursor, cursor.reason or "first", not known, wait)
        files, changed_files = self._watched_files(cursor, scene)
        unseen = cursor.checked != self.mark(scene.view)
        differs = unseen and self.differs(cursor.applied, scene)
        task = Task(self, cursor, files=files, changed_files=changed_files)
        if not (reason := self._reason(task, scene, differs=differs)):
            return task
        news = (
            not cursor.attempted
            or cursor.attempted_fingerprint != self.fingerprint
            or self.differs(cursor.attempted[-1], scene)
            or any(
                files.get(name, "") != cursor.attempted_files.get(name) for name in changed_files
            )
        )
        rebooting = cursor.status == "rebooting" and reason != "reboot"
        # What a server does at every boot must not wait for the rest of its group.
        routine = "boot" in self.on and cursor.boot != scene.now.boot and not cursor.asked
        routine = routine and cursor.fingerprint == self.fingerprint
        routine = routine and not ("change" in self.on and (differs or changed_files))
        return task._replace(
            reason=reason,
            news=news,
            wait=0 if news else self._back_off(cursor, scene),
            disrupts=self.changes_server and not routine,
            routine=routine,
            rebooting=rebooting,
        )

    def standing(self, task: Task) -> Standing:
        cursor = task.cursor
        if not task.reason:
            return Standing("applied", cursor.reason, cursor.at)
        if task.has_failed:
            return Standing("failed", cursor.error, cursor.at, Exit(cursor.code))
        if cursor.status == "running":
            return Standing("running", cursor.reason, cursor.at, Exit.NOT_READY)
        if task.rebooting or (cursor.status in ("interrupted", "not ready") and not task.news):
            return Standing(cursor.status, cursor.error, cursor.at, Exit.NOT_READY)
        return Standing("due", task.reason, trouble=Exit.NOT_READY)

    def refusal(self) -> Ending:
        """For a step with a fault."""
        code = self.fault.exit_code if self.fault else Exit.HOOK_FAILED
        return Ending("failed", mask(f"cannot run: {self.fault}"), code=code)

    def pause(self, cursor: Cursor, settings: Settings) -> float:
        """Between a run that did not succeed and the next on the same data."""
        interval, doubled = settings.polling_interval, 2.0 ** min(cursor.attempts, 20)
        if cursor.status == "failed":
            return min(interval / 12 * doubled, 10 * interval)
        return min(settings.min_polling_interval * doubled, interval)

    def differs(self, snapshot: str, scene: Scene) -> bool:
        """What a lost snapshot held cannot be known, so it counts as different."""
        found = scene.changes(snapshot, scene.view.snapshot) if snapshot else None
        return found is None or any(narrow(found, self.watch, self.ignore))

    def changes(self, cursor: Cursor, scene: Scene) -> list[Change]:
        """A failed run may have applied any part of its data, so that must be undone too."""
        found: dict[tuple[str, ...], Change] = {}
        for snapshot in (cursor.applied, *reversed(cursor.attempted)):
            since = scene.changes(snapshot, scene.view.snapshot)
            since = scene.changes("", scene.view.snapshot) if since is None else since
            for change in narrow(since or (), self.watch, self.ignore):
                found.setdefault(change.keys, change)
        return list(found.values())

    def why(self, task: Task, scene: Scene) -> str:
        if task.reason == "first":
            return task.reason
        paths = [*(change.path for change in self.changes(task.cursor, scene)), *task.changed_files]
        return f"{task.reason}: {name_some(paths)}" if paths else task.reason

    def mark(self, view: View) -> str:
        """Names this data as seen through this step's watch."""
        return digest_bytes(repr((view.snapshot, self.watch, self.ignore)).encode())[:16]

    def _watched_files(self, cursor: Cursor, scene: Scene) -> tuple[dict[str, str], list[str]]:
        templates = scene.state.cursors.get(TEMPLATES)
        rendered = templates.files if templates and self.files else {}
        files = {n: v for n, v in rendered.items() if any(fnmatchcase(n, g) for g in self.files)}
        return files, [
            name
            for name in sorted({*files, *cursor.files, *cursor.attempted_files})
            if files.get(name) != cursor.files.get(name) or name in cursor.attempted_files
        ]

    def _reason(self, task: Task, scene: Scene, *, differs: bool) -> str:
        cursor = task.cursor
        if cursor.status == "rebooting" and cursor.ended and cursor.ended.boot != scene.now.boot:
            return "reboot"
        if cursor.asked:
            return cursor.asked
        if cursor.attempted:
            reason = "retry" if cursor.attempted_fingerprint == self.fingerprint else "edited"
        elif not cursor.applied:
            reason = "first"
        elif cursor.fingerprint != self.fingerprint:
            reason = "edited"
        elif "boot" in self.on and cursor.boot != scene.now.boot:
            return "boot"
        elif "change" not in self.on or not (differs or task.changed_files):
            return ""
        elif not differs and all(_is_repair(task, name) for name in task.changed_files):
            return "drift"
        else:
            reason = "change"
        return "rollback" if scene.state.rejected else reason

    def _back_off(self, cursor: Cursor, scene: Scene) -> float:
        if not cursor.ended or cursor.status not in ("failed", "not ready"):
            return 0
        return max(0, self.pause(cursor, scene.view.settings) - scene.now.since(cursor.ended))


def output_of(cursor: Cursor, recall: Callable[[str], Document | None]) -> str:
    """A long one is kept apart."""
    kept = cursor.kept and recall(cursor.kept)
    return cursor.output or str((kept or {}).get("output", ""))


def digest_in(version: str | None) -> str | None:
    """A rendered file's version is its digest, with `+N` after N rewrites of the same content."""
    return version and version.partition("+")[0]


def name_some(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _is_repair(task: Task, name: str) -> bool:
    return digest_in(task.files.get(name)) == digest_in(task.cursor.files.get(name))
