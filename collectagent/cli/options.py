"""The options that every command takes."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from collectagent.errors import ConfigError

if TYPE_CHECKING:
    from collectagent.config.loader import Loader
    from collectagent.state.store import Store


class UsageError(ConfigError):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # With a width, argparse does not import shutil to ask the terminal.
        layout = functools.partial(argparse.RawDescriptionHelpFormatter, width=100)
        super().__init__(prog, None, description, formatter_class=layout, allow_abbrev=False)
        add = self.add_argument
        add("--config", metavar="FILE", help="default: /etc/collectagent/collectagent.yaml")
        add("--hooks-dir", metavar="DIR", help="default: /etc/collectagent/hooks.d")
        add("--state-dir", metavar="DIR", help="default: /var/lib/collectagent")
        add("-v", "--verbose", action="store_true", help="log each request too")

    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        arguments, extra = self.parse_known_args(args, namespace)
        if extra:
            self.error(f"{shown(extra[0])} is not expected here")
        return arguments

    def refuse_others(self, given: argparse.Namespace, names: Sequence[str]) -> None:
        """Of the options that stood before the command's name, those that it does not take."""
        for name in set(names) - {action.dest for action in self._actions}:
            if getattr(given, name) not in (None, False):
                self.error(f"--{name.replace('_', '-')} does not go with {self.prog.split()[-1]}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}: see {self.prog} --help")


def shown(word: str) -> str:
    """A long stray word may be part of a handle that has lost its quotes."""
    return repr(word) if len(word) <= 24 else f"a word that begins {word[:4]!r}"


def loader(arguments: argparse.Namespace) -> Loader:
    from collectagent.config import values
    from collectagent.config.loader import Loader

    flags = {name: getattr(arguments, name) for name in ("hooks_dir", "state_dir", "config")}
    if empty := [name for name, value in flags.items() if value == ""]:
        raise UsageError(f"--{empty[0].replace('_', '-')} is empty: is a variable unset?")
    file = flags.pop("config")
    return Loader(values.file_path(file) if file else None, flags)


def reader(arguments: argparse.Namespace) -> Store:
    """The state, for a command that only looks."""
    from collectagent.state.store import Store

    return Store(loader(arguments).local.state_dir, writable=False)


def timeout(arguments: argparse.Namespace, default: float) -> float:
    from collectagent.config import values

    try:
        return default if arguments.timeout is None else values.duration(arguments.timeout)
    except ConfigError as error:
        raise UsageError(f"--timeout: {error}") from None


def refuse_inside_hook(what: str) -> None:
    from collectagent.state.workspace import Workspace

    if Workspace.enclosing():
        raise UsageError(f"{what} inside a hook would wait for that hook: remove it")
