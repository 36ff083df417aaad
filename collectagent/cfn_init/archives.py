"""Reading tar and zip archives as one kind of list, within the limits."""

from __future__ import annotations

import bz2
import contextlib
import functools
import gzip
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from collectagent.cfn_init.accounts import group_named, user_named
from collectagent.cfn_init.model import PIECE, InitError

HARD_LINK = -1
MOST_MEMBERS = 250_000
MOST_BYTES = 64 * 1024**3  # Unpacked.

_LONGEST_LINK = 4096
_MADE_ON_UNIX = 3
_IN_UTF8 = 0x800
_KINDS = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK, tarfile.LNKTYPE: HARD_LINK}
_LONE: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open}
# zipfile raises RuntimeError for a password, and for a compression that it does not know.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, OverflowError, RuntimeError, MemoryError),
)


class Member(NamedTuple):
    name: str
    kind: int  # As in st_mode, or HARD_LINK. It is 0 for a device or a pipe.
    size: int
    open: Callable[[], Any]
    target: str = ""
    mode: int | None = None
    owner: tuple[int, int] | None = None
    modified: int | None = None  # In nanoseconds.


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        """tarfile takes a damaged or a missing header for the archive's end."""
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(error) from None


@contextlib.contextmanager
def members_of(file: IO[bytes], name: str, pause: Callable[[], None]) -> Iterator[list[Member]]:
    """The content decides the type. `pause` is called now and then, and may raise."""
    try:
        yield _within_limits(_members(file, name, pause), pause)
    except _DAMAGE as error:
        raise InitError(f"the archive is damaged, or cannot be read here ({error})") from None


def _members(file: IO[bytes], name: str, pause: Callable[[], None]) -> Iterable[Member]:
    """The readers hold nothing but the file, so they need no closing."""
    stem, suffix = os.path.splitext(name)
    may_be_lone = suffix in _LONE and not stem.endswith(".tar")
    with contextlib.suppress(tarfile.ReadError):
        tar = tarfile.open(fileobj=file, encoding="utf-8", tarinfo=_Header)  # noqa: SIM115
        # A disk's image begins with zeros, as an empty tar does.
        if tar.next() or not may_be_lone:
            return _in_tar(tar)
    if zipfile.is_zipfile(file):
        return _in_zip(zipfile.ZipFile(file))
    if may_be_lone:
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
        kind = stat.S_IFREG if info.isreg() else _KINDS.get(info.type, 0)
        by_user, by_group = user(info.uname), group(info.gname)  # Names beat ids, as in tar.
        owner = by_user[2] if by_user else info.uid, by_group[2] if by_group else info.gid
        opener, mode = functools.partial(tar.extractfile, info), stat.S_IMODE(info.mode)
        modified, size = int(info.mtime * 10**9), info.size
        yield Member(info.name, kind, size, opener, info.linkname, mode, owner, modified)
    # The end is a second block of zeros, and the checksum of a compressed one comes after that.
    if tar.fileobj and any(tar.fileobj.read(4 * PIECE)[: tarfile.BLOCKSIZE]):
        raise tarfile.ReadError("a header is blank")


def _in_zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        from_unix = info.create_system == _MADE_ON_UNIX
        mode = info.external_attr >> 16 if from_unix else 0
        name = _name_of(info) if from_unix else _name_of(info).replace("\\", "/")
        opener = functools.partial(archive.open, info)
        kind, target = stat.S_IFDIR if name.endswith("/") else stat.S_IFREG, b""
        if stat.S_ISLNK(mode):
            with opener() as link:
                kind, target = stat.S_IFLNK, link.read(_LONGEST_LINK)
        leads_to = target.decode(errors="surrogateescape")
        yield Member(name, kind, info.file_size, opener, leads_to, mode & 0o777 or None)


def _name_of(info: zipfile.ZipInfo) -> str:
    """zipfile reads a name as code page 437 unless it is flagged, which macOS, for one, omits."""
    if info.flag_bits & _IN_UTF8:
        return info.filename
    written = info.orig_filename.encode("cp437")
    # An extra field may give the name in UTF-8, after a checksum of the written one.
    mark = re.escape(b"\1" + zlib.crc32(written).to_bytes(4, "little"))
    if field := re.search(b"up(..)" + mark + b"(.*)", info.extra, re.DOTALL):
        written = field[2][: int.from_bytes(field[1], "little") - 5] or written
    with contextlib.suppress(UnicodeDecodeError):
        return written.decode()
    return os.fsdecode(written) if info.create_system == _MADE_ON_UNIX else info.filename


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
    return Member(name, stat.S_IFREG, size, opener)
