"""CloudFormation as AWS serves it, by its documentation and what its own clients expect."""

from __future__ import annotations

import base64
import dataclasses
import json
import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from email.utils import formatdate
from typing import Any

from tests.fakes import sigv2, sigv4
from tests.fakes.aws_instance import Instance
from tests.fakes.aws_s3 import S3
from tests.fakes.bucket import Bucket
from tests.fakes.cfn_replies import xml_reply
from tests.fakes.credentials import new_id, new_secret
from tests.fakes.messages import Reply, Request, json_reply
from tests.fakes.receivers import Received
from tests.fakes.routing import Route
from tests.fakes.stack import Stack

Parameters = Mapping[str, str]

_NAMESPACE = b' xmlns="http://cloudformation.amazonaws.com/doc/2010-05-15/">'
_MOST_SKEW = 300


class _Fault(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status = status
        self.error = {"Type": "Sender", "Code": code, "Message": message}


class Aws:
    """Serves the sandbox's resources. A signal to one is received with its name as the handle."""

    region = "eu-west-1"

    def __init__(self, origin: str, stack: Stack) -> None:
        self.url = f"{origin}/cloudformation/"
        self.arn = f"arn:aws:cloudformation:{self.region}:111122223333:stack/{stack.identity}"
        self.keys = {f"AKIA{new_id()[:16].upper()}": new_secret()}
        self.instance = Instance()
        self.role_is_allowed = True
        self.stack_status = "CREATE_IN_PROGRESS"
        self.not_waiting: set[str] = set()  # Resources, while the stack is busy with others.
        self.keeps_first_signal = False  # Even against a FAILURE.
        self.details: dict[str, dict[str, str]] = defaultdict(dict)  # Laid over a resource's own.
        self.throttled = 0  # How many of the next requests are.
        self.clock_ahead = 0.0
        self.s3 = S3(origin, stack, self.arn)
        self.bucket = Bucket(origin, self)
        own = Route("GET POST", "/cloudformation/?", self._answer)
        self.routes = [own, *self.instance.routes, *self.s3.routes, *self.bucket.routes]
        self._stack = stack
        self._signalled: set[tuple[str, str]] = set()

    def _answer(self, request: Request) -> Reply:
        parameters = sigv2.parameters_of(request)
        as_json = parameters.get("ContentType") == "JSON"
        try:
            self._authenticate(request)
            action = parameters.get("Action", "")
            body = {**self._act(action, parameters, as_json), "ResponseMetadata": _request_id()}
            reply = (json_reply if as_json else _xml)(200, {f"{action}Response": body})
        except _Fault as fault:
            body = {"Error": fault.error, **_request_id()}
            wrapped = body if as_json else {"ErrorResponse": body}
            reply = (json_reply if as_json else _xml)(fault.status, wrapped)
        date = formatdate(time.time() + self.clock_ahead, usegmt=True)
        return dataclasses.replace(reply, headers={**reply.headers, "Date": date})

    def _authenticate(self, request: Request) -> None:
        scheme, _, proof = request.headers.get("Authorization", "").partition(" ")
        if scheme == "CFN_V1":
            document = base64.b64encode(self.instance.document.encode()).decode()
            if proof != f"{document}:{''.join(self.instance.signature.split())}":
                raise _Fault(403, "AccessDenied", "The instance identity is not valid")
        elif claim := sigv4.claim_of(request):
            self._check_signature(request, claim)
        else:
            raise _Fault(403, "MissingAuthenticationToken", "Request is missing Authentication")

    def _check_signature(self, request: Request, claim: sigv4.Claim) -> None:
        session = self.instance.sessions.get(claim.key)
        secret = session.secret if session else self.keys.get(claim.key)
        if not secret or request.headers["X-Amz-Security-Token"] != (session and session.token):
            raise _Fault(403, "InvalidClientTokenId", "The security token is invalid.")
        if abs(sigv4.signed_at(request) - time.time() - self.clock_ahead) > _MOST_SKEW:
            raise _Fault(403, "SignatureDoesNotMatch", "Signature expired")
        in_scope = (claim.region, claim.service) == (self.region, "cloudformation")
        if not (in_scope and sigv4.is_valid(request, claim, secret)):
            raise _Fault(403, "SignatureDoesNotMatch", "The request signature does not match")
        if session and time.time() > session.expires:
            raise _Fault(403, "ExpiredToken", "The security token is expired")
        if session and not self.role_is_allowed:
            raise _Fault(403, "AccessDenied", self._denial())

    def _denial(self) -> str:
        role, action = self.instance.role, "cloudformation:DescribeStackResource"
        return (
            f"User: arn:aws:sts::111122223333:assumed-role/{role}/{self.instance.id} is not "
            f"authorized to perform: {action} on resource: {self.arn} because no identity-based "
            f"policy allows the {action} action"
        )

    def _act(self, action: str, parameters: Parameters, as_json: bool) -> dict[str, Any]:
        if self.throttled:
            self.throttled -= 1
            raise _Fault(400, "Throttling", "Rate exceeded")
        known = action in ("DescribeStackResource", "SignalResource")
        if not known or parameters.get("Version") != "2010-05-15":
            raise _Fault(400, "InvalidAction", f"Could not find operation {action}")
        stack, resource = parameters.get("StackName"), parameters.get("LogicalResourceId", "")
        if stack not in (self._stack.name, self.arn):
            raise _invalid(f"Stack '{stack}' does not exist")
        if self._stack.resources.get(resource) is None and resource not in self.details:
            raise _invalid(f"Resource {resource} does not exist for stack {stack}")
        if action == "SignalResource":
            self._signal(resource, parameters)
            return {}
        return {f"{action}Result": {"StackResourceDetail": self._detail(resource, as_json)}}

    def _detail(self, resource: str, as_json: bool) -> dict[str, Any]:
        metadata = self._stack.resources.get(resource)
        detail: dict[str, Any] = {
            "StackName": self._stack.name,
            "StackId": self.arn,
            "LogicalResourceId": resource,
            "PhysicalResourceId": self.instance.id,
            "ResourceType": "AWS::EC2::Instance",
            "LastUpdatedTimestamp": "2024-05-06T07:08:09.250Z",
            "ResourceStatus": "CREATE_COMPLETE",
            **({} if metadata is None else {"Metadata": json.dumps(metadata)}),
            **self.details.get(resource, {}),
        }
        if as_json:
            updated = datetime.fromisoformat(detail["LastUpdatedTimestamp"].replace("Z", "+00:00"))
            detail["LastUpdatedTimestamp"] = updated.timestamp()
        return detail

    def _signal(self, resource: str, parameters: Parameters) -> None:
        identity, status = parameters.get("UniqueId", ""), parameters.get("Status")
        if not 1 <= len(identity) <= 64 or status not in ("SUCCESS", "FAILURE"):
            raise _invalid("UniqueId or Status failed to satisfy its constraint")
        if self.stack_status not in ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"):
            state = self.stack_status
            raise _invalid(f"Stack {self.arn} is in {state} state and cannot be signaled")
        if resource in self.not_waiting:
            state = self._detail(resource, as_json=False)["ResourceStatus"]
            raise _invalid(f"Resource {resource} is in {state} state and cannot be signaled")
        is_replaceable = status == "FAILURE" and not self.keeps_first_signal
        if (resource, identity) in self._signalled and not is_replaceable:
            raise _invalid(f"Signal with ID {identity} for resource {resource} already exists.")
        self._signalled.add((resource, identity))
        self._stack.on_signal(Received(resource, status == "SUCCESS", identity, None, None, None))


def _invalid(message: str) -> _Fault:
    return _Fault(400, "ValidationError", message)


def _request_id() -> dict[str, str]:
    return {"RequestId": new_id()}


def _xml(status: int, document: Mapping[str, Any]) -> Reply:
    body = xml_reply(status, document).body.replace(b">", _NAMESPACE, 1)
    return Reply(status, body, {"Content-Type": "text/xml"})
