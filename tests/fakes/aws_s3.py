"""The S3 objects that are wait condition handles on AWS."""

from __future__ import annotations

import contextlib
import time
from typing import Any
from urllib.parse import quote

from tests.fakes.cfn_replies import xml_reply
from tests.fakes.credentials import new_id
from tests.fakes.json_body import parse_json
from tests.fakes.messages import Reply, Request
from tests.fakes.receivers import AwsHandle, Received
from tests.fakes.routing import Route
from tests.fakes.stack import Stack

_BUCKET = "/cloudformation-waitcondition"
_LIFETIME = 24 * 3600
_LARGEST_SIGNAL = 4096


class S3:
    def __init__(self, origin: str, stack: Stack, arn: str) -> None:
        self.routes = [Route("GET PUT POST", f"{_BUCKET}/.+/([^/]+)", self._object)]
        self._origin = origin
        self._folder = f"{_BUCKET}/{quote(arn)}"
        self._stack = stack
        self._expiry: dict[str, float] = {}  # By the target that was signed.

    def new_handle(self, age: float) -> str:
        name, expires = f"handle-{new_id()[:12]}", int(time.time() - age + _LIFETIME)
        query = f"AWSAccessKeyId={new_id()}&Expires={expires}&Signature={new_id()}%2B%2F%3D"
        target = f"{self._folder}/{name}?{query}"
        self._expiry[target] = expires
        self._stack.receivers[name] = _FirstSignalCounts(self._origin + target)
        return self._origin + target

    def _object(self, request: Request, name: str) -> Reply:
        if request.target not in self._expiry or request.method != "PUT" or request.media_type:
            return _error("SignatureDoesNotMatch", "The request signature does not match")
        if time.time() > self._expiry[request.target]:
            return _error("AccessDenied", "Request has expired")
        # S3 stores anything; only later does CloudFormation find that it cannot read it.
        with contextlib.suppress(ValueError):
            if len(request.body) <= _LARGEST_SIGNAL:
                self._stack.signal_after_reply(name, parse_json(request.body))
        return Reply(200)


class _FirstSignalCounts:
    """AWS takes a repeated id for a retransmission, where Heat takes it for a correction."""

    def __init__(self, url: str) -> None:
        self._handle = AwsHandle(url)
        self._ids: set[str | None] = set()

    def read(self, body: Any) -> Received | None:
        received = self._handle.read(body)
        repeated = received.id in self._ids
        self._ids.add(received.id)
        return None if repeated else received


def _error(code: str, message: str) -> Reply:
    return xml_reply(403, {"Error": {"Code": code, "Message": message}})
