"""Finding the hooks, or the health checks, in a directory."""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.steps import headers
from collectagent.steps.hooks import Hook
from collectagent.system.files import explain, is_leftover, version_of
from collectagent.system.process import saved_wrongly
from collectagent.system.trust import require_trusted, require_trusted_entry

_HEADERS_WITHIN = 64 * 1024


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
            hook = replace(hook, **headers.read(start.decode(errors="replace")))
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
