"""A hook: a program that is run with the data, and with what has changed in it."""

from __future__ import annotations

import pwd
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from collectagent.core.facts import Ending, Task
from collectagent.core.records import HEALTH
from collectagent.core.tasks import digest_in
from collectagent.errors import StateError
from collectagent.metadata.diff import Change, diff
from collectagent.metadata.document import digest, digest_bytes
from collectagent.signals import outbox
from collectagent.state.logs import MOST_BYTES
from collectagent.state.snapshots import Snapshots
from collectagent.state.workspace import Workspace, workspace
from collectagent.steps.launcher import Launcher, View
from collectagent.steps.step import Step
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.output import Output
from collectagent.system.process import Command, Result
from collectagent.templates import target

NOT_READY = 75  # EX_TEMPFAIL
MOST_OUTPUT = 128 * 1024
_LAST_WORDS = 2000


@dataclass
class Hook(Step):
    kind = "hook"

    argv: Sequence[str] = ()
    program: str = ""  # Its digest.
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 1800
    user: str = ""
    reads: tuple[str, ...] = ()  # Files of its own, an edit of which is an edit of the hook.
    check: tuple[str, ...] = ()  # The arguments with which `collectagent check` runs it.

    def with_its_files(self) -> Hook:
        """Copy the hook, with a fingerprint that covers the files it reads, as they are now."""
        if not self.reads:
            return self
        found = (target.content(system_path(name)) for name in self.reads)
        digests = ("" if content is None else digest_bytes(content) for content in found)
        return replace(self, fingerprint=digest([self.program, *digests]))

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        ending, now = self._run(task, view, launcher), self.with_its_files().fingerprint
        if now == self.fingerprint:
            return ending
        # Once, that may be an edit during the run. Twice in a row, the hook writes them itself.
        own = now if task.cursor.memo.get("edited meanwhile") else None
        return ending._replace(memo={"edited meanwhile": True}, fingerprint=own)

    def account(self) -> pwd.struct_passwd | None:
        return pwd.getpwnam(self.user) if self.user else None

    def is_confined(self, space: Workspace) -> bool:
        """Whether the cloud's credentials and the handles are kept from it."""
        return space.for_another_user

    def _run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        try:
            user = self.account()  # A hook may have made it.
        except KeyError:
            return Ending("failed", f"could not be started: there is no user {self.user}")
        try:
            with workspace(launcher.store, user) as space:
                view = view._replace(is_confined=self.is_confined(space))
                handles = launcher.agent.handles()
                with launcher.store.disk.reporting("write"):
                    command = self.command(task, view, launcher, space)._replace(user=user)
                    space.hand_over()
                printed = Output(self.name, keep=MOST_BYTES)
                result = launcher.run("hook", command, printed, printed)
                text = printed.masked
                last_words = text.strip()[-_LAST_WORDS:]
                return self.ending(result, last_words, space)._replace(
                    last_words=last_words,
                    output=self._output(space),
                    printed={self.label: text},
                    signals=outbox.from_notes(space.signals_left(), self.label, handles),
                )
        except StateError as error:
            return Ending("failed", f"could not be started: {error}")

    def command(self, task: Task, view: View, launcher: Launcher, space: Workspace) -> Command:
        listed = self._listed(task, view, launcher)
        files = {
            "COLLECTAGENT_PREVIOUS": space.write("previous.json", launcher.previous(task, view)),
            "COLLECTAGENT_CHANGES": space.write_json("changes.json", listed),
            "COLLECTAGENT_OUTPUT": space.write("output", b""),
        }
        env = launcher.environment(space, view) | {k: str(v) for k, v in files.items()}
        env |= {"COLLECTAGENT_REASON": task.reason, **self.env}
        grace = view.settings.stop_grace
        return Command(self.argv, env, cwd=Path("/"), timeout=self.timeout, grace=grace)

    def ending(self, result: Result, last_words: str, space: Workspace) -> Ending:
        said = last_words and f": {last_words}"
        if not result.problem:
            return Ending("rebooting" if space.wants_reboot() else "applied")
        if result.interrupted:
            return Ending("interrupted", result.problem + said)
        if result.status == NOT_READY and not result.timed_out:
            return Ending("not ready", f"is not ready{said}")
        return Ending("failed", result.problem + said, hopeless=result.timed_out)

    def _listed(self, task: Task, view: View, launcher: Launcher) -> list[dict[str, Any]]:
        """A rendered file is listed under its own path, with digests for values."""
        snapshots = launcher.store.snapshots

        def as_shown(old: str, _new: str) -> list[Change] | None:
            before = snapshots.get(old, hold=False) if old else {}
            if before is None:
                return None
            return list(diff(view.shown(before), view.shown(view.document)))

        changes = self.changes(task, as_shown if view.is_confined else snapshots.changes)
        listed = [change.as_json() for change in changes]
        for name in task.changed_files:
            old, new = digest_in(task.cursor.files.get(name)), digest_in(task.files.get(name))
            kind = "removed" if new is None else "added" if old is None else "changed"
            listed.append({"path": name, "kind": kind, "old": old, "new": new})
        return listed

    def _output(self, space: Workspace) -> str:
        written = space.read("output", MOST_OUTPUT) or b""
        if len(written) > MOST_OUTPUT:
            log.warning("%s: only the first 128 KiB of its output are sent", self.label)
        return written[:MOST_OUTPUT].decode(errors="replace")


@dataclass
class Health(Step):
    """The health checks as one step. A run is one round, so polls and signals go on between."""

    kind = HEALTH

    checks: Sequence[Hook] = ()

    @classmethod
    def of(cls, checks: Sequence[Hook]) -> Health:
        fingerprint = digest([[check.name, check.fingerprint] for check in checks])
        return cls(fingerprint=fingerprint, watch=(), checks=checks)

    def differs(self, old: str, new: str, snapshots: Snapshots) -> bool:
        return False

    def rehearse(self, task: Task, view: View, launcher: Launcher) -> Ending:
        names = ", ".join(check.name for check in self.checks)
        return Ending("applied", notes=[f"would run the health checks ({names})"])

    def run(self, task: Task, view: View, launcher: Launcher) -> Ending:
        printed, cannot_run = {}, any(check.fault for check in self.checks)
        for check in self.checks:
            timed = replace(check, env={"COLLECTAGENT_CHECK_SINCE": f"{task.since:.3f}"})
            ending = check.refusal() if check.fault else timed.run(task, view, launcher)
            printed[f"health check {check.name}"] = "".join(ending.printed.values())
            if ending.status == "interrupted" or launcher.control.stopping:
                return Ending("interrupted", "checks were cut short with the agent")
            if ending.status not in ("applied", "rebooting"):
                error = f"check {check.name} {ending.error}"
                return Ending(
                    "failed", error, ending.last_words, hopeless=cannot_run, printed=printed
                )
        return Ending("applied", printed=printed)
