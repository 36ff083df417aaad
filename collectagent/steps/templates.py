"""The steps that write files: the templates, and the undoing of whatever a change has written."""

from __future__ import annotations

import contextlib
import functools
import itertools
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectagent.config.settings import Settings
from collectagent.core.drift import digests_of
from collectagent.core.facts import Drift, Ending, StepFacts, Task
from collectagent.core.records import TEMPLATES, UNDO, Cursor
from collectagent.errors import AgentError, TemplateError
from collectagent.metadata.document import digest, digest_bytes
from collectagent.state.snapshots import Snapshots
from collectagent.steps.launcher import Launcher, View
from collectagent.steps.step import Step
from collectagent.system.control import Control
from collectagent.system.files import version_of
from collectagent.system.log import log, mask
from collectagent.templates import changeset, target, tree
from collectagent.templates.changeset import Changes
from collectagent.templates.rendered import Attributes, Rendered


@dataclass
class Templates(Step):
    """With no fingerprint there are no templates, and the step only lets go of their files."""

    kind = TEMPLATES

    @classmethod
    def of(cls, settings: Settings) -> Templates:
        directory = settings.templates_dir
        found = directory and tree.fingerprint(directory, required=is_named(settings))
        return cls(
            fingerprint=f"{found} {settings.render_root}" * bool(found), on=("change", "boot")
        )

    def facts(
        self, cursor: Cursor, newest: View, offered: Collection[str], snapshots: Snapshots
    ) -> StepFacts:
        facts = super().facts(cursor, newest, offered, snapshots)
        return facts._replace(content=_content(newest.settings.templates_dir, self.fingerprint))

    def differs(self, old: str, new: str, snapshots: Snapshots) -> bool:
        return old != new

    def rehearse(self, task: Task, view: View, launcher: Launcher) -> Ending:
        ending = self.foresee(task, view, launcher, judge=True)
        if ending.status == "failed" and launcher.has_rehearsed:
            unless = "the templates would fail, unless the steps before them mend this"
            return Ending("applied", notes=[f"{unless}: {ending.error.removeprefix('failed: ')}"])
        if ending.events:
            launcher.agent.before_writing([])
        return ending

    def foresee(self, task: Task, view: View, launcher: Launcher, *, judge: bool = False) -> Ending:
        """How a run would end. Its events are the files that it would write."""
        try:
            files = self._wanted(task, view, launcher)
            wanted = _ours(task, files)
            if judge:
                timeout = view.settings.hook_timeout
                stale = changeset.judge(wanted, control=launcher.control, timeout=timeout)
            else:
                stale = [(file, why) for file in wanted if (why := file.difference())]
        except AgentError as error:
            return _failure(error, launcher)
        notes = [f"would render {file.target} ({why})" for file, why in stale]
        return Ending(
            "applied", files=_digests(task, files), events=_events(task, stale), notes=notes
        )

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        snapshots, files = launcher.store.snapshots, None
        unjudged = task.cursor.memo.get("unjudged", ())  # A kill came before the validators' word.

        def remember(images: list[Rendered]) -> None:
            _keep_what_is_not_ours(images, task, launcher)
            launcher.agent.before_writing(images)

        try:
            files = self._wanted(task, view, launcher)
            written = changeset.commit(
                _ours(task, files),
                remember=remember,
                control=launcher.control,
                timeout=view.settings.hook_timeout,
                unjudged=bool(unjudged),
            )
        except AgentError as error:
            if not launcher.control.stopping:
                with contextlib.suppress(AgentError):
                    changeset.restore(stored_files(unjudged, snapshots))
            failure = _failure(error, launcher)
            return failure._replace(files=None if files is None else _digests(task, files))
        _log("rendered", written)
        ours = _ours(task, files)
        memo = {
            "marks": _spared(task, "marks") | {f.name: target.mark_on_disk(f.target) for f in ours},
            "contents": _spared(task, "contents") | {f.name: f.content_mark for f in ours},
        }
        kept = snapshots.put({"files": [file.to_json() for file in files]})
        digests, events = _digests(task, files), _events(task, written)
        return Ending("applied", files=digests, kept=kept, memo=memo, events=events)

    def _wanted(self, task: Task, view: View, launcher: Launcher) -> list[Rendered]:
        if task.stored and all(task.stored):
            return stored_files(task.stored, launcher.store.snapshots)
        files = render(view, launcher.control) if self.fingerprint else []
        for warning in (warning for file in files for warning in file.warnings):
            launcher.complaints.say(warning, warning)
        if task.stored:  # An earlier release kept no copy, so only what is unchanged is known.
            known = digests_of(task.cursor.files)
            return [file for file in files if file.digest == known.get(file.name)]
        return files


@dataclass
class Undo(Step):
    """It puts back every file that the templates or cfn-init have replaced since the last good."""

    kind = UNDO

    def rehearse(self, task: Task, view: View, launcher: Launcher) -> Ending:
        return Ending("applied", notes=["would put back the files of the last good version"])

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        try:
            images = stored_files(task.stored or (), launcher.store.snapshots)
            restored = changeset.restore(images, launcher.control)
        except AgentError as error:
            return _failure(error, launcher)._replace(printed={UNDO: mask(str(error))})
        _log("put back", restored)
        return Ending("applied", events=_events(task, restored))


def is_named(settings: Settings) -> bool:
    """A directory that somebody has named must exist."""
    return "templates_dir" in settings.origins


def render(view: View, control: Control | None = None) -> list[Rendered]:
    settings = view.settings
    if not settings.templates_dir:
        return []
    tree.require_trusted_tree(settings.templates_dir)
    return tree.render(
        settings.templates_dir,
        view.document,
        settings.render_root,
        control=control,
        timeout=settings.hook_timeout,
        missing_keys=settings.missing_keys,
        required=is_named(settings),
    )


def stored_files(names: Sequence[str], snapshots: Snapshots) -> list[Rendered]:
    found: list[Rendered] = []
    for name in names:
        if (stored := snapshots.get(name, hold=False)) is None:
            raise TemplateError("the stored copy of the last good files is lost")
        found += map(Rendered.from_json, stored["files"])
    return found


def drift_of(cursor: Cursor, root: Path, boot: str) -> dict[str, Drift]:
    """The rendered files that something else has changed. A boot may empty their places."""
    found: dict[str, Drift] = {}
    marks, contents = cursor.memo.get("marks", {}), cursor.memo.get("contents", {})
    for name, rendered in digests_of(cursor.files).items():
        path = root / name[1:]
        mark, content, could_be = _on_disk(path, version_of(path))
        if mark == marks.get(name) or (name not in marks and rendered in could_be):
            continue
        if mark != target.ABSENT:
            is_same = content == contents.get(name) or rendered in could_be
            found[name] = "access" if is_same else "content"
        elif cursor.boot == boot:
            found[name] = "deleted"
    return found


@functools.lru_cache(maxsize=10_000)
def _on_disk(path: Path, _version: object) -> tuple[str, str, frozenset[str]]:
    """Its two marks, and each digest that it can have been rendered with, for state without any."""
    found, data = target.status(path), target.content(path)
    if found and data is not None:
        access = stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid
        stated = itertools.product(*((None, value) for value in access))
        files = [Rendered("", path, data, Attributes(m, u, g)) for m, u, g in stated]
    else:
        files = [] if found else [Rendered("", path, None)]
    marks = target.mark_on_disk(path), target.content_mark_on_disk(path)
    return *marks, frozenset(file.digest for file in files)


@functools.lru_cache(maxsize=2)
def _content(directory: Path | None, fingerprint: str) -> str:
    """A digest of the tree, which is the same wherever and whenever its files were written."""
    if not (directory and fingerprint):
        return ""
    files = ((path, target.content(path)) for path in sorted(directory.rglob("*")))
    return digest(
        [[str(p.relative_to(directory)), digest_bytes(data)] for p, data in files if data]
    )


def _keep_what_is_not_ours(images: Sequence[Rendered], task: Task, launcher: Launcher) -> None:
    """A hand edit, or a file that was there before the first run, exists nowhere else."""
    for image in images:
        is_foreign = image.name not in task.cursor.files or image.name in task.changed_files
        if is_foreign and image.content and image.kind == stat.S_IFREG:
            place = launcher.store.keep_replaced(image.name, image.content)
            log.info("what %s held is kept in %s", image.target, place)


def _digests(task: Task, files: Sequence[Rendered]) -> dict[str, str]:
    rendered = {file.name: file.digest for file in files}
    return digests_of(task.cursor.files) if task.stored else rendered


def _ours(task: Task, files: Sequence[Rendered]) -> list[Rendered]:
    """A file that keeps drifting is left alone only until there is something new to write."""
    last = digests_of(task.cursor.files)
    return [f for f in files if f.name not in task.spared or f.digest != last.get(f.name)]


def _spared(task: Task, marks: str) -> dict[str, str]:
    return {n: mark for n, mark in task.cursor.memo.get(marks, {}).items() if n in task.spared}


def _events(task: Task, changes: Changes) -> list[list[str]]:
    return [[f"file {file.name}", task.reason, why] for file, why in changes]


def _log(verb: str, changes: Changes) -> None:
    for file, why in changes:
        log.info("%s %s (%s)", verb, file.target, why)


def _failure(error: AgentError, launcher: Launcher) -> Ending:
    if launcher.control.stopping:
        return Ending("interrupted", "were cut short with the agent")
    text, notes = mask(f"failed: {error}"), [f"the templates would fail: {error}"]
    return Ending("failed", text, code=error.exit_code, printed={TEMPLATES: text}, notes=notes)
