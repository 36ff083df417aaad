"""Finding out, before any file is written, whether each can be written and is fit to go live."""

from __future__ import annotations

import contextlib
import math
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import trial_copy
from collectagent.system.output import Output
from collectagent.templates import target
from collectagent.templates.error import TemplateError
from collectagent.templates.rendered import Rendered

_LAST_WORDS = 2000


def vet(
    files: Iterable[Rendered],
    *,
    control: Control | None = None,
    timeout: float = math.inf,
    preview: bool = False,
) -> None:
    """Raise for the first file that would fail. `timeout` bounds each validator.

    A file that is already as it should be is no candidate. Its validator may read other files,
    and would then refuse the very change that mends them. A `preview` makes a candidate only
    where there is a validator to read it.
    """
    mounts = target.mount_points()
    claimed: dict[Path, Rendered] = {}
    for file in files:
        with file.failing_to("write"):
            path = _real_destination(file)
            other = claimed.setdefault(path, file)
            if other.digest != file.digest and (other.in_place or file.in_place):
                raise TemplateError(f"template {other.name} also leads to {path}: keep one")
            if file.difference():
                _require_writable(file, path, path in mounts)
                if file.attributes.validate or not preview:
                    _try_out(file, path, control or Control(), timeout)


def _real_destination(file: Rendered) -> Path:
    path = file.destination()
    nearest = next(filter(os.path.lexists, path.absolute().parents))
    if file.content is not None and not nearest.is_dir():
        raise TemplateError(f"{nearest} is in the way, and is no directory: remove it")
    return Path(os.path.realpath(path.parent), path.name)


def _require_writable(file: Rendered, path: Path, is_mount: bool) -> None:
    try:
        kind = stat.S_IFMT(path.lstat().st_mode)
    except FileNotFoundError:
        return
    overwrites = file.in_place and file.content is not None
    if kind == stat.S_IFDIR:
        raise TemplateError(f"{path} is a directory: remove it, or rename the template")
    if is_mount and file.content is None:
        raise TemplateError(f"{path} is a mount point, which cannot be removed: allow it empty")
    if is_mount and not overwrites:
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


def _try_out(file: Rendered, path: Path, control: Control, timeout: float) -> None:
    """Making the candidate meets what the write would: a full disk, an owner that is refused."""
    control.beat()
    command = file.attributes.validate
    if file.content is None or file.is_link or (file.in_place and path.exists() and not command):
        return
    with (
        _place(file, path) as beside,
        trial_copy(path, file.content, *file.access(), beside) as candidate,
    ):
        if not command:
            return
        argv = [word.replace("%s", str(candidate)) for word in command]
        said = Output(keep=_LAST_WORDS)
        result = process.run(
            process.Command(argv, cwd=Path("/"), timeout=timeout), said, said, control
        )
    if result.problem:
        words = said.masked.strip().replace(str(candidate), file.name)
        raise TemplateError(f"its validator {command[0]} {result.problem}{words and ': '}{words}")


@contextlib.contextmanager
def _place(file: Rendered, path: Path) -> Iterator[Path]:
    """Beside the target, where relative includes work and the same directories guard it."""
    if file.in_place and path.exists() and not os.access(path.parent, os.W_OK):
        with tempfile.TemporaryDirectory(prefix="collectagent-") as private:
            yield Path(private, path.name)
    else:
        yield next(step for step in (path, *path.parents) if step.parent.exists())
