"""A hook of cfn-hup's: when it fires, what it is given, and what the real tool has applied."""

from __future__ import annotations

import json
import os
import pwd
import shlex
from typing import Any, Literal

from collectagent.apply.hooks import Hook, Step
from collectagent.apply.view import View
from collectagent.compat.cfn import heat_cache, hup_services
from collectagent.compat.cfn.hup_files import Action
from collectagent.compat.cfn.hup_paths import plain_time
from collectagent.config.settings import Settings
from collectagent.metadata.document import Document, as_text, canonical
from collectagent.state.workspace import Workspace
from collectagent.system.control import SYSTEMD_VARIABLES
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.process import Command

_DATABASE = "/var/lib/cfn-hup/data/metadata_db.json"
_TIME_MARK = "_datetime: special_serialization: not_regular_json_"
_LONGEST_VARIABLE = 128 * 1024  # The kernel's limit, with the name, the `=` and the final NUL.


class HupHook(Hook):
    def __init__(self, action: Action, settings: Settings) -> None:
        super().__init__(
            action.name,
            ("/bin/sh", "-c", os.fsdecode(action.command.encode())),  # Whatever the locale.
            watch=((action.key,),),
            timeout=action.timeout or settings.hook_timeout,
            user=action.user,
            blocks_later=False,
            not_ready_status=None,
            longest_pause=1,
        )
        self._action = action
        self._heat = settings.cfn.dialect == "heat"

    def inherited(self, view: View) -> Document | None:
        key = self._action.key
        stored = heat_cache.read(self._action.place.resource) if self._heat else _stored(key)
        if stored is None and not self._heat and view.document.get(key) == {}:
            stored = {}  # The real tool stores null for metadata that is empty.
        return None if stored is None else {key: stored}

    def response(self, step: Step, view: View) -> Literal["run", "note", "skip"]:
        if self._action.key not in view.document:
            return "skip"
        old, new = self._values(step, view)
        if old is None:
            events = {"post.add", "post.update"} if self._heat else {"post.add"}
            events = set() if new is None else events
        elif new is None:
            events = {"post.remove"}
        else:
            # A failed run may have applied part of a value that has since been rolled back.
            changed = canonical(old) != canonical(new) or step.reason == "retry"
            events = {"post.update"} if changed else set()
        return "run" if events & self._action.triggers else "note"

    def prepare(self, command: Command, step: Step, view: View, space: Workspace) -> Command:
        names = [f"CFN_{age}_{self._action.place.kind}" for age in ("OLD", "NEW")]
        unset = [*names, *(f"{name}_FILE" for name in names), *SYSTEMD_VARIABLES]
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= command.env
        for name, value in zip(names, self._values(step, view)):
            if value is not None:
                env |= self._variables(name, value, space)
        argv = command.argv
        if user := command.user:
            env |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
            argv = argv if self._heat else (_shell_of(user), *argv[1:])
        return command._replace(argv=argv, env=env, unset=unset, cwd=None)

    def _values(self, step: Step, view: View) -> tuple[Any, Any]:
        return (step.previous or {}).get(self._action.key), view.document[self._action.key]

    def _variables(self, name: str, value: Any, space: Workspace) -> dict[str, str]:
        data = as_text(value).encode(errors="backslashreplace")
        file = {f"{name}_FILE": str(space.write(name, data))}
        if len(name) + len(data) + 2 <= _LONGEST_VARIABLE and b"\0" not in data:
            return {**file, name: os.fsdecode(data)}
        log.warning("hook %s: no variable can hold %s, so read $%s_FILE", self.name, name, name)
        return file


class RestartHook(HupHook):
    """Runs at each pass that finds a service stopped: to start it, or to say that it was."""

    def inherited(self, view: View) -> None:
        return None

    def response(self, step: Step, view: View) -> Literal["run", "note", "skip"]:
        return "run" if view.document.get(self._action.key) else "note"

    def prepare(self, command: Command, step: Step, view: View, space: Workspace) -> Command:
        if self._action.command:
            return super().prepare(command, step, view, space)
        names = view.document[self._action.key]["stopped"]
        starts = (f"{shlex.join(hup_services.command('start', n))} || status=$?" for n in names)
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
