"""Heat's CloudFormation API: polls, and signals to pre-signed URLs."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from tests.fakes import sigv2, sigv4
from tests.fakes.cfn_replies import UNCAUGHT, aws_error, xml_reply
from tests.fakes.credentials import new_id, new_secret
from tests.fakes.json_body import read_json_body
from tests.fakes.messages import Refusal, Reply, Request, json_reply
from tests.fakes.receivers import InvalidSignal
from tests.fakes.routing import Route
from tests.fakes.stack import Stack

_ANY_METHOD = "GET HEAD POST PUT DELETE"


class CfnApi:
    def __init__(self, origin: str, stack: Stack) -> None:
        self.url = f"{origin}/v1/"
        self.keys = {new_id(): new_secret()}
        self.default_policy = False
        # Each gets the caller's access key and the request's parameters.
        self.actions: dict[str, Callable[[str, Mapping[str, str]], Reply]] = {
            "DescribeStackResource": self._describe
        }
        self.routes = [
            Route("GET", "/", self._versions),
            Route("GET POST", "/v1/", self._act),
            Route(_ANY_METHOD, "/v1/waitcondition/.+/resources/([^/]+)", self._wait_condition),
            Route(_ANY_METHOD, "/v1/signal/.+/resources/([^/]+)", self._signal),
            Route(_ANY_METHOD, "/v1//.*", self._doubled_slash),
        ]
        self._stack = stack
        self._signal_keys: dict[str, str] = {}

    def wait_condition_url(self, resource: str, age: float | None) -> str:
        return self._presign("PUT", "waitcondition", resource, age)

    def signal_url(self, resource: str) -> str:
        return self._presign("POST", "signal", resource, 0.0)

    def _presign(self, method: str, service: str, resource: str, age: float | None) -> str:
        key = new_id()
        secret = self._signal_keys[key] = new_secret()
        url = f"{self.url}{service}/{quote(self._stack.arn)}/resources/{quote(resource, safe='')}"
        return sigv2.presign(method, url, key, secret, None if age is None else time.time() - age)

    def _authenticate(self, request: Request) -> str:
        """The caller's access key."""
        parameters = sigv2.parameters_of(request)
        claim = sigv4.claim_of(request)
        if not (claim or parameters.get("Signature")):
            raise aws_error("IncompleteSignature")
        key = claim.key if claim else parameters.get("AWSAccessKeyId")
        if not key:
            raise aws_error("MissingAuthenticationToken")
        secret = self.keys.get(key, self._signal_keys.get(key))
        if secret is None:
            raise Refusal(UNCAUGHT)
        if claim:
            valid = sigv4.is_valid(request, claim, secret)
        else:
            valid = sigv2.is_valid(request, parameters, secret)
        if not valid:
            raise aws_error("AccessDenied")
        return key

    def _versions(self, request: Request) -> Reply | None:
        if "Action" not in request.query:
            return None  # The root is Keystone's too.
        version = {"id": "v1.0", "status": "CURRENT", "links": [{"rel": "self", "href": self.url}]}
        return json_reply(300, {"versions": [version]})

    def _doubled_slash(self, request: Request) -> Reply:
        raise aws_error("AccessDenied")

    def _act(self, request: Request) -> Reply:
        key = self._authenticate(request)
        parameters = sigv2.parameters_of(request)
        action = self.actions.get(parameters.get("Action", ""))
        if not action:
            raise aws_error("InvalidAction")
        return action(key, parameters)

    def _describe(self, key: str, parameters: Mapping[str, str]) -> Reply:
        if self.default_policy:
            raise aws_error("AccessDenied", "Action DescribeStackResource not allowed for user")
        as_json = parameters.get("ContentType") == "JSON"
        stack, resource = parameters.get("StackName"), parameters.get("LogicalResourceId", "")
        if stack not in (self._stack.name, self._stack.arn):
            problem = f"The Stack ({stack}) could not be found."
            raise _engine_error("InvalidParameterValue", problem, as_json)
        metadata = self._stack.resources.get(resource)
        if metadata is None or key in self._signal_keys:
            raise _engine_error(
                "AccessDenied", "You are not authorized to use this action.", as_json
            )
        detail = {
            "Description": "",
            "LastUpdatedTimestamp": "2024-05-06T07:08:09Z",
            "LogicalResourceId": resource,
            "Metadata": metadata if as_json else json.dumps(metadata),
            "PhysicalResourceId": self._stack.server_id,
            "ResourceStatusReason": "state changed",
            "ResourceType": "AWS::AutoScaling::LaunchConfiguration",
            "StackId": self._stack.arn,
            "StackName": self._stack.name,
            "ResourceStatus": "CREATE_COMPLETE",
        }
        result = {"DescribeStackResourceResult": {"StackResourceDetail": detail}}
        return (json_reply if as_json else xml_reply)(
            200, {"DescribeStackResourceResponse": result}
        )

    def _wait_condition(self, request: Request, resource: str) -> Reply:
        body = self._signal_body(request, resource)
        if body is None:
            return UNCAUGHT
        try:
            self._stack.signal(resource, body)
        except InvalidSignal:
            raise aws_error("InternalFailure") from None  # Heat takes a minute to say this.
        return xml_reply(200, {"resource": resource})

    def _signal(self, request: Request, resource: str) -> Reply:
        self._stack.signal_after_reply(resource, self._signal_body(request, resource))
        return Reply(200, b"", {"Content-Type": "text/html; charset=UTF-8"})

    def _signal_body(self, request: Request, resource: str) -> Any:
        self._authenticate(request)
        if resource not in self._stack.receivers:
            problem = f"The Resource ({resource}) could not be found."
            raise aws_error("InvalidParameterValue", problem)
        try:
            return read_json_body(request)
        except ValueError:
            raise Refusal(UNCAUGHT) from None


def _engine_error(code: str, problem: str, as_json: bool) -> Refusal:
    """These drag a traceback along, and lose their status if the caller asked for JSON."""
    text = f'{problem}\nTraceback (most recent call last):\n\n  File "service.py"\n\n{problem}\n'
    return Refusal(json_reply(200, text)) if as_json else aws_error(code, text)
