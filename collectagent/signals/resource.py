"""CloudFormation's SignalResource, for a CreationPolicy or a rolling update."""

from __future__ import annotations

from collectagent.cloud.aws import CloudFormation
from collectagent.cloud.http import Http
from collectagent.config.settings import Settings
from collectagent.errors import Unavailable
from collectagent.signals.handles import Resource
from collectagent.state.records import Delivery, Signal
from collectagent.system import host

_LONGEST_ID = 64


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
        # Only the words tell these from other validation errors, and they follow a long ARN.
        if reply.code == "ValidationError" and b"cannot be signaled" in reply.body:
            return "not awaited"
        if reply.code == "ValidationError" and b"already exists" in reply.body:
            return "sent"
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
