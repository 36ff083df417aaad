"""What `unshare --mount` and `mount --rbind` do, for a process that has been forked already."""

import ctypes
import os

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_void_p]


def enter(binds):
    """Move to a new mount namespace, and there bind each source over its target."""
    _check(_LIBC.unshare(_CLONE_NEWNS))
    _check(_LIBC.mount(None, b"/", None, _MS_REC | _MS_PRIVATE, None))
    for source, target in binds:
        flags = _MS_BIND | _MS_REC
        _check(_LIBC.mount(os.fsencode(source), os.fsencode(target), None, flags, None))


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
