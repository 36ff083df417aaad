"""What the Init and Authentication keys ask for, once they have been read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Union

INIT_KEY = "AWS::CloudFormation::Init"
AUTHENTICATION_KEY = "AWS::CloudFormation::Authentication"
PACKAGE_MANAGERS = ("rpm", "apt", "yum", "dnf", "zypper", "python", "rubygems")  # In their order.
SERVICE_MANAGERS = ("sysvinit", "systemd")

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
    enabled: bool | None
    running: bool | None
    triggers: frozenset[Trigger]


class Config(NamedTuple):
    name: str
    packages: Mapping[str, Packages]  # By manager.
    groups: Mapping[str, int | None]  # Their ids.
    users: Mapping[str, User]
    sources: Mapping[str, str]  # The archive for each directory.
    files: Mapping[str, File]
    commands: Mapping[str, Command]
    services: list[Service]

    def sorted(self, *sections: str) -> Config:
        """Otherwise its items are in the order in which they were received."""
        ordered: dict[str, Any] = {
            name: dict(sorted(getattr(self, name).items())) for name in sections
        }
        return self._replace(**ordered)


class Login(NamedTuple):
    """An entry of the Authentication key."""

    name: str
    kind: str  # basic or s3.
    user: str  # Or the access key's id.
    secret: str
    role: str
    scope: list[str]  # The hosts, or the buckets, for which it is used without being named.


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))
