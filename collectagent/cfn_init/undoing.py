"""Writes that a rollback can take back, through the change set that templates use."""

from __future__ import annotations

import json
import re
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from collectagent.cfn_init.build import Build, place
from collectagent.cfn_init.memory import DIRECTORY, NOTES
from collectagent.metadata.document import digest
from collectagent.system.log import log
from collectagent.templates import changeset, target
from collectagent.templates.rendered import Rendered

_ONLY_ACCESS = re.compile(r"((mode|owner|group) \d+ to \d+(, )?)+")


def announce(build: Build, item: str, verb: str, stale: Sequence[Rendered]) -> bool:
    """Record a change, and return whether to make it. A mode or an owner restarts nothing."""
    if build.dry:
        changeset.judge(stale)
    for file in stale:
        if not _ONLY_ACCESS.fullmatch(why := file.difference()):
            return build.change(item, verb, f"{file.name}: {why}".removeprefix(f"{item}: "))
    return bool(stale) and build.record(item, "adjust", "an owner or a mode differs")


def write(build: Build, files: Sequence[Rendered], *, durable: bool = True) -> list[Rendered]:
    """Write all of them or none, and return the images of what was there."""
    images: list[Rendered] = []

    def note(found: list[Rendered]) -> None:
        images.extend(found)
        if build.remember:
            build.remember([*found, *_trigger_note(build)])

    changeset.commit(files, remember=note, control=build.control, keep=build.keep, durable=durable)
    return images


def _trigger_note(build: Build) -> list[Rendered]:
    """To put this item back is a change too, for the services that the last good Init has."""
    if build.trigger not in build.changed:
        return []
    path = place(f"{NOTES}/{digest(build.trigger)[:16]}.trigger")
    return [Rendered(str(path), path, json.dumps(build.trigger).encode())]


def shelf(path: Path, kind: str) -> Path:
    """Name a private place for the old content of a path, and say so in the log."""
    found = place(f"{DIRECTORY}/replaced/{digest([str(path), kind])[:8]}") / path.name
    log.info("the old %s %s is kept as %s", kind, path, found)
    return found


def clear_away(build: Build, directory: Path) -> None:
    """Remove it, but save its files, since a program may have put its data there."""
    kinds = {path: target.kind(path) or 0 for path in (directory, *directory.rglob("*"))}
    gone = [Rendered(str(path), path, None, kind=kind) for path, kind in kinds.items()]
    changeset.judge(gone)
    saved = shelf(directory, "directory")
    for path in (path for path, kind in kinds.items() if kind == stat.S_IFREG):
        (copy := saved / path.relative_to(directory)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    write(build, gone)
