"""The templates as a step: writing their files, noticing drift, and putting old files back."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectagent import templates
from collectagent.config.settings import Settings
from collectagent.errors import AgentError
from collectagent.metadata.document import Document, digest
from collectagent.state.records import Cursor
from collectagent.steps.launcher import Launcher
from collectagent.steps.step import TEMPLATES, Ending, Scene, Step, Task, View, digest_in
from collectagent.system.control import Control
from collectagent.system.log import log, mask
from collectagent.templates import Rendered

MOST_REPAIRS = 3  # Of one file, unless a repair has held for a day.
_REPAIR_HAS_HELD_AFTER = 24 * 3600
_ALWAYS_WRITE = ("boot", "force", "rerun")


@dataclass
class Templates(Step):
    """They may use any path, and a reboot may have emptied the places that they fill.

    Whether a file changes is known only once it is rendered. So they start without a rollout's
    slot, and stand back if they turn out to need one.
    """

    kind = TEMPLATES
    changes_server = False

    directory: Path = Path()

    @classmethod
    def of(cls, settings: Settings) -> Templates | None:
        directory = settings.templates_dir
        if not (directory and (found := templates.fingerprint(directory))):
            return None
        options = [" strict"] * (settings.missing_keys == "fail")
        options += [" kept"] * (settings.on_failure == "rollback")
        fingerprint = f"{found} {settings.render_root}{''.join(options)}"
        return cls(fingerprint=fingerprint, on=("change", "boot"), directory=directory)

    def differs(self, snapshot: str, scene: Scene) -> bool:
        return snapshot != scene.view.snapshot

    def assess(self, cursor: Cursor, scene: Scene) -> Task:
        task, drifted = super().assess(cursor, scene), drifted_files(cursor, scene)
        restoring = bool(scene.state.rejected)
        if not task.reason and restoring != cursor.memo.get("restored", False):
            task = task._replace(reason="rollback" if restoring else "change")
        if not task.reason and any(is_to_be_repaired(name, cursor, scene) for name in drifted):
            task = task._replace(reason="drift")
        return task._replace(
            changed_files=sorted({*drifted, *cursor.attempted_files}),
            disrupts=not task.routine and cursor.memo.get("stood back") == self._input(scene),
        )

    def rehearse(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        try:
            files = self._wanted(scene, launcher)
            timeout = scene.view.settings.hook_timeout
            templates.vet(files, control=launcher.control, timeout=timeout, preview=True)
        except AgentError as error:
            if any(cursor.memo.get("rehearsed") for cursor in scene.state.cursors.values()):
                unless = "the templates would fail, unless the steps before them mend this"
                return Ending("applied", notes=[f"{unless}: {error}"], memo=_mode(scene))
            return _failure(error)
        stale = [(file, why) for file in files if (why := file.difference())]
        if stale:
            launcher.agent.about_to_change()
        notes = [f"would render {file.target} ({why})" for file, why in stale]
        return Ending(
            "applied", files=_versions(files, task, scene), notes=notes, memo=_mode(scene)
        )

    def run(self, task: Task, scene: Scene, launcher: Launcher) -> Ending:
        settings, events = scene.view.settings, []
        keeps = settings.on_failure == "rollback"
        try:
            files = self._wanted(scene, launcher)
            spared = _fought_over(files, task)
            task = task._replace(changed_files=sorted(set(task.changed_files) - spared))
            stale = [(f, why) for f in files if f.name not in spared and (why := f.difference())]
            if stale and not launcher.agent.may_change(task):
                return self._stand_back(task, scene)
            changing = [file for file, _ in stale]
            templates.vet(changing, control=launcher.control, timeout=settings.hook_timeout)
            if stale:
                launcher.agent.about_to_change(_undo(changing, task, scene) if keeps else None)
            for file, why in stale:
                file.write()
                log.info("rendered %s (%s)", file.target, why)
                events.append([f"file {file.name}", task.reason, why])
        except AgentError as error:
            if launcher.control.stopping:
                return Ending("interrupted", "were cut short with the agent")
            # A change that cannot even be rendered must stop at one server too.
            if not launcher.agent.may_change(task):
                return self._stand_back(task, scene)
            launcher.agent.about_to_change()
            return _failure(error)
        versions = _versions(files, task, scene)
        marks = {file.name: scene.mark_of(file.target) for file in files if file.name in versions}
        marks |= {name: task.cursor.memo["marks"][name] for name in spared}
        return Ending(
            "applied",
            files=versions,
            kept={"files": [file.to_json() for file in files]} if keeps else None,
            memo={"marks": marks, "repairs": _repairs(task, versions), **_mode(scene)},
            events=events,
        )

    def preview(self, view: View, control: Control | None) -> str:
        """The `contents` that they would give. Empty if they would fail."""
        try:
            return contents({f.name: f.digest for f in render(self.directory, view, control)})
        except AgentError:
            return ""

    def _wanted(self, scene: Scene, launcher: Launcher) -> list[Rendered]:
        state = scene.state
        if state.rejected and state.good:
            good, overwritten = (_stored(name, scene) for name in (state.good.kept, state.undo))
            return list({**good, **overwritten}.values())
        files = render(self.directory, scene.view, launcher.control)
        for file in files:
            for warning in file.warnings:
                launcher.complaints.say(warning, warning)
        return files

    def _watched_files(self, cursor: Cursor, scene: Scene) -> tuple[dict[str, str], list[str]]:
        return dict(cursor.files), []

    def _stand_back(self, task: Task, scene: Scene) -> Ending:
        return Ending("due", memo={**task.cursor.memo, "stood back": self._input(scene)}, events=())

    def _input(self, scene: Scene) -> str:
        return f"{scene.view.snapshot} {self.fingerprint}"


def render(directory: Path, view: View, control: Control | None = None) -> list[Rendered]:
    templates.require_trusted_tree(directory)
    return templates.render(
        directory,
        view.document,
        view.settings.render_root,
        control=control,
        timeout=view.settings.hook_timeout,
        missing_keys=view.settings.missing_keys,
    )


def drifted_files(cursor: Cursor, scene: Scene) -> list[str]:
    """Those that somebody else has changed or deleted. A boot may empty their places."""
    root, rebooted = scene.view.settings.render_root, cursor.boot != scene.now.boot
    lost = scene.mark_of(Path("/dev/null/none")) if rebooted else None
    found = {name: scene.mark_of(root / name[1:]) for name in cursor.memo.get("marks", {})}
    return [name for name, mark in found.items() if mark not in (cursor.memo["marks"][name], lost)]


def is_to_be_repaired(name: str, cursor: Cursor, scene: Scene) -> bool:
    return scene.view.settings.drift == "repair" and not keeps_drifting(name, cursor)


def keeps_drifting(name: str, cursor: Cursor) -> bool:
    count, _ = cursor.memo.get("repairs", {}).get(name, (0, 0))
    return bool(count >= MOST_REPAIRS)


def _fought_over(files: Sequence[Rendered], task: Task) -> set[str]:
    """To write one of these again, and restart its service, would only go on for ever."""
    cursor = task.cursor
    same = {file.name for file in files if file.digest == digest_in(cursor.files.get(file.name))}
    drifted = () if task.reason in _ALWAYS_WRITE else same.intersection(task.changed_files)
    return {name for name in drifted if keeps_drifting(name, cursor)}


def _versions(files: Sequence[Rendered], task: Task, scene: Scene) -> dict[str, str]:
    """A file that had drifted gets a new one, so that its watchers wake."""
    state, before = scene.state, task.cursor.files
    if state.rejected and state.good:
        if not task.cursor.memo.get("restored"):
            return dict(state.good.files)
        digests = {name: digest_in(version) or "" for name, version in before.items()}
    else:
        digests = {file.name: file.digest for file in files}
    versions = {}
    for name, content in digests.items():
        version = before.get(name, "")
        if digest_in(version) != content:
            version = content
        elif name in task.changed_files:
            version = f"{content}+{int(version.partition('+')[2] or 0) + 1}"
        versions[name] = version
    return versions


def _repairs(task: Task, versions: Mapping[str, str]) -> dict[str, Any]:
    """How often each file has been repaired, and when last. New content starts a new count."""
    repairs = {} if task.reason in ("force", "rerun") else dict(task.cursor.memo.get("repairs", {}))
    for name in () if task.reason in _ALWAYS_WRITE else task.changed_files:
        count, at = repairs.get(name, (0, 0))
        repairs[name] = [count + 1 if time.time() - at < _REPAIR_HAS_HELD_AFTER else 1, time.time()]
    return {
        name: repair
        for name, repair in repairs.items()
        if digest_in(versions.get(name)) == digest_in(task.cursor.files.get(name))
    }


def _undo(files: Sequence[Rendered], task: Task, scene: Scene) -> Document | None:
    """As they were before their first write since the last good version, if that had others."""
    good = scene.state.good
    if not good or scene.state.rejected:
        return None
    known = _stored(scene.state.undo, scene)
    other = (
        f for f in files if f.name not in known and f.digest != digest_in(good.files.get(f.name))
    )
    # Where a boot has emptied a good file, or drift is repaired, the good one is what comes back.
    kept = good.files if good.kept else {}
    repaired = task.changed_files if scene.view.settings.drift == "repair" else ()
    new = [
        image
        for image in (file.as_found() for file in other)
        if image.name not in kept or not (image.content is None or image.name in repaired)
    ]
    return {"files": [image.to_json() for image in (*known.values(), *new)]} if new else None


def contents(versions: Mapping[str, str]) -> str:
    """One digest for a set of rendered files, however often each has been rewritten."""
    return digest({name: digest_in(version) for name, version in versions.items()})


def _stored(snapshot: str, scene: Scene) -> dict[str, Rendered]:
    stored = scene.recall(snapshot) if snapshot else {"files": []}
    if stored is None:
        if scene.state.rejected:
            raise templates.TemplateError("the stored copy of the last good files is lost")
        return {}
    return {file.name: file for file in map(Rendered.from_json, stored["files"])}


def _mode(scene: Scene) -> dict[str, bool]:
    return {"restored": bool(scene.state.rejected)}


def _failure(error: AgentError) -> Ending:
    notes = [f"the templates would fail: {error}"]
    text = mask(f"failed: {error}")
    return Ending("failed", text, code=error.exit_code, printed={TEMPLATES: text}, notes=notes)
