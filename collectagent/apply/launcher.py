"""What every hook and deployment is given, and seeing that no two of them overlap."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from collectagent.apply.view import View
from collectagent.metadata.document import Document, canonical
from collectagent.state import workspace
from collectagent.state.store import Store
from collectagent.state.workspace import Workspace
from collectagent.system import groups, installation, process
from collectagent.system.control import Control
from collectagent.system.log import log
from collectagent.system.output import Output
from collectagent.system.process import Command, Result


class Launcher:
    def __init__(self, store: Store, control: Control, tick: Callable[[], object]) -> None:
        """`tick` is called often during a run."""
        self.store = store
        self.control = control
        self.context: Callable[[], Document] = dict  # For commands called from inside a run.
        self._tick = tick

    def environment(self, space: Workspace, view: View) -> dict[str, str]:
        space.write_json(workspace.CONTEXT, self.context())
        metadata = space.write("metadata.json", canonical(view.document))
        sources = [
            space.write(f"source-{name}.json", canonical(document))
            for name, document in view.documents.items()
        ]
        package = space.link("lib", "collectagent", installation.package())
        inherited = os.environ.get("PYTHONPATH")
        return {
            workspace.VARIABLE: str(space.path),
            "COLLECTAGENT_METADATA": str(metadata),
            "OS_CONFIG_FILES": ":".join(map(str, sources)),
            "PATH": ":".join([*self._commands(space), os.environ.get("PATH") or os.defpath]),
            "PYTHONPATH": f"{inherited}:{package}" if inherited else str(package),
        }

    def run(self, kind: str, command: Command, stdout: Output, stderr: Output) -> Result:
        pid_file = self.store.pid_file(kind)
        try:
            command = command._replace(pid_file=pid_file)
            return process.run(command, stdout, stderr, self.control, self._tick)
        finally:
            with contextlib.suppress(OSError):
                pid_file.unlink()

    def end_orphan(self, kind: str, grace: float) -> None:
        """A killed agent leaves its child running. It may finish, but only within the grace."""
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

    def _pause(self) -> None:
        self.control.beat()
        time.sleep(0.05)

    def _commands(self, space: Workspace) -> list[str]:
        programs = installation.programs(for_another_user=space.for_another_user)
        return list({str(space.link("bin", name, path)) for name, path in programs.items()})
