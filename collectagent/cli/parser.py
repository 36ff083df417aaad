"""The argument parser, with the options that every command takes."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from collectagent.errors import ConfigError


class UsageError(ConfigError):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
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
        """Refuse the options that stood before the command's name, and that it does not take."""
        for name in set(names) - {action.dest for action in self._actions}:
            if getattr(given, name) not in (None, False):
                self.error(f"--{name.replace('_', '-')} does not go with {self.prog.split()[-1]}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}: see {self.prog} --help")


def shown(word: str) -> str:
    """A long stray word may be part of a handle that has lost its quotes."""
    return repr(word) if len(word) <= 24 else f"a word that begins {word[:4]!r}"
