"""os-collect-config's command, as a hook that keeps the cache directory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from collectagent.compat.os_tools import cache
from collectagent.compat.os_tools.cache import APPLIED, Cache
from collectagent.compat.setup import without_not_ready
from collectagent.config.settings import REMOTE_SOURCES, Settings
from collectagent.core.facts import Ending, StepFacts, Task
from collectagent.core.records import Cursor
from collectagent.errors import AgentError, StateError
from collectagent.metadata.document import Document, digest
from collectagent.state.snapshots import Snapshots
from collectagent.state.workspace import Workspace
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import Launcher, View
from collectagent.system.files import explain
from collectagent.system.log import log
from collectagent.system.process import Command, Result


class ChangeCommand(Hook):
    """Its fingerprint is that of the `.last` files, as they were at start-up or after its last run.

    So it is due if the original tool has run in between, or an operator has emptied the cache,
    but a script that edits those files cannot make it run in a loop.
    """

    def __init__(
        self,
        text: str,
        settings: Settings,
        cache: Cache,
        backup: Cache,
        collectors_now: Callable[[], Sequence[str]],
    ) -> None:
        argv = ["/bin/sh", "-c", text]
        super().__init__("command", argv=argv, timeout=settings.hook_timeout)
        self.result: Result | None = None  # Of its last run.
        self.is_forced = False
        self._cache = cache
        self._backup = backup
        self._collectors_now = collectors_now
        self.fingerprint = self._applied_digest()

    def inherited(self, view: View) -> Document | None:
        """The original's list lacks a source that was down, so the keys are taken from the view."""
        keys = [entry.key for entry in cache.listed(view.documents)]
        lost = set(REMOTE_SOURCES) & set(self._cache.keys()) - set(keys)
        applied = self._cache.entries(keys, APPLIED)
        return cache.compose(applied) if applied and not lost else None

    def facts(
        self, cursor: Cursor, newest: View, offered: Collection[str], snapshots: Snapshots
    ) -> StepFacts:
        facts = super().facts(cursor, newest, offered, snapshots)
        is_due = newest.snapshot in facts.behind or cursor.fingerprint != self.fingerprint
        if not is_due or cursor.attempted or self.is_forced:
            return facts
        keys = [entry.key for entry in cache.listed(newest.documents)]
        if not cursor.applied:
            return facts._replace(waits_for="" if keys else "any metadata")
        is_done = keys == self._cache.keys() and digest(self.inherited(newest)) == newest.snapshot
        return facts._replace(idle=is_done)

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        self.result = None
        ending = super().run(task, view, launcher)
        if self.result:
            self._update_cache(self.result, view)
        return ending._replace(fingerprint=self.fingerprint)

    def ending(self, result: Result, last_words: str, space: Workspace) -> Ending:
        self.result = result
        return without_not_ready(super().ending(result, last_words, space), result, last_words)

    def command(self, task: Task, view: View, launcher: Launcher, space: Workspace) -> Command:
        command = super().command(task, view, launcher, space)
        listed = cache.listed(view.documents)
        try:
            self._cache.store(listed)
        except OSError as error:
            raise StateError(f"cannot write the cache: {explain(error)}") from None
        try:
            self._cache.copy_to(self._backup)
        except (OSError, AgentError) as error:
            log.warning("the cache has no backup: %s", error)
        # Our PATH would hide the server's own heat-config-notify.
        env = {name: v for name, v in command.env.items() if name not in ("PATH", "PYTHONPATH")}
        env["OS_CONFIG_FILES"] = ":".join(str(self._cache.path(entry.key)) for entry in listed)
        return command._replace(env=env, cwd=None, stdin=None)

    def _update_cache(self, result: Result, view: View) -> None:
        listed = cache.listed(view.documents)
        moved_on = tuple(self._collectors_now()) != view.settings.collectors
        try:
            self._cache.store(listed)  # A script may have edited them, and others read them later.
            if moved_on:
                # It has bootstrapped. If the stub is put back, it must do so again.
                self._cache.forget(listed)
            elif not result.problem:
                self._cache.commit(listed)
        except (OSError, AgentError) as error:
            log.warning("cannot bring the cache up to date: %s", error)
        if not result.problem:
            self.fingerprint = "bootstrapped" if moved_on else self._applied_digest()

    def _applied_digest(self) -> str:
        applied = self._cache.entries(self._cache.applied_keys(), APPLIED)
        return digest([str(self._cache.directory), bool(self._cache.keys()), applied])
