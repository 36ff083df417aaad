"""The start of collectagent.pyz: unpacks it once, and runs the command from there.

Unpacked, the agent has bytecode, can lend its package to hooks, and outlives the file's
replacement. Any Python 3 can parse this, so that an old one gets to say what is wrong.
"""

import os
import stat
import sys
import zlib

BUILD = "@BUILD@"
ARCHIVE = os.path.dirname(os.path.abspath(__file__))
OWN_COPY = "single-file/collectagent"  # See collectagent/system/installation.py.
LONGEST_FIRST_LINE = 127  # That older kernels read.


def places():
    """The first two are root's, and can be read by a hook that runs as another user."""
    root = os.environ.get("COLLECTAGENT_ROOT") or "/"
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    parents = [os.path.join(root, "usr/local/lib"), os.path.join(root, "var/cache"), cache]
    return [os.path.realpath(os.path.join(parent, "collectagent")) for parent in parents]


def objection(path):
    """Why no code may run from that directory, which need not exist yet."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        return "it is mounted noexec"
    above = False
    while True:
        found = os.lstat(path)
        protected = above and found.st_mode & stat.S_ISVTX  # As /tmp is.
        if found.st_uid not in (0, os.geteuid()) or (found.st_mode & 0o022 and not protected):
            return "another user can write to " + path
        if path == "/":
            return None
        path, above = os.path.dirname(path), True


def unpack(home):
    """It appears whole or not at all, even across a power cut."""
    import shutil
    import tempfile
    import zipapp
    import zipfile

    parent = os.path.dirname(home)
    os.makedirs(parent, exist_ok=True)
    partial = tempfile.mkdtemp(prefix=".partial-", dir=parent)
    try:
        with zipfile.ZipFile(ARCHIVE) as archive:
            archive.extractall(partial)
        for directory in [directory for directory, _, _ in os.walk(partial)]:
            os.mkdir(os.path.join(directory, "__pycache__"))  # Or a later umask would choose.
        copy = os.path.join(partial, OWN_COPY)
        os.mkdir(os.path.dirname(copy))
        zipapp.create_archive(ARCHIVE, copy, interpreter())
        for path in (copy, partial):
            os.chmod(path, 0o755)
        flush(partial)
        os.rename(partial, home)
    except OSError:
        if not os.path.isdir(home):  # Otherwise another process got there first.
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def interpreter():
    fits = len(sys.executable.split()) == 1 and len(sys.executable) + 3 <= LONGEST_FIRST_LINE
    return sys.executable if fits else "/usr/bin/env python3"


def flush(top):
    for directory, _, names in os.walk(top):
        for name in [*names, "."]:
            descriptor = os.open(os.path.join(directory, name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def unpacked():
    # One for each Python, since the copy inside names its own.
    name = BUILD + "-" + format(zlib.crc32(os.fsencode(interpreter())), "08x")
    refusals = []
    umask = os.umask(0o022)
    try:
        for place in places():
            home = os.path.join(place, name)
            try:
                problem = objection(home)
                if not problem:
                    if not os.path.isdir(home):
                        unpack(home)
                    return home
            except OSError as error:
                problem = error.strerror
            refusals.append(place + " (" + problem + ")")
    finally:
        os.umask(umask)
    raise failure("cannot unpack into " + ", ".join(refusals) + ": set XDG_CACHE_HOME elsewhere")


def failure(why):
    print("collectagent: " + why, file=sys.stderr)
    return SystemExit(2)


def start():
    if sys.version_info < (3, 9):  # noqa: UP036
        found = sys.executable + " is " + sys.version.split()[0]
        raise failure("Python 3.9 or newer is needed, and " + found + ": run this with a newer one")
    sys.path[0] = unpacked()
    from collectagent.cli.main import main

    return main()


sys.exit(start())
