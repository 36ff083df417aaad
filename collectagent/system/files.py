"""The one atomic write, and bounded reads."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from collectagent.metadata.document import MAX_BYTES

PARTIAL_PREFIX = ".collectagent-partial-"
_LEFTOVER = re.compile(
    r"^[.#]|~$|;|\.(dpkg-|ucf-|save\.)|\.(bak|orig|rej|sw[op]|tmp|old|save|disabled|pyc"
    r"|rpm(new|save|orig)|pac(new|save)|apk-new)$",
    re.IGNORECASE,
)


def write_atomically(
    path: Path,
    data: bytes | Iterable[bytes],
    mode: int = 0o600,
    owner: tuple[int, int] = (-1, -1),
) -> None:
    """After a crash the file is whole, old or new, and was never more open than `mode`.

    `data` may come in chunks. Whatever their source raises is passed on as it is.
    """
    with partial_beside(path) as (partial, file):
        for chunk in [data] if isinstance(data, (bytes, bytearray, memoryview)) else data:
            with _naming(path):
                _write_all(file, chunk)
        with _naming(path):
            if owner != (-1, -1):
                os.fchown(file, *owner)
            os.fchmod(file, mode)
            os.fsync(file)
            os.replace(partial, path)
    _sync_directory(path.parent)


@contextlib.contextmanager
def partial_beside(path: Path) -> Iterator[tuple[Path, int]]:
    """A new private file and its descriptor. It is removed, unless it has been renamed."""
    _remove_abandoned(path.parent)
    partial = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{os.urandom(8).hex()}")
    with _naming(path):
        file = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        yield partial, file
    finally:
        os.close(file)
        if os.path.lexists(partial):
            with contextlib.suppress(OSError):
                partial.unlink()


def remove_durably(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
        _sync_directory(path.parent)


def make_directory(path: Path, mode: int = 0o700) -> None:
    """Like `mkdir -p`, but no umask leaves a parent open to other users' writes."""
    if not path.is_dir():
        make_directory(path.parent, 0o755)
        path.mkdir(mode, exist_ok=True)
        _sync_directory(path.parent)


def read_bounded(path: Path) -> bytes:
    """At most one byte more than a document may have, so that its parser refuses the rest."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(min(size or MAX_BYTES, MAX_BYTES) + 1)


def version_of(path: Path | str) -> tuple[int, ...] | None:
    """Changes when the file does, and costs no read."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def is_leftover(name: str) -> bool:
    """What editors and package managers leave beside the files that they change."""
    return bool(_LEFTOVER.search(name))


def explain(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """An error names the file that was meant, not a descriptor or a temporary name."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _write_all(file: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]


def _remove_abandoned(directory: Path) -> None:
    """What writers left when they were killed. It may hold secrets, and nothing else removes it."""
    with contextlib.suppress(OSError):
        for name in os.listdir(directory):
            if name.startswith(PARTIAL_PREFIX):
                writer = name.removeprefix(PARTIAL_PREFIX).partition("-")[0]
                if writer == str(os.getpid()) or not os.path.exists(f"/proc/{writer}"):
                    os.unlink(directory / name)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
