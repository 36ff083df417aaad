"""`collectagent heat-config-notify [CONFIG.json] < RESULT.json`, for scripts that call it."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from pathlib import Path

from collectagent.agent import identity, inside
from collectagent.agent.looking import Look
from collectagent.agent.setup import Setup
from collectagent.cli import options
from collectagent.cli.signal import PATIENCE, report
from collectagent.cloud.client import Cloud
from collectagent.cloud.route import Route
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, DocumentError, Exit
from collectagent.metadata.deployments import Deployment, listed_in
from collectagent.metadata.document import MAX_BYTES, Document, parse
from collectagent.signals import direct, outbox
from collectagent.signals.courier import Courier
from collectagent.state.store import Store
from collectagent.state.workspace import Workspace
from collectagent.system.files import read_bounded
from collectagent.system.log import secrets


class NoDeployment(AgentError):
    exit_code = Exit.HOOK_FAILED  # As the original has it.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="CONFIG.json", help="default: the deployment that calls it")
    add("--timeout", metavar="DURATION", help=f"how long to go on trying (default: {PATIENCE})")
    parser.epilog = """\
The result is read from standard input. If the file does not exist, its name is taken for the id
of a deployment in the metadata.

example:
  echo '{"deploy_status_code": 0}' | heat-config-notify /var/lib/heat-config/deployed/$id.json"""


def run(arguments: argparse.Namespace) -> int:
    if space := Workspace.enclosing():
        settings, instance, _ = inside.read(space)
    else:
        loader = options.loader(arguments)
        settings, instance = loader.local, identity.stored_instance(loader.local)
        with contextlib.suppress(AgentError):
            settings = Look(Setup(loader)).settings
    store = Store(settings.state_dir)
    deployment = _find(arguments.file or os.environ.get("COLLECTAGENT_DEPLOYMENT"), settings)
    secrets.learn("deployment", deployment.entry)
    signal = outbox.for_deployment(deployment, _result(), instance)
    keep = direct.in_outbox(store)
    direct.make_ready([signal], keep)
    if signal.status != "pending":
        return report([signal])
    courier = Courier(settings, Cloud(Route.of(settings)))
    return report([direct.send_now(signal, courier, options.timeout(arguments, PATIENCE), keep)])


def _find(name: str | None, settings: Settings) -> Deployment:
    if not name:
        raise NoDeployment("name the deployment's CONFIG.json")
    path = Path(name)
    if path.exists():
        try:
            entry = parse(read_bounded(path))
        except DocumentError as error:
            raise NoDeployment(f"{path} {error}") from None
        identifier = str(entry.get("id") or path.stem)
        return Deployment(identifier, str(entry.get("name") or identifier), "", None, entry)
    store = Store(settings.state_dir, writable=False)
    document = identity.metadata(store, settings, newest=True) or {}
    for deployment in listed_in(document):
        if deployment.id == path.name.removesuffix(".json"):
            return deployment
    raise NoDeployment(f"{path} does not exist, and names no deployment in the metadata")


def _result() -> Document:
    """Nothing at all is success. Taking a garbled result for success would hide a failure."""
    given = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_BYTES + 1)
    try:
        return parse(given) if given.strip() else {}
    except DocumentError as error:
        raise NoDeployment(f"the result on standard input {error}") from None
