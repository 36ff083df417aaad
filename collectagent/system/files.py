"""The one atomic write, its fallback for a file that cannot be replaced, and bounded reads."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from collectagent.errors import ConfigError
from collectagent.metadata.document import MAX_BYTES
from collectagent.system import groups, xattrs

MOST_SETTINGS = 1024 * 1024  # The size of any file of settings.
PARTIAL_PREFIX = ".collectagent-partial-"
_LEFTOVER = re.compile(
    r"^[.#]|~$|;|\.(dpkg-|ucf-|save\.)|\.(bak|orig|rej|sw[op]|tmp|old|save|disabled|pyc"
    r"|rpm(new|save|orig)|pac(new|save)|apk-new)$",
    re.IGNORECASE,
)
_CROWD, _SWEEP_CROWDED_EVERY = 50, 60
_crowded: dict[Path, float] = {}  # Directories of many files, and when each is next swept.
_in_use: set[str] = set()  # The partial files that this process has not finished with.


def write_atomically(
    path: Path,
    data: bytes,
    mode: int = 0o600,
    owner: tuple[int, int] = (-1, -1),
    *,
    durable: bool = True,
) -> None:
    """After a crash the file is whole, old or new, and was never more open than `mode`.

    The file keeps its ACL, label and other extended attributes.
    If it is not `durable`, nothing is synced, and a power cut may leave it empty.
    """
    with naming(path), partial_name(path) as partial:
        write_staged(partial, [data], mode, owner, xattrs.read(path), durable=durable)
        os.replace(partial, path)
    if durable:
        sync_directory(path.parent)


def append(path: Path, data: bytes, *, durable: bool) -> None:
    """Append to a private file. A crash may leave any start of `data`."""
    with naming(path):
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if not os.fstat(file).st_size:
                sync_directory(path.parent)
            _write_all(file, data)
            if durable:
                os.fdatasync(file)
        finally:
            os.close(file)


def write_staged(
    path: Path,
    pieces: Iterable[bytes],
    mode: int,
    owner: tuple[int, int] = (-1, -1),
    extended: Mapping[str, bytes] | None = None,
    *,
    durable: bool = True,
) -> None:
    """Make a new file that is whole on the disk, and so ready to be renamed into its place."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 0) as file:
        for piece in pieces:
            _write_all(file.fileno(), piece)
        set_access(file.fileno(), mode, owner, extended)
        if durable:
            os.fsync(file.fileno())


def write_in_place(
    path: Path,
    data: bytes,
    mode: int,
    owner: tuple[int, int],
    extended: Mapping[str, bytes] | None = None,
) -> None:
    """Keeps the inode, so a reader or a crash may meet a mix. `path` must go through no link."""
    with naming(path), open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as opened:
        file = opened.fileno()
        found = os.fstat(file)
        if os.readlink(f"/proc/self/fd/{file}") != str(path) or not stat.S_ISREG(found.st_mode):
            raise OSError(errno.EINVAL, "It is not a regular file")
        if stat.S_IMODE(found.st_mode) & ~mode:
            os.fchmod(file, found.st_mode & mode)
        if owner != (found.st_uid, found.st_gid):
            os.fchown(file, *owner)
        try:  # The part that needs new space goes first, so that a full disk spoils nothing.
            opened.seek(found.st_size)
            _write_all(file, data[found.st_size :])
        except OSError:
            os.ftruncate(file, found.st_size)
            raise
        opened.seek(0)
        _write_all(file, data[: found.st_size])
        os.ftruncate(file, len(data))
        if extended is not None:
            xattrs.give(file, extended, mode)
        if stat.S_IMODE(os.fstat(file).st_mode) != mode:
            os.fchmod(file, mode)
        os.fsync(file)


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yield a private directory. If a kill leaves it behind, the next one removes it."""
    with partial_name(temporary_directory() / "scratch") as scratch:
        scratch.mkdir(0o700)
        with _locked(scratch):  # Other containers may share the place, and cannot see this pid.
            yield scratch


def temporary_directory() -> Path:
    """Unlike `tempfile.gettempdir`, this writes nothing, and so works on a full disk."""
    return Path(os.path.realpath(os.environ.get("TMPDIR") or "/tmp"))


def try_to_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove_durably(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
        sync_directory(path.parent)


def make_directory(path: Path, mode: int = 0o700) -> None:
    """Do as `mkdir -p` does, but let no umask leave a parent open to other users' writes."""
    if not path.is_dir():
        make_directory(path.parent, 0o755)
        path.mkdir(mode, exist_ok=True)
        sync_directory(path.parent)


def make_directory_for(owner: tuple[int, int], path: Path, mode: int) -> None:
    """Make it in a parent that exists. It is named last, so no crash leaves it the agent's."""
    with naming(path), partial_name(path) as partial:
        partial.mkdir(mode)
        directory = os.open(partial, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.fchown(directory, *owner)
        finally:
            os.close(directory)
        os.replace(partial, path)
    sync_directory(path.parent)


def read_bounded(path: Path) -> bytes:
    """Read at most one byte more than a document may have, so that its parser refuses it."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(min(size or MAX_BYTES, MAX_BYTES) + 1)


def read_settings(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MOST_SETTINGS + 1)
    if len(data) > MOST_SETTINGS:
        raise ConfigError(f"{path} is larger than the limit of 1 MiB")
    return data


def read_settings_text(path: Path) -> str:
    """Read a file that a person has typed, with or without a BOM, and with any line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_settings(path)), "utf-8-sig").read()
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def version_of(path: Path | str) -> tuple[int, ...] | None:
    """Give a mark that changes when the file does, and costs no read."""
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
def naming(path: Path) -> Iterator[None]:
    """An error names the file that was meant, not a descriptor or a temporary name."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextlib.contextmanager
def partial_name(path: Path) -> Iterator[Path]:
    """Yield a new hidden name beside `path`. Whatever has it at the end is removed."""
    remove_abandoned(path.parent)
    partial = path.with_name(f"{PARTIAL_PREFIX}{_writer(os.getpid())}-{os.urandom(8).hex()}")
    _in_use.add(partial.name)
    try:
        yield partial
    finally:
        if os.path.lexists(partial):
            _discard(partial)
        _in_use.remove(partial.name)


def set_access(
    file: int, mode: int, owner: tuple[int, int], extended: Mapping[str, bytes] | None
) -> None:
    if owner != (-1, -1):
        os.fchown(file, *owner)
    if extended is not None:
        xattrs.give(file, extended, mode)
    os.fchmod(file, mode)


def _write_all(file: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]


def remove_abandoned(directory: Path) -> None:
    """Remove what writers left there when they were killed. It may hold secrets."""
    if time.monotonic() < _crowded.get(directory, 0):
        return
    with contextlib.suppress(OSError):
        names = os.listdir(directory)
        if len(names) > _CROWD:  # Or writing each of its files would take quadratic time.
            _crowded[directory] = time.monotonic() + _SWEEP_CROWDED_EVERY
        for name in names:
            if name.startswith(PARTIAL_PREFIX) and name not in _in_use:
                writer = name.removeprefix(PARTIAL_PREFIX).partition("-")[0]
                pid = int(re.sub("[^0-9].*", "", writer) or 0)
                if pid == os.getpid() or writer != _writer(pid):
                    _discard(directory / name)


def _writer(pid: int) -> str:
    """Name a process by its start too, since after a reboot another may have its pid."""
    return ".".join(groups.signature(pid).split()[:2]) or "0"


def _discard(partial: Path) -> None:
    with contextlib.suppress(OSError):
        found = partial.lstat()
        if not stat.S_ISDIR(found.st_mode):
            partial.unlink()
        elif found.st_uid != os.geteuid():
            partial.rmdir()
        else:
            with _locked(partial):
                shutil.rmtree(partial)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
