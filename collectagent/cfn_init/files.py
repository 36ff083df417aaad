"""The section `files`. A file that is as it should be is not touched."""

from __future__ import annotations

import contextlib
import io
import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from collectagent.cfn_init import undoing
from collectagent.cfn_init.accounts import group_named, user_named
from collectagent.cfn_init.build import Build, native, place
from collectagent.cfn_init.model import File, InitError
from collectagent.errors import TemplateError
from collectagent.system.log import log
from collectagent.templates import target
from collectagent.templates.rendered import Attributes, Rendered

# Below such a directory every file is read or served, a `.bak` too.
_LIVE = re.compile(r".*(\.d|[-_]enabled)|cron.*|manifests|hooks|plugins|collectagent|www|html")


def apply(build: Build) -> None:
    files = build.config.files
    wanted = [(f.source, f.authentication, name) for name, f in files.items() if f.source]
    downloads = build.downloads.ahead(wanted) if wanted else iter(())
    for name, file in files.items():
        with build.item("files", name):
            if file.link:
                _link(build, name, file)
                continue
            with next(downloads)() if file.source else io.BytesIO(file.content or b"") as data:
                _file(build, name, file, data)


def _file(build: Build, name: str, file: File, data: IO[bytes]) -> None:
    path = place(name)
    if build.heat and path.is_symlink():  # Heat's cfn-init writes through one, and AWS's does not.
        path = target.resolve(path, in_place=True)
    old, mode = _what_is_at(path), file.mode
    if mode is None:
        mode = stat.S_IMODE(path.stat().st_mode) if path.is_file() else 0o664 & ~build.umask
    write = "in-place" if old and path in target.mount_points() else "replace"
    attributes = Attributes(mode, *_owner(build, file, path, old), write=write)
    wanted = Rendered(name, path, file.content or b"", attributes)
    if file.context is not None:
        from collectagent.cfn_init import context  # Few files need pystache, which is slow to load.

        wanted = wanted._replace(content=context.render(data, file.context, build.control))
    elif file.source:
        wanted = wanted._replace(source=Path(f"/proc/self/fd/{data.fileno()}"))
    _put(build, wanted, "write")


def _link(build: Build, name: str, file: File) -> None:
    path, leads_to = place(name), native(file.link)
    if leads_to.startswith("/") and place("/") != Path("/"):
        leads_to = str(place(file.link))  # It must not lead out of a stand-in root.
    with contextlib.suppress(OSError):
        if path.samefile(path.parent / leads_to):
            return
    _what_is_at(path)
    attributes = Attributes(None, *_owner(build, file, path, None))
    _put(build, Rendered(name, path, os.fsencode(leads_to), attributes, kind=stat.S_IFLNK), "link")


def _put(build: Build, wanted: Rendered, verb: str) -> None:
    if wanted.resolved().difference() and undoing.announce(build, wanted.name, verb, [wanted]):
        old = undoing.write(build, [wanted])[-1]
        if old.content is not None and ("files", wanted.name) in build.changed and not build.heat:
            _back_up(build, old)


def _back_up(build: Build, old: Rendered) -> None:
    """A program's backup is kept apart too, since some directories have all of theirs run."""
    is_live = any(map(_LIVE.fullmatch, Path(old.name).parent.parts))
    is_apart = is_live or (old.attributes.mode or 0) & 0o111
    backup = undoing.shelf(old.target, "file") if is_apart else Path(f"{old.target}.bak")
    try:
        undoing.write(build, [old._replace(name=f"{old.name}.bak", target=backup)])
    except TemplateError as error:
        log.warning("%s is not kept: %s", backup, error)


def _what_is_at(path: Path) -> os.stat_result | None:
    found = target.status(path, follow=False)
    if found and not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
        kind = "a directory" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise InitError(f"what is there is {kind}: remove it in an earlier config")
    return found


def _owner(build: Build, file: File, path: Path, old: os.stat_result | None) -> tuple[int, int]:
    uid, gid = os.geteuid(), os.getegid()
    if old and build.heat:
        uid, gid = old.st_uid, old.st_gid
    elif path.parent.is_dir() and (parent := path.parent.stat()).st_mode & stat.S_ISGID:
        gid = parent.st_gid
    if os.geteuid() and place("/") != Path("/"):
        return uid, gid  # Somebody's own stand-in root, where nothing can be given away.
    return (
        _id(build, "user", file.owner, user_named, uid),
        _id(build, "group", file.group, group_named, gid),
    )


def _id(
    build: Build, kind: str, name: str, look_up: Callable[[str], Sequence[Any] | None], usual: int
) -> int:
    if found := name and look_up(name):
        return int(found[2])
    if re.fullmatch("[0-9]{1,9}", name):
        return int(name)
    if name and not {("users", name), (f"{kind}s", name)} & build.foreseen:
        if not build.heat:
            raise InitError(f"there is no {kind} {name}: add it under {kind}s")
        log.warning("there is no %s %s, so the file is not given to it", kind, name)
    return usual
