"""Failures that are reported in one line, and the exit codes."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    HOOK_FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    UNDELIVERED = 4
    NOT_READY = 5


def worst(codes: Iterable[Exit]) -> Exit:
    """The one to report when several apply: the nearest to the cause."""
    order = (Exit.HOOK_FAILED, Exit.USAGE, Exit.UNAVAILABLE, Exit.NOT_READY, Exit.UNDELIVERED)
    return min(filter(None, codes), key=order.index, default=Exit.OK)


class AgentError(Exception):
    """Its text names the cause and the remedy, so it needs no traceback."""

    exit_code = Exit.USAGE


class ConfigError(AgentError):
    """Something that a person wrote is wrong: a setting, a flag, a path, a handle."""


class StateError(AgentError):
    """The state directory cannot be used."""


class DocumentError(AgentError):
    """Text is not a metadata document."""


class Unavailable(AgentError):
    """A server or a source gave no usable answer."""

    exit_code = Exit.UNAVAILABLE

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final  # Asking again will not help until somebody mends something.


class TemplateError(AgentError):
    """A template, its control file or its target cannot be used. The text names which."""

    exit_code = Exit.HOOK_FAILED
