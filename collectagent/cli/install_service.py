"""`collectagent install-service`: the units, the settings and the directories, put in place."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import collectagent
from collectagent.cli import display, install_steps, install_units
from collectagent.cli.install_steps import Step
from collectagent.cli.install_target import Target
from collectagent.errors import ConfigError, Exit
from collectagent.system.files import explain
from collectagent.system.log import log
from collectagent.system.trust import require_trusted

FILES = Path(collectagent.__file__).with_name("files")
LINKS = {
    "cfn": ("cfn-hup", "cfn-signal", "cfn-get-metadata"),
    "os": ("os-collect-config", "os-refresh-config", "os-apply-config"),
    "heat-config-notify": ("heat-config-notify",),
}
_LOCAL_BIN, _AWS_BIN = "/usr/local/bin", "/opt/aws/bin"
_TOOL_DIRECTORIES = (_LOCAL_BIN, _AWS_BIN, "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin")
_RESTART_TABLE = "/etc/collectagent/restart-units.conf"
_RESTART_EXAMPLE = b"""\
# A unit, and then the rendered files and the metadata paths whose changes restart it.
#nova-compute.service  /etc/nova/*
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, hooks = parser.add_argument, list(_shipped_hooks())
    add("--root", metavar="DIR", help="install into this image; other paths are as seen from it")
    add("--dry-run", action="store_true", help="say what would be done, and change nothing")
    add("--command", dest="program", metavar="PATH", help="what the units run (default: this one)")
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    add("--hook", choices=hooks, help="install a shipped hook: %(choices)s", **repeated)
    add("--link", choices=[*LINKS, "all"], help="answer to old names: %(choices)s", **repeated)
    parser.epilog = """\
The units are given --config, --hooks-dir, --state-dir and -v if this command is.
It overwrites no edit, replaces no other tool, and enables and starts nothing.

examples:
  collectagent install-service
  collectagent install-service --hook etc-hosts --link cfn
  collectagent install-service --root /mnt/image --command /opt/collectagent/bin/collectagent"""


def run(arguments: argparse.Namespace) -> int:
    umask = os.umask(0o022)  # Hooks that run as other users must be able to reach their files.
    try:
        target = Target(arguments)
        steps = list({step.path: step for step in _steps(target, arguments)}.values())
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
    if not arguments.dry_run:
        _say_what_is_next(target, steps)
    return Exit.OK


def _steps(target: Target, arguments: argparse.Namespace) -> Iterator[Step]:
    # It may come to hold a password.
    settings = (FILES / "etc/collectagent.yaml").read_bytes()
    yield install_steps.file(target.place("config"), settings, 0o600)._replace(remark="")
    for setting, mode in (("hooks_dir", 0o755), ("templates_dir", 0o755), ("state_dir", 0o700)):
        yield install_steps.directory(target.place(setting), mode)
    facts = target.command, target.options, target.path("state_dir"), target.stop_grace
    for template in sorted(FILES.glob("systemd/*.service"), reverse=True):
        unit = install_units.fill(template.read_text("utf-8"), *facts)
        place = target.well_known(f"/etc/systemd/system/{template.name}")
        yield install_steps.file(place, unit, 0o644, install_units.is_unedited)
    for name in arguments.hook:
        yield from _hook(target, name)
    for group in LINKS if "all" in arguments.link else arguments.link:
        yield from _links(target, group)


def _links(target: Target, group: str) -> Iterator[Step]:
    for name in LINKS[group]:
        rivals = [target.well_known(f"{place}/{name}") for place in _TOOL_DIRECTORIES]
        for place in (_LOCAL_BIN, _AWS_BIN) if group == "cfn" else (_LOCAL_BIN,):
            yield install_steps.link(target.well_known(f"{place}/{name}"), target.command, rivals)


def _hook(target: Target, name: str) -> Iterator[Step]:
    shipped, directory = _shipped_hooks()[name], target.place("hooks_dir")
    # Its owner may have moved it in the order, or switched it off.
    copies = (path for end in ("", ".disabled") for path in directory.glob(f"[0-9]*-{name}{end}"))
    yield install_steps.file(next(copies, directory / shipped.name), shipped.read_bytes(), 0o755)
    if name == "restart-units":
        table = install_steps.file(target.well_known(_RESTART_TABLE), _RESTART_EXAMPLE, 0o644)
        yield table._replace(remark="list your units in it" if table.action else "")


def _shipped_hooks() -> dict[str, Path]:
    return {path.name.partition("-")[2]: path for path in sorted(FILES.glob("hooks/[0-9]*"))}


def _say_what_is_next(target: Target, steps: list[Step]) -> None:
    place = target.well_known(str(target.command)) if target.image else target.command
    try:
        if not os.path.lexists(place):
            raise ConfigError(f"{place} does not exist: install it there, or give --command")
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
        updated = any(step.verb == "update" and step.path.suffix == ".service" for step in steps)
        commands = [
            ["systemctl", "daemon-reload"],
            *[["systemctl", "try-restart", "collectagent"]] * updated,
            ["systemctl", "enable", "--now", "collectagent"],
            [*agent, "status", "--wait"],
        ]
    display.say()
    display.say(f"Put your hooks in {target.place('hooks_dir')}, and then run:")
    for command in commands:
        display.say(f"  {shlex.join(command)}")
    display.say("To converge only at boot, enable collectagent-once in place of collectagent.")
