"""`collectagent signal`: SUCCESS or FAILURE, by hand or from inside a hook."""

from __future__ import annotations

import argparse
import contextlib
import time
from typing import Any

from collectagent.agent import identity, inside
from collectagent.agent.looking import Look
from collectagent.agent.setup import Setup
from collectagent.cli import display, options
from collectagent.cli.options import UsageError
from collectagent.cloud.client import Cloud
from collectagent.cloud.route import Route
from collectagent.config.settings import Settings
from collectagent.core.records import BY_HAND, Signal
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.metadata import paths
from collectagent.metadata.redaction import MASK
from collectagent.signals import direct, handles
from collectagent.signals.courier import Courier
from collectagent.signals.outbox import address
from collectagent.state.store import Store
from collectagent.state.workspace import Workspace
from collectagent.system.log import mask, secrets

PATIENCE = 60


class Undelivered(AgentError):
    exit_code = Exit.UNDELIVERED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--handle", metavar="URL_OR_CURL", help="default: $COLLECTAGENT_HANDLE, or the metadata's")
    add("--handle-file", metavar="FILE", help="the same from a file, or - for standard input")
    add("--failure", action="store_true", help="send FAILURE")
    add("-e", "--exit-code", type=int, default=0, metavar="N", help="send FAILURE unless it is 0")
    add("--reason", metavar="TEXT")
    add("--data", metavar="TEXT", help="for the wait condition's data attribute")
    add("--id", metavar="ID", help="default: this server's instance id")
    add("--timeout", metavar="DURATION", help=f"how long to go on trying (default: {PATIENCE})")
    parser.epilog = """\
examples:
  ./set-up.sh; collectagent signal -e $? --handle "$wait_condition_notify"
  collectagent signal --failure --reason 'the disk is missing'

exit status: 0 delivered (a FAILURE too), 2 a bad handle, 4 undelivered"""


def run(arguments: argparse.Namespace) -> int:
    timeout = options.timeout(arguments, PATIENCE)
    arguments.handle = options.handle(arguments)
    if arguments.id == "":
        raise UsageError("--id is empty: is a variable unset?")
    if space := Workspace.enclosing():
        settings, instance, found = inside.read(space)
        keep = direct.in_run(space, settings)
    else:
        settings, found = _outside(arguments)
        instance = identity.stored_instance(settings)
        keep = direct.in_outbox(Store(settings.state_dir))
    is_confined = bool(space and space.context.get("confined"))
    if is_confined and (arguments.handle == "" or MASK in str(arguments.handle)):
        raise UsageError(
            "a hook with collectagent-user is given no handles: "
            "leave out --handle, and the agent signals those at completion.path"
        )
    targets = found if arguments.handle is None else [arguments.handle]
    signals = [s for given in targets if (s := _signal(given, arguments, instance))]
    if not signals:
        where = ", ".join(map(paths.show, settings.completion.path))
        missing = f"the metadata has no handle at {where}: give --handle"
        raise UsageError(missing if arguments.handle is None else "--handle is empty")
    if any(map(inside.hides_failure, signals)):
        display.say(inside.NOT_SENT)
        return Exit.OK
    direct.make_ready(signals, keep)
    if is_confined:
        display.say(f"{signals[0].outcome} is left for the agent to send when this hook ends")
        return Exit.OK
    courier = Courier(settings, Cloud(Route.of(settings)))
    return report([direct.send_now(signal, courier, timeout, keep) for signal in signals])


def report(signals: list[Signal]) -> int:
    for signal in signals:
        if signal.status in ("sent", "not awaited"):
            fate = "is sent" if signal.status == "sent" else "is no longer awaited"
            display.say(f"{signal.outcome} for {signal.label} {fate}")
    for signal in signals:
        if signal.status in ("pending", "refused"):
            fate = "is refused" if signal.status == "refused" else "is not delivered"
            raise Undelivered(f"{signal.outcome} for {signal.label} {fate}: {signal.error}")
    return Exit.OK


def _outside(arguments: argparse.Namespace) -> tuple[Settings, list[Any]]:
    setup = Setup(options.loader(arguments))
    if arguments.handle is None:
        view = Look(setup).require_view()
        return view.settings, list(handles.wanted_by(view.settings, view.document).values())
    settings = setup.local
    with contextlib.suppress(AgentError):  # They add a private CA, and secrets to mask.
        seen = Look(setup)
        secrets.list_paths(settings.secrets)
        secrets.learn("metadata", identity.metadata(seen.store, settings, newest=True))
        settings = seen.settings
    return settings, []


def _signal(given: Any, arguments: argparse.Namespace, instance: str) -> Signal | None:
    try:
        if not (handle := handles.parse(given)):
            return None
    except ConfigError as error:
        raise UsageError(f"{'--handle' if arguments.handle else 'the handle'}: {error}") from None
    failed = arguments.failure or arguments.exit_code or handle.preset.get("status") == "FAILURE"
    usual = (
        f"exited with status {arguments.exit_code}" if arguments.exit_code else "signalled by hand"
    )
    blank = address(given, handle, instance)
    return blank._replace(
        id=arguments.id or blank.id,
        success=not failed,
        reason=mask(str(arguments.reason or handle.preset.get("reason") or usual)),
        data=handle.preset.get("data", "") if arguments.data is None else arguments.data,
        author=BY_HAND,
        at=time.time(),
    )
