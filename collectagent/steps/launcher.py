"""What every running step is given, and seeing that no two of them overlap."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from collectagent.config.settings import Settings
from collectagent.core.facts import Task
from collectagent.metadata.credentials import without_credentials
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document, canonical
from collectagent.metadata.redaction import secrets_in
from collectagent.state import workspace
from collectagent.state.store import Store
from collectagent.state.workspace import Workspace
from collectagent.system import groups, installation, process
from collectagent.system.control import Control
from collectagent.system.files import version_of
from collectagent.system.log import Complaints, log, secrets
from collectagent.system.output import Output
from collectagent.system.process import Command, Result
from collectagent.templates.rendered import Rendered


class View(NamedTuple):
    """One version of the data. Its documents are shared, and must not be changed."""

    settings: Settings
    snapshot: str  # The digest of `document`.
    document: Document
    documents: Mapping[str, Document]  # By source, in the order in which they merge.
    deployments: Sequence[Deployment]
    is_confined: bool = False  # It is for a hook of another user.

    def shown(self, document: Document) -> Document:
        """This or any other version, as the step may see it."""
        if not self.is_confined:
            return document
        keys = (pair.secret for pair in self.settings.credentials)
        return without_credentials(document, self.settings.completion.path, keys)


class Supervisor(Protocol):
    """What a running step may ask of the agent."""

    def context(self, *, confined: bool) -> Document:
        """Gather what a command needs when it is called from inside the run."""

    def handles(self) -> Sequence[Any]:
        """List the handles that wait for the steps, as they were given."""

    def before_writing(self, images: Sequence[Rendered]) -> None:
        """Record what a rollback would need of some files, before they are replaced."""

    def undo_record(self) -> Sequence[str]:
        """The snapshots that a rollback would restore now."""

    def is_withdrawn(self, deployment: str) -> bool:
        """Poll if it is time to, and say whether that deployment is to be ended."""


class Launcher:
    def __init__(self, store: Store, control: Control, agent: Supervisor) -> None:
        self.store = store
        self.control = control
        self.agent = agent
        self.complaints = Complaints()
        self.has_rehearsed = False  # A dry run has passed over a step that might mend things.
        self._texts: dict[int, tuple[Document, bytes]] = {}  # Many steps get the same documents.
        self._previous: tuple[str, Document] = "", {}
        self._secrets: dict[str, list[str]] = {}  # Of attempted snapshots, which are not held.
        self._links = Workspace(store.runs / "links")
        self._linked: tuple[object, dict[str, str]] | None = None

    def rest(self) -> None:
        self._texts, self._previous = {}, ("", {})
        self._forget_links()

    def previous(self, task: Task, view: View) -> bytes:
        """Get what a step last applied. It may print that, or what it has attempted since."""
        cursor, listed = task.cursor, view.settings.secrets
        recall = functools.partial(self.store.snapshots.get, hold=False)
        if self._previous[0] != cursor.applied:
            self._texts.pop(id(self._previous[1]), None)
            self._previous = cursor.applied, (cursor.applied and recall(cursor.applied)) or {}
        self._secrets = {
            name: self._secrets.get(name) or list(secrets_in(recall(name), listed))
            for name in cursor.attempted
            if name != view.snapshot
        }
        secrets.learn("previous", [self._previous[1], {"secret": list(self._secrets.values())}])
        return self._text(self._previous[1], view)

    def environment(self, space: Workspace, view: View) -> dict[str, str]:
        space.write_json(workspace.CONTEXT, self.agent.context(confined=view.is_confined))
        metadata = space.write("metadata.json", self._text(view.document, view))
        sources = [
            space.write(f"source-{name}.json", self._text(document, view))
            for name, document in view.documents.items()
        ]
        return {
            workspace.VARIABLE: str(space.path),
            "COLLECTAGENT_METADATA": str(metadata),
            "OS_CONFIG_FILES": ":".join(map(str, sources)),
            **(search_paths(space) if space.for_another_user else self._shared_paths()),
        }

    def run(self, kind: str, command: Command, stdout: Output, stderr: Output) -> Result:
        pid_file = self.store.pid_file(kind)
        try:
            command = command._replace(pid_file=pid_file)
            return process.run(command, stdout, stderr, self.control)
        finally:
            with contextlib.suppress(OSError):
                pid_file.unlink()

    def end_orphans(self, settings: Settings) -> None:
        """A killed agent leaves its child running. It may finish, but only within the grace."""
        if self.store.disk.writable:
            self._end_orphan("hook", settings.stop_grace)
            if settings.deployments.interrupted != "wait":
                self._end_orphan("deployment", settings.stop_grace)

    def _end_orphan(self, kind: str, grace: float) -> None:
        pid_file = self.store.pid_file(kind)
        if not os.path.exists(pid_file):
            return
        if leader := groups.leader_in(pid_file):
            log.warning("waiting %g s for a %s that an earlier agent left running", grace, kind)
            deadline = time.monotonic() + grace
            while groups.leader_in(pid_file) and time.monotonic() < deadline:
                if self.control.stopping:
                    return
                self._pause()
            if groups.leader_in(pid_file):
                groups.end_group(leader, self._pause)
        with contextlib.suppress(OSError):
            pid_file.unlink()

    def _shared_paths(self) -> dict[str, str]:
        """One set of links serves a whole cycle, unless a step has touched it."""
        if not self._linked or self._linked[0] != self._version_of_links():
            shutil.rmtree(self._links.path, ignore_errors=True)
            self._links.path.mkdir(0o700)
            paths = search_paths(self._links)
            self._linked = self._version_of_links(), paths
        return self._linked[1]

    def _version_of_links(self) -> object:
        return [version_of(f"{self._links.path}/{folder}") for folder in ("bin", "lib")]

    def _forget_links(self) -> None:
        if self._linked:
            shutil.rmtree(self._links.path, ignore_errors=True)
        self._linked = None

    def _text(self, document: Document, view: View) -> bytes:
        if view.is_confined:
            return canonical(view.shown(document))
        if id(document) not in self._texts:
            self._texts[id(document)] = document, self.store.snapshots.text(document)
        return self._texts[id(document)][1]

    def _pause(self) -> None:
        self.control.beat()
        time.sleep(0.05)


def search_paths(space: Workspace) -> dict[str, str]:
    """The agent's own, with its commands and its package added."""
    programs = installation.programs(for_another_user=space.for_another_user)
    commands = {str(space.link("bin", name, path)) for name, path in programs.items()}
    package = space.link("lib", "collectagent", installation.package())
    inherited = os.environ.get("PYTHONPATH")
    return {
        "PATH": ":".join([*commands, os.environ.get("PATH") or os.defpath]),
        "PYTHONPATH": f"{inherited}:{package}" if inherited else str(package),
    }
