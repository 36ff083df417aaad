"""CloudFormation's SignalResource, for a CreationPolicy or a rolling update."""

from __future__ import annotations

import re

from collectagent.cloud.aws import CloudFormation
from collectagent.cloud.http import Http
from collectagent.cloud.reply import Refusal
from collectagent.config.settings import Settings
from collectagent.core.records import Delivery, Signal
from collectagent.errors import Unavailable
from collectagent.signals.handles import Resource
from collectagent.system import host
from collectagent.system.log import log

_LONGEST_ID = 64
_UNDER_WAY = re.compile(r" is in (CREATE_IN_PROGRESS|UPDATE_IN_PROGRESS|INIT_COMPLETE) state")


class TooEarly(Refusal):
    """The resource is not waiting yet. The stack says the same of one that it will never have."""


class ResourceSignaller:
    def __init__(self, settings: Settings, http: Http) -> None:
        self._settings = settings
        self._api = CloudFormation(settings, http)

    def send(self, resource: Resource, signal: Signal) -> Delivery:
        if not self._settings.cfn.region:
            raise Unavailable("only AWS can signal a resource, so set cfn.region", final=True)
        parameters = {
            "Action": "SignalResource",
            "StackName": resource.stack,
            "LogicalResourceId": resource.name,
            "UniqueId": self._unique_id(signal),
            "Status": signal.outcome,
        }
        reply = self._api.call(parameters, self._settings.completion.timeout)
        if reply.code == "ValidationError":  # Only the words tell these apart.
            if b"already exists" in reply.body:
                return _repeated(resource, signal)
            if b"cannot be signaled" in reply.body and not _UNDER_WAY.search(reply.message):
                log.info("nothing waits for this signal: %s", reply.summary)
                return "not awaited"
            if b"cannot be signaled" in reply.body or _is_about(resource, reply.message):
                remedy = f"if that goes on, check that stack {resource.stack} has {resource.name}"
                raise TooEarly(f"{reply.summary}: {remedy}", reply.status)
        if not reply.ok:
            raise self._api.refusal(reply, "SignalResource", *resource)
        reply.require_success()
        return "sent"

    def _unique_id(self, signal: Signal) -> str:
        """An instance or a group counts only EC2's ids, so the default id gives way to that."""
        if not self._settings.instance_id and signal.id in (signal.instance, host.instance_id()):
            return self._api.instance.id()
        if not 0 < len(signal.id) <= _LONGEST_ID:
            raise Unavailable(
                f"a resource signal's id is 1 to {_LONGEST_ID} characters", final=True
            )
        return signal.id


def _is_about(resource: Resource, message: str) -> bool:
    return bool(re.search(rf"(?i:resource)\W+{re.escape(resource.name)}\b", message))


def _repeated(resource: Resource, signal: Signal) -> Delivery:
    """A repeat of SUCCESS is what a lost reply leads to, unless FAILURE is known to have gone."""
    said = f"{resource.name} has had a signal with this id, and the stack kept the first"
    if not signal.success or signal.heard_before:
        raise Refusal(f"{said}: this {signal.outcome} does not count", 400, final=True)
    log.warning("%s, whatever that said", said)
    return "sent"
