"""A hook of cfn-hup's: when it fires, what it is given, and what the real tool has applied."""

from __future__ import annotations

import json
import os
import pwd
import shlex
from collections.abc import Collection
from typing import Any

from collectagent.compat.cfn import heat_cache
from collectagent.compat.cfn.hup_files import Action
from collectagent.compat.cfn.hup_paths import plain_time, service_command
from collectagent.compat.cfn.options import IN_ACTION
from collectagent.compat.setup import without_not_ready
from collectagent.config.settings import Settings
from collectagent.core.facts import Ending, StepFacts, Task
from collectagent.core.records import Cursor
from collectagent.metadata.document import Document, as_text, canonical
from collectagent.state.snapshots import Snapshots
from collectagent.state.workspace import Workspace
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import Launcher, View
from collectagent.system.control import SYSTEMD_VARIABLES
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.process import Command, Result

_DATABASE = "/var/lib/cfn-hup/data/metadata_db.json"
_TIME_MARK = "_datetime: special_serialization: not_regular_json_"
_LONGEST_VARIABLE = 128 * 1024  # The kernel's limit, with the name, the `=` and the final NUL.


class HupHook(Hook):
    def __init__(self, action: Action, settings: Settings) -> None:
        super().__init__(
            action.name,
            argv=("/bin/sh", "-c", action.command),
            watch=((action.key,),),
            timeout=action.timeout or settings.hook_timeout,
            user=action.user,
        )
        self._action = action
        self._heat = settings.cfn.dialect == "heat"

    def inherited(self, view: View) -> Document | None:
        key = self._action.key
        stored = heat_cache.read(self._action.place.resource) if self._heat else _stored(key)
        if stored is None and not self._heat and view.document.get(key) == {}:
            stored = {}  # The real tool stores null for metadata that is empty.
        return None if stored is None else {key: stored}

    def facts(
        self, cursor: Cursor, newest: View, offered: Collection[str], snapshots: Snapshots
    ) -> StepFacts:
        facts = (
            super().facts(cursor, newest, offered, snapshots)._replace(in_line=False, eager=True)
        )
        if not (newest.snapshot in facts.behind or cursor.attempted or cursor.asked):
            return facts
        return self._if_due(facts, cursor, newest, snapshots)

    def _if_due(
        self, facts: StepFacts, cursor: Cursor, view: View, snapshots: Snapshots
    ) -> StepFacts:
        if self._action.key not in view.document:  # Its resource is being changed.
            return facts._replace(waits_for="its resource")
        return facts._replace(idle=not self._fires(cursor, view, snapshots))

    def is_confined(self, space: Workspace) -> bool:
        return False  # An action with `runas` gets all of its resource's metadata, as on AWS.

    def ending(self, result: Result, last_words: str, space: Workspace) -> Ending:
        return without_not_ready(super().ending(result, last_words, space), result, last_words)

    def _fires(self, cursor: Cursor, view: View, snapshots: Snapshots) -> bool:
        old, new = self._values(cursor, view, snapshots)
        if old is None:
            events = {"post.add", "post.update"} if self._heat else {"post.add"}
            events = set() if new is None else events
        elif new is None:
            events = {"post.remove"}
        else:
            # A failed run may have applied part of a value that has since been rolled back.
            changed = canonical(old) != canonical(new) or bool(cursor.attempted)
            events = {"post.update"} if changed else set()
        return bool(events & self._action.triggers)

    def command(self, task: Task, view: View, launcher: Launcher, space: Workspace) -> Command:
        command = super().command(task, view, launcher, space)
        names = [f"CFN_{age}_{self._action.place.kind}" for age in ("OLD", "NEW")]
        unset = [*names, *(f"{name}_FILE" for name in names), *SYSTEMD_VARIABLES]
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= {**command.env, IN_ACTION: self.name}
        for name, value in zip(names, self._values(task.cursor, view, launcher.store.snapshots)):
            if value is not None:
                env |= self._variables(name, value, space)
        argv = command.argv
        if user := self.user and pwd.getpwnam(self.user):
            env |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
            argv = argv if self._heat else (_shell_of(user), *argv[1:])
        return command._replace(argv=argv, env=env, unset=unset, cwd=None)

    def _values(self, cursor: Cursor, view: View, snapshots: Snapshots) -> tuple[Any, Any]:
        previous = cursor.applied and snapshots.get(cursor.applied, hold=False)
        return (previous or {}).get(self._action.key), view.document[self._action.key]

    def _variables(self, name: str, value: Any, space: Workspace) -> dict[str, str]:
        data = as_text(value).encode(errors="backslashreplace")
        file = {f"{name}_FILE": str(space.write(name, data))}
        if len(name) + len(data) + 2 <= _LONGEST_VARIABLE and b"\0" not in data:
            return {**file, name: os.fsdecode(data)}
        log.warning("hook %s: no variable can hold %s, so read $%s_FILE", self.name, name, name)
        return file


class RestartHook(HupHook):
    """It runs at each pass that finds a service stopped: to start it, or to say that it was."""

    def inherited(self, view: View) -> None:
        return None

    def _if_due(
        self, facts: StepFacts, cursor: Cursor, view: View, snapshots: Snapshots
    ) -> StepFacts:
        return facts._replace(idle=not view.document.get(self._action.key))

    def command(self, task: Task, view: View, launcher: Launcher, space: Workspace) -> Command:
        if self._action.command:
            return super().command(task, view, launcher, space)
        command = Hook.command(self, task, view, launcher, space)
        names = view.document[self._action.key]["stopped"]
        starts = (f"{shlex.join(service_command('start', n))} || status=$?" for n in names)
        return command._replace(
            argv=("/bin/sh", "-c", "; ".join(["status=0", *starts, "exit $status"]))
        )


def hook_for(action: Action, settings: Settings) -> Hook:
    return (RestartHook if action.place.kind == "SERVICES" else HupHook)(action, settings)


def _stored(key: str) -> Any:
    """The real tool, too, takes a file that it cannot read for an empty one."""
    try:
        value = json.loads(system_path(_DATABASE).read_bytes())[key]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    is_time = isinstance(value, dict) and _TIME_MARK in value
    return plain_time(str(value[_TIME_MARK]).strip('"')) if is_time else value


def _shell_of(user: pwd.struct_passwd) -> str:
    """AWS runs `su USER -c`, so actions rely on that user's shell. A service's user has none."""
    usable = user.pw_shell and os.path.basename(user.pw_shell) not in ("nologin", "false")
    return user.pw_shell if usable else "/bin/sh"
