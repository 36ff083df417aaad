"""Reading tar and zip archives as one kind of list, within the limits."""

from __future__ import annotations

import bz2
import contextlib
import functools
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from collectagent.cfn_init.accounts import group_named, user_named
from collectagent.cfn_init.downloads import PIECE
from collectagent.cfn_init.outcome import InitError

MOST_MEMBERS = 250_000
MOST_BYTES = 64 * 1024**3  # Unpacked.

_LONGEST_LINK = 4096
_MADE_ON_UNIX = 3
_LONE: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open}
# zipfile raises RuntimeError for a password, and for a compression that it does not know.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, OverflowError, RuntimeError, MemoryError),
)


class Member(NamedTuple):
    name: str
    kind: str  # file, directory, symlink, hardlink or special.
    size: int
    open: Callable[[], Any]
    target: str = ""
    mode: int | None = None
    owner: tuple[int, int] | None = None
    modified: float | None = None


@contextlib.contextmanager
def members_of(file: IO[bytes], name: str, pause: Callable[[], None]) -> Iterator[list[Member]]:
    """The content decides the type. `pause` is called now and then, and may raise."""
    try:
        with contextlib.ExitStack() as stack:
            yield _within_limits(_members(file, name, stack, pause), pause)
    except _DAMAGE as error:
        raise InitError(f"the archive is damaged, or cannot be read here ({error})") from None


def _members(
    file: IO[bytes], name: str, stack: contextlib.ExitStack, pause: Callable[[], None]
) -> Iterable[Member]:
    with contextlib.suppress(tarfile.ReadError):
        return _in_tar(stack.enter_context(tarfile.open(fileobj=file, encoding="utf-8")))
    if zipfile.is_zipfile(file):
        return _in_zip(stack.enter_context(zipfile.ZipFile(file)))
    stem, suffix = os.path.splitext(name)
    if suffix in _LONE and not stem.endswith(".tar"):
        return [_lone(file, stem, _LONE[suffix], pause)]
    raise InitError("it is neither a zip nor a tar archive (plain, gzip, bzip2 or xz)")


def _within_limits(members: Iterable[Member], pause: Callable[[], None]) -> list[Member]:
    found, size = [], 0
    for member in members:
        pause()
        found.append(member)
        size += max(member.size, 0)
        if len(found) > MOST_MEMBERS:
            raise InitError(f"the archive has more than the limit of {MOST_MEMBERS:,} entries")
        if size > MOST_BYTES:
            raise InitError(f"unpacked, it is larger than the limit of {MOST_BYTES >> 30} GiB")
    return found


def _in_tar(tar: tarfile.TarFile) -> Iterator[Member]:
    user, group = functools.cache(user_named), functools.cache(group_named)
    for info in tar:
        kinds = {"file": info.isreg(), "directory": info.isdir()}
        kinds |= {"symlink": info.issym(), "hardlink": info.islnk()}
        kind = next((kind for kind, fits in kinds.items() if fits), "special")
        named_user, named_group = user(info.uname), group(info.gname)  # Names beat ids, as in tar.
        owner = (
            named_user[2] if named_user else info.uid,
            named_group[2] if named_group else info.gid,
        )
        opener, mode = functools.partial(tar.extractfile, info), stat.S_IMODE(info.mode)
        yield Member(info.name, kind, info.size, opener, info.linkname, mode, owner, info.mtime)
    if tar.fileobj:
        tar.fileobj.read(4 * PIECE)  # The checksum of a compressed one is at its very end.


def _in_zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        from_unix = info.create_system == _MADE_ON_UNIX
        mode = info.external_attr >> 16 if from_unix else 0
        name = info.filename if from_unix else info.filename.replace("\\", "/")
        opener = functools.partial(archive.open, info)
        member = Member(name, "file", info.file_size, opener, mode=stat.S_IMODE(mode) or None)
        if stat.S_ISLNK(mode):
            with opener() as link:
                member = member._replace(
                    kind="symlink", target=link.read(_LONGEST_LINK).decode(errors="surrogateescape")
                )
        yield member._replace(kind="directory") if name.endswith("/") else member


def _lone(
    file: IO[bytes], name: str, decompress: Callable[[IO[bytes]], Any], pause: Callable[[], None]
) -> Member:
    def opener() -> Any:
        file.seek(0)
        return decompress(file)

    size = 0
    with opener() as data:
        while size <= MOST_BYTES and (piece := data.read(PIECE)):
            pause()
            size += len(piece)
    return Member(name, "file", size, opener)
