"""The hook authors' test kit: a server in a temporary directory, on which the real cycle runs."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shlex
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from collectagent.agent.cycle import Agent, Mode
from collectagent.config.loader import Loader
from collectagent.config.settings_file import DEFAULT_FILE
from collectagent.core.change import why_not_by_hand
from collectagent.core.facts import Task
from collectagent.core.health import MOST_FAILED_ROUNDS
from collectagent.core.records import State
from collectagent.metadata.document import Document, parse
from collectagent.state.store import Store
from collectagent.system import groups
from collectagent.system.control import SYSTEMD_VARIABLES, Control
from collectagent.system.files import make_directory, write_atomically
from collectagent.system.log import Secrets, log, mask, secrets
from collectagent.templates.control_file import without_accounts
from collectagent.templates.tree import CONTROL_SUFFIX
from collectagent.testing.kit_results import HookResult, Result, Signal
from collectagent.testing.kit_setup import KitSetup

__all__ = ["HookResult", "Kit", "Result", "Signal"]

_COMMANDS = "/.kit/bin"
_CALLS = "/.kit/calls"
_OWN_COMMAND = """\
import runpy, sys
if any(word.endswith("signal") for word in sys.argv):
    from collectagent.testing.kit_setup import send_no_signals
    send_no_signals()
runpy.run_module("collectagent", run_name="__main__")
"""


class Kit:
    """Runs change this process's environment while they last, so keep them to one thread."""

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="collectagent-kit-")
        self.root = Path(self._directory.name).resolve()
        self.write("/var/lib/cloud/data/instance-id", "test-server\n")
        self.write(_CALLS, "")
        own = shlex.join([sys.executable, "-c", _OWN_COMMAND])
        self.write(f"{_COMMANDS}/collectagent", f'#!/bin/sh\nexec {own} "$@"\n', 0o755)
        make_directory(self.path("/etc"), 0o755)
        self.reboot()
        self._metadata: Document = {}
        self._handle = ""

    def __enter__(self) -> Kit:
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def install(self, *hooks: str | os.PathLike[str]) -> None:
        """Copy hooks, or all that is in a directory of them, to the server."""
        for hook in map(Path, hooks):
            copy_hooks(hook, self.path("/etc/collectagent/hooks.d"))

    def health_checks(self, *checks: str | os.PathLike[str]) -> None:
        for check in map(Path, checks):
            copy_hooks(check, self.path("/etc/collectagent/health.d"))

    def templates(self, directory: str | os.PathLike[str]) -> None:
        copy_templates(Path(directory), self.path("/etc/collectagent/templates"))

    def configure(self, **settings: Any) -> None:
        """Write the settings file, as in `configure(ignore=["build.timestamp"])`."""
        self.write(DEFAULT_FILE, json.dumps(settings, default=os.fspath))

    def fake(self, name: str, script: str = "") -> None:
        """Put a command on the hooks' PATH that notes its call, then runs the shell script."""
        calls = shlex.quote(str(self.path(_CALLS)))
        note = f'printf \'%s\\0\' "$#" {shlex.quote(name)} "$@" >> {calls}'
        self.write(f"{_COMMANDS}/{name}", f"#!/bin/sh\n{note}\n{script}\n", 0o755)

    @property
    def calls(self) -> list[list[str]]:
        """The command lines that the fakes were given in the last run."""
        words = map(os.fsdecode, self.path(_CALLS).read_bytes().split(b"\0")[:-1])
        return [[next(words) for _ in range(int(count) + 1)] for count in words]

    def reboot(self) -> None:
        self.write("/proc/sys/kernel/random/boot_id", str(uuid.uuid4()))

    def path(self, name: str) -> Path:
        """Where the server's file of that name is."""
        return self.root / name.lstrip("/")

    def read(self, name: str) -> str:
        return self.path(name).read_bytes().decode()

    def write(self, name: str, content: str | bytes, mode: int = 0o644) -> None:
        make_directory(self.path(name).parent, 0o755)
        data = content.encode() if isinstance(content, str) else content
        write_atomically(self.path(name), data, mode)

    def run(
        self,
        after: Mapping[str, Any],
        *,
        before: Mapping[str, Any] | None = None,
        force: bool = False,
        cuts_off: bool = False,
    ) -> Result:
        """One cycle on `after`. The server remembers earlier runs; `before` is one more of them.

        With `cuts_off`, the stack cannot be reached from the change until its rollback.
        """
        __tracebackhide__ = True
        if before is not None:
            first = self.run(before)
            if not first.signal or first.signal.status != "SUCCESS":
                raise AssertionError(f"the `before` metadata was not applied:\n{first.log}")
        self._metadata = parse(json.dumps(dict(after)))
        # A new handle each time, as after a stack update, so that every run is answered.
        self._handle = f"https://heat.invalid/v1/waitcondition/TestHandle?{uuid.uuid4()}"
        return self._cycles(Mode(once=True, force=force), cuts_off=cuts_off)

    def watch(self) -> Result:
        """Go on with the health checks after the last change, for as many rounds as reject it."""
        __tracebackhide__ = True
        if not self._state().watch:
            raise AssertionError("nothing is watched: that needs a health check, and a change")
        return self._cycles(Mode(), rounds=MOST_FAILED_ROUNDS)

    def rollback(self, reason: str = "no reason was given") -> Result:
        """Do what `collectagent rollback` does."""
        __tracebackhide__ = True
        if problem := why_not_by_hand(self._state()):
            raise AssertionError(f"there is nothing to roll back: {problem}")
        return self._cycles(Mode(once=True, rollback=reason))

    def _state(self) -> State:
        with self._environment():
            return Store(Loader().local.state_dir, writable=False).load()

    def _cycles(self, mode: Mode, *, cuts_off: bool = False, rounds: int = 0) -> Result:
        self.write(_CALLS, "")
        handle, commands = self._handle, self.path(_COMMANDS)
        with self._environment(), _capturing_log() as lines:
            setup = KitSetup(self._metadata, handle, commands, cuts_off=cuts_off)
            agent = Agent(setup, Control(), mode)
            _as_if_beside_a_service(agent.store, setup)
            pace, receipts = agent.cycle(), agent.store.outbox.all()
            while agent.status.is_checking or (agent.loop.state.watch and setup.rounds < rounds):
                time.sleep(pace.look_in)
                pace = agent.cycle(poll=False)
                receipts |= agent.store.outbox.all()
        text = "".join(f"{line}\n" for line in lines)
        print(text, end="", file=sys.stderr)  # pytest shows it when the test fails.
        state, signal, others = agent.store.load(), None, []
        for receipt in sorted(receipts.values(), key=lambda found: found.id):
            said = Signal(receipt.outcome, receipt.reason, receipt.data, receipt.id)
            if (receipt.handle, receipt.id) == (handle, state.instance):
                signal = said
            else:
                others.append(said)
        return Result(
            _hook_results(agent.loop.decision.tasks, setup, agent.store),
            signal,
            others,
            text,
            rolled_back=agent.status.line("rollback") is not None,
            rebooting=any(task.rebooting for task in agent.loop.decision.tasks),
            drained=agent.status.is_drained,
            drifted=agent.status.drifted,
        )

    @contextlib.contextmanager
    def _environment(self) -> Iterator[None]:
        foreign = ("COLLECTAGENT_", *SYSTEMD_VARIABLES)
        env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        env["COLLECTAGENT_ROOT"] = str(self.root)
        search = [str(self.path(_COMMANDS)), os.path.dirname(sys.executable), *os.get_exec_path()]
        env["PATH"] = os.pathsep.join(search)
        umask = os.umask(0o022)
        try:
            with mock.patch.dict(os.environ, env, clear=True):
                yield
        finally:
            os.umask(umask)


def _as_if_beside_a_service(store: Store, setup: KitSetup) -> None:
    """Pretend that a service runs here, since only then is a change watched."""
    store.prepare()
    state = store.load()
    state.service, state.options = groups.own_signature(), setup.options()
    store.save(state)


def _hook_results(tasks: Sequence[Task], setup: KitSetup, store: Store) -> dict[str, HookResult]:
    results = {}
    for task in (task for task in tasks if task.step.kind == "hook"):
        result = results[task.step.name] = setup.seen[task.step.name]
        cursor = store.load().cursor(task.step.label)
        result.status, result.error = cursor.status, cursor.error
        if task.reason and not result.ran:
            result.due, result.reason = True, task.reason
        if result.ran and cursor.status != "not ready":
            result.output = store.joined([[cursor.output, cursor.kept]])
    return results


class _Lines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(mask(record.getMessage()))


@contextlib.contextmanager
def _capturing_log() -> Iterator[list[str]]:
    """Collect the log's lines, and forget an earlier test's secrets."""
    handler, level = _Lines(), log.level
    log.setLevel(logging.INFO)
    own_log = mock.patch.multiple(log, handlers=[handler], propagate=False)
    try:
        with own_log, mock.patch.dict(vars(secrets), vars(Secrets())):
            yield handler.lines
    finally:
        log.setLevel(level)


def copy_hooks(source: Path, directory: Path) -> None:
    files = _tree(source, directory) if source.is_dir() else [(source, directory / source.name)]
    for original, copy in files:
        _put(original, copy, original.read_bytes())


def copy_templates(source: Path, directory: Path) -> None:
    """The server's users may not exist here, and only root could give them a file."""
    for original, copy in _tree(source, directory):
        data = original.read_bytes()
        _put(original, copy, without_accounts(data) if copy.suffix == CONTROL_SUFFIX else data)


def _tree(source: Path, directory: Path) -> Iterator[tuple[Path, Path]]:
    for entry in source.iterdir():
        if entry.is_dir():
            yield from _tree(entry, directory / entry.name)
        else:
            yield entry, directory / entry.name


def _put(original: Path, copy: Path, data: bytes) -> None:
    """A missing run bit stays missing, as it would on a server."""
    make_directory(copy.parent, 0o755)
    write_atomically(copy, data, 0o755 if os.access(original, os.X_OK) else 0o644)
