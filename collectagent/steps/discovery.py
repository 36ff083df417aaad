"""Finding the hooks or the health checks in a directory, and reading their header comments."""

from __future__ import annotations

import difflib
import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectagent.config import values
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.metadata import paths
from collectagent.steps.hooks import Hook
from collectagent.system.files import explain, is_leftover, version_of
from collectagent.system.programs import saved_wrongly
from collectagent.system.trust import require_trusted, require_trusted_entry

_HEADERS_WITHIN = 64 * 1024
_HEADER = re.compile(r"\s*(?:#+|//|--)\s*collect[-_]?agent[-_]([\w-]+)\s*([:=]|(?=\s))(.*)", re.I)
# In any comment, or with none: some word, a header's name, and then its colon or a user's name.
_LOOKALIKE = re.compile(
    r"""(?:[^'"]*#)?[\W_]{0,40}([a-z][\w -]{7,13}?)[\W_]{0,3}"""
    r"(?:(user|stage|watch|timeout|reads|on)\s{0,9}[:=]|user\W{1,9}[\w-]+\W{0,9}$)",
    re.I,
)
_ASSIGNMENT = re.compile(r"""[\s"'${]*\w+[=:]""")  # COLLECTAGENT_USER=x is a program's own affair.
_REMARK = re.compile(r"""\s(#.*|\([^"']*\))\s*$""")
_LONGEST = 4096
_LISTS = ("watch", "on", "reads")
_NAMES = (*_LISTS, "timeout", "user", "stage", "check")


class CannotRun(AgentError):
    exit_code = Exit.HOOK_FAILED


class Discovery:
    """Reads a program again only when it has changed."""

    def __init__(self, setting: str) -> None:
        """`setting` is the one that names the directory."""
        self.setting = setting
        self._known: dict[str, tuple[object, Hook]] = {}

    def hooks(self, directory: Path, blank: Hook, *, must_exist: bool) -> list[Hook]:
        """`blank` has the defaults. One that is unfit to run is listed with its fault."""
        names = self._names(directory, must_exist=must_exist)
        try:
            if names:
                require_trusted(directory)
        except ConfigError as error:
            return [Hook("directory", fault=error)]
        known, self._known = self._known, {}
        for name in names:
            path = f"{directory}/{name}"
            key = version_of(path), blank.timeout, blank.ignore
            hook = known[path][1] if path in known and known[path][0] == key else None
            if not hook or hook.fault:
                hook = _read(Path(path), blank)
            self._known[path] = key, hook
        return [hook.with_its_files() for _, hook in self._known.values()]

    def _names(self, directory: Path, *, must_exist: bool) -> list[str]:
        try:
            with os.scandir(directory) as entries:
                return sorted(e.name for e in entries if not (is_leftover(e.name) or e.is_dir()))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not must_exist:
                return []
            why = f"cannot read {self.setting} {explain(error)}"
            raise ConfigError(f"{why}: check the path") from None


def _read(path: Path, blank: Hook) -> Hook:
    hook = replace(blank, name=path.name, argv=(str(path),))
    try:
        require_trusted_entry(path)
        start, hook.program = _content(path)
        hook.fingerprint = hook.program
        if not start:  # A download that failed must not pass for work that was done.
            raise CannotRun("it is empty: fill it or remove it")
        if problem := saved_wrongly(start):
            raise CannotRun(problem)
        if b"\0" not in start[:512]:  # A compiled program has no headers.
            hook = replace(hook, **read_headers(start.decode(errors="replace")))
        if hook.stage and hook.files:
            raise ConfigError(
                f"a hook of the stage {hook.stage} runs before the templates, so it cannot watch "
                "their files: remove those from collectagent-watch"
            )
        if not os.access(path, os.X_OK):
            raise CannotRun(f"it is not executable: chmod +x {path}, or add .disabled to its name")
    except OSError as error:
        hook.fault = CannotRun(explain(error))
    except AgentError as error:
        hook.fault = error
    return hook


def _content(path: Path) -> tuple[bytes, str]:
    """The file's start, and the digest of all of it."""
    if not path.is_file():
        raise CannotRun(f"{path} is a broken link, or not a file: mend it or remove it")
    with path.open("rb") as file:
        start = file.read(_HEADERS_WITHIN)
        whole = hashlib.sha256(start)
        while block := file.read(2**20):
            whole.update(block)
    return start, whole.hexdigest()


def read_headers(text: str) -> dict[str, Any]:
    """The headers of a program's text, as fields of a Hook."""
    found: dict[str, list[str]] = {}
    for name, value in _lines(text):
        found.setdefault(name, []).extend(paths.split_list(value) if name in _LISTS else [value])
    fields: dict[str, Any] = {}
    for name, items in found.items():
        try:
            fields |= _fields(name, items)
        except ConfigError as error:
            raise ConfigError(f"collectagent-{name}: {error}") from None
    return fields


def _lines(text: str) -> Iterator[tuple[str, str]]:
    for line in map(_as_seen, text.split("\n")):
        if not (header := _HEADER.match(line)) or not (header[2] or header[1].lower() in _NAMES):
            _refuse_lookalike(line)
            continue
        name, colon, value = header[1].lower(), header[2], header[3]
        if name not in _NAMES:
            known = ", ".join(_NAMES)
            raise ConfigError(f"there is no header collectagent-{header[1]}: use one of {known}")
        if not colon:
            raise ConfigError(f"collectagent-{name} lacks the colon after it")
        if len(value) > _LONGEST:
            raise ConfigError(
                f"collectagent-{name} is longer than the limit of {_LONGEST} characters: "
                "spread it over several lines"
            )
        yield name, _REMARK.sub("", value).strip()


def _as_seen(line: str) -> str:
    """Text that is pasted from a web page has spaces, dashes and marks that only look plain."""
    if line.isascii():
        return line
    plain = {"Zs": " ", "Pd": "-", "Cf": ""}
    return "".join(plain.get(unicodedata.category(letter), letter) for letter in line)


def _refuse_lookalike(line: str) -> None:
    """To pass over a mistyped `collectagent-user` would run the hook as root."""
    found = _LOOKALIKE.match(unicodedata.normalize("NFKC", line[:200]))
    if not found or _ASSIGNMENT.match(line):
        return
    if difflib.get_close_matches(found[1].lower(), ["collectagent"], cutoff=0.8):
        raise ConfigError(
            f"{found[0].strip()!r} is nearly a header: give it a line of its own that begins "
            f"`# collectagent-{(found[2] or 'user').lower()}:`, or reword it"
        )


def _fields(name: str, items: list[str]) -> dict[str, Any]:
    if not any(items):
        raise ConfigError("has no value: give one, or remove the line")
    if name == "watch":
        files = tuple(paths.file_glob(item) for item in map(_bare, items) if item.startswith("/"))
        watched = (item for item in items if not _bare(item).startswith("/"))
        return {"files": files, "watch": tuple(map(paths.parse, watched))}
    if name == "on":
        return {"on": tuple(map(values.one_of("change", "boot"), map(_bare, items)))}
    if name == "reads":
        if relative := [item for item in map(_bare, items) if not item.startswith("/")]:
            raise ConfigError(f"{relative[0]} is not an absolute path: give the whole of it")
        return {"reads": tuple(map(_bare, items))}
    if len(set(items)) > 1:
        raise ConfigError("is given twice: keep one")
    if name == "check":
        return {"check": values.command(items[0])}
    readers: dict[str, Callable[[str], Any]] = {
        "timeout": values.interval,
        "user": values.text,
        "stage": values.one_of("prepare", "drain"),
    }
    return {name: readers[name](_bare(items[0]))}


def _bare(item: str) -> str:
    return item.strip("\"'")
