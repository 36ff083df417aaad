"""Heat's CloudFormation API, with the rest of a cloud beside it and a record of its requests."""

from __future__ import annotations

import socket
import ssl
from typing import Any

from tests.fakes import offers
from tests.fakes.cfn_sandbox import CfnSandbox
from tests.fakes.messages import Reply, Request
from tests.fakes.receivers import Received
from tests.fakes.services import Services

MAX_RECORDED_REQUESTS = 10_000


class Sandbox(CfnSandbox):
    """One stack, served by all of Heat's APIs and by Keystone, Swift, Zaqar and AWS.

    `requests` holds the latest requests while `record` is true.
    `aws` serves the same resources as AWS would, and `origin` is its instance's metadata service.
    """

    def __init__(
        self,
        metadata: dict[str, Any] | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        tls: ssl.SSLContext | None = None,
        record: bool = True,
    ) -> None:
        super().__init__(host, port, tls)
        self.record = record
        self.requests: list[Request] = []
        self.signals: list[Received] = []
        self.origin = self._server.origin
        self._cloud = Services(self.origin, self._stack, self._cfn)
        self._routes = self._cloud.routes
        self.aws = self._cloud.aws
        self.metadata = metadata

    @property
    def resources(self) -> dict[str, Any]:
        """The metadata of each resource, by its name."""
        return self._cloud.stack.resources

    @resources.setter
    def resources(self, resources: dict[str, Any]) -> None:
        self._cloud.stack.resources = resources

    @property
    def keys(self) -> dict[str, str]:
        """The secret of each access key that may poll. Handles have keys of their own."""
        return self._cloud.cfn.keys

    @keys.setter
    def keys(self, keys: dict[str, str]) -> None:
        self._cloud.cfn.keys = keys

    @property
    def default_policy(self) -> bool:
        """Whether to refuse every CFN poll, as Heat does until an operator changes its policy."""
        return self._cloud.cfn.default_policy

    @default_policy.setter
    def default_policy(self, in_force: bool) -> None:
        self._cloud.cfn.default_policy = in_force

    @property
    def connections(self) -> int:
        return self._server.accepted

    @property
    def logins(self) -> int:
        """How many Keystone logins have succeeded."""
        return self._cloud.keystone.logins

    def block(self, transport: str = "cfn") -> dict[str, Any]:
        """The content of an `os-collect-config` block; for `cfn`, with the newest of `keys`."""
        return super().block() if transport == "cfn" else offers.block(self._cloud, transport)

    def new_handle(self, kind: str = "aws", *, age: float | None = 0.0) -> Any:
        """A URL for `aws`, `s3` and `swift`; attributes for `token`, `cfn`, `heat` and `zaqar`.

        `age` backdates a signed URL or a token. With None, a signed URL never expires.
        """
        if kind == "aws":
            return super().new_handle(age=age)
        if kind == "s3":
            return self.aws.s3.new_handle(age or 0.0)
        return offers.new_handle(self._cloud, kind, age)

    def deployment_inputs(self, transport: str, name: str) -> list[dict[str, Any]]:
        """The inputs that Heat adds. Each call makes deployment `name` wait for one signal."""
        return offers.deployment_inputs(self._cloud, transport, name)

    def publish(self) -> None:
        """Post the current metadata to the server's Zaqar queue."""
        self._cloud.zaqar.publish(self.metadata)

    def revoke_tokens(self) -> None:
        """Make every token so far invalid, those of `token` handles too."""
        self._cloud.keystone.revoke_tokens()

    def _answer(self, request: Request, connection: socket.socket) -> Reply:
        if self.record:
            self.requests.append(request)
            del self.requests[:-MAX_RECORDED_REQUESTS]
        return super()._answer(request, connection)

    def _receive(self, signal: Received) -> None:
        self.signals.append(signal)
        super()._receive(signal)
