"""Running validators: on a staged copy before any write, and on the real paths after it.

Every file here has a resolved target.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from collectagent.errors import TemplateError
from collectagent.system import files, process
from collectagent.system.control import Control
from collectagent.system.output import Output
from collectagent.templates import target
from collectagent.templates.rendered import Rendered

_LAST_WORDS = 2000


def judge_staged(
    wanted: Sequence[Rendered], stale: Sequence[Rendered], control: Control, timeout: float
) -> None:
    """Run each validator that has `%s` on a copy of the file system that holds the new set."""
    judged = [file for file in wanted if _has_validator(file) and _takes_path(file)]
    if not judged:
        return
    with contextlib.ExitStack() as stack:
        with judged[0].failing_to("stage a copy in"), files.naming(files.temporary_directory()):
            copy = stack.enter_context(_staged_copy([*judged, *stale], control))
        for file in judged:
            refusal = _refusal(file, _inside(copy, file.target), control, timeout)
            outside = re.sub(rf"{re.escape(str(copy))}\S*", "", refusal)
            if refusal and not _has_read_old_files(file, outside, stale):
                raise TemplateError(refusal.replace(str(copy), ""))


def judge_live(
    wanted: Sequence[Rendered], written: Sequence[Rendered], control: Control, timeout: float
) -> None:
    """Run the validators on the real paths, where an absolute include finds the new set too."""
    for file in filter(_has_validator, wanted):
        is_judged = _takes_path(file) and written == [file]
        if not is_judged and (refusal := _refusal(file, file.target, control, timeout)):
            raise TemplateError(refusal)


def _has_validator(file: Rendered) -> bool:
    """A file that is to be absent has no candidate, but its absence can be judged."""
    return bool(file.attributes.validate) and not (file.content is None and _takes_path(file))


def _takes_path(file: Rendered) -> bool:
    return any("%s" in word for word in file.attributes.validate)


def _refusal(file: Rendered, path: Path, control: Control, timeout: float) -> str:
    argv = [word.replace("%s", str(path)) for word in file.attributes.validate]
    said = Output(keep=_LAST_WORDS)
    result = process.run(process.Command(argv, cwd=Path("/"), timeout=timeout), said, said, control)
    if not result.problem:
        return ""
    words = said.masked.strip()
    return f"template {file.name}: its validator {argv[0]} {result.problem}{words and ': '}{words}"


def _has_read_old_files(file: Rendered, refusal: str, stale: Sequence[Rendered]) -> bool:
    """An absolute path leads out of the copy. Then only the real paths can give a verdict."""
    text = os.fsdecode(file.content or b"")
    others = (other.target for other in stale if other is not file)
    return any(
        str(path) in refusal or str(path) in text or f"{path.parent}/*" in text for path in others
    )


@contextlib.contextmanager
def _staged_copy(candidates: Sequence[Rendered], control: Control) -> Iterator[Path]:
    """Copy the directories that lead to the candidates. All else in them links to the real thing.

    It lies outside the tree that services read, so what a kill leaves of it is never live.
    """
    by_path = {file.target: file for file in candidates}
    directories = {parent for path in by_path for parent in path.parents}
    directories |= {f.target for f in candidates if f.is_directory and f.content is not None}
    with files.scratch_directory() as private:
        copy = private / "root"
        for directory in sorted(directories):
            _inside(copy, directory).mkdir(0o755)
            for entry in _entries(directory):
                if entry not in by_path and entry not in directories:
                    real = _leads_to(entry)
                    is_copied = real in by_path or real in directories
                    _inside(copy, entry).symlink_to(_inside(copy, real) if is_copied else entry)
        for path, file in by_path.items():
            if path not in directories:
                file.make_at(_inside(copy, path), control, durable=False)
        for directory in directories:
            _guard_alike(directory, _inside(copy, directory))
        private.chmod(0o711)  # A validator may give up root.
        yield copy


def _entries(directory: Path) -> list[Path]:
    try:
        return [] if directory.is_symlink() else list(directory.iterdir())
    except OSError:
        return []


def _leads_to(entry: Path) -> Path:
    try:
        return Path(os.path.realpath(entry)) if entry.is_symlink() else entry
    except OSError:  # It has just been removed.
        return entry


def _guard_alike(directory: Path, copy: Path) -> None:
    """Whoever can reach the real files can reach their copies, and nobody else."""
    if found := target.status(directory):
        with contextlib.suppress(PermissionError):
            os.chown(copy, found.st_uid, found.st_gid)
        with contextlib.suppress(OSError):  # Its file system may have no ACLs.
            shutil.copystat(directory, copy)
        copy.chmod(stat.S_IMODE(found.st_mode) | stat.S_IRWXU)


def _inside(copy: Path, path: Path) -> Path:
    return copy / path.relative_to("/")
