"""`collectagent install-service`: the units, the settings and the directories, put in place."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from collectagent.cli import display, install_links, install_target
from collectagent.cli.install_target import Step, Target
from collectagent.cli.options import UsageError
from collectagent.errors import ConfigError, Exit
from collectagent.system.files import explain
from collectagent.system.installation import FILES
from collectagent.system.log import log
from collectagent.system.trust import require_trusted

_DIRECTORIES = {"hooks_dir": 0o755, "health.dir": 0o755, "templates_dir": 0o755, "state_dir": 0o700}
_PACKAGED_UNITS = ("/usr/lib/systemd/system", "/lib/systemd/system")
_NEEDRESTART = "/etc/needrestart/conf.d/collectagent.conf"
_RESTART_TABLE = "/etc/collectagent/restart-units.conf"
_RESTART_EXAMPLE = b"""\
# A unit, and then the rendered files and the metadata paths whose changes restart it.
#nova-compute.service  /etc/nova/*
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, groups = parser.add_argument, [*install_links.GROUPS, "all"]
    hooks, checks = list(_shipped("hooks")), list(_shipped("health"))
    add("--root", metavar="DIR", help="install into this image; other paths are as seen from it")
    add("--dry-run", action="store_true", help="say what would be done, and change nothing")
    add("--command", dest="program", metavar="PATH", help="what the units run (default: this one)")
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    add("--hook", choices=hooks, help="install a shipped hook: %(choices)s", **repeated)
    add("--health", choices=checks, help="install a shipped health check: %(choices)s", **repeated)
    add("--link", choices=groups, help="answer to old names: %(choices)s", **repeated)
    add("--replace", action="store_true", help="with --link, set any real tools aside")
    add("--unlink", choices=groups, help="only undo --link, and bring real tools back", **repeated)
    parser.epilog = """\
The units are given --config, --hooks-dir, --state-dir and -v if this command is.
It overwrites no edit, and enables and starts nothing.
The single file also copies itself to /usr/local/bin/collectagent, unless --command is given.

examples:
  collectagent install-service
  collectagent install-service --hook etc-hosts --link cfn
  collectagent install-service --root /mnt/image --command /opt/collectagent/bin/collectagent"""


def run(arguments: argparse.Namespace) -> int:
    if arguments.replace and not arguments.link:
        raise UsageError("--replace goes with --link")
    if arguments.unlink and (arguments.link or arguments.hook or arguments.health):
        raise UsageError("--unlink does not go with --link, --hook or --health")
    umask = os.umask(0o022)  # Hooks that run as other users must be able to reach their files.
    try:
        target = Target(arguments)
        planned = _undoing(target, arguments) if arguments.unlink else _steps(target, arguments)
        steps = list({step.path: step for step in planned}.values())
        for step in steps:
            target.require_inside(step.path)
        for step in steps:
            if step.action and not arguments.dry_run:
                step.action()
            verb = f"would {step.verb}" if arguments.dry_run else step.verb
            display.say(f"{verb} {step.path}" + (f" ({step.remark})" if step.remark else ""))
    except PermissionError as error:
        raise ConfigError(f"{explain(error)}: run this as root, or give --root") from None
    finally:
        os.umask(umask)
    switched = {step.path.name for step in steps if step.verb in ("replace", "restore")}
    for daemon in sorted(switched & {"cfn-hup", "os-collect-config"}):
        log.warning("if %s is running, restart it to complete the switch", daemon)
    if skipped := dict.fromkeys(step.path.name for step in steps if step.verb == "skip"):
        raise ConfigError(
            f"the real tools still answer to {', '.join(skipped)}: "
            "add --replace to switch, which --unlink undoes"
        )
    if not arguments.dry_run and not arguments.unlink:
        _say_what_is_next(target, steps)
    return Exit.OK


def _steps(target: Target, arguments: argparse.Namespace) -> Iterator[Step]:
    if target.archive:
        program = target.archive.read_bytes()
        if target.image:  # Which need not have the builder's Python.
            program = b"#!/usr/bin/env python3\n" + program.partition(b"\n")[2]
        yield install_target.program(target.command_place, program)
    # It may come to hold a password.
    settings = (FILES / "etc/collectagent.yaml").read_bytes()
    yield install_target.file(target.place("config"), settings, 0o600)._replace(remark="")
    for setting, mode in _DIRECTORIES.items():
        yield install_target.directory(target.place(setting), mode)
    for template in sorted(FILES.glob("systemd/*.service"), reverse=True):
        yield _unit(target, template)
    if target.well_known("/etc/apt").is_dir():  # needrestart may be installed later.
        exemption = (FILES / "etc/needrestart.conf").read_bytes()
        yield install_target.file(target.well_known(_NEEDRESTART), exemption, 0o644)
    for name in arguments.hook:
        yield _copy(_shipped("hooks")[name], target.place("hooks_dir"))
    if "restart-units" in arguments.hook:
        table = install_target.file(target.well_known(_RESTART_TABLE), _RESTART_EXAMPLE, 0o644)
        yield table._replace(remark="list your units in it" if table.action else "")
    for name in arguments.health:
        yield _copy(_shipped("health")[name], target.place("health.dir"))
    for group in _groups(arguments.link):
        yield from install_links.link(target, group, replace=arguments.replace)


def _undoing(target: Target, arguments: argparse.Namespace) -> Iterator[Step]:
    for group in _groups(arguments.unlink):
        yield from install_links.unlink(target, group)


def _groups(named: list[str]) -> Iterable[str]:
    return install_links.GROUPS if "all" in named else named


def _unit(target: Target, template: Path) -> Step:
    text = target.unit(template, target.options)
    place = target.well_known(f"/etc/systemd/system/{template.name}")
    for directory in () if os.path.lexists(place) else _PACKAGED_UNITS:
        packaged = target.well_known(f"{directory}/{template.name}")
        if packaged.is_file() and packaged.read_bytes() == text.encode():
            return Step("keep", packaged)  # A copy would hide what upgrades bring.
    return install_target.file(place, install_target.sealed(text), 0o644)


def _copy(shipped: Path, directory: Path) -> Step:
    # Its owner may have moved it in the order, or switched it off.
    name = _name(shipped)
    copies = (path for end in ("", ".disabled") for path in directory.glob(f"[0-9]*-{name}{end}"))
    return install_target.file(next(copies, directory / shipped.name), shipped.read_bytes(), 0o755)


def _shipped(kind: str) -> dict[str, Path]:
    return {_name(path): path for path in sorted(FILES.glob(f"{kind}/[0-9]*"))}


def _name(shipped: Path) -> str:
    return shipped.name.partition("-")[2]


def _say_what_is_next(target: Target, steps: list[Step]) -> None:
    place = target.command_place
    if not os.path.lexists(place):
        missing = f"{place} does not exist: install it there, or give --command"
        if not target.image:  # An image may yet be given it.
            raise ConfigError(missing)
        log.warning("%s", missing)
    try:
        if not target.image:
            require_trusted(place)
    except ConfigError as error:
        log.warning("the units run %s as root, but %s", target.command, error)
    if target.image:
        commands = [["systemctl", "--root", str(target.image), "enable", "collectagent"]]
    else:
        found = shutil.which("collectagent")
        on_path = found and Path(found).resolve() == target.command
        agent = ["collectagent" if on_path else str(target.command), *target.options]
        updated = {step.path.name for step in steps if step.verb == "update"}
        commands = [
            ["systemctl", "daemon-reload"],
            *[[*agent, "restart-service"]]
            * bool(updated & {"collectagent", "collectagent.service"}),
            ["systemctl", "enable", "--now", "collectagent"],
            [*agent, "status", "--wait"],
        ]
    display.say()
    display.say(f"Put your hooks in {target.place('hooks_dir')}, and then run:")
    for command in commands:
        display.say(f"  {shlex.join(command)}")
    display.say("To converge only at boot, enable collectagent-once in place of collectagent.")
