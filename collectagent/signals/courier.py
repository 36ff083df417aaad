"""One attempt to deliver one signal, and what its reply means."""

from __future__ import annotations

import functools
import re
import time

from collectagent.cloud.aws import CloudFormation
from collectagent.cloud.client import Cloud, call_queue
from collectagent.cloud.http import Call, Http
from collectagent.cloud.reply import Refusal, Reply
from collectagent.config.settings import Settings
from collectagent.core.records import BY_HAND, Delivery, Signal
from collectagent.errors import ConfigError, Unavailable
from collectagent.signals import bodies, handles
from collectagent.signals.handles import Handle, Resource
from collectagent.system import host
from collectagent.system.log import log, mask

# Heat answers 500 for ever once a handle is deleted, but also while its engine or Keystone is
# down. A count and not a time bounds it, so that no clock can end the retries early.
MOST_SERVER_ERRORS = 120
_EXPIRED_ON_AWS = "Request has expired"  # Its handles outlive the longest wait.
_FINAL = (400, 401, 403, 404, 405, 410, 413)
_LONGEST_ID = 64
_UNDER_WAY = re.compile(r" is in (CREATE_IN_PROGRESS|UPDATE_IN_PROGRESS|INIT_COMPLETE) state")


class Doubtful(Refusal):
    """Heat up to 24.0 answers 403 when Keystone has failed, as it does to a bad signature."""


class Courier:
    def __init__(self, settings: Settings, cloud: Cloud) -> None:
        self._settings = settings
        self._cloud = cloud
        self.trouble: Exception | None = None  # Of the last attempt.

    def attempt(self, signal: Signal) -> Signal:
        """Try once to send a signal, and return it with its new status."""
        try:
            handle = handles.parse(signal.handle)
            status = self.send(handle, signal) if handle else "not awaited"
        except (Unavailable, ConfigError) as error:
            self.trouble = error
            count = signal.server_errors + _may_last_for_ever(error)
            final = isinstance(error, Unavailable) and error.final
            if final or count >= MOST_SERVER_ERRORS:
                signal = signal._replace(status="refused", at=time.time())
            return signal._replace(error=mask(str(error)), server_errors=count)
        return signal._replace(status=status, error="", at=time.time())

    def send(self, handle: Handle, signal: Signal) -> Delivery:
        if handle.resource:
            return self._resources.send(handle.resource, signal)
        body, timeout = bodies.encode(handle, signal), self._settings.completion.timeout
        call = Call(handle.method, handle.url, handle.headers, body, timeout, handle.insecure)
        try:
            reply = self._transmit(handle, call)
        except Refusal as refusal:  # By Keystone.
            refusal.final = refusal.status == 401
            raise
        if reply.message == _EXPIRED_ON_AWS and signal.author != BY_HAND:
            return "not awaited"  # As for a server that a group adds long after the last update.
        if not reply.ok:
            # Of the real receivers only Swift answers in HTML, and never with 403.
            by_proxy = reply.is_page and reply.status not in (401, 404)
            final = reply.status in _FINAL and not by_proxy and reply.code != "RequestTimeout"
            cause = (
                "a proxy on the way says so" if by_proxy else _likely_cause(handle, reply.status)
            )
            text = reply.summary + (cause and f": {cause}")
            if reply.status == 403 and final and handle.age is not None and not handle.expiry:
                raise Doubtful(text, reply.status)
            raise Refusal(text, reply.status, final=final)
        reply.require_success()
        return "sent"

    @functools.cached_property
    def _resources(self) -> ResourceSignaller:
        return ResourceSignaller(self._settings, self._cloud.http)

    def _transmit(self, handle: Handle, call: Call) -> Reply:
        if not handle.login:
            return self._cloud.http.send(call)
        if handle.queue:
            call = call._replace(headers={"Content-Type": "application/json"})
            return call_queue(self._cloud.keystone, handle.login, handle.queue, call)
        service = "orchestration" if handle.url.startswith("/") else ""
        return self._cloud.keystone.send(handle.login, call, service)


def _may_last_for_ever(error: Exception) -> bool:
    is_500 = isinstance(error, Refusal) and error.status == 500
    return is_500 or isinstance(error, (Doubtful, TooEarly))


def _likely_cause(handle: Handle, status: int) -> str:
    if status == 403 and handle.expiry:
        return f"the handle {handle.expiry}. Do that, finish sooner, or use a native handle"
    if status == 401 and "X-Auth-Token" in handle.headers:
        return "its token has most likely expired (after an hour, by default): use HEAT_SIGNAL"
    if status in (401, 403):
        return "the handle has expired or been replaced, or its URL was altered on the way here"
    if status in (404, 410):
        return "the handle or its stack has been deleted"
    if status == 500:
        return "Heat says this when it is unwell, but also when the handle has been deleted"
    return ""


class TooEarly(Refusal):
    """The resource is not waiting yet. The stack says the same of one that it will never have."""


class ResourceSignaller:
    """Calls CloudFormation's SignalResource, for a CreationPolicy or a rolling update."""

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
