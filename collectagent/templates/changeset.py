"""Changing a set of files as one: staged, judged, written down, committed, and undone."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path, PurePath
from typing import NamedTuple

from collectagent.errors import TemplateError
from collectagent.system import files as disk
from collectagent.system.control import Control
from collectagent.system.log import log
from collectagent.templates import target, validators
from collectagent.templates.rendered import Rendered

Changes = list[tuple[Rendered, str]]  # Files as the caller gave them, each with its difference.


class _Plan(NamedTuple):
    wanted: list[Rendered]  # These and the stale have resolved targets.
    stale: list[Rendered]
    changes: Changes


def commit(
    files: Sequence[Rendered],
    *,
    remember: Callable[[list[Rendered]], None],
    control: Control | None = None,
    timeout: float = math.inf,
    unjudged: bool = False,
    keep: Path | None = None,
    durable: bool = True,
) -> Changes:
    """Make the disk hold all of `files`, or raise TemplateError and leave it as it was.

    Before the first write, `remember` gets an image of all that will be touched. `timeout` bounds
    each validator. `unjudged` says that an earlier commit may have died before its verdict.
    Images hold their bytes in the directory `keep`, if there is one. Unless the commit is
    `durable`, files are not synced, and the next commit mends what a power cut has left of them.
    """
    control = control or Control()
    plan = _plan(files, control)
    _sweep(plan.wanted)
    if not plan.stale:
        if unjudged:
            validators.judge_live(plan.wanted, [], control, timeout)
        return []
    validators.judge_staged(plan.wanted, plan.stale, control, timeout)
    with contextlib.ExitStack() as undoing:
        with _staged(plan.stale, control, durable) as staged:
            images = _images(plan.stale, keep, control)
            remember(images)
            undoing.enter_context(_undone_on_failure(images, control))
            for file in _in_the_way(plan.stale):
                control.beat()
                _remove(file)
            for file in plan.stale:
                control.beat()
                _put(file, staged, durable)
        validators.judge_live(plan.wanted, [] if unjudged else plan.stale, control, timeout)
    for file, why in plan.changes:
        if file.secret and why == "new":
            log.info("%s holds a secret and has no stated mode: it is closed to others", file.name)
    return plan.changes


@contextlib.contextmanager
def _undone_on_failure(images: Sequence[Rendered], control: Control) -> Iterator[None]:
    try:
        yield
    except BaseException as cause:
        try:
            restore(images, control)
        except TemplateError as error:
            raise TemplateError(f"{cause}; and not every file went back: {error}") from None
        raise


def judge(
    files: Sequence[Rendered], *, control: Control | None = None, timeout: float = math.inf
) -> Changes:
    """Say what `commit` would write, or raise as it would before its first write."""
    control = control or Control()
    plan = _plan(files, control)
    if plan.stale:
        validators.judge_staged(plan.wanted, plan.stale, control, timeout)
    return plan.changes


def restore(images: Sequence[Rendered], control: Control | None = None) -> Changes:
    """Put images back. Of several of one path, the first counts.

    If one fails the others still go back, and then TemplateError names the failure.
    It does not stop half-way when the agent is told to.
    """
    named = {image.target for image in images}
    first = {_place_of(image, named): image for image in reversed(images)}
    ordered = [first[path] for path in sorted(first, key=lambda path: path.parts)]
    done: dict[Path, str] = {}
    failures = []
    _sweep(ordered)
    for step, batch in ((_clear_for, ordered[::-1]), (_put_back, ordered)):
        for image in batch:
            if control:
                control.beat()
            # Below what is a link or a file just now, its path would lead to something else.
            above = (parent for parent in image.target.parents if parent in named)
            if all(target.kind(parent) in (stat.S_IFDIR, None) for parent in above):
                try:
                    with image.failing_to("put back"):
                        resolved = image.resolved()
                    if why := step(resolved):
                        done.setdefault(image.target, why)
                except TemplateError as error:
                    failures.append(error)
    if failures:
        raise failures[0]
    return [(image, done[image.target]) for image in ordered if image.target in done]


def _place_of(image: Rendered, named: Set[Path]) -> Path:
    """Tell two names of one file for the same, unless a link on the way is itself to go back."""
    if named.isdisjoint(image.target.parents):
        with contextlib.suppress(OSError, TemplateError):
            return image.resolved().target
    return image.target


def _clear_for(image: Rendered) -> str:
    if not _in_the_way([image]):
        return ""
    why = image.difference()
    return why if _remove(image, displace=image.content is not None) else ""


def _put_back(image: Rendered) -> str:
    with image.failing_to("read"):
        why = "" if image.content is None else image.difference()
    if why:
        with _staged([image], Control(), durable=True) as staged:
            _put(image, staged, durable=True)
    return why


def _plan(files: Sequence[Rendered], control: Control) -> _Plan:
    """Find what is stale, and refuse whatever could not be written."""
    wanted: dict[Path, Rendered] = {}
    stale: dict[Path, Rendered] = {}
    differences = {}
    reachable: set[Path] = set()
    for given in sorted(files, key=lambda file: file.target.parts):
        control.beat()
        with given.failing_to("write"):
            file = given.resolved(replaced=stale)
            other = wanted.setdefault(file.target, file)
            if other is not file and other.digest != file.digest:
                raise TemplateError(f"template {other.name} also leads to {file.target}: keep one")
            is_new = file.content is not None and target.missing_parents(file.target)
            if is_new and given.target.parent not in reachable:
                _require_way(given, file, stale)
                reachable.add(given.target.parent)
            if other is file and (why := "new" if is_new else file.difference()):
                stale[file.target], differences[given.target] = file, why
    mounts = target.mount_points()
    for file in stale.values():
        control.beat()
        with file.failing_to("write"):
            _require_no_directory(file, stale)
            _require_writable(file, mounts)
    changes = [(file, differences[file.target]) for file in files if file.target in differences]
    outermost_first = sorted(stale.values(), key=lambda file: file.target.parts)
    return _Plan(list(wanted.values()), outermost_first, changes)


def _require_way(given: Rendered, file: Rendered, stale: Mapping[Path, Rendered]) -> None:
    """Refuse a file whose missing parents cannot be made."""
    nearest = next(filter(os.path.lexists, given.target.absolute().parents))
    if not nearest.exists() and nearest not in stale:
        raise TemplateError(f"{nearest} is in the way, and leads nowhere: mend the link")
    for parent in target.missing_parents(file.target):
        if parent not in stale and _found(parent):
            raise TemplateError(f"{parent} is in the way, and is no directory: remove it")
        if (other := stale.get(parent)) and other.content is not None and not other.is_directory:
            raise TemplateError(f"{other.name} is to be no directory: keep one of the two")


def _require_no_directory(file: Rendered, stale: Mapping[Path, Rendered]) -> None:
    """A directory gives way only if it holds something, and the set removes all of that."""
    if not file.is_directory and _found(file.target) == stat.S_IFDIR:
        inside = [stale.get(entry) for entry in file.target.rglob("*")]
        if not inside or not all(other and other.content is None for other in inside):
            raise TemplateError(f"{file.target} is a directory: remove it, or rename the template")


def _require_writable(file: Rendered, mounts: Container[Path]) -> None:
    path, kind = file.target, _found(file.target)
    if not kind or (kind == stat.S_IFDIR and file.is_directory):
        return
    overwrites = file.in_place and file.content is not None
    if path in mounts and file.content is None:
        raise TemplateError(f"{path} is a mount point, which cannot be removed: allow it empty")
    if path in mounts and not overwrites:
        raise TemplateError(
            f"{path} is a mount point, which cannot be replaced: "
            "put `write: in-place` in the template's control file"
        )
    if overwrites and kind != stat.S_IFREG:
        raise TemplateError(f"{path} is not a regular file, so it cannot be written in place")
    # What root may not write, it may not replace either.
    locked = kind == stat.S_IFREG and not os.access(path, os.W_OK)
    if locked and (overwrites or os.geteuid() == 0):
        raise TemplateError(f"{path} is read-only: look at its mode, `lsattr` and its mount")
    if not overwrites and not os.access(path.parent, os.W_OK):
        raise TemplateError(f"{path.parent} is read-only: look at its mode, `lsattr` and its mount")


def _found(path: Path) -> int | None:
    """Give the kind of what is at a resolved path. Below a link that is to go, there is nothing."""
    kind = target.kind(path)
    return None if not kind or target.missing_parents(path) else kind


def _sweep(files: Iterable[Rendered]) -> None:
    one_in_each = {os.path.dirname(file.target): file.target for file in files}
    places = {parent for path in one_in_each.values() for parent in path.parents}
    for directory in (*places, disk.temporary_directory()):
        disk.remove_abandoned(directory)


@contextlib.contextmanager
def _staged(
    stale: Sequence[Rendered], control: Control, durable: bool
) -> Iterator[dict[Path, Path]]:
    """Make each new file on its target's file system, and yield where it lies, by its target.

    They lie under meaningless names in hidden directories, so that no `conf.d/*` includes one.
    """
    staged: dict[Path, Path] = {}
    stages: dict[Path, Path] = {}
    made: dict[tuple[Path, int], Path] = {}
    with contextlib.ExitStack() as stack:
        for file in stale:
            control.beat()
            overwrites = file.in_place and _found(file.target) == file.kind == stat.S_IFREG
            if file.content is None or file.is_directory or overwrites:
                continue
            outermost = [*target.missing_parents(file.target), file.target][0]
            with file.failing_to("write"), disk.naming(file.target):
                if outermost.parent not in stages:
                    stages[outermost.parent] = stack.enter_context(_stage_beside(outermost))
                staged[file.target] = stages[outermost.parent] / str(len(staged))
                # Those with one source are an archive's hard links.
                key = file.source or file.target, outermost.parent.stat().st_dev
                first = made.setdefault(key, staged[file.target])
                with target.pinned(staged[file.target]) as here:
                    if first == staged[file.target]:
                        file.make_at(here, control, durable=durable)
                    else:
                        with target.pinned(first) as twin:
                            os.link(twin, here, follow_symlinks=False)
        yield staged


@contextlib.contextmanager
def _stage_beside(path: Path) -> Iterator[Path]:
    with disk.partial_name(path) as stage:
        with target.pinned(stage) as here:
            here.mkdir(0o700)
        yield stage


def _images(stale: Sequence[Rendered], keep: Path | None, control: Control) -> list[Rendered]:
    images: dict[Path, Rendered] = {}
    for file in stale:
        control.beat()
        missing = target.missing_parents(file.target)
        for directory in (directory for directory in missing if directory not in images):
            name = target.name_above(PurePath(file.name), file.target, directory)
            images[directory] = Rendered(name, directory, None, kind=stat.S_IFDIR)
        absent = Rendered(file.name, file.target, None, kind=file.kind)
        images[file.target] = absent if missing else file.as_found(keep)
    if keep and any(image.source for image in images.values()):
        disk.sync_directory(keep)
    return list(images.values())


def _in_the_way(stale: Sequence[Rendered]) -> list[Rendered]:
    """List, from the innermost, those at whose place is something that no rename can replace."""
    return [
        file
        for file in reversed(stale)
        if (kind := _found(file.target))
        and (file.content is None or file.is_directory != (kind == stat.S_IFDIR))
    ]


def _remove(file: Rendered, *, displace: bool = False) -> bool:
    """Say whether it is gone. A directory with others' files in it stays, or is moved aside."""
    with file.failing_to("remove"), target.pinned(file.target) as here:
        try:
            (here.rmdir if target.kind(here) == stat.S_IFDIR else here.unlink)()
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            if not displace:
                return False
            aside = f".{here.name[:50]}.displaced-{os.urandom(4).hex()}"
            here.rename(here.with_name(aside))
            log.warning("%s held files of others, and is now %s", file.name, aside)
        disk.sync_directory(here.parent)
    return True


def _put(file: Rendered, staged: Mapping[Path, Path], durable: bool) -> None:
    if file.content is None:
        return
    path = file.target
    with file.failing_to("write"):
        target.make_parents(path, PurePath(file.name), file.attributes.owner)
        mode, owner = file.access()
        if path in staged:
            with target.pinned(path) as here, target.pinned(staged[path]) as ready:
                os.replace(ready, here)
                if durable:
                    disk.sync_directory(here.parent)
        elif file.is_directory:
            with target.pinned(path) as here:
                disk.make_directory(here)
            with target.opened(path, os.O_RDONLY | os.O_DIRECTORY) as directory:
                disk.set_access(directory, mode, owner, file.extended)
        else:
            disk.write_in_place(path, b"".join(file.pieces()), mode, owner, file.extended)
