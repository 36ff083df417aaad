"""Why a program or a script will not start, with the remedy."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from pathlib import Path

_INSTALL_IT = "install it, or correct the #! line"


def why_unrunnable(path: Path | str, search_path: str | None = None) -> str:
    """Say why a program will not start under that PATH, or give "" if nothing is seen."""
    try:
        with open(path, "rb") as file:
            first = file.readline(512)
    except OSError:
        return ""
    if problem := saved_wrongly(first) or _on_noexec("it", path):
        return problem
    if first.startswith(b"#!"):
        return _why_not_interpreter(os.fsdecode(first[2:]).split(), search_path)
    return ""


def why_not_for_a_shell(path: Path | str) -> str:
    """Say why a shell cannot run a file that the kernel refused, or give "" if it can."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        first = file.readline(512)
        if b"\0" in first or first.startswith(b"#!"):
            return why_unrunnable(path) or "it or its interpreter is not a program for this machine"
    return why_unrunnable(path)


def saved_wrongly(start: bytes) -> str:
    """Why neither the kernel nor a shell would read a script as its author meant."""
    if start.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "it begins with a byte order mark (BOM): save it as UTF-8 without one"
    first = start.partition(b"\n")[0]
    if b"\r" in first and b"\0" not in first:
        return "it has Windows line ends (CRLF): save it with LF"
    return ""


def why_denied(path: Path | str) -> str:
    """Explain an EPERM from exec, which a file's mode and its mount never cause."""
    return (
        f"a security policy forbids running {path}: if fapolicyd is on, give it the rule "
        "`allow perm=any uid=0 : dir=DIR/` for the hooks' directory and for state_dir"
    )


def _why_not_interpreter(words: list[str], search_path: str | None) -> str:
    if not words:
        return "its #! line names no interpreter: add one, such as /bin/sh"
    interpreter, *arguments = words
    if not (os.path.isfile(interpreter) and os.stat(interpreter).st_mode & 0o111):
        return f"its interpreter (#!{interpreter}) is missing or unusable: {_INSTALL_IT}"
    if problem := _on_noexec(f"its interpreter ({interpreter})", interpreter):
        return problem
    if os.path.basename(interpreter) != "env":
        return ""
    if arguments[:1] == ["-S"]:
        del arguments[0]
    elif len(arguments) > 1 and not arguments[0].startswith("-"):
        return f"env takes {' '.join(arguments)!r} for one name: write `env -S` in its #! line"
    # After other options or variables, only `env` knows what it will look for, and where.
    named = arguments[0] if arguments else ""
    if re.fullmatch(r"[\w/][\w/.+-]*", named) and not shutil.which(named, path=search_path):
        return f"its interpreter ({named}) is missing from the PATH: {_INSTALL_IT}"
    return ""


def _on_noexec(subject: str, path: Path | str) -> str:
    if not os.statvfs(path).f_flag & os.ST_NOEXEC:
        return ""
    real = Path(os.path.realpath(path))
    mount = next((place for place in real.parents if os.path.ismount(place)), real.parent)
    return (
        f"{subject} is under {mount}, which is mounted noexec: mount that with exec, or choose "
        "another place (for a deployment's script, with the setting state_dir)"
    )
