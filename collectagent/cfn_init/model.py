"""What the Init and Authentication keys ask for, once read, and what a run reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Union

from collectagent.errors import AgentError, Exit

INIT_KEY = "AWS::CloudFormation::Init"
AUTHENTICATION_KEY = "AWS::CloudFormation::Authentication"
PACKAGE_MANAGERS = ("rpm", "apt", "yum", "dnf", "zypper", "python", "rubygems")  # In their order.
SERVICE_MANAGERS = ("sysvinit", "systemd")
PIECE = 256 * 1024  # How much of a large file is in memory at once.

CommandLine = Union[str, list[str]]  # For the shell, or the arguments themselves.
Packages = Mapping[str, list[str]]  # The versions of each name. With none, any will do.
Trigger = tuple[str, str]  # A section or a package manager, and an item of it.


class User(NamedTuple):
    uid: int | None
    groups: list[str]
    home: str


class File(NamedTuple):
    content: bytes | None  # None if it has a source.
    source: str
    context: Mapping[str, Any] | None
    link: str  # The target, if it is a symlink.
    mode: int | None
    owner: str
    group: str
    authentication: str


class Command(NamedTuple):
    line: CommandLine
    test: CommandLine
    env: Mapping[str, str] | None
    cwd: str
    ignore_errors: bool
    user: str
    defaults: CommandLine
    written: Mapping[str, Any]  # To lay over what `defaults` prints.


class Service(NamedTuple):
    name: str
    manager: str
    enabled: bool | None = None
    running: bool | None = None
    triggers: frozenset[Trigger] = frozenset()


class Config(NamedTuple):
    name: str
    packages: Mapping[str, Packages] = {}  # By manager.
    groups: Mapping[str, int | None] = {}  # Their ids.
    users: Mapping[str, User] = {}
    sources: Mapping[str, str] = {}  # The archive for each directory.
    files: Mapping[str, File] = {}
    commands: Mapping[str, Command] = {}
    services: Sequence[Service] = ()

    def sorted(self, *sections: str) -> Config:
        """Otherwise its items are in the order in which they were received."""
        ordered: dict[str, Any] = {
            name: dict(sorted(getattr(self, name).items())) for name in sections
        }
        return self._replace(**ordered)


class Login(NamedTuple):
    """An entry of the Authentication key."""

    name: str
    kind: str = ""  # basic or s3.
    scope: Sequence[str] = ()  # The hosts, or the buckets, that use it without naming it.
    user: str = ""  # Or the access key's id.
    secret: str = ""
    role: str = ""
    fault: str = ""  # Why it cannot be used.


class Action(NamedTuple):
    """A change that was made or, in a dry run, would be. It holds no secret."""

    config: str
    section: str  # packages, groups, users, sources, files, commands or services.
    item: str
    verb: str  # Such as install, write, run or restart. In a dry run, also check.
    why: str

    def __str__(self) -> str:
        return f"{self.config}: {self.section}: {self.verb} {self.item} ({self.why})"


class InitError(AgentError):
    """Its text names the config and the item, and ends in a failed program's last words."""

    exit_code = Exit.HOOK_FAILED

    def __init__(self, message: str, *, interrupted: bool = False, timed_out: bool = False) -> None:
        super().__init__(message)
        self.interrupted = interrupted  # A stop was asked for.
        self.timed_out = timed_out
        self.actions: list[Action] = []  # What had been changed by then.


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))
