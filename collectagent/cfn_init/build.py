"""What the sections of a run share: starting programs, recording changes, and naming failures."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from collectagent.cfn_init.memory import OwedRestarts
from collectagent.cfn_init.model import Action, Config, InitError, Login, Service, Trigger
from collectagent.config.settings import Settings
from collectagent.errors import AgentError
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import explain
from collectagent.system.host import system_path
from collectagent.system.log import log, mask
from collectagent.system.output import Output
from collectagent.templates.rendered import Rendered

if TYPE_CHECKING:
    from collectagent.cfn_init.downloads import Downloads

Runner = Callable[[process.Command, Output, Output, Control], process.Result]
Remember = Callable[[list[Rendered]], None]

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LONGEST_ANSWER = 8 * 1024 * 1024
_LAST_LINES, _LAST_CHARACTERS = 10, 1000


class Finished(NamedTuple):
    name: str
    result: process.Result
    output: Output
    errors: Output

    @property
    def ok(self) -> bool:
        return not self.result.problem

    def error(self) -> InitError:
        lines = [line for line in map(str.strip, self.errors.masked.splitlines()) if line]
        words = " | ".join(lines[-_LAST_LINES:])[-_LAST_CHARACTERS:]
        return InitError(
            f"{self.name} {self.result.problem}{': ' if words else ''}{words}",
            interrupted=self.result.interrupted,
            timed_out=self.result.timed_out,
        )

    def with_problem(self, problem: str) -> Finished:
        return self._replace(result=self.result._replace(problem=problem))

    def require_success(self) -> Finished:
        if not self.ok:
            raise self.error()
        return self


@dataclass
class Build:
    configs_left: list[Config]  # From the one that is being applied.
    logins: Mapping[str, Login]
    settings: Settings
    control: Control
    run: Runner
    dry: bool
    env: Mapping[str, str]
    remember: Remember | None
    keep: Path  # For the old content of files.
    held: contextlib.ExitStack  # Until the run ends.

    def __post_init__(self) -> None:
        self.heat = self.settings.cfn.dialect == "heat"
        self.umask = os.umask(0o022)
        os.umask(self.umask)
        self.owed = OwedRestarts([config.name for config in self.configs_left])
        self.changed: set[Trigger] = set()  # In this config.
        self.foreseen: set[Trigger] = set()  # In every config so far, by a dry run.
        self.own_restarts: list[tuple[Config, Service]] = []
        self.actions: list[Action] = []
        self.trigger: Trigger = ("", "")  # The section and the item that are being applied.

    @functools.cached_property
    def downloads(self) -> Downloads:
        """The HTTP libraries take longer to import than an Init without URLs takes to apply."""
        from collectagent.cfn_init.downloads import Downloads

        made = Downloads(self.logins, self.settings, self.control)
        return self.held.enter_context(contextlib.closing(made))

    def begin(self, config: Config) -> None:
        self.config, self.changed = config, set()
        if not self.dry:
            log.info("running config %s", config.name)

    @contextlib.contextmanager
    def item(self, section: str, name: str) -> Iterator[None]:
        """A dry run goes on past a failure, which a step before it might have prevented."""
        self.trigger = (section, name)
        try:
            self.heed_stop()
            yield
        except (AgentError, OSError) as error:
            problem = explain(error) if isinstance(error, OSError) else str(error)
            problem = problem.removeprefix("template ").removeprefix(f"{name}: ")
            if self.dry and not self.control.stopping:
                self.record(name, "check", f"as things are now, it would fail: {problem}")
                return
            raise InitError(
                f"{self.config.name}: {section}: {name}: {problem}",
                interrupted=self.control.stopping,
                timed_out=isinstance(error, InitError) and error.timed_out,
            ) from None

    def heed_stop(self) -> None:
        self.control.beat()
        if self.control.stopping:
            raise InitError("interrupted by a request to stop", interrupted=True)

    def change(self, item: str, verb: str, why: str, *, kind: str = "") -> bool:
        """Announce a change that services may restart for. Whether to go on and make it.

        The restarts are stored first, so that no crash or failure can lose them.
        """
        trigger = (kind or self.trigger[0], item)
        self.changed.add(trigger)
        if self.dry:
            self.foreseen.add(trigger)
        for service in () if self.dry else self.config.services:
            if trigger in service.triggers:
                self.owed.add(self.config.name, service.name, [trigger])
        return self.record(item, verb, why)

    def record(self, item: str, verb: str, why: str) -> bool:
        """Announce a change that restarts nothing, and say whether to go on and make it."""
        action = Action(mask(self.config.name), self.trigger[0], mask(item), verb, mask(why))
        self.actions.append(action)
        if not self.dry:
            log.info("%s", action)
        return not self.dry

    @contextlib.contextmanager
    def void_unless_changed(self, before: object, state: Callable[[], object]) -> Iterator[None]:
        """Take back what is announced inside, if `state` is afterwards as it was before."""
        changed, count = set(self.changed), len(self.actions)
        owed = {s.name for s in self.config.services if self.owed.reasons(self.config.name, s.name)}
        yield
        if not self.dry and state() == before:
            self.changed = changed
            del self.actions[count:]
            for name in {service.name for service in self.config.services} - owed:
                self.owed.take(self.config.name, name)

    def find(self, *names: str) -> str | None:
        """The first of these programs that is installed. A stand-in root hides the real ones."""
        directories = [*os.get_exec_path({**os.environ, **self.env}), *_SYSTEM_PATH.split(":")]
        search = os.pathsep.join(str(system_path(directory)) for directory in directories)
        return next(filter(None, (shutil.which(name, path=search) for name in names)), None)

    def program(self, *names: str) -> str:
        if not (found := self.find(*names)):
            raise InitError(f"{names[0]} is not installed: install it in an earlier step")
        return found

    def ask(self, *argv: str) -> Finished:
        """Run a program that changes nothing. Its answer is kept whole, and not logged."""
        command = process.Command(argv, {"LC_ALL": "C"})
        return self.start(
            command, os.path.basename(argv[0]), Output(keep=_LONGEST_ANSWER), Output()
        )

    def call(self, *argv: str, env: Mapping[str, str] = {}) -> Finished:
        name = os.path.basename(argv[0])
        return self.start(process.Command(argv, env), name, output := Output(name), output)

    def start(
        self, command: process.Command, name: str, output: Output, errors: Output
    ) -> Finished:
        """Raises unless the program came to an end of its own."""
        self.heed_stop()
        added = {key: value for key, value in self.env.items() if key not in command.unset}
        command = command._replace(
            argv=list(map(native, command.argv)),
            env={**added, **{native(key): native(value) for key, value in command.env.items()}},
            timeout=self.settings.hook_timeout,
            grace=self.settings.stop_grace,
        )
        result = self.run(command, output, errors, self.control)
        finished = Finished(name, result, output, errors)
        unstarted = result.problem.startswith("could not be started")
        if result.interrupted or result.timed_out or result.cancelled or unstarted:
            raise finished.error()
        return finished


def place(path: str) -> Path:
    """Where a path of the metadata is. A relative one starts in the current directory."""
    return system_path(os.path.abspath(native(path)))


def native(text: str) -> str:
    """What reaches the kernel as UTF-8, whatever the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))
