"""One run of one hook."""

from __future__ import annotations

import pwd
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.apply.hooks import Step
from collectagent.apply.launcher import Launcher
from collectagent.apply.view import View
from collectagent.errors import StateError
from collectagent.metadata.document import Document, canonical
from collectagent.state.records import Cursor
from collectagent.state.workspace import workspace
from collectagent.system.log import log
from collectagent.system.output import Output
from collectagent.system.process import Command, Result

MOST_OUTPUT = 128 * 1024
_TAIL = 2000


class Run(NamedTuple):
    result: Result
    tail: str = ""  # The end of what it printed, masked.
    output: str = ""  # What it wrote for the signal.
    signals: Sequence[Document] = ()  # What it signalled by itself.

    @property
    def error(self) -> str:
        return self.result.problem + (f": {self.tail}" if self.tail else "")


def run_hook(launcher: Launcher, step: Step, cursor: Cursor, view: View) -> Run:
    hook = step.hook
    try:
        user = pwd.getpwnam(hook.user) if hook.user else None  # An earlier hook may have made it.
    except KeyError:
        return Run(Result(126, f"could not be started: there is no user {hook.user}"))
    try:
        return _run(launcher, step, cursor, view, user)
    except StateError as error:
        return Run(Result(126, f"could not be started: {error}"))


def _run(
    launcher: Launcher, step: Step, cursor: Cursor, view: View, user: pwd.struct_passwd | None
) -> Run:
    hook = step.hook
    with workspace(launcher.store, user) as space:
        with launcher.store.disk.reporting("write"):
            files = {
                "COLLECTAGENT_PREVIOUS": space.write(
                    "previous.json", canonical(step.previous or {})
                ),
                "COLLECTAGENT_CHANGES": space.write_json("changes.json", _changes(step, cursor)),
                "COLLECTAGENT_OUTPUT": space.write("output", b""),
            }
            env = launcher.environment(space, view) | {k: str(v) for k, v in files.items()}
            env["COLLECTAGENT_REASON"] = step.reason
            command = Command(hook.argv, env, cwd=Path("/"), user=user, timeout=hook.timeout)
            command = command._replace(grace=view.settings.stop_grace)
            command = hook.prepare(command, step, view, space)
            space.hand_over()
        printed = Output(hook.name, keep=_TAIL)
        result = launcher.run("hook", command, printed, printed)
        written = space.read("output", MOST_OUTPUT) or b""
        if len(written) > MOST_OUTPUT:
            log.warning("hook %s: only the first 128 KiB of its output are sent", hook.name)
        hook.finished(result, step, view)
        output = written[:MOST_OUTPUT].decode(errors="replace")
        return Run(result, printed.masked.strip(), output, list(space.signals_left()))


def _changes(step: Step, cursor: Cursor) -> list[dict[str, Any]]:
    """A rendered file is listed under its own path, with digests for values."""
    listed = [change.as_json() for change in step.changes]
    for name in step.changed_files:
        old, new = cursor.files.get(name), step.files.get(name)
        kind = "removed" if new is None else "added" if old is None else "changed"
        listed.append({"path": name, "kind": kind, "old": old, "new": new})
    return listed
