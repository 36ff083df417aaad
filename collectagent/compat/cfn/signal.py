"""cfn-signal: send SUCCESS or FAILURE to a handle or to a resource."""

from __future__ import annotations

import os
import re
import time
from optparse import OptionParser, Values
from typing import Any

from collectagent.agent import identity, inside
from collectagent.cloud.aws_instance import Instance
from collectagent.cloud.client import Cloud
from collectagent.cloud.http import outwaiting
from collectagent.cloud.route import Route
from collectagent.compat.cfn import options
from collectagent.compat.cfn.connection import HUP_STATE, Connection
from collectagent.config.settings import Settings
from collectagent.core.records import BY_HAND, Delivery, Signal
from collectagent.errors import AgentError, ConfigError, Unavailable
from collectagent.signals import direct, handles
from collectagent.signals.courier import Courier
from collectagent.signals.handles import Handle
from collectagent.signals.outbox import address
from collectagent.state.store import STATE, Store
from collectagent.state.workspace import Workspace
from collectagent.system import host
from collectagent.system.log import log, mask

_PATIENCE_IF_THROTTLED = 3600
_NOVAS_EC2_ID = re.compile(r"i-[0-9a-f]{8}")


class _Courier(Courier):
    def send(self, handle: Handle, signal: Signal) -> Delivery:
        """The agent outwaits a mistake in a file or a setting. A command reports it at once."""
        try:
            return super().send(handle, signal)
        except ConfigError as error:
            raise AgentError(str(error)) from None


def main(argv: list[str]) -> int:
    parser = options.make_parser("cfn-signal", "[options] [WaitConditionHandle URL]")
    add = parser.add_option
    add("-s", "--success", default="true", help="true (the default) or false")
    add("-e", "--exit-code", help="a command's exit code: any but 0 is a failure")
    add("-i", "--id", help="the signal's id (default: this instance's)")
    add("-r", "--reason", help="why, for a handle")
    add("-d", "--data", help="data, for a handle")
    add("-k", "--insecure", action="store_true", help="do not check the handle's certificate")
    add("--stack", help="the stack's name or ARN, for a resource")
    add("--resource", help="the logical id of a resource to signal, in place of a handle")
    add("--url", help="CloudFormation's endpoint, for a resource")
    add("--must-be-awaited", action="store_true", help="exit 1 if the stack is no longer waiting")
    given, words = parser.parse_args(argv)
    return options.run(lambda: _signal(parser, given, words[0] if words else ""))


def _signal(parser: OptionParser, given: Values, url: str) -> int:
    connection, patience = Connection(), options.patience(parser, given)
    heat = connection.dialect == "heat"
    success = _success_for_heat(given) if heat else _success_for_aws(parser, given)
    if heat and not (url or given.resource):
        parser.error("the handle's URL is required")
    written = _handle(given, url)
    if not (handle := handles.parse(written)):
        raise ConfigError("the handle is empty")
    flags = options.proxies(given) if url else options.as_settings(given)
    settings = connection.settings("the command line", flags)
    cloud = Cloud(Route.of(settings))
    own_id = given.id or settings.instance_id
    own_id = own_id or _default_id(Instance(settings, cloud.http), connection, patience)
    reason, data = _words_for_heat(given) if heat else _words_for_aws(given, success)
    instance, keep = _keeper(settings)
    signal = address(written, handle, instance)._replace(
        id=own_id, success=success, reason=mask(reason), data=data, author=BY_HAND, at=time.time()
    )
    if inside.hides_failure(signal):
        options.complain(inside.NOT_SENT)
        return 0
    courier = _Courier(settings._replace(instance_id=own_id), cloud)
    # A resource signal is not kept, because the agent lacks this command's credentials.
    keep = keep if url else None
    direct.make_ready([signal], keep)
    if_throttled = 0 if given.timeout else _PATIENCE_IF_THROTTLED
    signal = direct.send_now(signal, courier, patience, keep, if_throttled)
    if signal.status == "not awaited":
        return 1 if given.must_be_awaited else 0
    if signal.status == "sent":
        if url and not heat:
            print(f"CloudFormation signaled successfully with status {signal.outcome}")
    elif _is_in_action() and (url or signal.status == "refused"):
        # To fail would be to run the whole action again, at every pass and to no purpose.
        fate = "is refused" if signal.status == "refused" else "is left to cfn-hup"
        log.error("%s %s, which does not fail the action: %s", signal.outcome, fate, signal.error)
    else:
        raise Unavailable(signal.error)
    return 0


def _default_id(instance: Instance, connection: Connection, patience: float) -> str:
    """A signal under any other id would not count, or would count twice."""

    def ask() -> str:
        known = host.instance_id() if connection.on_heat else instance.id()
        return (_NOVAS_EC2_ID.fullmatch(known) and instance.nova_uuid()) or known

    try:
        return outwaiting(lambda error: isinstance(error, Unavailable), patience)(ask)
    except Unavailable as error:
        raise Unavailable(f"{error}; or give --id") from None


def _is_in_action() -> bool:
    return options.IN_ACTION in os.environ and Workspace.enclosing() is not None


def _keeper(settings: Settings) -> tuple[str, direct.Keeper | None]:
    """Where an agent runs, it goes on with a signal that this command could not deliver."""
    if space := Workspace.enclosing():
        agents_settings, instance, _ = inside.read(space)
        return instance, direct.in_run(space, agents_settings)
    own, hups = settings.state_dir, settings.state_dir / HUP_STATE
    if os.path.isdir(hups) and not os.path.exists(own / STATE):
        settings = settings._replace(state_dir=hups)
    if not os.path.isdir(settings.state_dir):
        return settings.instance, None
    return identity.stored_instance(settings), direct.in_outbox(Store(settings.state_dir))


def _handle(given: Values, url: str) -> Any:
    if url and given.resource:
        raise ConfigError("Cannot specify both a WaitConditionHandle URL and a logical resource id")
    if not (url or given.resource):
        raise ConfigError("No WaitConditionHandle URL or logical resource id specified")
    if not (url or given.stack):
        raise ConfigError("You must specify a stack name when signaling a resource")
    if url and given.insecure:
        return {"signal": url, "insecure": True}
    return url or handles.for_resource(given.stack, given.resource)


def _success_for_aws(parser: OptionParser, given: Values) -> bool:
    word, code = given.success.lower(), given.exit_code
    if code is not None and not re.fullmatch(r"\s*[-+]?[0-9]+\s*", code):
        parser.error(f"option -e: invalid integer value: {code!r}")
    # Heat's sample templates pass a sentence to -s, beside -e.
    if code is None and word not in ("true", "false"):
        parser.error(f"option -s: invalid choice: {given.success!r} (choose from true, false)")
    return word != "false" and not re.search("[1-9]", code or "")


def _success_for_heat(given: Values) -> bool:
    return bool(given.exit_code == "0" if given.exit_code else given.success == "true")


def _words_for_aws(given: Values, success: bool) -> tuple[str, str]:
    return given.reason or ("" if success else "Configuration failed."), given.data or ""


def _words_for_heat(given: Values) -> tuple[str, str]:
    reason = "Configuration Complete" if given.reason is None else given.reason
    return reason, "Application has completed configuration." if given.data is None else given.data
