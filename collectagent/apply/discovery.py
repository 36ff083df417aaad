"""Finding the hooks in a directory."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from collectagent.apply import headers
from collectagent.apply.hooks import Hook
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.system.files import explain, is_leftover, version_of
from collectagent.system.process import saved_wrongly
from collectagent.system.trust import require_trusted, require_trusted_entry

_HEADERS_WITHIN = 64 * 1024


class CannotRun(AgentError):
    exit_code = Exit.HOOK_FAILED


class Discovery:
    """Reads a file again only when it has changed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Hook]] = {}

    def hooks(self, settings: Settings) -> list[Hook]:
        """A hook that is unfit to run is listed with its fault, so that the stack hears of it."""
        directory = settings.hooks_dir
        names = _names(directory, named="hooks_dir" in settings.origins)
        try:
            if names:
                require_trusted(directory)
        except ConfigError as error:
            return [Hook("directory", (), fault=error)]
        known, self._known = self._known, {}
        for name in names:
            path = f"{directory}/{name}"
            key = version_of(path), settings.hook_timeout, settings.ignored
            hook = known[path][1] if path in known and known[path][0] == key else None
            if not hook or hook.fault:
                hook = _read(Path(path), settings)
            self._known[path] = key, hook
        return [hook for _, hook in self._known.values()]


def _names(directory: Path, *, named: bool) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return sorted(e.name for e in entries if not (is_leftover(e.name) or e.is_dir()))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not named:
            return []
        raise ConfigError(f"cannot read hooks_dir {explain(error)}: check the path") from None


def _read(path: Path, settings: Settings) -> Hook:
    hook = Hook(path.name, (str(path),), ignore=settings.ignored, timeout=settings.hook_timeout)
    try:
        require_trusted_entry(path)
        start, hook.fingerprint = _content(path)
        if not start:  # A download that failed must not pass for work that was done.
            raise CannotRun("it is empty: fill it or remove it")
        if problem := saved_wrongly(start):
            raise CannotRun(problem)
        if b"\0" not in start[:512]:  # A compiled program has no headers.
            vars(hook).update(headers.read(start.decode(errors="replace")))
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
