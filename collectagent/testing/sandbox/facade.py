"""The sandbox as its users hold it."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from typing import Any

from collectagent.testing.sandbox import offers
from collectagent.testing.sandbox.messages import Reply, Request
from collectagent.testing.sandbox.receivers import Received
from collectagent.testing.sandbox.routing import dispatch
from collectagent.testing.sandbox.server import LoopbackServer
from collectagent.testing.sandbox.services import Services
from collectagent.testing.sandbox.stack import CONFIG, Stack

MAX_RECORDED_REQUESTS = 10_000


class Sandbox:
    """Has its address from the start, and answers inside a `with` block.

    `intercept` sees each request first. It returns a reply, HANG_UP, or None for the usual answer.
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
        self.record = record
        self.requests: list[Request] = []
        self.signals: list[Received] = []
        self.on_signal: Callable[[Received], object] | None = None
        self.intercept: Callable[[Request, socket.socket], Reply | None] | None = None
        self._server = LoopbackServer(host, port, tls, self._answer)
        self.origin = self._server.origin
        self._cloud = Services(self.origin, Stack(self._receive))
        self.url = self._cloud.cfn.url
        self.aws = self._cloud.aws
        self.metadata = metadata

    def __enter__(self) -> Sandbox:
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()

    @property
    def metadata(self) -> Any:
        """That of the resource `Config`. While it is None, the resource does not exist."""
        return self.resources.get(CONFIG)

    @metadata.setter
    def metadata(self, metadata: Any) -> None:
        self.resources[CONFIG] = metadata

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
        return offers.block(self._cloud, transport)

    def new_handle(self, kind: str = "aws", *, age: float | None = 0.0) -> Any:
        """A URL for `aws`, `s3` and `swift`; attributes for `token`, `cfn`, `heat` and `zaqar`.

        `age` backdates a signed URL or a token. With None, a signed URL never expires.
        """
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
        intercept = self.intercept
        reply = intercept(request, connection) if intercept else None
        return reply or dispatch(self._cloud.routes, request)

    def _receive(self, signal: Received) -> None:
        self.signals.append(signal)
        if self.on_signal:
            self.on_signal(signal)
